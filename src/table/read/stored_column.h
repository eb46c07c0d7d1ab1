// Today's columns in a file that was written under another schema.
#pragma once

#include "table/filter/filter.h"
#include "table/metadata/store.h"

namespace tarn {

/// Where `written_as` had the column of `layout`, or -1.
int StoredPosition(const Layout& layout, const Layout& written_as, int column);

/// Whether statistics taken under `written_as` bound the column's values under `layout`.
bool StatsApply(const Layout& layout, const Layout& written_as, int column);

/// False only if the manifest's statistics show that `filter` keeps none of the file's rows.
Result<bool> FileMayMatch(const TableView& view, const DataFileMeta& file, const Filter& filter);

}  // namespace tarn
