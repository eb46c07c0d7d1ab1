#include "lookup/row_format.h"

#include <arrow/array/array_binary.h>
#include <arrow/array/array_primitive.h>
#include <arrow/array/builder_binary.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "lookup/cells.h"
#include "table/merge/keys.h"
#include "table/read/file_reader.h"

namespace tarn {
namespace {

using Kind = RowFormat::Kind;

Kind KindOfValues(const arrow::DataType& type) {
  if (type.id() == arrow::Type::FLOAT) return Kind::kFloat;
  if (type.id() == arrow::Type::DOUBLE) return Kind::kDouble;
  switch (type.bit_width()) {
    case 1:
    case 8:
      return Kind::kInt8;
    case 16:
      return Kind::kInt16;
    case 32:
      return Kind::kInt32;
    case 64:
      return Kind::kInt64;
    case 128:
      return Kind::kDecimal;
    default:
      return Kind::kVariable;
  }
}

std::vector<uint32_t> KeyWidthsOf(const Layout& layout) {
  std::vector<uint32_t> widths;
  for (const int column : layout.sort_key) {
    widths.push_back(RowFormat::WidthOf(KindOfValues(*layout.arrow_schema->field(column)->type())));
  }
  return widths;
}

void Describe(const Field& field, std::string& out) {
  const Type& type = field.type;
  out += Format("({} {} {} {}", field.id, static_cast<int>(type.id), type.precision, type.scale);
  for (const Field& child : type.children) Describe(child, out);
  out += ')';
}

Result<ArrayPtr> AsBinary(ArrayPtr array) {
  if (!arrow::is_nested(array->type_id())) return array;
  arrow::BinaryBuilder builder;
  std::string scratch;
  for (int64_t row = 0; row < array->length(); ++row) {
    const Cell cell = CellAt(*array, row, scratch);
    const auto* bytes = std::get_if<std::string_view>(&cell);
    ARROW_RETURN_NOT_OK(bytes != nullptr ? builder.Append(*bytes) : builder.AppendNull());
  }
  return builder.Finish();
}

}  // namespace

char* RowBuffer::Grow(size_t count) {
  if (size_ + count + kRowSlack > capacity_) {
    capacity_ = std::max(2 * capacity_, size_ + count + kRowSlack);
    auto larger = std::make_unique_for_overwrite<char[]>(capacity_);  // NOLINT(*-c-arrays)
    std::copy_n(data(), size_, larger.get());
    bytes_ = std::move(larger);
  }
  char* added = data() + size_;
  std::memset(added, 0, count + kRowSlack);
  size_ += count;
  return added;
}

void RowBuffer::DropFront(size_t count) {
  std::copy(data() + count, data() + size_, data());
  size_ -= count;
}

RowFormat::RowFormat(const Layout& layout, std::span<const int> columns)
    : key_sources_(PositionsIn(columns, layout.sort_key)), key_widths_(KeyWidthsOf(layout)) {
  short_key_bytes_ = std::reduce(key_widths_.begin(), key_widths_.end());
  short_key_ = short_key_bytes_ <= sizeof(uint64_t) && std::ranges::count(key_widths_, 0) == 0;
  if (!short_key_) short_key_bytes_ = 0;
  uint32_t next = kKeyAt + (short_key_ ? sizeof(uint64_t) : sizeof(uint32_t));
  if (layout.deletion_vectors) position_at_ = std::exchange(next, next + sizeof(uint32_t));
  fingerprint_ = Format("{} ", position_at_);
  if (key_widths_.size() > 1) fingerprint_ += "prefixes ";  // 0.1's files do not index them.
  for (const int column : layout.sort_key) Describe(layout.schema.fields[column], fingerprint_);

  for (int source = 0; source < std::ssize(columns); ++source) {
    const int column = columns[source];
    if (std::ranges::count(layout.primary_key, column) > 0) continue;
    const auto& type = layout.arrow_schema->field(column)->type();
    const Kind kind = KindOfValues(*type);
    slots_.push_back({.kind = kind, .at = next, .column = column, .source = source, .type = type});
    next += WidthOf(kind);
    Describe(layout.schema.fields[column], fingerprint_);
  }

  auto variable_left = std::ranges::count(slots_, Kind::kVariable, &Slot::kind);
  uint32_t start_at = short_key_ ? 0 : kKeyAt;
  for (Slot& slot : slots_) {
    if (slot.kind != Kind::kVariable) continue;
    slot.at = --variable_left == 0 ? kSizeAt : std::exchange(next, next + sizeof(uint32_t));
    slot.start_at = std::exchange(start_at, slot.at);
  }

  flags_at_ = next;
  variable_at_ = flags_at_ + static_cast<uint32_t>((slots_.size() + 1) / 8) + 1;
  null_row_.resize(variable_at_ + kRowSlack);
  StoreLittle(&null_row_[kKeyAt], variable_at_);
  for (uint32_t bit = 2; Slot& slot : slots_) {
    slot.null_at = flags_at_ + bit / 8;
    slot.null_mask = 1 << (bit++ % 8);
    null_row_[slot.null_at] = static_cast<char>(0xFF);
    if (slot.kind == Kind::kVariable) StoreLittle(&null_row_[slot.at], variable_at_);
  }
}

const RowFormat::Slot* RowFormat::SlotOf(int column) const {
  const auto slot = std::ranges::find(slots_, column, &Slot::column);
  return slot == slots_.end() ? nullptr : &*slot;
}

// Works column by column on groups of rows that stay in the processor's nearest cache.
class RowFormat::Packer {
 public:
  static constexpr size_t kGroup = 128;

  Packer(const RowFormat& format, const arrow::RecordBatch& versions,
         std::span<const int64_t> positions, arrow::ArrayVector values)
      : format_(format),
        keys_(EncodedKeys::Of(versions, format.key_sources_)),
        sequences_(SequencesOf(versions)),
        kinds_(KindsOf(versions)),
        positions_(format.position_at_ == 0 ? std::span<const int64_t>() : positions),
        values_(std::move(values)) {
    TARN_CHECK(keys_.is_short() == format.short_key_);
  }

  Status PackGroup(size_t first, size_t count, RowBuffer& out) {
    first_ = first;
    count_ = count;
    ARROW_RETURN_NOT_OK(Allocate(out));
    PutHeaders();
    for (size_t index = 0; index < values_.size(); ++index) {
      PutColumn(format_.slots_[index], *values_[index]);
    }
    return Status::OK();
  }

 private:
  static constexpr uint64_t kLargest = std::numeric_limits<int32_t>::max();

  Status Allocate(RowBuffer& out) {
    for (size_t row = 0; row < count_; ++row) {
      ends_[row] = format_.variable_at_ + (keys_.is_short() ? 0 : keys_.bytes(first_ + row).size());
    }
    std::array<uint64_t, kGroup> sizes = ends_;
    for (size_t index = 0; index < values_.size(); ++index) {
      if (format_.slots_[index].kind != Kind::kVariable) continue;
      const int32_t* offsets = values_[index]->data()->GetValues<int32_t>(1) + first_;
      for (size_t row = 0; row < count_; ++row) sizes[row] += offsets[row + 1] - offsets[row];
    }
    uint64_t total = 0;
    for (size_t row = 0; row < count_; ++row) {
      if (sizes[row] > kLargest) return Unsupported("cannot look up a row of more than 2 GB");
      total += Padded(sizes[row]);
    }
    if (!positions_.empty() && std::cmp_greater(positions_[first_ + count_ - 1], kLargest)) {
      return Unsupported("cannot look up rows in a data file of more than {} rows", kLargest);
    }
    char* next = out.Grow(total);
    for (size_t row = 0; row < count_; ++row) {
      rows_[row] = std::exchange(next, next + Padded(sizes[row]));
      StoreLittle(rows_[row] + kSizeAt, static_cast<uint32_t>(sizes[row]));
    }
    return Status::OK();
  }

  void PutHeaders() {
    for (size_t row = 0; row < count_; ++row) {
      char* packed = rows_[row];
      const size_t source = first_ + row;
      StoreLittle(packed + kSequenceAt, sequences_[source]);
      packed[format_.flags_at_] = static_cast<char>(static_cast<int>(kinds_[source]) & 3);
      if (!positions_.empty()) {
        StoreLittle(packed + format_.position_at_, static_cast<uint32_t>(positions_[source]));
      }
      if (keys_.is_short()) {
        StoreLittle(packed + kKeyAt, keys_.prefixes()[source]);
      } else {
        StoreLittle(packed + kKeyAt, static_cast<uint32_t>(ends_[row]));
        std::ranges::copy(keys_.bytes(source), packed + format_.variable_at_);
      }
    }
  }

  void PutColumn(const Slot& slot, const arrow::Array& array) {
    if (array.null_count() > 0) {
      for (size_t row = 0; row < count_; ++row) {
        const bool null = array.IsNull(static_cast<int64_t>(first_ + row));
        *reinterpret_cast<uint8_t*>(rows_[row] + slot.null_at) |= null ? slot.null_mask : 0;
      }
    }
    if (array.type_id() == arrow::Type::BOOL) {
      const auto& flags = static_cast<const arrow::BooleanArray&>(array);
      for (size_t row = 0; row < count_; ++row) {
        rows_[row][slot.at] = flags.Value(static_cast<int64_t>(first_ + row)) ? 1 : 0;
      }
      return;
    }
    switch (WidthOf(slot.kind)) {
      case 0:
        return PutVariable(slot.at, static_cast<const arrow::BinaryArray&>(array));
      case 1:
        return PutFixed<1>(slot.at, *array.data());
      case 2:
        return PutFixed<2>(slot.at, *array.data());
      case 4:
        return PutFixed<4>(slot.at, *array.data());
      case 8:
        return PutFixed<8>(slot.at, *array.data());
      default:
        return PutFixed<16>(slot.at, *array.data());
    }
  }

  template <size_t kWidth>
  void PutFixed(uint32_t at, const arrow::ArrayData& data) {
    const char* values = data.GetValues<char>(1, 0) + (data.offset + first_) * kWidth;
    for (size_t row = 0; row < count_; ++row) {
      std::memcpy(rows_[row] + at, values + row * kWidth, kWidth);
    }
  }

  void PutVariable(uint32_t end_at, const arrow::BinaryArray& array) {
    for (size_t row = 0; row < count_; ++row) {
      const std::string_view bytes = array.GetView(static_cast<int64_t>(first_ + row));
      std::ranges::copy(bytes, rows_[row] + ends_[row]);
      ends_[row] += bytes.size();
      StoreLittle(rows_[row] + end_at, static_cast<uint32_t>(ends_[row]));
    }
  }

  const RowFormat& format_;
  const EncodedKeys keys_;
  const std::span<const int64_t> sequences_;
  const std::span<const RowKind> kinds_;
  const std::span<const int64_t> positions_;
  const arrow::ArrayVector values_;  // One per slot.

  size_t first_ = 0;
  size_t count_ = 0;
  std::array<char*, kGroup> rows_{};
  std::array<uint64_t, kGroup> ends_{};  // Of what each row holds so far.
};

Status RowFormat::Pack(const arrow::RecordBatch& versions, std::span<const int64_t> positions,
                       RowBuffer& out) const {
  const auto rows = static_cast<size_t>(versions.num_rows());
  if (rows == 0) return Status::OK();
  arrow::ArrayVector values;
  for (const Slot& slot : slots_) {
    ARROW_ASSIGN_OR_RAISE(values.emplace_back(), AsBinary(versions.column(slot.source)));
  }
  Packer packer(*this, versions, positions, std::move(values));
  for (size_t first = 0; first < rows; first += Packer::kGroup) {
    ARROW_RETURN_NOT_OK(packer.PackGroup(first, std::min(Packer::kGroup, rows - first), out));
  }
  return Status::OK();
}

}  // namespace tarn
