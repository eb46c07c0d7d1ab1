// Old files under a changed column type, by the rules of Paimon's Java casts. Where those
// consult the process's time zone, it is UTC here.

#include <absl/strings/ascii.h>
#include <arrow/array/array_nested.h>
#include <arrow/array/util.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "format/cast.h"
#include "format/cast_parts.h"
#include "format/cast_text.h"
#include "text/print.h"
#include "text/unicode.h"
#include "util/text.h"

namespace tarn {
namespace {

// From a value that is not NULL. Empty if there is no such cast.
using Rule = std::function<Result<Value>(const Value&)>;

int64_t Wrapped(Int128 value, TypeId id) {
  if (id == TypeId::kTinyInt) return static_cast<int8_t>(value);
  if (id == TypeId::kSmallInt) return static_cast<int16_t>(value);
  return id == TypeId::kInt ? static_cast<int32_t>(value) : static_cast<int64_t>(value);
}

// Java saturates at the limits of int or long, and then wraps to anything narrower.
int64_t Truncated(double value, TypeId id) {
  if (std::isnan(value)) return 0;
  const Int128 end = Int128{1} << (id == TypeId::kBigInt ? 63 : 31);
  const auto whole = static_cast<Int128>(std::clamp(value, -0x1p64, 0x1p64));
  return Wrapped(std::clamp(whole, -end, end - 1), id);
}

std::string DigitsText(const Type& type, const Value& value) {
  const auto* number = std::get_if<double>(&value);
  return number != nullptr ? JavaText(*number) : ToString(type, value);
}

// Rounds half away from zero. What then has too many digits is NULL.
Result<Value> ToDecimal(std::string_view text, const Type& to) {
  const bool negative = text.starts_with('-');
  const std::string_view magnitude = text.substr(negative ? 1 : 0);
  const auto floor = ParseValue(to, magnitude);
  if (!floor) return Invalid("{} is not a {}", Quote(text), ToString(to));
  Int128 value = std::get<Int128>(floor->value);
  const auto finer = ParseValue({.id = TypeId::kDecimal, .scale = to.scale + 1}, magnitude);
  if (finer && std::get<Int128>(finer->value) % 10 >= 5) ++value;
  if (value >= PowerOfTen(to.precision)) return Value();
  return Value(negative ? -value : value);
}

Value FromNumber(const Type& from, const Value& value, const Type& to) {
  const bool is_single = to.id == TypeId::kFloat;
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    if (IsInteger(to)) return Wrapped(*integer, to.id);
    return is_single ? static_cast<float>(*integer) : static_cast<double>(*integer);
  }
  if (const auto* decimal = std::get_if<Int128>(&value)) {
    if (IsInteger(to)) return Wrapped(*decimal / PowerOfTen(from.scale), to.id);
    const auto parsed = ParseValue({TypeId::kDouble}, DecimalText(*decimal, from.scale));
    return FromNumber(from, parsed.value_or(ParsedValue{0.0}).value, to);
  }
  const double number = std::get<double>(value);
  if (IsInteger(to)) return Truncated(number, to.id);
  return is_single ? static_cast<float>(number) : number;
}

std::string Resized(std::string_view bytes, const Type& to) {
  std::string resized(Prefix(to, bytes));
  if (to.id == TypeId::kBinary) resized.resize(to.precision);
  if (to.id == TypeId::kChar) resized.append(to.precision - CountCodePoints(resized), ' ');
  return resized;
}

std::string JavaTimeText(const Type& from, int64_t value) {
  if (from.id == TypeId::kTime) return JavaClockText(value, from.precision);
  return TimestampText(ToCivil(value, from.precision), ' ', from.precision);
}

std::string JavaTextOf(const Type& from, const Value& value) {
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (from.id == TypeId::kFloat) return JavaText(static_cast<float>(std::get<double>(value)));
  return DigitsText(from, value);
}

Result<Value> FromTime(const Type& from, int64_t value, const Type& to) {
  Int128 nanoseconds = Int128{value} * NanosecondsPerUnit(from);
  const auto below = [&](int64_t unit) { return ((nanoseconds % unit) + unit) % unit; };
  if (to.id == TypeId::kTime) nanoseconds = below(kNanosecondsPerDay);
  if (IsTimestamp(to)) nanoseconds -= below(static_cast<int64_t>(PowerOfTen(9 - to.precision)));
  const int64_t unit = NanosecondsPerUnit(to);
  const Int128 result = (nanoseconds - below(unit)) / unit;
  if (result == static_cast<int64_t>(result)) return Value(static_cast<int64_t>(result));
  return Unsupported("{} lies outside the years that Tarn can hold as {}", ToString(from, value),
                     ToString(to));
}

Result<Value> FromText(const std::string& text, const Type& to) {
  const std::string_view trimmed = absl::StripAsciiWhitespace(text);
  if (to.id == TypeId::kDecimal) return ToDecimal(trimmed, to);
  const auto parsed = ParseValue(to, trimmed);
  if (parsed && parsed->fit == ParsedValue::kExact) {
    const auto* integer = std::get_if<int64_t>(&parsed->value);
    if (IsTimestamp(to)) return FromTime(to, *integer, to);
    if (!IsInteger(to) || Wrapped(*integer, to.id) == *integer) return parsed->value;
  }
  return Invalid("the stored text {} cannot be read as {}", Quote(text), ToString(to));
}

// The rule borrows both types.
Rule RuleFor(const Type& from, const Type& to) {
  if (from.is_nested() || to.is_nested()) return nullptr;
  if (IsText(to) && IsTemporal(from) && from.id != TypeId::kDate) {
    return [&](const Value& it) { return Value(JavaTimeText(from, std::get<int64_t>(it))); };
  }
  if (IsText(to) || (IsBinary(to) && (IsText(from) || IsBinary(from)))) {
    return [&](const Value& it) { return Value(Resized(JavaTextOf(from, it), to)); };
  }
  if (IsText(from)) return [&](const Value& it) { return FromText(std::get<std::string>(it), to); };
  if (IsInteger(from) && to.id == TypeId::kBoolean) {
    return [](const Value& it) { return Value(int64_t{std::get<int64_t>(it) == 0 ? 0 : 1}); };
  }
  if (from.id <= TypeId::kDecimal && to.id == TypeId::kDecimal) {
    return [&](const Value& it) {
      return ToDecimal(DigitsText(from.id == TypeId::kBoolean ? Type() : from, it), to);
    };
  }
  if (from.id <= TypeId::kDecimal && IsNumeric(to)) {
    return [&](const Value& it) { return FromNumber(from, it, to); };
  }
  if (IsTemporal(from) && IsTemporal(to) && (IsTimestamp(from) || IsTimestamp(to))) {
    return [&](const Value& it) { return FromTime(from, std::get<int64_t>(it), to); };
  }
  if (IsTimestamp(from) && (to.id == TypeId::kInt || to.id == TypeId::kBigInt)) {
    return [&](const Value& it) {
      const int64_t ms = DivideFloor(std::get<int64_t>(it), UnitsPerMs(from.precision)).quotient;
      return Value(Wrapped(ms / 1000, to.id));
    };
  }
  return nullptr;
}

const Field* MemberWithId(const Type& row, int32_t id) {
  const auto found = std::ranges::find(row.children, id, &Field::id);
  return found == row.children.end() ? nullptr : &*found;
}

Result<ArrayPtr> CastRow(const arrow::StructArray& array, const Type& from, const Type& to) {
  NestedParts parts = {.length = array.length()};
  ARROW_ASSIGN_OR_RAISE(parts.validity, ValidityOf(array));
  for (const Field& member : to.children) {
    const Field* old = MemberWithId(from, member.id);
    if (old == nullptr) {
      ARROW_ASSIGN_OR_RAISE(parts.children.emplace_back(),
                            arrow::MakeArrayOfNull(ToArrow(member.type), array.length()));
      continue;
    }
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr values,
                          array.GetFlattenedField(static_cast<int>(old - from.children.data())));
    ARROW_ASSIGN_OR_RAISE(parts.children.emplace_back(),
                          CastStored(values, old->type, member.type));
  }
  return MakeNested(to, std::move(parts));
}

Result<ArrayPtr> CastList(const arrow::Array& array, const Type& from, const Type& to) {
  ARROW_ASSIGN_OR_RAISE(NestedParts parts, TakeApart(array));
  for (size_t i = 0; i < to.children.size(); ++i) {
    ARROW_ASSIGN_OR_RAISE(parts.children[i], CastStored(parts.children[i], from.children[i].type,
                                                        to.children[i].type));
  }
  return MakeNested(to, std::move(parts));
}

// The decimal digits that every value of an integer type fits in.
int DigitsOf(TypeId id) {
  if (id == TypeId::kTinyInt) return 3;
  if (id == TypeId::kSmallInt) return 5;
  return id == TypeId::kInt ? 10 : 19;
}

bool ChildrenWiden(const Type& from, const Type& to) {
  if (from.id != TypeId::kRow) {
    return std::ranges::equal(from.children, to.children, Widens, &Field::type, &Field::type);
  }
  const auto is_kept = [&](const Field& old) {
    const Field* member = MemberWithId(to, old.id);
    return member != nullptr && Widens(old.type, member->type);
  };
  const auto has_values = [&](const Field& member) {
    return member.type.nullable || MemberWithId(from, member.id) != nullptr;
  };
  return std::ranges::all_of(from.children, is_kept) &&
         std::ranges::all_of(to.children, has_values);
}

bool ValuesWiden(const Type& from, const Type& to) {
  if (from.is_nested()) return from.id == to.id && ChildrenWiden(from, to);
  if (IsInteger(from)) {
    if (to.id == TypeId::kDecimal) return to.precision - to.scale >= DigitsOf(from.id);
    if (to.id == TypeId::kFloat) return from.id <= TypeId::kSmallInt;
    return to.id == TypeId::kDouble ? from.id <= TypeId::kInt : IsInteger(to) && to.id >= from.id;
  }
  if (IsFloat(from)) return IsFloat(to) && to.id >= from.id;
  if (to.id == TypeId::kChar || to.id == TypeId::kBinary) {  // A longer one pads old values.
    return from.id == to.id && from.precision == to.precision;
  }
  const bool same_kind =
      from.id == to.id || (IsText(from) && IsText(to)) || (IsBinary(from) && IsBinary(to));
  return same_kind && to.scale >= from.scale &&
         to.precision - to.scale >= from.precision - from.scale;
}

}  // namespace

Result<ArrayPtr> CastStored(const ArrayPtr& array, const Type& from, const Type& to) {
  if (from == to) return array;
  if (from.is_nested() && from.id == to.id) {
    if (from.id != TypeId::kRow) return CastList(*array, from, to);
    return CastRow(static_cast<const arrow::StructArray&>(*array), from, to);
  }
  if (!IsTimestamp(from) && ValuesWiden(from, to)) {
    return array->type()->Equals(*ToArrow(to)) ? array : CastInput(array, to);
  }
  const Rule rule = RuleFor(from, to);
  if (!rule) {
    return Unsupported("reading a column that was changed from {} to {} is not supported",
                       ToString(from), ToString(to));
  }
  std::vector<Value> values(array->length());
  for (int64_t row = 0; row < array->length(); ++row) {
    if (array->IsNull(row)) continue;
    ARROW_ASSIGN_OR_RAISE(values[row], rule(ValueAt(*array, row)));
  }
  return ToArray(to, values);
}

bool Widens(const Type& from, const Type& to) {
  // Nanoseconds span fewer years than the coarser units do.
  const bool loses_years =
      IsTimestamp(from) && IsTimestamp(to) && from.precision <= 6 && to.precision > 6;
  return (to.nullable || !from.nullable) && !loses_years && ValuesWiden(from, to);
}

}  // namespace tarn
