#include "format/index_file.h"

#include <limits>

#include "format/bytes.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr char kVersion = 1;
constexpr uint32_t kMagic32 = 1581511376;  // Big-endian.
constexpr uint32_t kMagic64 = 1681511377;  // Little-endian.
constexpr size_t kFramingBytes = 8;        // A vector's size before it and its CRC after it.
constexpr size_t kMaxInt32 = std::numeric_limits<int32_t>::max();

Status DamagedBitmap() { return Corrupt("its bitmap is damaged"); }

// Takes one portable 32-bit bitmap off the front of `bytes`.
Result<roaring::Roaring> TakeBitmap(std::string_view& bytes) {
  const size_t size =
      roaring::api::roaring_bitmap_portable_deserialize_size(bytes.data(), bytes.size());
  if (size == 0) return DamagedBitmap();
  auto* raw = roaring::api::roaring_bitmap_portable_deserialize_safe(bytes.data(), size);
  if (raw == nullptr) return DamagedBitmap();
  const bool valid = roaring::api::roaring_bitmap_internal_validate(raw, nullptr);
  roaring::Roaring bitmap(raw);
  if (!valid) return DamagedBitmap();
  bytes.remove_prefix(size);
  return bitmap;
}

// The library reads this form, but trusts it.
Result<roaring::Roaring64Map> ReadBitmap64(std::string_view bytes) {
  if (bytes.size() < 8) return DamagedBitmap();
  std::string_view rest = bytes.substr(8);
  for (auto count = LoadLittle<uint64_t>(bytes.data()); count > 0; --count) {
    if (rest.size() < 4) return DamagedBitmap();
    rest.remove_prefix(4);
    ARROW_RETURN_NOT_OK(TakeBitmap(rest));
  }
  return roaring::Roaring64Map::readSafe(bytes.data(), bytes.size());
}

Result<DeletionVector> ReadVector(std::string_view file, const DeletionRange& range) {
  if (!file.starts_with(kVersion)) return Corrupt("the index file has an unknown version");
  if (range.offset < 1 || range.offset + kFramingBytes > file.size()) {
    return Corrupt("it starts outside the index file");
  }
  const std::string_view framed = file.substr(range.offset);
  const size_t size = LoadBig<uint32_t>(framed.data());
  if (size < 4 || size + kFramingBytes > framed.size()) return Corrupt("it is cut short");
  const std::string_view payload = framed.substr(4, size);
  if (Crc32(payload) != LoadBig<uint32_t>(framed.data() + 4 + size)) {
    return Corrupt("it fails its checksum");
  }
  std::string_view bitmap = payload.substr(4);
  const auto length = static_cast<size_t>(range.length);
  if (LoadBig<uint32_t>(payload.data()) == kMagic32 && length == size) {
    ARROW_ASSIGN_OR_RAISE(roaring::Roaring rows, TakeBitmap(bitmap));
    return DeletionVector{roaring::Roaring64Map(std::move(rows))};
  }
  if (LoadLittle<uint32_t>(payload.data()) == kMagic64 && length == size + kFramingBytes) {
    ARROW_ASSIGN_OR_RAISE(roaring::Roaring64Map rows, ReadBitmap64(bitmap));
    return DeletionVector{std::move(rows)};
  }
  return Corrupt("its magic number or length is wrong");
}

template <typename Bitmap>
std::string Portable(const Bitmap& bitmap) {
  std::string bytes(bitmap.getSizeInBytes(), '\0');
  bitmap.write(bytes.data());
  return bytes;
}

Result<std::string> PayloadOf(roaring::Roaring64Map rows, bool bitmap64) {
  rows.runOptimize();
  rows.shrinkToFit();
  std::string payload;
  if (bitmap64) {
    AppendLittle(kMagic64, payload);
    return payload + Portable(rows);
  }
  AppendBig(kMagic32, payload);
  if (rows.isEmpty()) return payload + Portable(roaring::Roaring());
  if (rows.maximum() > kMaxInt32) {
    return Invalid(
        "a file has too many rows for its deletion vector; set deletion-vectors.bitmap64");
  }
  // The 64-bit form of one bitmap is a count, the upper half of its values, and the bitmap.
  return payload + Portable(rows).substr(8 + 4);
}

}  // namespace

Result<DeletionVector> DecodeDeletionVector(std::string_view index_file,
                                            const DeletionRange& range) {
  return At(Format("the deletion vector of {}", Quote(range.data_file)),
            ReadVector(index_file, range));
}

Result<EncodedDeletionVectors> EncodeDeletionVectors(
    const std::map<std::string, const DeletionVector*>& vectors, bool bitmap64) {
  EncodedDeletionVectors encoded{.bytes = std::string(1, kVersion)};
  for (const auto& [data_file, vector] : vectors) {
    ARROW_ASSIGN_OR_RAISE(const std::string payload, PayloadOf(vector->rows, bitmap64));
    if (encoded.bytes.size() + payload.size() + kFramingBytes > kMaxInt32) {
      return Invalid("a bucket's deletion vectors take more than 2 GiB; compact the table");
    }
    encoded.ranges.push_back(
        {.data_file = data_file,
         .offset = static_cast<int32_t>(encoded.bytes.size()),
         .length = static_cast<int32_t>(payload.size() + (bitmap64 ? kFramingBytes : 0)),
         .cardinality = static_cast<int64_t>(vector->rows.cardinality())});
    AppendBig(static_cast<uint32_t>(payload.size()), encoded.bytes);
    encoded.bytes += payload;
    AppendBig(Crc32(payload), encoded.bytes);
  }
  return encoded;
}

Result<std::vector<int32_t>> DecodeHashIndex(std::string_view bytes) {
  if (bytes.size() % sizeof(int32_t) != 0) return Corrupt("a hash index is cut short");
  std::vector<int32_t> hashes(bytes.size() / sizeof(int32_t));
  for (size_t i = 0; i < hashes.size(); ++i)
    hashes[i] = LoadBig<int32_t>(&bytes[i * sizeof(int32_t)]);
  return hashes;
}

std::string EncodeHashIndex(std::span<const int32_t> hashes) {
  std::string bytes;
  bytes.reserve(hashes.size_bytes());
  for (const int32_t hash : hashes) AppendBig(hash, bytes);
  return bytes;
}

}  // namespace tarn
