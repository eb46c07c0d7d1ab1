// Record batches parked on local disk.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "storage/scratch_file.h"
#include "util/batch_stream.h"

namespace tarn {

/// A file without a name, so that its space returns however the process ends. Thread-safe.
class SpillFile {
 public:
  struct Extent {
    int64_t offset = 0;
    int64_t size = 0;
  };

  static Result<std::unique_ptr<SpillFile>> Create(const std::string& directory, SchemaPtr schema);

  SpillFile(ScratchFile file, SchemaPtr schema)
      : file_(std::move(file)), schema_(std::move(schema)) {}

  Result<Extent> Append(const arrow::RecordBatch& batch);

  Result<BatchPtr> Read(Extent extent) const;

 private:
  const ScratchFile file_;
  const SchemaPtr schema_;
  std::atomic<int64_t> size_ = 0;
};

}  // namespace tarn
