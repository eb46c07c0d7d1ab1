// A row is a header of null bits, an 8-byte slot per field, and then the fields' tails: whatever
// did not fit a slot, in whole 8-byte words. SlotOf() and VisitTail() define both for the encoder
// and for the hash, which never builds the row.
#include "format/binary_row.h"

#include <arrow/array/array_base.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "format/bytes.h"
#include "format/column_view.h"
#include "text/units.h"

// ThreadSanitizer is not ready when the loader chooses among clones.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__)
#define TARN_VECTORIZED __attribute__((target_clones("avx2", "default")))
#else
#define TARN_VECTORIZED
#endif

namespace tarn {
namespace {

__extension__ using UInt128 = unsigned __int128;

constexpr size_t kCountBytes = 4;
constexpr size_t kKindBits = 8;
constexpr size_t kMaxInlineBytes = 7;

size_t HeaderWords(size_t fields) { return (fields + kKindBits + 63) / 64; }

uint32_t FixedBytes(size_t fields) {
  return static_cast<uint32_t>(8 * (HeaderWords(fields) + fields));
}

// The tail that a field has whatever its value, even null.
uint32_t ReservedBytes(const Type& type) {
  if (type.id == TypeId::kDecimal) return type.precision > 18 ? 16 : 0;
  if (type.id == TypeId::kTimestamp || type.id == TypeId::kTimestampLtz) {
    return type.precision > 3 ? 8 : 0;
  }
  return 0;
}

// A slot that points at a tail of `bytes`, by which the row's `size` grows.
uint64_t Reserve(uint32_t bytes, uint64_t low_half, uint32_t& size) {
  const uint64_t slot = uint64_t{size} << 32 | low_half;
  size += bytes;
  return slot;
}

// Up to 7 bytes, without reading past them or calling memcpy.
inline uint64_t ShortWord(const char* bytes, size_t size) {
  if (size >= 4) {
    return LoadLittle<uint32_t>(bytes) | uint64_t{LoadLittle<uint32_t>(bytes + size - 4)}
                                             << (8 * (size - 4));
  }
  if (size == 0) return 0;
  const auto at = [&](size_t i) { return uint64_t{static_cast<uint8_t>(bytes[i])} << (8 * i); };
  return at(0) | at(size / 2) | at(size - 1);
}

// The length of the shortest two's complement.
uint32_t DecimalBytes(Int128 value) {
  const auto bits = static_cast<UInt128>(value < 0 ? ~value : value);
  const auto high = static_cast<uint64_t>(bits >> 64);
  return (high != 0 ? 64 + std::bit_width(high) : std::bit_width(static_cast<uint64_t>(bits))) / 8 +
         1;
}

uint64_t NullSlot(const Type& type, uint32_t& size) {
  const uint32_t reserved = ReservedBytes(type);
  return reserved > 0 ? Reserve(reserved, 0, size) : 0;
}

// For an item that is its own slot. Signs are not extended.
template <typename T>
uint64_t PlainSlot(T item) {
  uint64_t slot = 0;
  std::memcpy(&slot, &item, std::min(sizeof(item), sizeof(slot)));
  return slot;
}

template <typename T>
[[gnu::always_inline]] inline uint64_t SlotOf(const Type& type, T item, uint32_t& size) {
  if constexpr (std::is_same_v<T, std::string_view>) {
    const auto length = static_cast<uint32_t>(item.size());
    if (length > kMaxInlineBytes) return Reserve((length + 7) & ~7U, length, size);
    return ShortWord(item.data(), length) | uint64_t{0x80 | length} << 56;
  } else {
    if constexpr (std::is_same_v<T, Int128>) {
      if (ReservedBytes(type) > 0) return Reserve(16, DecimalBytes(item), size);
    } else if constexpr (std::is_same_v<T, int64_t>) {
      if (ReservedBytes(type) > 0) {
        const int64_t units = UnitsPerMs(type.precision);
        return Reserve(8, DivideFloor(item, units).remainder * (1'000'000 / units), size);
      }
    }
    return PlainSlot(item);
  }
}

template <typename T, typename Emit>
[[gnu::always_inline]] inline void VisitTail(const Type& type, T item, const Emit& emit) {
  if constexpr (std::is_same_v<T, std::string_view>) {
    if (item.size() <= kMaxInlineBytes) return;
    size_t done = 0;
    for (; done + 8 <= item.size(); done += 8) emit(LoadLittle<uint64_t>(item.data() + done));
    if (const size_t rest = item.size() - done; rest > 0) {
      emit(LoadLittle<uint64_t>(item.data() + item.size() - 8) >> (64 - 8 * rest));
    }
  } else if constexpr (std::is_same_v<T, Int128>) {
    if (ReservedBytes(type) == 0) return;
    const UInt128 aligned = static_cast<UInt128>(item) << (8 * (16 - DecimalBytes(item)));
    emit(arrow::bit_util::ByteSwap(static_cast<uint64_t>(aligned >> 64)));
    emit(arrow::bit_util::ByteSwap(static_cast<uint64_t>(aligned)));
  } else if constexpr (std::is_same_v<T, int64_t>) {
    if (ReservedBytes(type) > 0) emit(DivideFloor(item, UnitsPerMs(type.precision)).quotient);
  }
}

// Calls `visit` with a value that is not null, as the C++ type that a column of it holds.
template <typename Visitor>
void VisitItem(const Type& type, const Value& value, const Visitor& visit) {
  switch (type.id) {
    case TypeId::kBoolean:
    case TypeId::kTinyInt:
      return visit(static_cast<int8_t>(std::get<int64_t>(value)));
    case TypeId::kSmallInt:
      return visit(static_cast<int16_t>(std::get<int64_t>(value)));
    case TypeId::kInt:
    case TypeId::kDate:
    case TypeId::kTime:
      return visit(static_cast<int32_t>(std::get<int64_t>(value)));
    case TypeId::kBigInt:
    case TypeId::kTimestamp:
    case TypeId::kTimestampLtz:
      return visit(std::get<int64_t>(value));
    case TypeId::kFloat:
      return visit(static_cast<float>(std::get<double>(value)));
    case TypeId::kDouble:
      return visit(std::get<double>(value));
    case TypeId::kDecimal:
      return visit(std::get<Int128>(value));
    default:
      return visit(std::string_view(std::get<std::string>(value)));
  }
}

// Calls `emit` with each word of the row.
template <typename Emit>
void VisitWords(std::span<const Type> types, std::span<const Value> values, const Emit& emit) {
  TARN_CHECK(types.size() == values.size());
  uint64_t nulls = 0;
  for (size_t i = 0; i < types.size(); ++i) {
    const size_t bit = (i + kKindBits) % 64;
    if (bit == 0) emit(std::exchange(nulls, 0));
    if (IsNull(values[i])) nulls |= uint64_t{1} << bit;
  }
  emit(nulls);
  uint32_t size = FixedBytes(types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    if (IsNull(values[i])) {
      emit(NullSlot(types[i], size));
    } else {
      VisitItem(types[i], values[i], [&](auto item) { emit(SlotOf(types[i], item, size)); });
    }
  }
  for (size_t i = 0; i < types.size(); ++i) {
    if (IsNull(values[i])) {
      for (uint32_t done = 0; done < ReservedBytes(types[i]); done += 8) emit(0);
    } else {
      VisitItem(types[i], values[i], [&](auto item) { VisitTail(types[i], item, emit); });
    }
  }
}

Result<std::string_view> TailAt(std::string_view row, uint64_t offset, uint64_t length) {
  if (offset + length > row.size()) return Corrupt("a stored row points past its end");
  return row.substr(offset, length);
}

Result<Value> DecodeDecimal(std::string_view row, uint64_t slot) {
  ARROW_ASSIGN_OR_RAISE(const std::string_view tail, TailAt(row, slot >> 32, slot & 0xFFFFFFFF));
  if (tail.empty() || tail.size() > 16) return Corrupt("a stored decimal has the wrong length");
  UInt128 bits = static_cast<int8_t>(tail[0]) < 0 ? ~UInt128{0} : 0;
  for (const char byte : tail) bits = bits << 8 | static_cast<uint8_t>(byte);
  return Value(static_cast<Int128>(bits));
}

Result<Value> DecodeTimestamp(const Type& type, std::string_view row, uint64_t slot) {
  ARROW_ASSIGN_OR_RAISE(const std::string_view tail, TailAt(row, slot >> 32, 8));
  const int64_t units = UnitsPerMs(type.precision);
  const Int128 value = Int128{LoadLittle<int64_t>(tail.data())} * units +
                       static_cast<uint32_t>(slot) / (1'000'000 / units);
  if (value != static_cast<int64_t>(value)) {
    return Unsupported("a {} outside the range of Arrow's 64 bits is not supported",
                       ToString(type));
  }
  return Value(static_cast<int64_t>(value));
}

Result<Value> DecodeBytes(std::string_view row, size_t slot_offset, uint64_t slot) {
  if (slot >> 63 != 0) {
    const size_t length = (slot >> 56) & 0x7F;
    if (length > kMaxInlineBytes) return Corrupt("a stored string has the wrong length");
    return Value(std::string(row.substr(slot_offset, length)));
  }
  ARROW_ASSIGN_OR_RAISE(const std::string_view tail, TailAt(row, slot >> 32, slot & 0xFFFFFFFF));
  return Value(std::string(tail));
}

Result<Value> DecodeField(const Type& type, std::string_view row, size_t slot_offset) {
  const auto slot = LoadLittle<uint64_t>(row.data() + slot_offset);
  switch (type.id) {
    case TypeId::kBoolean:
      return Value(int64_t{(slot & 0xFF) != 0 ? 1 : 0});
    case TypeId::kTinyInt:
      return Value(int64_t{static_cast<int8_t>(slot)});
    case TypeId::kSmallInt:
      return Value(int64_t{static_cast<int16_t>(slot)});
    case TypeId::kInt:
    case TypeId::kDate:
    case TypeId::kTime:
      return Value(int64_t{static_cast<int32_t>(slot)});
    case TypeId::kBigInt:
    case TypeId::kTimestamp:
    case TypeId::kTimestampLtz:
      if (ReservedBytes(type) > 0) return DecodeTimestamp(type, row, slot);
      return Value(static_cast<int64_t>(slot));
    case TypeId::kFloat:
      return Value(double{std::bit_cast<float>(static_cast<uint32_t>(slot))});
    case TypeId::kDouble:
      return Value(std::bit_cast<double>(slot));
    case TypeId::kDecimal:
      if (ReservedBytes(type) > 0) return DecodeDecimal(row, slot);
      return Value(Int128{static_cast<int64_t>(slot)});
    default:
      return type.is_nested() ? Value() : DecodeBytes(row, slot_offset, slot);
  }
}

// MurmurHash3, 32 bits, with Paimon's seed.

constexpr uint32_t kSeed = 42;

inline uint32_t MixHalf(uint32_t hash, uint32_t half) {
  return std::rotl(hash ^ (std::rotl(half * 0xCC9E2D51U, 15) * 0x1B873593U), 13) * 5 + 0xE6546B64U;
}

inline uint32_t Mix(uint32_t hash, uint64_t word) {
  return MixHalf(MixHalf(hash, static_cast<uint32_t>(word)), static_cast<uint32_t>(word >> 32));
}

inline uint32_t Finish(uint32_t hash, uint32_t size) {
  hash ^= size;
  hash = (hash ^ (hash >> 16)) * 0x85EBCA6BU;
  hash = (hash ^ (hash >> 13)) * 0xC2B2AE35U;
  return hash ^ (hash >> 16);
}

// The hashes of some rows advance together, a word at a time. So types are dispatched once per
// column, and the arithmetic runs in vector lanes.
struct HashChunk {
  static constexpr size_t kRows = 256;
  static constexpr size_t kLanes = 8;

  int64_t first_row;
  size_t rows;
  // Set up to the next multiple of kLanes.
  std::array<uint32_t, kRows> hashes;
  std::array<uint32_t, kRows> sizes;
  std::array<uint64_t, kRows> words;
};

// The inner loop has a fixed length, which is what the compiler needs to vectorise it at -O2.
template <typename Step>
[[gnu::always_inline]] inline void ForEachLane(size_t rows, const Step& step) {
  for (size_t group = 0; group < rows; group += HashChunk::kLanes) {
    for (size_t lane = 0; lane < HashChunk::kLanes; ++lane) step(group + lane);
  }
}

TARN_VECTORIZED void StartChunk(HashChunk& chunk, uint32_t hash, uint32_t size) {
  ForEachLane(chunk.rows, [&](size_t i) {
    chunk.hashes[i] = hash;
    chunk.sizes[i] = size;
    chunk.words[i] = 0;
  });
}

TARN_VECTORIZED void MixWords(HashChunk& chunk) {
  ForEachLane(chunk.rows,
              [&](size_t i) { chunk.hashes[i] = Mix(chunk.hashes[i], chunk.words[i]); });
}

TARN_VECTORIZED void FinishChunk(HashChunk& chunk) {
  ForEachLane(chunk.rows,
              [&](size_t i) { chunk.hashes[i] = Finish(chunk.hashes[i], chunk.sizes[i]); });
}

bool HasNulls(const std::shared_ptr<arrow::Array>& array) { return array->data()->MayHaveNulls(); }

void MixHeaders(std::span<const std::shared_ptr<arrow::Array>> columns, HashChunk& chunk) {
  for (size_t field = 0; field < columns.size(); ++field) {
    const size_t bit = (field + kKindBits) % 64;
    if (bit == 0) {
      MixWords(chunk);
      chunk.words.fill(0);
    }
    if (!HasNulls(columns[field])) continue;
    for (size_t i = 0; i < chunk.rows; ++i) {
      if (columns[field]->IsNull(chunk.first_row + static_cast<int64_t>(i)))
        chunk.words[i] |= uint64_t{1} << bit;
    }
  }
  MixWords(chunk);
}

template <typename T>
void MixSlots(const Type& type, const arrow::Array& array, ColumnView<T> column, HashChunk& chunk) {
  const bool nulls = array.data()->MayHaveNulls();
  const int64_t first = chunk.first_row;
  const auto rows = static_cast<int64_t>(chunk.rows);
  if constexpr (!std::is_same_v<T, std::string_view>) {
    if (!nulls && ReservedBytes(type) == 0) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < rows; ++i) chunk.words[i] = PlainSlot(column[first + i]);
      return MixWords(chunk);
    }
  }
  for (int64_t i = 0; i < rows; ++i) {
    chunk.words[i] = nulls && array.IsNull(first + i)
                         ? NullSlot(type, chunk.sizes[i])
                         : SlotOf(type, column[first + i], chunk.sizes[i]);
  }
  MixWords(chunk);
}

template <typename T>
void MixTails(const Type& type, const arrow::Array& array, ColumnView<T> column, HashChunk& chunk) {
  const uint32_t reserved = ReservedBytes(type);
  if (!std::is_same_v<T, std::string_view> && reserved == 0) return;
  const bool nulls = array.data()->MayHaveNulls();
  for (int64_t i = 0; i < static_cast<int64_t>(chunk.rows); ++i) {
    uint32_t hash = chunk.hashes[i];
    if (nulls && array.IsNull(chunk.first_row + i)) {
      for (uint32_t done = 0; done < reserved; done += 8) hash = Mix(hash, 0);
    } else {
      VisitTail(type, column[chunk.first_row + i], [&](uint64_t word) { hash = Mix(hash, word); });
    }
    chunk.hashes[i] = hash;
  }
}

}  // namespace

std::string EncodeRow(std::span<const Type> types, std::span<const Value> values) {
  std::string bytes;
  bytes.reserve(kCountBytes + FixedBytes(types.size()));
  AppendBig(static_cast<uint32_t>(types.size()), bytes);
  VisitWords(types, values, [&](uint64_t word) { AppendLittle(word, bytes); });
  return bytes;
}

Result<Row> DecodeRow(std::span<const Type> types, std::string_view bytes) {
  if (bytes.size() < kCountBytes) return Corrupt("a stored row is cut short");
  if (const auto count = LoadBig<uint32_t>(bytes.data()); count != types.size()) {
    return Corrupt("a stored row has {} fields where {} are expected", count, types.size());
  }
  const std::string_view row = bytes.substr(kCountBytes);
  if (!types.empty() && row.size() < FixedBytes(types.size())) {
    return Corrupt("a stored row is cut short");
  }
  Row values(types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    const size_t bit = i + kKindBits;
    if (((static_cast<uint8_t>(row[bit / 8]) >> (bit % 8)) & 1) != 0) continue;
    ARROW_ASSIGN_OR_RAISE(values[i],
                          DecodeField(types[i], row, 8 * (HeaderWords(types.size()) + i)));
  }
  return values;
}

void HashRows(std::span<const Type> types, std::span<const std::shared_ptr<arrow::Array>> columns,
              std::span<int32_t> hashes) {
  TARN_CHECK(types.size() == columns.size());
  // Without nulls every row has the same header.
  const bool nulls = std::ranges::any_of(columns, HasNulls);
  uint32_t start = kSeed;
  for (size_t i = 0; !nulls && i < HeaderWords(types.size()); ++i) start = Mix(start, 0);

  HashChunk
      chunk;  // NOLINT(cppcoreguidelines-pro-type-member-init): StartChunk() sets what is used.
  for (size_t done = 0; done < hashes.size(); done += chunk.rows) {
    chunk.first_row = static_cast<int64_t>(done);
    chunk.rows = std::min(hashes.size() - done, HashChunk::kRows);
    StartChunk(chunk, start, FixedBytes(types.size()));
    if (nulls) MixHeaders(columns, chunk);
    for (size_t i = 0; i < types.size(); ++i) {
      TARN_CHECK(VisitColumn(*columns[i]->data(),
                             [&](auto column) { MixSlots(types[i], *columns[i], column, chunk); }));
    }
    for (size_t i = 0; i < types.size(); ++i) {
      VisitColumn(*columns[i]->data(),
                  [&](auto column) { MixTails(types[i], *columns[i], column, chunk); });
    }
    FinishChunk(chunk);
    std::memcpy(&hashes[done], chunk.hashes.data(), chunk.rows * sizeof(int32_t));
  }
}

int32_t HashRow(std::span<const Type> types, std::span<const Value> values) {
  uint32_t hash = kSeed;
  uint32_t size = 0;
  VisitWords(types, values, [&](uint64_t word) {
    hash = Mix(hash, word);
    size += 8;
  });
  return static_cast<int32_t>(Finish(hash, size));
}

}  // namespace tarn
