// Avro's encoding of numbers and byte strings.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tarn {

inline void AppendAvroLong(int64_t value, std::string& out) {
  uint64_t rest = (static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63);
  for (; rest >= 0x80; rest >>= 7) out += static_cast<char>(rest | 0x80);
  out += static_cast<char>(rest);
}

inline void AppendAvroBytes(std::string_view bytes, std::string& out) {
  AppendAvroLong(static_cast<int64_t>(bytes.size()), out);
  out += bytes;
}

/// A cursor over untrusted bytes. After a failure it is at the end and every read gives zero or
/// nothing, so a caller checks ok() once per record.
class AvroReader {
 public:
  explicit AvroReader(std::string_view bytes) : rest_(bytes) {}

  bool ok() const { return problem_ == nullptr; }
  /// What failed first. Only when not ok().
  const char* problem() const { return problem_; }
  std::string_view rest() const { return rest_; }

  /// `problem` is a literal.
  void Fail(const char* problem) {
    if (ok()) problem_ = problem;
    rest_ = {};
  }

  int64_t Long() {
    uint64_t bits = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      bits |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return static_cast<int64_t>((bits >> 1) ^ (0 - (bits & 1)));
    }
    Fail("a number is cut short or too long");
    return 0;
  }

  int32_t Int() {
    const int64_t value = Long();
    if (value != static_cast<int32_t>(value)) Fail("a number is out of range");
    return static_cast<int32_t>(value);
  }

  /// The result borrows from the input, like that of Bytes().
  std::string_view Fixed(int64_t size) {
    if (static_cast<uint64_t>(size) > rest_.size()) {
      Fail("a value runs past the end");
      return {};
    }
    const std::string_view bytes(rest_.data(), size);
    rest_.remove_prefix(size);
    return bytes;
  }

  std::string_view Bytes() { return Fixed(Long()); }

  /// The number of items in the next run of an array or map; 0 at its end. Every item takes a
  /// byte at least, so this is never more than the bytes that are left.
  int64_t ItemCount() {
    const int64_t written = Long();
    if (written < 0) Long();  // The run's size in bytes.
    const auto bits = static_cast<uint64_t>(written);
    const uint64_t count = written < 0 ? 0 - bits : bits;
    if (count <= rest_.size()) return static_cast<int64_t>(count);
    Fail("an array runs past the end");
    return 0;
  }

 private:
  std::string_view rest_;
  const char* problem_ = nullptr;
};

}  // namespace tarn
