#include "format/cast_text.h"

#include <arrow/type.h>

#include <cmath>
#include <limits>
#include <string>

#include "text/unicode.h"

namespace tarn {
namespace {

// In the unit in which the type is stored.
std::optional<UnitCount> ParseCount(const Type& type, std::string_view text, DateOrder order) {
  text = TrimSpaces(text);
  if (type.id == TypeId::kBoolean) {
    if (const auto truth = ParseBoolean(text)) return UnitCount{*truth ? 1 : 0};
  } else if (IsNumeric(type)) {
    if (const auto number = ScanNumber(text)) return number->Scaled(type.scale);
  } else if (type.id == TypeId::kTime) {
    if (const auto time = ScanTime(text)) return time->Count(NanosecondsPerUnit(type));
  } else if (const auto date = ScanDateTime(text)) {
    // An offset means nothing to a type without a zone.
    if (date->offset_seconds.value_or(0) != 0 && type.id != TypeId::kTimestampLtz) return {};
    return date->Count(NanosecondsPerUnit(type), order);
  }
  return std::nullopt;
}

template <typename Float>
std::optional<ParsedValue> ParseFloatValue(std::string_view text) {
  text = TrimSpaces(text);
  const std::optional<Float> value = ParseFloat<Float>(text);
  if (!value) return std::nullopt;
  if (!std::isinf(*value) || !ScanNumber(text)) return ParsedValue{double{*value}};
  // A finite number past the type's range.
  return ParsedValue{double{*value > 0 ? std::numeric_limits<Float>::max() : *value},
                     ParsedValue::kJustAbove};
}

}  // namespace

int64_t NanosecondsPerUnit(const Type& type) {
  if (type.id == TypeId::kDate) return kNanosecondsPerDay;
  return kNanosecondsPerMs / (type.id == TypeId::kTime ? 1 : UnitsPerMs(type.precision));
}

StoredRange::StoredRange(const Type& type) {
  if (type.id == TypeId::kTime) {
    high = (kNanosecondsPerDay / NanosecondsPerUnit(type)) - 1;
  } else if (type.id == TypeId::kDecimal) {
    high = PowerOfTen(type.precision) - 1;
    low = -high;
  } else if (type.id != TypeId::kBoolean) {
    high = (Int128{1} << (ToArrow(type)->bit_width() - 1)) - 1;
    low = -high - 1;
  }
  if (IsTimestamp(type)) {
    step = static_cast<int64_t>(PowerOfTen(9 - type.precision)) / NanosecondsPerUnit(type);
  }
}

std::optional<Int128> ParseExact(const Type& type, std::string_view text, DateOrder order) {
  const std::optional<UnitCount> count = ParseCount(type, text, order);
  return count ? count->IfExact() : std::nullopt;
}

std::optional<Int128> ParseExactKey(const Type& type, std::string_view text) {
  const std::optional<Int128> value = ParseExact(type, text);
  if (value || !IsInteger(type)) return value;
  return ParseHex(TrimSpaces(text), ToArrow(type)->bit_width());
}

std::optional<double> ParseNearest(const Type& type, std::string_view text) {
  const std::optional<ParsedValue> parsed = ParseValue(type, text);
  if (!parsed || parsed->fit != ParsedValue::kExact) return std::nullopt;
  return std::get<double>(parsed->value);
}

std::optional<ParsedValue> ParseValue(const Type& type, std::string_view text) {
  if (type.is_nested()) return std::nullopt;
  if (IsText(type) || IsBinary(type)) return ParsedValue{std::string(text)};
  if (type.id == TypeId::kFloat) return ParseFloatValue<float>(text);
  if (type.id == TypeId::kDouble) return ParseFloatValue<double>(text);
  const std::optional<UnitCount> count = ParseCount(type, text, DateOrder::kUnknown);
  if (!count) return std::nullopt;
  const auto fit = count->exact ? ParsedValue::kExact : ParsedValue::kJustAbove;
  if (type.id == TypeId::kDecimal) return ParsedValue{count->value, fit};
  using Limits = std::numeric_limits<int64_t>;
  if (count->value < Limits::min()) return ParsedValue{Limits::min(), ParsedValue::kBelowAll};
  if (count->value > Limits::max()) return ParsedValue{Limits::max(), ParsedValue::kJustAbove};
  return ParsedValue{static_cast<int64_t>(count->value), fit};
}

}  // namespace tarn
