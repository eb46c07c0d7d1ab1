// Writing to a table, and the upkeep that follows a write.
#pragma once

#include <deque>
#include <memory>
#include <set>
#include <span>

#include "table/table_writer.h"
#include "util/mutex.h"

namespace tarn {

/// The writes made through one table handle. Thread-safe.
class Writes : public std::enable_shared_from_this<Writes> {
 public:
  /// Table::Write(). While one caller commits, others queue, and the first of those then commits
  /// for all.
  Result<int64_t> Write(const TableView& view, const BatchPtr& rows, std::span<const RowKind> kinds)
      TARN_EXCLUDES(mutex_);

  /// `sync_scope` is as for TableWriter::Make().
  Result<std::unique_ptr<Writer>> NewWriter(TableView view, const WriteOptions& options,
                                            Filter sync_scope = {});

  /// Makes a commit visible where reads skip level 0, then does the upkeep that it calls for.
  Result<CommitSummary> Settle(const TableView& view, Result<Written> written);

 private:
  struct Request;

  std::vector<Request*> TakeGroup() TARN_REQUIRES(mutex_);
  Result<Written> CommitGroup(std::span<Request* const> group);
  void Maintain(const TableView& view, const Written& written) TARN_EXCLUDES(mutex_);

  Mutex mutex_;
  Condition changed_;
  std::deque<Request*> queue_ TARN_GUARDED_BY(mutex_);  // Each lives on its caller's stack.
  bool committing_ TARN_GUARDED_BY(mutex_) = false;

  // One caller at a time does upkeep. Others leave their buckets to the next.
  bool maintaining_ TARN_GUARDED_BY(mutex_) = false;
  std::set<BucketId> owed_buckets_ TARN_GUARDED_BY(mutex_);
  int64_t owed_commits_ TARN_GUARDED_BY(mutex_) = 0;
};

/// Table::Route().
Result<std::shared_ptr<arrow::Int64Array>> RouteRows(const TableView& view,
                                                     const arrow::RecordBatch& rows);

}  // namespace tarn
