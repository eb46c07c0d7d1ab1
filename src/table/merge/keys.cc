#include "table/merge/keys.h"

#include <arrow/array/array_binary.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>
#include <arrow/util/endian.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "format/binary_row.h"
#include "table/merge/versions.h"

namespace tarn {
namespace {

bool IsBytes(const arrow::Array& column) { return arrow::is_binary_like(column.type_id()); }

int WidthOf(const arrow::Array& column) { return std::max(column.type()->byte_width(), 1); }

template <typename Bits>
constexpr Bits kSignBit = Bits{1} << ((8 * sizeof(Bits)) - 1);

template <typename Bits, typename Sink>
void VisitIntegers(const arrow::Array& column, Sink sink) {
  const Bits* values = column.data()->GetValues<Bits>(1);
  for (int64_t i = 0, n = column.length(); i < n; ++i) sink(i, Bits(values[i] ^ kSignBit<Bits>));
}

template <typename Float, typename Bits, typename Sink>
void VisitFloats(const arrow::Array& column, Sink sink) {
  const Float* values = column.data()->GetValues<Float>(1);
  for (int64_t i = 0, n = column.length(); i < n; ++i) {
    const auto bits = std::bit_cast<Bits>(
        std::isnan(values[i]) ? std::numeric_limits<Float>::quiet_NaN() : values[i]);
    sink(i, (bits & kSignBit<Bits>) != 0 ? Bits(~bits) : Bits(bits | kSignBit<Bits>));
  }
}

template <typename Float>
ArrayPtr CanonicalFloats(const arrow::ArrayData& column, bool merge_zeros) {
  std::vector<Float> values(column.offset + column.length);
  for (int64_t i = 0; i < column.length; ++i) {
    const Float value = column.GetValues<Float>(1)[i];
    if (merge_zeros && value == 0) continue;
    values[column.offset + i] = std::isnan(value) ? std::numeric_limits<Float>::quiet_NaN() : value;
  }
  const std::shared_ptr<arrow::ArrayData> copy = column.Copy();
  copy->buffers[1] = arrow::Buffer::FromVector(std::move(values));
  return arrow::MakeArray(copy);
}

// Calls sink(row, bits) with unsigned numbers in the order of a column of at most 8 bytes.
template <typename Sink>
void VisitOrdered(const arrow::Array& column, Sink sink) {
  if (column.type_id() == arrow::Type::BOOL) {
    const uint8_t* bits = column.data()->GetValues<uint8_t>(1, 0);
    for (int64_t i = 0; i < column.length(); ++i) {
      sink(i, uint8_t{arrow::bit_util::GetBit(bits, column.offset() + i)});
    }
  } else if (column.type_id() == arrow::Type::FLOAT) {
    VisitFloats<float, uint32_t>(column, sink);
  } else if (column.type_id() == arrow::Type::DOUBLE) {
    VisitFloats<double, uint64_t>(column, sink);
  } else if (WidthOf(column) == 1) {
    VisitIntegers<uint8_t>(column, sink);
  } else if (WidthOf(column) == 2) {
    VisitIntegers<uint16_t>(column, sink);
  } else if (WidthOf(column) == 4) {
    VisitIntegers<uint32_t>(column, sink);
  } else {
    VisitIntegers<uint64_t>(column, sink);
  }
}

// Keys of several columns, written column by column.
struct LongKeys {
  std::vector<int32_t> offsets;
  std::string data;

  explicit LongKeys(std::span<const ArrayPtr> columns) {
    const size_t rows = columns[0]->length();
    std::vector<size_t> cursors(rows + 1);
    for (size_t i = 0; i < columns.size(); ++i) {
      AddSizes(*columns[i], i + 1 == columns.size(), std::span(cursors).first(rows));
    }
    std::exclusive_scan(cursors.begin(), cursors.end(), cursors.begin(), size_t{0});
    TARN_CHECK(cursors.back() <= std::numeric_limits<int32_t>::max());
    offsets.assign(cursors.begin(), cursors.end());
    data.resize(cursors.back());
    for (size_t i = 0; i < columns.size(); ++i) {
      Append(*columns[i], i + 1 == columns.size(), cursors);
    }
  }

  static void AddSizes(const arrow::Array& column, bool last, std::span<size_t> sizes) {
    if (!IsBytes(column)) {
      const size_t width = WidthOf(column);
      for (size_t& size : sizes) size += width;
      return;
    }
    const auto& strings = static_cast<const arrow::BinaryArray&>(column);
    for (int64_t row = 0; size_t& size : sizes) {
      const std::string_view value = strings.GetView(row++);
      size += value.size() + (last ? 0 : 2 + std::ranges::count(value, '\0'));
    }
  }

  void Append(const arrow::Array& column, bool last, std::vector<size_t>& cursors) {
    const auto put = [&](int64_t row, auto bits) {
      bits = arrow::bit_util::ToBigEndian(bits);
      std::memcpy(&data[cursors[row]], &bits, sizeof(bits));
      cursors[row] += sizeof(bits);
    };
    if (IsBytes(column)) {
      const auto& strings = static_cast<const arrow::BinaryArray&>(column);
      for (int64_t row = 0; row < column.length(); ++row) {
        AppendString(strings.GetView(row), last, cursors[row]);
      }
    } else if (column.type_id() == arrow::Type::DECIMAL128) {
      const auto* words = column.data()->GetValues<uint64_t>(1, 2 * column.offset());
      for (int64_t row = 0; row < column.length(); ++row) {
        put(row, words[(2 * row) + 1] ^ kSignBit<uint64_t>);
        put(row, words[2 * row]);
      }
    } else {
      VisitOrdered(column, put);
    }
  }

  void AppendString(std::string_view value, bool last, size_t& cursor) {
    for (size_t zero = 0; !last && (zero = value.find('\0')) != std::string_view::npos;) {
      cursor += value.copy(&data[cursor], zero + 1);
      data[cursor++] = '\xFF';
      value.remove_prefix(zero + 1);
    }
    cursor += value.copy(&data[cursor], value.size()) + (last ? 0 : 2);
  }
};

}  // namespace

ArrayPtr WithCanonicalFloats(ArrayPtr column, bool merge_zeros) {
  const arrow::Type::type type = column->type_id();
  if (type == arrow::Type::FLOAT) return CanonicalFloats<float>(*column->data(), merge_zeros);
  if (type == arrow::Type::DOUBLE) return CanonicalFloats<double>(*column->data(), merge_zeros);
  return column;
}

uint64_t PrefixOf(std::string_view bytes) {
  uint64_t word = 0;
  if (bytes.size() >= sizeof(word)) {
    std::memcpy(&word, bytes.data(), sizeof(word));
  } else if (!bytes.empty()) {
    std::memcpy(&word, bytes.data(), bytes.size());
  }
  return arrow::bit_util::FromBigEndian(word);
}

EncodedKeys EncodedKeys::Of(std::span<const ArrayPtr> columns) {
  EncodedKeys keys;
  keys.prefixes_.resize(columns[0]->length());
  int width = 0;
  for (const ArrayPtr& column : columns) width += IsBytes(*column) ? 9 : WidthOf(*column);

  if (width <= 8) {
    keys.short_width_ = width;
    uint64_t* prefixes = keys.prefixes_.data();
    for (int shift = 64; const ArrayPtr& column : columns) {
      shift -= 8 * WidthOf(*column);
      VisitOrdered(*column, [=](int64_t row, uint64_t bits) { prefixes[row] |= bits << shift; });
    }
    return keys;
  }

  if (columns.size() == 1 && IsBytes(*columns[0])) {
    keys.offsets_ = columns[0]->data()->GetValues<int32_t>(1);
    keys.data_ = columns[0]->data()->GetValues<char>(2, 0);
    keys.owner_ = columns[0];
  } else {
    auto encoded = std::make_shared<LongKeys>(columns);
    keys.offsets_ = encoded->offsets.data();
    keys.data_ = encoded->data.data();
    keys.owner_ = std::move(encoded);
  }
  for (size_t row = 0; row < keys.size(); ++row) keys.prefixes_[row] = PrefixOf(keys.bytes(row));
  return keys;
}

EncodedKeys EncodedKeys::Of(const arrow::RecordBatch& batch, std::span<const int> positions) {
  return Of(ColumnsAt(batch, positions));
}

std::string EncodedKeys::Copy(size_t row) const {
  if (!is_short()) return std::string(bytes(row));
  const auto word =
      std::bit_cast<std::array<char, 8>>(arrow::bit_util::ToBigEndian(prefixes_[row]));
  return {word.data(), static_cast<size_t>(short_width_)};
}

size_t EncodedKeys::LowerBound(std::string_view key, size_t from) const {
  const uint64_t prefix = PrefixOf(key);
  // A short key that is a proper prefix of `key` is below it.
  const bool longer = std::ssize(key) > short_width_;
  const auto rest = std::span(prefixes_).subspan(from);
  const auto found = std::ranges::partition_point(rest, [&](const uint64_t& candidate) {
    if (candidate != prefix) return candidate < prefix;
    return is_short() ? longer : bytes(&candidate - prefixes_.data()) < key;
  });
  return from + (found - rest.begin());
}

Result<std::string> EncodeKey(const Layout& layout, std::string_view binary_row) {
  const std::vector<Type> types = layout.TypesOf(layout.sort_key);
  ARROW_ASSIGN_OR_RAISE(const Row values, DecodeRow(types, binary_row));
  std::vector<ArrayPtr> columns(types.size());
  for (size_t i = 0; i < types.size(); ++i) {
    ARROW_ASSIGN_OR_RAISE(columns[i], ToArray(types[i], {&values[i], 1}));
  }
  return EncodedKeys::Of(columns).Copy(0);
}

Result<KeyRange> KeyRangeOf(const Layout& layout, const DataFileMeta& file) {
  KeyRange range;
  ARROW_ASSIGN_OR_RAISE(range.min, At(file.name, EncodeKey(layout, file.min_key)));
  ARROW_ASSIGN_OR_RAISE(range.max, At(file.name, EncodeKey(layout, file.max_key)));
  return range;
}

}  // namespace tarn
