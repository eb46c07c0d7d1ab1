#include "format/parquet_bytes.h"

#include <arrow/buffer.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "util/parallel.h"

namespace tarn {
namespace {

constexpr int64_t kTrailerBytes = 8;  // The footer's length, then the magic.
constexpr int64_t kSmallFileBytes = 128 << 10;
constexpr int64_t kFreeLocalHoleBytes = 4 << 10;
constexpr int64_t kFreeRemoteHoleBytes = 64 << 10;
constexpr int64_t kMaxHoleBytes = 1 << 20;
constexpr int64_t kMaxRequestBytes = 8 << 20;

int64_t EndOf(const ByteRange& range) { return range.offset + range.length; }

// Enough for the footer nearly always, yet a small share of the file.
int64_t TailBytes(int64_t file_bytes) {
  if (file_bytes <= kSmallFileBytes) return file_bytes;
  return std::clamp<int64_t>(file_bytes / 512, 16 << 10, 512 << 10);
}

// A hole is read through only if it is no larger than what follows, which bounds the waste.
bool Joins(const ByteRange& request, const ByteRange& next, int64_t free_hole_bytes) {
  return next.offset - EndOf(request) <= std::clamp(next.length, free_hole_bytes, kMaxHoleBytes) &&
         EndOf(next) - request.offset <= kMaxRequestBytes;
}

}  // namespace

Result<ParquetBytes> ParquetBytes::Open(InputFilePtr file, bool is_local,
                                        std::shared_ptr<Executor> executor) {
  const Result<int64_t> size = file->GetSize();
  ARROW_RETURN_NOT_OK(FromStorage(size.status()));
  ParquetBytes bytes;
  ARROW_ASSIGN_OR_RAISE(bytes.tail_,
                        ReadExactly(*file, *size - TailBytes(*size), TailBytes(*size)));
  bytes.file_ = std::move(file);
  bytes.executor_ = std::move(executor);
  bytes.size_ = *size;
  bytes.free_hole_bytes_ = is_local ? kFreeLocalHoleBytes : kFreeRemoteHoleBytes;
  return bytes;
}

Result<BufferPtr> ParquetBytes::Footer() const {
  const std::string_view tail(*tail_);
  if (tail.ends_with("PARE")) return Unsupported("encrypted Parquet is not supported");
  if (size_ < kTrailerBytes || !tail.ends_with("PAR1")) {
    return Corrupt("it does not end as a Parquet file does; it may have been cut short");
  }
  uint32_t length = 0;
  std::memcpy(&length, &tail[tail.size() - kTrailerBytes], sizeof(length));
  const ByteRange footer = {size_ - kTrailerBytes - length, length};
  ARROW_ASSIGN_OR_RAISE(const std::vector<BufferPtr> fetched, Fetch({&footer, 1}));
  return fetched[0];
}

Status ParquetBytes::Check(ByteRange range) const {
  if (range.offset >= 0 && range.length >= 0 && range.length <= size_ - range.offset) {
    return Status::OK();
  }
  return Corrupt("it refers to {} bytes at {}, but is {} bytes long", range.length, range.offset,
                 size_);
}

Result<std::vector<BufferPtr>> ParquetBytes::Fetch(std::span<const ByteRange> ranges) const {
  const int64_t tail_offset = size_ - tail_->size();
  std::vector<BufferPtr> buffers(ranges.size());
  std::vector<size_t> missing;
  for (size_t i = 0; i < ranges.size(); ++i) {
    ARROW_RETURN_NOT_OK(Check(ranges[i]));
    if (ranges[i].offset < tail_offset) {
      missing.push_back(i);
    } else {
      buffers[i] = arrow::SliceBuffer(tail_, ranges[i].offset - tail_offset, ranges[i].length);
    }
  }
  std::ranges::sort(missing, {}, [&](size_t i) { return ranges[i].offset; });

  std::vector<ByteRange> requests;
  std::vector<size_t> request_of(ranges.size());
  for (const size_t i : missing) {
    if (requests.empty() || !Joins(requests.back(), ranges[i], free_hole_bytes_)) {
      requests.push_back(ranges[i]);
    }
    ByteRange& request = requests.back();
    request.length = std::max(request.length, EndOf(ranges[i]) - request.offset);
    request_of[i] = requests.size() - 1;
  }
  if (requests.size() > 1) ARROW_RETURN_NOT_OK(FromStorage(file_->WillNeed(requests)));
  std::vector<BufferPtr> replies(requests.size());
  ARROW_RETURN_NOT_OK(ParallelFor(*executor_, requests.size(), [&](size_t i) {
    return ReadExactly(*file_, requests[i].offset, requests[i].length).Value(&replies[i]);
  }));
  for (const size_t i : missing) {
    const size_t request = request_of[i];
    buffers[i] = arrow::SliceBuffer(replies[request], ranges[i].offset - requests[request].offset,
                                    ranges[i].length);
  }
  return buffers;
}

PageBytes::PageBytes(const ParquetBytes& file, std::span<const ByteRange> extents,
                     int64_t window_bytes)
    : file_(file), window_bytes_(window_bytes), extents_(extents.begin(), extents.end()) {}

Status PageBytes::Load(std::span<PageBytes* const> streams) {
  std::vector<ByteRange> ranges;
  std::vector<PageBytes*> owners;
  for (PageBytes* stream : streams) {
    stream->loaded_.clear();
    int64_t room = stream->window_bytes_;
    for (const ByteRange& extent : stream->extents_) {
      if (room == 0) break;
      ranges.push_back({extent.offset, std::min(extent.length, room)});
      owners.push_back(stream);
      room -= ranges.back().length;
    }
  }
  if (ranges.empty()) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(std::vector<BufferPtr> buffers, streams[0]->file_.Fetch(ranges));
  for (size_t i = 0; i < buffers.size(); ++i) owners[i]->loaded_.push_back(std::move(buffers[i]));
  return Status::OK();
}

// The page that straddles a window's end is fetched again, so that pages are never copied.
Result<int64_t> PageBytes::Require(int64_t bytes) {
  if (extents_.empty()) return 0;
  bytes = std::min(bytes, extents_.front().length);
  if (loaded_.empty() || loaded_.front()->size() < bytes) {
    window_bytes_ = std::max(window_bytes_, 2 * bytes);
    ARROW_RETURN_NOT_OK(Load(std::array{this}));
  }
  return bytes;
}

Result<std::string_view> PageBytes::Peek(int64_t bytes) {
  ARROW_ASSIGN_OR_RAISE(bytes, Require(bytes));
  return bytes == 0 ? std::string_view() : std::string_view(*loaded_.front()).substr(0, bytes);
}

Result<BufferPtr> PageBytes::Read(int64_t bytes) {
  ARROW_ASSIGN_OR_RAISE(bytes, Require(bytes));
  if (bytes == 0) return std::make_shared<arrow::Buffer>(std::string_view(""));
  const BufferPtr& window = loaded_.front()->parent();
  const int64_t start = loaded_.front()->data() - window->data();
  BufferPtr read = arrow::SliceBuffer(window, start, bytes);
  loaded_.front() = arrow::SliceBuffer(window, start + bytes, loaded_.front()->size() - bytes);
  consumed_ += bytes;
  extents_.front().offset += bytes;
  extents_.front().length -= bytes;
  if (extents_.front().length == 0) {
    extents_.pop_front();
    loaded_.pop_front();
  }
  return read;
}

Result<int64_t> PageBytes::Read(int64_t bytes, void* out) {
  ARROW_ASSIGN_OR_RAISE(const BufferPtr read, Read(bytes));
  std::memcpy(out, read->data(), read->size());
  return read->size();
}

}  // namespace tarn
