// Planning and running a scan of one snapshot.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "table/filter/filter.h"
#include "table/read/bucket.h"

namespace tarn {

/// Whole buckets, level 0 included, that may hold a row that `filter` keeps.
Status VisitMatchingBuckets(const TableView& view, const SnapshotPtr& snapshot,
                            const Filter& filter, const std::function<Status(Bucket)>& visit);

/// Parts of buckets that can be read on their own, with all the rows that `filter` may keep.
/// Neighbours are joined up to `piece_bytes`.
Result<std::vector<Bucket>> PlanScan(const TableView& view, const SnapshotPtr& snapshot,
                                     const Filter& filter, int64_t piece_bytes);

/// Changes a batch's columns, and may leave out rows. It is called from several threads at once.
using BatchConverter = std::function<Result<BatchPtr>(const BatchPtr&)>;

/// Reads the pieces in parallel and gives their rows in order. `limit` counts converted rows.
BatchStream ReadPieces(const TableView& view, std::vector<Bucket> pieces, const Columns& columns,
                       const Filter& filter, std::optional<int64_t> limit,
                       const BatchConverter& convert = {});

/// Removes the pieces whose metadata says how many rows a scan gives, and returns that number.
int64_t TakeCountedPieces(const Layout& layout, std::vector<Bucket>& pieces);

/// `status`, or kExpired if it is about a missing file and the snapshot that was `read` has gone.
Status BlameExpiry(const TableView& view, const SnapshotPtr& read, Status status);

}  // namespace tarn
