// Sending a writer's rows to their buckets.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "table/read/bucket.h"
#include "table/write/hash_index.h"

namespace tarn {

/// Numbers the buckets that it meets, from 0. It loads a partition when it first sees it. For
/// one thread.
class BucketRouter {
 public:
  /// `cache` may be null.
  explicit BucketRouter(TableView view, std::shared_ptr<HashIndexCache> cache = nullptr)
      : view_(std::move(view)), cache_(std::move(cache)) {}

  /// The number of each row's bucket, or one number for all. The arrays are the layout's partition
  /// key and bucket key; there is at least one row. Dynamic buckets that keep no hash index must
  /// have been `chosen`.
  Result<std::vector<uint32_t>> Route(std::span<const ArrayPtr> partition_key,
                                      std::span<const ArrayPtr> bucket_key,
                                      std::span<const int32_t> chosen = {});

  /// The bucket's number, if a row went there.
  std::optional<uint32_t> NumberOf(const BucketId& bucket) const;

  size_t size() const { return slots_.size(); }
  BucketId IdOf(uint32_t number) const;
  int32_t TotalBucketsOf(uint32_t number) const;

  /// Moves on to `snapshot`. False if rows would now go to other buckets than they were sent to.
  Result<bool> CatchUp(const SnapshotPtr& snapshot);

  /// The highest sequence number in the bucket, or -1, as of the last CatchUp().
  int64_t HighestSequenceIn(uint32_t number) const { return slots_[number].highest_sequence; }

  /// For dynamic buckets: the index files that a commit needs, and its precondition.
  Status WriteIndexes(Changes& changes);
  Status CheckIndexes(const SnapshotPtr& snapshot) const;

  /// Its last call, after the commit: leaves the indexes in the cache for the next writer.
  void KeepIndexes();

 private:
  struct Partition {
    std::string name;
    int32_t total_buckets = 0;
    std::unique_ptr<HashIndex> index;
  };

  struct Slot {
    uint32_t partition = 0;
    int32_t bucket = 0;
    int64_t highest_sequence = -1;
  };

  uint32_t AddPartition(const std::string& name, int32_t total_buckets);
  Result<std::vector<uint32_t>> NumberPartitions(const std::vector<std::string>& names);
  Status LoadPartitions(const SnapshotPtr& snapshot, std::span<const std::string> unknown);
  uint32_t SlotOf(uint32_t partition, int32_t bucket);

  TableView view_;
  std::shared_ptr<HashIndexCache> cache_;
  std::deque<Partition> partitions_;
  absl::flat_hash_map<std::string_view, uint32_t> partition_numbers_;
  std::vector<Slot> slots_;
  absl::flat_hash_map<std::pair<uint32_t, int32_t>, uint32_t> slot_numbers_;
};

}  // namespace tarn
