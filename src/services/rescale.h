// Rewriting partitions into another number of buckets, in one commit and beside running writers.
//
// The new files are made from one snapshot. Rows that writers commit meanwhile are then sorted
// into the new buckets too, as newer files, until the commit can follow the last of them directly.
// A partition that changes in any other way is made again.
#pragma once

#include <cstdint>

#include "table/metadata/store.h"
#include "tarn/restore.h"

namespace tarn {

/// Takes the partitions that have another count than `buckets`. It leaves the option alone.
Result<RescaleSummary> RescalePartitions(const TableView& view, int32_t buckets,
                                         const RescaleOptions& options);

}  // namespace tarn
