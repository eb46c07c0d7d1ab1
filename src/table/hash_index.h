// Dynamic buckets: which bucket each key of one partition lives in.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "table/commit.h"

namespace tarn {

/// The HASH index files of one partition at one snapshot, by bucket.
Result<std::map<int32_t, IndexFilePtr>> HashIndexFiles(const TableView& view,
                                                       const SnapshotPtr& snapshot,
                                                       const std::string& partition);

/// A writer's copy of the index, with the keys that it has added. For one thread.
class HashIndex {
 public:
  explicit HashIndex(std::string partition) : partition_(std::move(partition)) {}

  /// Takes in what others have committed up to `snapshot`. False if that contradicts a bucket that
  /// Assign() gave, so that all rows must be assigned again.
  Result<bool> CatchUp(const TableView& view, const SnapshotPtr& snapshot);

  /// A known hash keeps its bucket; a new one goes to the first bucket with room.
  int32_t Assign(int32_t hash);

  /// Writes the index of each bucket that has gained a key.
  Status Write(const TableView& view, Changes& changes) const;

  /// kConflict unless the partition's index is still the one caught up with.
  Status CheckCurrent(const TableView& view, const SnapshotPtr& snapshot) const;

 private:
  struct Entry {
    int32_t bucket = 0;
    bool stored = false;
  };

  std::string partition_;
  int64_t bucket_rows_ = 0;
  int64_t most_buckets_ = -1;
  std::map<int32_t, IndexFilePtr> files_;
  absl::flat_hash_map<int32_t, Entry> entries_;
  std::vector<int64_t> sizes_;  // By bucket.
  size_t filling_ = 0;
};

}  // namespace tarn
