// Batches that are kept for later, on local disk once they are many.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "table/merge/spill_file.h"
#include "util/batch_stream.h"

namespace tarn::ingest {

/// The batches may differ in schema. For one thread at a time.
class BatchSpool {
 public:
  /// Its files have no names, and are made in `directory`.
  explicit BatchSpool(std::string directory) : directory_(std::move(directory)) {}

  /// Batches are numbered from 0.
  Status Add(BatchPtr batch);
  Result<BatchPtr> Get(size_t number) const;
  size_t size() const { return entries_.size(); }

  /// Moves every batch out of memory.
  Status Spill();
  int64_t held_bytes() const { return held_bytes_; }

  void Clear() { *this = BatchSpool(directory_); }

 private:
  struct Entry {
    BatchPtr batch;  // Null once it is in `file`.
    const SpillFile* file = nullptr;
    SpillFile::Extent extent;
  };

  std::string directory_;
  std::vector<Entry> entries_;
  size_t spilled_ = 0;
  int64_t held_bytes_ = 0;
  std::vector<std::unique_ptr<SpillFile>> files_;
  SchemaPtr schema_;  // Of the last file.
};

}  // namespace tarn::ingest
