// Planning and running a scan of one snapshot.
#pragma once

#include <optional>
#include <vector>

#include "table/bucket.h"
#include "table/filter.h"

namespace tarn {

/// Parts of buckets that can be read on their own, with all the rows that `filter` may keep.
/// Neighbours are joined up to `piece_bytes`.
Result<std::vector<Bucket>> PlanScan(const TableView& view, const SnapshotPtr& snapshot,
                                     const Filter& filter, int64_t piece_bytes);

/// Reads the pieces in parallel and gives their rows in order.
BatchStream ReadPieces(const TableView& view, std::vector<Bucket> pieces, const Columns& columns,
                       const Filter& filter, std::optional<int64_t> limit);

/// Reads only the pieces whose metadata does not give their count.
Result<int64_t> CountRows(const TableView& view, std::vector<Bucket> pieces, const Filter& filter);

/// `status`, or kExpired if it is about a missing file and the snapshot that was `read` has gone.
Status BlameExpiry(const TableView& view, const SnapshotPtr& read, Status status);

}  // namespace tarn
