#include "format/value.h"

#include <absl/strings/escaping.h>
#include <arrow/array/array_base.h>
#include <arrow/array/data.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/type.h>
#include <arrow/util/bit_run_reader.h>
#include <arrow/util/bit_util.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "format/column_view.h"
#include "text/print.h"

namespace tarn {
namespace {

// An integer that sorts as Java sorts the double.
int64_t OrderOf(double value) {
  if (std::isnan(value)) return std::numeric_limits<int64_t>::max();
  const auto bits = std::bit_cast<int64_t>(value);
  return bits < 0 ? bits ^ std::numeric_limits<int64_t>::max() : bits;
}

template <typename T>
bool Less(const T& left, const T& right) {
  if constexpr (std::is_floating_point_v<T>) {
    return OrderOf(left) < OrderOf(right);
  } else {
    return left < right;
  }
}

template <typename T>
Value ToValue(T item) {
  if constexpr (std::is_same_v<T, std::string_view>) {
    return std::string(item);
  } else if constexpr (std::is_same_v<T, Int128>) {
    return Value(std::in_place_type<Int128>, item);
  } else if constexpr (std::is_floating_point_v<T>) {
    return double{item};
  } else {
    return int64_t{item};
  }
}

template <typename T>
void AccumulateRun(const ColumnView<T>& column, int64_t begin, int64_t end, T& min, T& max) {
  T low = min;  // Locals, which the compiler can keep in registers.
  T high = max;
  for (int64_t row = begin; row < end; ++row) {
    const T item = column[row];
    low = Less(item, low) ? item : low;
    high = Less(high, item) ? item : high;
  }
  min = low;
  max = high;
}

template <typename T>
void AccumulateBounds(const arrow::Array& array, const ColumnView<T>& column, ColumnStats& stats) {
  int64_t first = 0;
  while (array.IsNull(first)) ++first;
  T min = column[first];
  T max = min;
  arrow::internal::VisitSetBitRunsVoid(array.null_bitmap_data(), array.offset(), array.length(),
                                       [&](int64_t begin, int64_t length) {
                                         AccumulateRun(column, begin, begin + length, min, max);
                                       });
  Value low = ToValue(min);
  Value high = ToValue(max);
  if (IsNull(stats.min) || Compare(low, stats.min) < 0) stats.min = std::move(low);
  if (IsNull(stats.max) || Compare(high, stats.max) > 0) stats.max = std::move(high);
}

template <typename Held, typename Stored>
Status AppendFixed(const Type& type, const Value& value, std::string& bytes) {
  const Held* held = std::get_if<Held>(&value);
  const Stored item = held != nullptr ? static_cast<Stored>(*held) : Stored{};
  if (held != nullptr ? std::is_integral_v<Stored> && item != *held : !IsNull(value)) {
    return Invalid("a value does not fit the type {}", ToString(type));
  }
  bytes.append(reinterpret_cast<const char*>(&item), sizeof(item));
  return Status::OK();
}

Status AppendText(const Type& type, const Value& value, std::string& bytes) {
  if (const auto* text = std::get_if<std::string>(&value)) {
    bytes += *text;
  } else if (!IsNull(value)) {
    return Invalid("a value does not fit the type {}", ToString(type));
  }
  if (bytes.size() > Type::kUnbounded) return Invalid("a column holds more than 2 GiB");
  return Status::OK();
}

// A copy, since Arrow expects its own alignment.
Result<std::shared_ptr<arrow::Buffer>> ToBuffer(std::string_view bytes) {
  ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer,
                        arrow::AllocateBuffer(static_cast<int64_t>(bytes.size())));
  std::ranges::copy(bytes, buffer->mutable_data_as<char>());
  return buffer;
}

template <typename Test>
Result<std::shared_ptr<arrow::Buffer>> ToBitmap(std::span<const Value> values, const Test& test) {
  ARROW_ASSIGN_OR_RAISE(auto bitmap, arrow::AllocateEmptyBitmap(std::ssize(values)));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (test(values[i])) arrow::bit_util::SetBit(bitmap->mutable_data(), i);
  }
  return bitmap;
}

Status AppendValue(const Type& type, const Value& value, std::string& bytes) {
  switch (type.id) {
    case TypeId::kBoolean:
      return AppendFixed<int64_t, bool>(type, value, bytes);
    case TypeId::kTinyInt:
      return AppendFixed<int64_t, int8_t>(type, value, bytes);
    case TypeId::kSmallInt:
      return AppendFixed<int64_t, int16_t>(type, value, bytes);
    case TypeId::kInt:
    case TypeId::kDate:
    case TypeId::kTime:
      return AppendFixed<int64_t, int32_t>(type, value, bytes);
    case TypeId::kBigInt:
    case TypeId::kTimestamp:
    case TypeId::kTimestampLtz:
      return AppendFixed<int64_t, int64_t>(type, value, bytes);
    case TypeId::kFloat:
      return AppendFixed<double, float>(type, value, bytes);
    case TypeId::kDouble:
      return AppendFixed<double, double>(type, value, bytes);
    case TypeId::kDecimal:
      return AppendFixed<Int128, Int128>(type, value, bytes);
    default:
      return AppendText(type, value, bytes);
  }
}

std::string IntegerText(const Type& type, int64_t value) {
  switch (type.id) {
    case TypeId::kBoolean:
      return value != 0 ? "true" : "false";
    case TypeId::kDate:
      return DateText(value);
    case TypeId::kTime:
      return ClockText(ToCivil(value, 3).nanos);
    case TypeId::kTimestamp:
      return TimestampText(ToCivil(value, type.precision), 'T');
    case TypeId::kTimestampLtz:
      return TimestampText(ToCivil(value, type.precision), 'T') + 'Z';
    default:
      return std::to_string(value);
  }
}

}  // namespace

int Compare(const Value& left, const Value& right) {
  if (left.index() != right.index()) return left.index() < right.index() ? -1 : 1;
  return std::visit(
      [&]<typename T>(const T& item) {
        const T& other = std::get<T>(right);
        return static_cast<int>(Less(other, item)) - static_cast<int>(Less(item, other));
      },
      left);
}

Value ValueAt(const arrow::Array& array, int64_t row) {
  if (array.IsNull(row)) return {};
  Value value;
  TARN_CHECK(VisitColumn(*array.data(), [&](const auto& column) { value = ToValue(column[row]); }));
  return value;
}

Result<std::shared_ptr<arrow::Array>> ToArray(const Type& type, std::span<const Value> values) {
  const std::shared_ptr<arrow::DataType> arrow_type = ToArrow(type);
  const int64_t nulls = std::ranges::count_if(values, IsNull);
  if (type.is_nested()) {
    if (nulls < std::ssize(values)) return Invalid("{} has no single values", ToString(type));
    return arrow::MakeArrayOfNull(arrow_type, nulls);
  }
  const bool variable =
      arrow_type->id() == arrow::Type::STRING || arrow_type->id() == arrow::Type::BINARY;
  std::string bytes;
  std::vector<int32_t> offsets{0};
  for (const Value& value : values) {
    ARROW_RETURN_NOT_OK(AppendValue(type, value, bytes));
    if (variable) offsets.push_back(static_cast<int32_t>(bytes.size()));
  }
  arrow::BufferVector buffers(variable ? 3 : 2);
  if (nulls > 0) {
    ARROW_ASSIGN_OR_RAISE(buffers[0], ToBitmap(values, [](const Value& v) { return !IsNull(v); }));
  }
  if (variable) {
    ARROW_ASSIGN_OR_RAISE(buffers[1], ToBuffer({reinterpret_cast<const char*>(offsets.data()),
                                                offsets.size() * sizeof(int32_t)}));
  }
  const auto is_true = [](const Value& v) { return v == Value(int64_t{1}); };
  ARROW_ASSIGN_OR_RAISE(buffers.back(),
                        type.id == TypeId::kBoolean ? ToBitmap(values, is_true) : ToBuffer(bytes));
  return arrow::MakeArray(
      arrow::ArrayData::Make(arrow_type, std::ssize(values), std::move(buffers), nulls));
}

void Accumulate(const arrow::Array& array, ColumnStats& stats) {
  stats.null_count += array.null_count();
  if (array.null_count() == array.length()) return;
  VisitColumn(*array.data(), [&](const auto& column) { AccumulateBounds(array, column, stats); });
}

std::string ToString(const Type& type, const Value& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return IntegerText(type, *integer);
  if (const auto* decimal = std::get_if<Int128>(&value)) return DecimalText(*decimal, type.scale);
  if (const auto* number = std::get_if<double>(&value)) {
    return FloatText(*number, type.id == TypeId::kFloat);
  }
  if (const auto* text = std::get_if<std::string>(&value)) {
    const bool binary = type.id == TypeId::kBinary || type.id == TypeId::kVarBinary;
    return binary ? absl::BytesToHexString(*text) : *text;
  }
  return "NULL";
}

}  // namespace tarn
