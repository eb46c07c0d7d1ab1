// One version of a table's row, packed so that a lookup touches few cache lines.
//
//   u32  checksum of the rest, padding included (set by the lookup file)
//   u32  size, without padding
//   i64  sequence number
//   u64  the key, if it is short; else u32, where it ends
//   u32  position in the data file, if the table has deletion vectors
//        the values of fixed width
//   u32  where each value of variable width ends, but for the last, which ends with the row
//        two bits for the RowKind, then one per value that marks a null
//        the key, if it is long, and the values of variable width
//        zeros, to a multiple of 8 bytes
//
// The key is the EncodedKeys form of the sort key. No column of the primary key is stored as a
// value, since whoever finds a row has its key.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/bytes.h"
#include "table/schema/layout.h"
#include "tarn/lookup.h"
#include "tarn/writer.h"

namespace tarn {

/// At least this many bytes can be read past the end of any packed row.
inline constexpr size_t kRowSlack = 32;

/// Packed rows, one after another.
class RowBuffer {
 public:
  char* data() { return bytes_.get(); }
  const char* data() const { return bytes_.get(); }
  size_t size() const { return size_; }

  /// Adds zeros and returns them. Earlier pointers become invalid.
  char* Grow(size_t count);
  void DropFront(size_t count);

 private:
  std::unique_ptr<char[]> bytes_;  // NOLINT(modernize-avoid-c-arrays): left uninitialised.
  size_t size_ = 0;
  size_t capacity_ = 0;
};

/// Immutable.
class RowFormat {
 public:
  static constexpr uint32_t kSizeAt = 4;
  static constexpr uint32_t kSequenceAt = 8;
  static constexpr uint32_t kKeyAt = 16;

  enum class Kind : uint8_t { kInt8, kInt16, kInt32, kInt64, kFloat, kDouble, kDecimal, kVariable };

  /// Where a column's value is. The ends of a variable one are u32s found at `start_at` (0: it is
  /// the first) and `at`.
  struct Slot {
    Kind kind = Kind::kVariable;
    uint32_t at = 0;
    uint32_t start_at = 0;
    uint32_t null_at = 0;
    uint8_t null_mask = 0;
    int column = 0;  ///< In the table.
    int source = 0;  ///< In a version batch.
    std::shared_ptr<arrow::DataType> type;

    bool IsNull(const char* row) const { return (row[null_at] & null_mask) != 0; }
  };

  RowFormat() = default;

  /// For version batches of `columns`, which include the sort key.
  RowFormat(const Layout& layout, std::span<const int> columns);

  /// Equal for formats that pack a data file into the same bytes. Names play no part.
  const std::string& fingerprint() const { return fingerprint_; }

  bool short_key() const { return short_key_; }
  uint32_t short_key_bytes() const { return short_key_bytes_; }
  uint32_t fixed_bytes() const { return variable_at_; }

  /// The bytes in each column of the sort key; 0 for text or binary.
  std::span<const uint32_t> key_widths() const { return key_widths_; }

  /// Null for a column that is not stored.
  const Slot* SlotOf(int column) const;

  /// A row in which every value is null.
  const char* null_row() const { return null_row_.data(); }

  static uint32_t SizeOf(const char* row) { return LoadLittle<uint32_t>(row + kSizeAt); }
  static uint64_t Padded(uint64_t size) { return (size + 7) & ~uint64_t{7}; }
  static int64_t SequenceOf(const char* row) { return LoadLittle<int64_t>(row + kSequenceAt); }
  static uint64_t ShortKeyOf(const char* row) { return LoadLittle<uint64_t>(row + kKeyAt); }

  std::string_view LongKeyOf(const char* row) const {
    return {row + variable_at_, LoadLittle<uint32_t>(row + kKeyAt) - variable_at_};
  }
  /// The key's bytes, short or long. Those of a short one are put in `buffer`.
  std::string_view KeyOf(const char* row, uint64_t& buffer) const {
    if (!short_key_) return LongKeyOf(row);
    buffer = __builtin_bswap64(ShortKeyOf(row));
    return {reinterpret_cast<const char*>(&buffer), short_key_bytes_};
  }
  uint32_t PositionOf(const char* row) const { return LoadLittle<uint32_t>(row + position_at_); }
  RowKind KindOf(const char* row) const { return static_cast<RowKind>(row[flags_at_] & 3); }
  bool IsRetraction(const char* row) const { return (row[flags_at_] & 1) != 0; }

  /// Whether `row` is a newer version than `other`, which is from a newer file. See merger.h.
  bool Outranks(const char* row, const char* other) const {
    if (SequenceOf(row) != SequenceOf(other)) return SequenceOf(row) > SequenceOf(other);
    return IsRetraction(other) && !IsRetraction(row);
  }

  /// For a slot of variable width.
  std::string_view BytesOf(const Slot& slot, const char* row) const {
    const uint32_t start =
        slot.start_at == 0 ? variable_at_ : LoadLittle<uint32_t>(row + slot.start_at);
    return {row + start, LoadLittle<uint32_t>(row + slot.at) - start};
  }

  /// A view in `cell` is of `copy`, which has the same bytes as `row`.
  void WriteCell(const Slot& slot, const char* row, const char* copy, Cell& cell) const {
    const char* value = row + slot.at;
    if (slot.IsNull(row)) {
      cell.emplace<std::monostate>();
    } else if (slot.kind == Kind::kVariable) {
      const std::string_view bytes = BytesOf(slot, row);
      cell.emplace<std::string_view>(copy + (bytes.data() - row), bytes.size());
    } else if (slot.kind <= Kind::kInt64) {
      const uint32_t unused = 64 - (8 << static_cast<int>(slot.kind));
      cell.emplace<int64_t>(LoadLittle<int64_t>(value) << unused >> unused);
    } else if (slot.kind == Kind::kDecimal) {
      cell.emplace<std::string_view>(copy + slot.at, WidthOf(Kind::kDecimal));
    } else {
      cell.emplace<double>(slot.kind == Kind::kFloat ? LoadLittle<float>(value)
                                                     : LoadLittle<double>(value));
    }
  }

  static constexpr uint32_t WidthOf(Kind kind) {
    constexpr std::array<uint32_t, 8> kWidths = {1, 2, 4, 8, 4, 8, 16, 0};
    return kWidths[static_cast<size_t>(kind)];
  }

  /// Appends the rows of a version batch. `positions` has their places in the data file; it may
  /// be empty for rows that come from none.
  Status Pack(const arrow::RecordBatch& versions, std::span<const int64_t> positions,
              RowBuffer& out) const;

 private:
  class Packer;

  std::vector<Slot> slots_;
  std::vector<int> key_sources_;
  std::vector<uint32_t> key_widths_;
  bool short_key_ = false;
  uint32_t short_key_bytes_ = 0;
  uint32_t position_at_ = 0;  // 0 if positions are not stored.
  uint32_t flags_at_ = 0;
  uint32_t variable_at_ = 0;
  std::string null_row_;
  std::string fingerprint_;
};

/// Whole packed rows, one after another; empty for none.
using RowSpan = std::string_view;

/// Takes the first row off `rows`.
inline const char* TakeRow(RowSpan& rows) {
  const char* row = rows.data();
  rows.remove_prefix(RowFormat::Padded(RowFormat::SizeOf(row)));
  return row;
}

}  // namespace tarn
