// What one snapshot contributes to a stream. Each batch holds all of the table's columns, and row
// kinds in its last.
#pragma once

#include <functional>
#include <vector>

#include "table/filter/filter.h"
#include "table/read/bucket.h"
#include "tarn/stream.h"

namespace tarn {

/// One step of a table's history.
struct HistoryStep {
  TableView view;
  SnapshotPtr previous;  ///< Null before the first snapshot, and if it has expired.
  SnapshotPtr snapshot;

  /// kExpired if `previous` has, since the rows that `snapshot` removed went with it.
  Status NeedPrevious() const;
};

/// Parts of a stream that can be read at the same time and are delivered in order.
using ChangeParts = std::vector<std::function<Result<BatchStream>()>>;

/// Every row that a scan of the snapshot shows, as +I. Those that `scope` rejects may be left out.
Result<ChangeParts> PlanAllRows(const HistoryStep& step, const Filter& scope);

/// How a scan of the snapshot differs from one of its predecessor, for kUpserts or kDiff.
Result<ChangeParts> PlanChanges(const HistoryStep& step, ChangeMode mode);

/// The two above as Paimon's Java reader gives them.
Result<ChangeParts> PlanChangelogStart(const HistoryStep& step);
Result<ChangeParts> PlanChangelog(const HistoryStep& step);

/// Adds the bucket's merged rows, all of one kind.
void AddBucketRows(const TableView& view, Bucket bucket, RowKind kind, ChangeParts& parts);

}  // namespace tarn
