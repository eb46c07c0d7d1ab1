// Keys as bytes whose order and equality are those of the keys.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/file_meta.h"
#include "table/schema/layout.h"

namespace tarn {

/// The keys of a batch, encoded so that comparing bytes compares keys in Paimon's order.
///
/// Numbers are big-endian with the sign flipped, at their Arrow width; floats are mapped to their
/// total order. A string is itself if it is the last column; otherwise its 0x00 bytes become
/// 0x00 0xFF and 0x00 0x00 ends it. A null is encoded like some value: callers exclude nulls.
class EncodedKeys {
 public:
  EncodedKeys() = default;

  /// `columns` is not empty and has the table's Arrow types. A lone string column is not copied.
  static EncodedKeys Of(std::span<const ArrayPtr> columns);
  static EncodedKeys Of(const arrow::RecordBatch& batch, std::span<const int> positions);

  size_t size() const { return prefixes_.size(); }

  /// Whether the key's types fit in 8 bytes, so that its prefix is the whole of it.
  bool is_short() const { return short_width_ > 0; }

  /// The first 8 bytes of each key as a big-endian number, padded with zeros.
  std::span<const uint64_t> prefixes() const { return prefixes_; }

  /// Only for keys that are not short.
  std::string_view bytes(size_t row) const {
    return {data_ + offsets_[row], static_cast<size_t>(offsets_[row + 1] - offsets_[row])};
  }

  /// A copy of any key's bytes.
  std::string Copy(size_t row) const;

  /// Negative, zero or positive. Both sides have the same types.
  int Compare(size_t row, const EncodedKeys& other, size_t other_row) const {
    const uint64_t left = prefixes_[row];
    const uint64_t right = other.prefixes_[other_row];
    if (left != right) return left < right ? -1 : 1;
    return is_short() ? 0 : bytes(row).compare(other.bytes(other_row));
  }

  /// The first row from `from` on whose key is not below `key`, if the keys are sorted.
  size_t LowerBound(std::string_view key, size_t from = 0) const;

 private:
  std::vector<uint64_t> prefixes_;
  int short_width_ = 0;
  const int32_t* offsets_ = nullptr;
  const char* data_ = nullptr;
  std::shared_ptr<const void> owner_;  // Of the two above.
};

/// The column with one NaN for all of them and, if `merge_zeros`, 0.0 for -0.0. Columns of other
/// types come back as they are.
ArrayPtr WithCanonicalFloats(ArrayPtr column, bool merge_zeros);

/// The first 8 bytes as a big-endian number, padded with zeros.
uint64_t PrefixOf(std::string_view bytes);

/// One key in the same encoding, from a serialized BinaryRow of the layout's sort key.
Result<std::string> EncodeKey(const Layout& layout, std::string_view binary_row);

/// A file's first and last key, encoded.
struct KeyRange {
  std::string min;
  std::string max;

  bool Overlaps(const KeyRange& other) const { return min <= other.max && other.min <= max; }
};

Result<KeyRange> KeyRangeOf(const Layout& layout, const DataFileMeta& file);

}  // namespace tarn
