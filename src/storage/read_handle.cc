#include "storage/read_handle.h"

#include <arrow/buffer.h>

#include <algorithm>

namespace tarn {

Status ReadHandle::Close() {
  closed_ = true;
  return Status::OK();
}

Status ReadHandle::Seek(int64_t position) {
  ARROW_RETURN_NOT_OK(Available(position, 0));
  position_ = position;
  return Status::OK();
}

Result<int64_t> ReadHandle::Read(int64_t length, void* out) {
  ARROW_ASSIGN_OR_RAISE(length, ReadAt(position_, length, out));
  position_ += length;
  return length;
}

Result<std::shared_ptr<arrow::Buffer>> ReadHandle::Read(int64_t length) {
  ARROW_ASSIGN_OR_RAISE(auto buffer, ReadAt(position_, length));
  position_ += buffer->size();
  return buffer;
}

Result<int64_t> ReadHandle::ReadAt(int64_t offset, int64_t length, void* out) {
  ARROW_ASSIGN_OR_RAISE(length, Available(offset, length));
  if (length > 0) {
    ARROW_RETURN_NOT_OK(Fill(offset, {static_cast<char*>(out), static_cast<size_t>(length)}));
  }
  return length;
}

Result<std::shared_ptr<arrow::Buffer>> ReadHandle::ReadAt(int64_t offset, int64_t length) {
  ARROW_ASSIGN_OR_RAISE(length, Available(offset, length));
  ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer, arrow::AllocateBuffer(length));
  ARROW_RETURN_NOT_OK(ReadAt(offset, length, buffer->mutable_data()));
  return buffer;
}

Result<int64_t> ReadHandle::Available(int64_t offset, int64_t length) const {
  if (closed_) return Invalid("cannot read {}: it is closed", path_);
  // Offsets come from the file's own metadata, so a negative one means damage.
  if (offset < 0 || length < 0) {
    return Corrupt("{} is damaged: it refers to {} bytes at offset {}", path_, length, offset);
  }
  return std::clamp<int64_t>(size_ - offset, 0, length);
}

}  // namespace tarn
