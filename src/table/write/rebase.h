// Committing a compaction that writers have overtaken, without doing its work again.
#pragma once

#include "table/write/commit.h"

namespace tarn {

/// Commit() for the results of Compact(). After a conflict it adjusts them, if it can, at the cost
/// of what the writers changed:
///  - Rows that have since been marked in an input's deletion vector are marked in the output.
///  - Where the newest version simply wins, inputs that another compaction has since merged are
///    left to it. Their rows are then stored twice, which changes no result.
Result<SnapshotPtr> CommitCompaction(const TableView& view, const Changes& changes,
                                     const CommitRequest& request);

}  // namespace tarn
