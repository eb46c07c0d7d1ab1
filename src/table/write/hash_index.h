// Dynamic buckets: which bucket each key of one partition lives in.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "table/write/commit.h"
#include "util/mutex.h"

namespace tarn {

/// A writer's copy of the index, with the keys that it has added. For one thread.
class HashIndex {
 public:
  explicit HashIndex(std::string partition) : partition_(std::move(partition)) {}

  const std::string& partition() const { return partition_; }
  size_t size() const { return entries_.size(); }

  /// Takes in what others have committed up to `snapshot`. False if that contradicts what it holds,
  /// so that it is of no more use and all rows must be assigned again.
  Result<bool> CatchUp(const TableView& view, const SnapshotPtr& snapshot);

  /// A known hash keeps its bucket; a new one goes to the first bucket with room.
  int32_t Assign(int32_t hash);

  /// Writes the index of each bucket that has gained a key.
  Status Write(const TableView& view, Changes& changes);

  /// kConflict unless the partition's index is still the one caught up with.
  Status CheckCurrent(const TableView& view, const SnapshotPtr& snapshot) const;

  /// Call it once the files of the last Write() are committed.
  void NoteCommitted();

 private:
  struct Entry {
    int32_t bucket = 0;
    bool stored = false;
  };

  struct IndexFile {
    IndexFilePtr meta;
    std::vector<int32_t> hashes;
  };

  bool TakeIn(int32_t bucket, IndexFile file);

  std::string partition_;
  int64_t bucket_rows_ = 0;
  int64_t most_buckets_ = -1;
  std::map<int32_t, IndexFile> files_;    // By bucket.
  std::map<int32_t, IndexFile> written_;  // Each with only the hashes that it adds.
  absl::flat_hash_map<int32_t, Entry> entries_;
  std::vector<int32_t> assigned_;  // The hashes that were new to Assign().
  std::vector<int64_t> sizes_;     // By bucket.
  size_t filling_ = 0;
};

/// Keeps the indexes of the partitions last written, from one commit to the next. Thread-safe.
class HashIndexCache {
 public:
  /// Null if it has none. The caller has the only copy.
  std::unique_ptr<HashIndex> Take(const std::string& partition) TARN_EXCLUDES(mutex_);

  /// These hold only committed keys. They push out older ones past about 200 MB.
  void Keep(std::vector<std::unique_ptr<HashIndex>> indexes) TARN_EXCLUDES(mutex_);

 private:
  Mutex mutex_;
  std::vector<std::unique_ptr<HashIndex>> indexes_ TARN_GUARDED_BY(mutex_);  // Newest first.
};

}  // namespace tarn
