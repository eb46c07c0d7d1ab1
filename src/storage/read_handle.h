// What the read handles of both tiers share.
#pragma once

#include <arrow/io/interfaces.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "util/status.h"

namespace tarn {

/// An immutable file of known size. ReadAt() is thread-safe, and comes up short only at that
/// size: a file that ends sooner is kCorrupt. Resources go with the handle, not with Close().
class ReadHandle : public arrow::io::RandomAccessFile {
 public:
  Status Close() final;
  bool closed() const final { return closed_; }
  Result<int64_t> GetSize() final { return size_; }
  Result<int64_t> Tell() const final { return position_; }
  Status Seek(int64_t position) final;
  Result<int64_t> Read(int64_t length, void* out) final;
  Result<std::shared_ptr<arrow::Buffer>> Read(int64_t length) final;
  Result<int64_t> ReadAt(int64_t offset, int64_t length, void* out) final;
  Result<std::shared_ptr<arrow::Buffer>> ReadAt(int64_t offset, int64_t length) final;

 protected:
  ReadHandle(std::string path, int64_t size) : path_(std::move(path)), size_(size) {}

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }

  /// Fills all of `out`, which is not empty and ends within the file. Thread-safe.
  virtual Status Fill(int64_t offset, std::span<char> out) = 0;

 private:
  Result<int64_t> Available(int64_t offset, int64_t length) const;

  const std::string path_;
  const int64_t size_;
  int64_t position_ = 0;
  std::atomic<bool> closed_ = false;
};

}  // namespace tarn
