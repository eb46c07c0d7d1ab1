// Bytes on their way from or to a socket or a pipe.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <memory>
#include <string_view>

namespace tarn {

/// Unlike std::string it hands out room without filling it first, and appends inline.
class ByteBuffer {
 public:
  std::string_view view() const { return {bytes_.get(), size_}; }
  char* data() { return bytes_.get(); }
  size_t size() const { return size_; }
  size_t room() const { return capacity_ - size_; }

  /// The end of the contents, with space for at least `bytes` more. Follow it with EndAt().
  char* Room(size_t bytes) {
    if (room() < bytes) [[unlikely]]
      Reallocate(std::max(2 * capacity_, size_ + bytes));
    return data() + size_;
  }

  void EndAt(const char* end) { size_ = end - data(); }
  void Truncate(size_t size) { size_ = size; }

  void Append(std::string_view text) {
    if (text.empty()) return;
    std::memcpy(Room(text.size()), text.data(), text.size());
    size_ += text.size();
  }

  void Append(char letter) {
    *Room(1) = letter;
    ++size_;
  }

  /// Also gives back the memory of a rare large message.
  void DropFront(size_t bytes) {
    if (bytes == 0) return;
    size_ -= bytes;
    if (size_ > 0) std::memmove(data(), data() + bytes, size_);
    if (capacity_ > kKeptBytes && size_ < kKeptBytes / 4) Reallocate(kKeptBytes / 4);
  }

 private:
  static constexpr size_t kKeptBytes = size_t{1} << 20;

  [[gnu::noinline]] void Reallocate(size_t capacity) {
    auto moved = std::make_unique_for_overwrite<char[]>(capacity);
    std::copy_n(data(), size_, moved.get());
    bytes_ = std::move(moved);
    capacity_ = capacity;
  }

  std::unique_ptr<char[]> bytes_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace tarn
