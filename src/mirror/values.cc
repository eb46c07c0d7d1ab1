#include "mirror/values.h"

#include <absl/strings/escaping.h>
#include <absl/strings/strip.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_decimal.h>
#include <arrow/array/builder_nested.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/builder_time.h>
#include <arrow/util/decimal.h>

#include <charconv>

#include "util/text.h"

namespace tarn::mirror {
namespace {

// These numbers are the same in every PostgreSQL.
enum BuiltInType : uint16_t {
  kBoolOid = 16,
  kByteaOid = 17,
  kInt8Oid = 20,
  kInt2Oid = 21,
  kInt4Oid = 23,
  kOidOid = 26,
  kFloat4Oid = 700,
  kFloat8Oid = 701,
  kDateOid = 1082,
  kTimeOid = 1083,
  kTimestampOid = 1114,
  kTimestampTzOid = 1184,
  kNumericOid = 1700,
};

Type NumericType(int32_t modifier) {
  if (modifier < 4) return TextType();
  const int32_t precision = (modifier - 4) >> 16;
  const int32_t scale = (modifier - 4) & 0xFFFF;  // A negative one comes out large.
  if (precision > kMaxDecimalDigits || scale > precision) return TextType();
  return {.id = TypeId::kDecimal, .precision = precision, .scale = scale};
}

Type ScalarType(Oid base, int32_t modifier) {
  switch (base) {
    case kBoolOid:
      return {.id = TypeId::kBoolean};
    case kByteaOid:
      return {.id = TypeId::kVarBinary, .precision = Type::kUnbounded};
    case kInt2Oid:
      return {.id = TypeId::kSmallInt};
    case kInt4Oid:
      return {.id = TypeId::kInt};
    case kInt8Oid:
    case kOidOid:
      return {.id = TypeId::kBigInt};
    case kFloat4Oid:
      return {.id = TypeId::kFloat};
    case kFloat8Oid:
      return {.id = TypeId::kDouble};
    case kNumericOid:
      return NumericType(modifier);
    case kDateOid:
      return {.id = TypeId::kDate};
    case kTimeOid:  // Paimon stores milliseconds.
      if (modifier < 0 || modifier > 3) return TextType();
      return {.id = TypeId::kTime, .precision = 3};
    case kTimestampOid:
      return {.id = TypeId::kTimestamp, .precision = 6};
    case kTimestampTzOid:
      return {.id = TypeId::kTimestampLtz, .precision = 6};
    default:
      return TextType();
  }
}

// Not infinite, and in the years 1 to 9999.
bool IsOrdinaryDate(std::string_view text) {
  return text.size() >= 10 && text[4] == '-' && !text.ends_with("BC");
}

}  // namespace

Type TextType() { return {.id = TypeId::kVarChar, .precision = Type::kUnbounded}; }

Type TypeFor(Oid base, int32_t modifier, int depth) {
  if (depth == 0) return ScalarType(base, modifier);
  if (depth > 1) return TextType();
  return ParseType(Format("ARRAY<{}>", ToString(ScalarType(base, modifier)))).ValueOrDie();
}

Result<ColumnBuilder> ColumnBuilder::Make(const Type& type) {
  ARROW_ASSIGN_OR_RAISE(auto builder, arrow::MakeBuilder(ToArrow(type)));
  ColumnBuilder column(type, std::move(builder));
  if (type.id == TypeId::kArray) {
    column.items_ = std::make_unique<ColumnBuilder>(ColumnBuilder(
        type.children[0].type,
        {column.builder_, static_cast<arrow::ListBuilder&>(*column.builder_).value_builder()}));
  }
  return column;
}

ColumnBuilder::ColumnBuilder(const Type& type, std::shared_ptr<arrow::ArrayBuilder> builder)
    : type_(type), builder_(std::move(builder)) {
  if ((IsNumeric(type) && !IsFloat(type)) || IsTemporal(type)) range_.emplace(type);
}

Status ColumnBuilder::AppendNull() { return builder_->AppendNull(); }

Result<ArrayPtr> ColumnBuilder::Finish() { return builder_->Finish(); }

Status ColumnBuilder::Misfit(std::string_view text) const {
  return Invalid("{} does not fit {}", Quote(text), ToString(type_));
}

template <typename Builder>
Status ColumnBuilder::AppendExact(std::string_view text) {
  std::optional<Int128> value;
  if (IsInteger(type_)) {
    int64_t whole = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), whole);
    if (error == std::errc() && end == text.data() + text.size()) value = whole;
  } else if (type_.id == TypeId::kDecimal || type_.id == TypeId::kTime || IsOrdinaryDate(text)) {
    value = ParseExact(type_, text);
  }
  if (!value || !range_ || !range_->Holds(*value)) return Misfit(text);
  auto& builder = static_cast<Builder&>(*builder_);
  if constexpr (std::is_same_v<Builder, arrow::Decimal128Builder>) {
    return builder.Append(
        arrow::Decimal128(static_cast<int64_t>(*value >> 64), static_cast<uint64_t>(*value)));
  } else {
    return builder.Append(static_cast<Builder::value_type>(*value));
  }
}

template <typename Builder>
Status ColumnBuilder::AppendFloat(std::string_view text) {
  const auto value = ParseFloat<typename Builder::value_type>(text);
  return value ? static_cast<Builder&>(*builder_).Append(*value) : Misfit(text);
}

Status ColumnBuilder::AppendBytes(std::string_view text) {
  if (!text.starts_with("\\x") || !absl::HexStringToBytes(text.substr(2), &buffer_)) {
    return Misfit(text);
  }
  return static_cast<arrow::BinaryBuilder&>(*builder_).Append(buffer_);
}

// Such as {1,NULL,"a \"b\""}. One that does not start at index 1 has its bounds in front.
Status ColumnBuilder::AppendArray(std::string_view text) {
  std::string_view rest = text;
  if (!absl::ConsumePrefix(&rest, "{") || !absl::ConsumeSuffix(&rest, "}") ||
      rest.starts_with('{')) {
    return Misfit(text);
  }
  ARROW_RETURN_NOT_OK(static_cast<arrow::ListBuilder&>(*builder_).Append());
  while (!rest.empty()) {
    if (absl::ConsumePrefix(&rest, "\"")) {
      buffer_.clear();
      size_t at = 0;
      for (; at < rest.size() && rest[at] != '"'; ++at) {
        if (rest[at] == '\\' && at + 1 < rest.size()) ++at;
        buffer_ += rest[at];
      }
      if (at == rest.size()) return Misfit(text);
      rest.remove_prefix(at + 1);
      ARROW_RETURN_NOT_OK(items_->Append(buffer_));
    } else {
      const std::string_view item = rest.substr(0, rest.find(','));
      rest.remove_prefix(item.size());
      ARROW_RETURN_NOT_OK(item == "NULL" ? items_->AppendNull() : items_->Append(item));
    }
    if (!rest.empty() && !absl::ConsumePrefix(&rest, ",")) return Misfit(text);
  }
  return Status::OK();
}

Status ColumnBuilder::Append(std::string_view text) {
  switch (type_.id) {
    case TypeId::kVarChar:
      return static_cast<arrow::StringBuilder&>(*builder_).Append(text);
    case TypeId::kBoolean:
      if (text != "t" && text != "f") return Misfit(text);
      return static_cast<arrow::BooleanBuilder&>(*builder_).Append(text == "t");
    case TypeId::kSmallInt:
      return AppendExact<arrow::Int16Builder>(text);
    case TypeId::kInt:
      return AppendExact<arrow::Int32Builder>(text);
    case TypeId::kBigInt:
      return AppendExact<arrow::Int64Builder>(text);
    case TypeId::kFloat:
      return AppendFloat<arrow::FloatBuilder>(text);
    case TypeId::kDouble:
      return AppendFloat<arrow::DoubleBuilder>(text);
    case TypeId::kDecimal:
      return AppendExact<arrow::Decimal128Builder>(text);
    case TypeId::kDate:
      return AppendExact<arrow::Date32Builder>(text);
    case TypeId::kTime:
      return AppendExact<arrow::Time32Builder>(text);
    case TypeId::kTimestamp:
    case TypeId::kTimestampLtz:
      return AppendExact<arrow::TimestampBuilder>(text);
    case TypeId::kVarBinary:
      return AppendBytes(text);
    case TypeId::kArray:
      return AppendArray(text);
    default:
      return Misfit(text);
  }
}

}  // namespace tarn::mirror
