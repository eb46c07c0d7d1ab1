// A writer's rows, sorted into buckets, and the files that they become.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "table/merge/merger.h"
#include "table/merge/sorter.h"
#include "table/merge/stream_merge.h"
#include "table/write/bucket_router.h"
#include "table/write/key_placer.h"
#include "tarn/writer.h"

namespace tarn {

/// Conformed rows or version batches, as version batches with this sequence number.
BatchStream Numbered(const Layout& layout, BatchStream rows, int64_t sequence);

/// The same batches, each shown to `observe` first.
BatchStream Observed(BatchStream rows, absl::AnyInvocable<void(const arrow::RecordBatch&)> observe);

/// Adds the counts of what became of rows.
void AddCounts(const CommitSummary& part, CommitSummary& total);

/// Keeps its rows until it is destroyed, so that a commit that loses a race can write them again.
/// A key has one row in what it writes, so all rows of a bucket share one sequence number.
/// For one thread.
class WriteBuffer {
 public:
  /// `schema` is ConformedSchema(), perhaps with more columns for a caller that only reads
  /// Groups().
  WriteBuffer(TableView view, std::shared_ptr<HashIndexCache> indexes, SchemaPtr schema = nullptr,
              Placing placing = {});

  /// Takes the result of Conform().
  Status Add(const BatchPtr& rows);

  /// Ends the input.
  Status Finish() { return (unplaced_ ? unplaced_ : sorter_)->Finish(); }

  /// Looks at the buckets as they are in `snapshot`. False if rows had to be sent to other buckets.
  Result<bool> CatchUp(const SnapshotPtr& snapshot);

  /// kConflict unless the rows' buckets are still right as of `snapshot`.
  Status CheckBuckets(const SnapshotPtr& snapshot) const;

  BucketRouter& router() const { return *router_; }

  struct Flush {
    /// Added to each bucket's next sequence number, so that others' commits meanwhile stay below.
    int64_t head_start = 0;
    bool dry_run = false;
    /// With more buckets than this, it spills the changes as it goes.
    size_t most_buckets = SIZE_MAX;
  };

  /// Writes data files and the `input` changelog, and sets the summary's counts.
  Status Write(const Flush& flush, Changes& changes, CommitSummary& summary);

  // After Finish(), and from any thread. `number` is the router's; the buffer outlives the streams.

  int64_t RowsIn(uint32_t number) const { return sorter_->RowsIn(number); }
  /// The rows as they were added, by key and then by arrival.
  BatchStream Sorted(uint32_t number) const { return sorter_->Sorted(number); }
  GroupStream Groups(uint32_t number) const;
  /// Sorted() for the rows whose keys this bucket may hold; null if there are none.
  BatchStream RowsThatMayBeIn(const BucketId& bucket) const;
  /// Groups(), as versions with this sequence number.
  GroupStream Versions(uint32_t number, int64_t sequence) const;
  /// One version for each key. It counts the summary's `repeated_keys`.
  BatchStream MergedRows(uint32_t number, int64_t sequence, const Merger& merger,
                         CommitSummary& summary) const;

 private:
  Status WriteBucket(uint32_t number, const Flush& flush, const Merger* merger, Changes& changes,
                     CommitSummary& summary) const;
  void Reset();
  std::unique_ptr<Sorter> NewSorter() const;
  Status Route(const BatchPtr& rows, std::span<const int32_t> chosen);
  Result<bool> PlaceAt(const SnapshotPtr& snapshot);

  TableView view_;
  std::shared_ptr<HashIndexCache> indexes_;
  SchemaPtr schema_;
  std::unique_ptr<BucketRouter> router_;
  std::unique_ptr<Sorter> sorter_;

  // If the key lacks a partition column, rows wait here until CatchUp() finds their buckets.
  std::unique_ptr<Sorter> unplaced_;
  Placing placing_;
  std::optional<int64_t> placed_at_;  // The snapshot for which those are right.
};

}  // namespace tarn
