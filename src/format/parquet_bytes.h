// Fetching parts of a Parquet file in few requests and bounded memory.
#pragma once

#include <arrow/io/interfaces.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "format/data_file_parts.h"

namespace tarn {

using ByteRange = arrow::io::ReadRange;

/// A file and its last bytes, which hold the footer and often the page index. Thread-safe.
class ParquetBytes {
 public:
  static Result<ParquetBytes> Open(InputFilePtr file, bool is_local,
                                   std::shared_ptr<Executor> executor);

  int64_t size() const { return size_; }
  const std::shared_ptr<Executor>& executor() const { return executor_; }

  /// The serialised FileMetaData.
  Result<BufferPtr> Footer() const;

  /// Fails unless `range` lies in the file.
  Status Check(ByteRange range) const;

  /// A buffer per range. Neighbours share a request, and the requests run at once.
  Result<std::vector<BufferPtr>> Fetch(std::span<const ByteRange> ranges) const;

 private:
  InputFilePtr file_;
  std::shared_ptr<Executor> executor_;
  int64_t size_ = 0;
  int64_t free_hole_bytes_ = 0;  // Reading through so many costs less than another request.
  BufferPtr tail_;
};

/// Chosen pages of one column chunk as one stream, of which it holds a window at a time.
/// For one thread at a time.
class PageBytes final : public arrow::io::InputStream {
 public:
  /// Each of `extents` is a run of whole pages. `file` outlives the stream.
  PageBytes(const ParquetBytes& file, std::span<const ByteRange> extents, int64_t window_bytes);

  /// Loads the next windows of all `streams` together.
  static Status Load(std::span<PageBytes* const> streams);

  Result<std::string_view> Peek(int64_t bytes) override;
  Result<BufferPtr> Read(int64_t bytes) override;
  Result<int64_t> Read(int64_t bytes, void* out) override;
  Result<int64_t> Tell() const override { return consumed_; }
  Status Close() override { return Status::OK(); }
  bool closed() const override { return false; }

 private:
  // Loads `bytes` bytes of the current extent, or all that it has, and returns that number.
  Result<int64_t> Require(int64_t bytes);

  const ParquetBytes& file_;
  int64_t window_bytes_;
  int64_t consumed_ = 0;
  std::deque<ByteRange> extents_;  // What is still unread.
  std::deque<BufferPtr> loaded_;   // Entry i is the start of extents_[i].
};

}  // namespace tarn
