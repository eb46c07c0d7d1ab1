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

/// What the manifest says about each of the layout's columns in the file.
Result<std::vector<ColumnStats>> StatsOfFile(const TableView& view, const DataFileMeta& file);

/// What a partition says about each column of `rows` rows in it.
Result<std::vector<ColumnStats>> StatsOfPartition(const Layout& layout, std::string_view partition,
                                                  int64_t rows);

}  // namespace tarn
