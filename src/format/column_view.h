// Typed access to the values of a column that is not nested, for loops that dispatch once.
#pragma once

#include <arrow/array/data.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>

#include <cstdint>
#include <cstring>
#include <string_view>

#include "format/value.h"

namespace tarn {

/// Borrows the array's buffers. What a null row holds is unspecified.
template <typename T>
class ColumnView {
 public:
  explicit ColumnView(const arrow::ArrayData& data)
      : bytes_(data.GetValues<char>(1, data.offset * int64_t{sizeof(T)})) {}

  T operator[](int64_t row) const {
    T item;  // Copied, since decimals need not be aligned.
    std::memcpy(&item, bytes_ + row * int64_t{sizeof(T)}, sizeof(T));
    return item;
  }

 private:
  const char* bytes_;
};

template <>
class ColumnView<bool> {
 public:
  explicit ColumnView(const arrow::ArrayData& data)
      : bits_(data.GetValues<uint8_t>(1, 0)), offset_(data.offset) {}

  bool operator[](int64_t row) const { return arrow::bit_util::GetBit(bits_, offset_ + row); }

 private:
  const uint8_t* bits_;
  int64_t offset_;
};

template <>
class ColumnView<std::string_view> {
 public:
  explicit ColumnView(const arrow::ArrayData& data)
      : offsets_(data.GetValues<int32_t>(1)), bytes_(data.GetValues<char>(2, 0)) {}

  std::string_view operator[](int64_t row) const {
    return {bytes_ + offsets_[row], static_cast<size_t>(offsets_[row + 1] - offsets_[row])};
  }

 private:
  const int32_t* offsets_;
  const char* bytes_;
};

/// Calls `visit` with the ColumnView that suits `data`. False, without a call, for a type that
/// ToArrow() does not give or that is nested.
template <typename Visitor>
bool VisitColumn(const arrow::ArrayData& data, const Visitor& visit) {
  switch (data.type->id()) {
    case arrow::Type::BOOL:
      visit(ColumnView<bool>(data));
      return true;
    case arrow::Type::INT8:
      visit(ColumnView<int8_t>(data));
      return true;
    case arrow::Type::INT16:
      visit(ColumnView<int16_t>(data));
      return true;
    case arrow::Type::INT32:
    case arrow::Type::DATE32:
    case arrow::Type::TIME32:
      visit(ColumnView<int32_t>(data));
      return true;
    case arrow::Type::INT64:
    case arrow::Type::TIMESTAMP:
      visit(ColumnView<int64_t>(data));
      return true;
    case arrow::Type::FLOAT:
      visit(ColumnView<float>(data));
      return true;
    case arrow::Type::DOUBLE:
      visit(ColumnView<double>(data));
      return true;
    case arrow::Type::DECIMAL128:
      visit(ColumnView<Int128>(data));
      return true;
    case arrow::Type::STRING:
    case arrow::Type::BINARY:
      visit(ColumnView<std::string_view>(data));
      return true;
    default:
      return false;
  }
}

}  // namespace tarn
