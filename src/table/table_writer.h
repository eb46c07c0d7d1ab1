// One commit of new rows, retried until it is the latest in its buckets.
#pragma once

#include <span>
#include <vector>

#include "table/write_buffer.h"

namespace tarn {

struct Written {
  CommitSummary summary;
  std::vector<BucketId> buckets;  ///< Those that got files, sorted.
};

/// Writer (tarn/writer.h) without what follows a commit. For one thread; Commit() or Prepare()
/// is its last call.
class TableWriter {
 public:
  /// A sync leaves alone the stored rows outside `sync_scope`, a condition on the key. A commit to
  /// more buckets than `most_buckets` keeps its files' entries in manifests.
  static Result<TableWriter> Make(TableView view, const WriteOptions& options,
                                  Filter sync_scope = {},
                                  size_t most_buckets = ManifestStore::kMaxEntries / 2);

  /// Takes the result of Conform().
  Status Add(const BatchPtr& rows);

  Result<Written> Commit();
  Result<std::string> Prepare();

 private:
  TableWriter(TableView view, const WriteOptions& options, Filter sync_scope, size_t most_buckets)
      : view_(view),
        options_(options),
        sync_scope_(std::move(sync_scope)),
        most_buckets_(most_buckets),
        buffer_(std::move(view)) {}

  Result<SnapshotPtr> Attempt(int lost);
  Status WriteData(const SnapshotPtr& snapshot, int64_t head_start);
  void DiscardData();
  bool DataStillWins() const;

  TableView view_;
  WriteOptions options_;
  Filter sync_scope_;
  size_t most_buckets_;
  WriteBuffer buffer_;
  int64_t rows_in_ = 0;
  bool refused_ = false;  // By the caller's own condition, which no retry can meet.

  // The files of the last attempt, which the next one keeps if it can.
  std::optional<Changes> data_;
  CommitSummary counts_;
  std::vector<int64_t> sequences_;  // By the router's numbers.
};

/// A result of Prepare(), with the snapshot and the schema that its writer saw.
struct PreparedWrite {
  static Result<PreparedWrite> Parse(std::string_view bytes);

  int64_t snapshot = 0;
  int64_t schema_id = 0;
  Changes changes;
};

/// Commits the results of Prepare().
Result<Written> CommitPrepared(const TableView& view, std::span<const std::string> prepared);

/// Compacts these buckets' level 0 away, so that reads which skip it see their rows. Returns a
/// snapshot that has none of the level-0 files that were there at the call.
Result<int64_t> LiftLevel0(const TableView& view, std::span<const BucketId> buckets);

}  // namespace tarn
