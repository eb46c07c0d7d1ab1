#include "util/packed.h"

#include <xxhash.h>

namespace tarn {

uint64_t Checksum(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

void PackInt(int64_t value, std::string& out) {
  uint64_t bits = (static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63);
  for (; bits >= 0x80; bits >>= 7) out.push_back(static_cast<char>(bits | 0x80));
  out.push_back(static_cast<char>(bits));
}

void PackBytes(std::string_view bytes, std::string& out) {
  PackInt(static_cast<int64_t>(bytes.size()), out);
  out.append(bytes);
}

void Unpacker::Fail() {
  ok_ = false;
  rest_ = {};
}

int64_t Unpacker::Int() {
  uint64_t bits = 0;
  for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest_.front());
    rest_.remove_prefix(1);
    bits |= static_cast<uint64_t>(byte & 0x7F) << shift;
    if (byte < 0x80) return static_cast<int64_t>((bits >> 1) ^ (0 - (bits & 1)));
  }
  Fail();
  return 0;
}

size_t Unpacker::Count() {
  const auto count = static_cast<size_t>(Int());
  if (count <= rest_.size()) return count;
  Fail();
  return 0;
}

std::string_view Unpacker::Bytes() {
  const size_t size = Count();
  const std::string_view bytes = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return bytes;
}

std::string RecordFormat::Wrap(std::string_view body) const {
  std::string record;
  PackBytes(name, record);
  PackInt(version, record);
  PackInt(static_cast<int64_t>(Checksum(body)), record);
  PackBytes(body, record);
  return record;
}

Result<std::string_view> RecordFormat::Unwrap(std::string_view record) const {
  Unpacker in(record);
  if (in.Bytes() != name) return Corrupt("not a {}", name);
  if (const int64_t found = in.Int(); found != version && in.ok()) {
    return Unsupported("a {} of version {}, where this Tarn reads version {}", name, found,
                       version);
  }
  const auto checksum = static_cast<uint64_t>(in.Int());
  const std::string_view body = in.Bytes();
  if (!in.ok() || in.more() || Checksum(body) != checksum) return Corrupt("a damaged {}", name);
  return body;
}

}  // namespace tarn
