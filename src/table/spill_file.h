// Record batches parked on local disk.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "util/batch_stream.h"

namespace tarn {

/// A file without a name, so that its space returns however the process ends.
class SpillFile {
 public:
  struct Extent {
    int64_t offset = 0;
    int64_t size = 0;
  };

  static Result<std::unique_ptr<SpillFile>> Create(const std::string& directory, SchemaPtr schema);

  SpillFile(int descriptor, std::string directory, SchemaPtr schema);
  ~SpillFile();
  SpillFile(const SpillFile&) = delete;
  SpillFile& operator=(const SpillFile&) = delete;

  /// Thread-safe, like the next.
  Result<Extent> Append(const arrow::RecordBatch& batch);

  Result<BatchPtr> Read(Extent extent) const;

 private:
  const int descriptor_;
  const std::string directory_;
  const SchemaPtr schema_;
  std::atomic<int64_t> size_ = 0;
};

}  // namespace tarn
