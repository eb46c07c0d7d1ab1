// Finding the damage that writers who do not know of each other can do. Thread-safe.
#pragma once

#include "table/metadata/store.h"

namespace tarn {

/// Whether `child` was built on the files of `parent`, for a child that does not name its parent.
/// True where that cannot be told.
Result<bool> BuildsOn(TableStore& store, const Snapshot& child, const Snapshot& parent);

/// Reads every key of a keyed table. kCorrupt names one that has a row in two buckets, or in a
/// bucket where nobody would look for it.
Status CheckKeyPlacement(const TableView& view, const SnapshotPtr& snapshot);

}  // namespace tarn
