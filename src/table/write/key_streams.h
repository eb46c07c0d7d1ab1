// Streams of keys: batches of a layout's sort key, in order and without repeats.
#pragma once

#include <span>
#include <vector>

#include "table/merge/keys.h"
#include "table/merge/stream_merge.h"
#include "table/read/bucket.h"

namespace tarn {

/// Each group's key. `key` holds the positions of its columns in the groups' sources.
Result<BatchPtr> KeysOfGroups(const VersionGroups& groups, const std::vector<int>& key);
BatchStream KeysOfGroups(GroupStream groups, std::vector<int> key);

/// The keys of every version in some of a bucket's files, which it reads one at a time.
Result<BatchStream> KeysInFiles(const TableView& view, const BucketId& bucket,
                                std::span<const FilePtr> files);

/// Finds the keys of a stream among rows that come in key order too. For one thread at a time.
class KeyCursor {
 public:
  explicit KeyCursor(BatchStream keys) : keys_(std::move(keys)) {}

  /// The rising positions of the rows whose keys, in the columns at `key`, the stream has.
  Result<std::vector<uint32_t>> Select(const arrow::RecordBatch& rows, std::span<const int> key);

 private:
  BatchStream keys_;
  EncodedKeys batch_;
  size_t next_ = 0;
};

}  // namespace tarn
