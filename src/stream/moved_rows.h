// Ordering one snapshot's changes where rows move between partitions.
#pragma once

#include <cstdint>
#include <vector>

#include "stream/snapshot_changes.h"

namespace tarn {

/// The same changes, such that each row leaves its old bucket before it enters its new one. Parts
/// of one bucket have the same number in `buckets`; if that is empty, no two are of one bucket.
/// In a table whose rows cannot move, it gives `parts` back.
ChangeParts InOrderOfMoves(const TableView& view, ChangeParts parts,
                           std::vector<int32_t> buckets = {});

}  // namespace tarn
