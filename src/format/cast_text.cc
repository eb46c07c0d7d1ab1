#include "format/cast_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <limits>
#include <string>

namespace tarn {
namespace {

std::string_view TakeDigits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

// A number's floor, and whether that dropped anything. Huge numbers stop at 10^38.
struct Floor {
  Int128 value = 0;
  bool exact = true;
};

// `digits` times 10^`shift`.
Floor Shifted(std::string_view digits, int64_t shift, bool negative) {
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  if (digits.empty()) return {};
  const int64_t whole = std::ssize(digits) + shift;
  if (whole > kMaxDecimalDigits)
    return {negative ? -PowerOfTen(kMaxDecimalDigits) : PowerOfTen(kMaxDecimalDigits), false};
  Floor floor;
  for (int64_t i = 0; i < whole; ++i) {
    floor.value = (floor.value * 10) + (i < std::ssize(digits) ? digits[i] - '0' : 0);
  }
  floor.exact = digits.find_first_not_of('0', std::max<int64_t>(whole, 0)) == std::string::npos;
  if (negative) floor.value = -floor.value - (floor.exact ? 0 : 1);
  return floor;
}

std::optional<Floor> ParseNumber(std::string_view text, int scale) {
  const bool negative = absl::ConsumePrefix(&text, "-");
  if (!negative) absl::ConsumePrefix(&text, "+");
  std::string digits(TakeDigits(text));
  const std::string_view fraction = absl::ConsumePrefix(&text, ".") ? TakeDigits(text) : "";
  digits += fraction;
  int32_t exponent = 0;
  const bool ends_well = text.empty() || (absl::ascii_tolower(text[0]) == 'e' &&
                                          absl::SimpleAtoi(text.substr(1), &exponent));
  if (digits.empty() || !ends_well) return std::nullopt;
  return Shifted(digits, int64_t{exponent} + scale - std::ssize(fraction), negative);
}

// Exactly `width` digits that make at most `most`.
bool TakeField(std::string_view& text, size_t width, int most, int& out) {
  std::string_view field = text.substr(0, width);
  const std::string_view digits = TakeDigits(field);
  text.remove_prefix(digits.size());
  return digits.size() == width && absl::SimpleAtoi(digits, &out) && out <= most;
}

// HH:MM[:SS[.fraction]], in nanoseconds.
std::optional<Floor> TakeTime(std::string_view& text) {
  int hour = 0;
  int minute = 0;
  int second = 0;
  if (!TakeField(text, 2, 23, hour) || !absl::ConsumePrefix(&text, ":") ||
      !TakeField(text, 2, 59, minute)) {
    return std::nullopt;
  }
  Floor time;
  if (absl::ConsumePrefix(&text, ":")) {
    if (!TakeField(text, 2, 59, second)) return std::nullopt;
    const std::string_view fraction = absl::ConsumePrefix(&text, ".") ? TakeDigits(text) : "";
    time = Shifted(fraction, 9 - std::ssize(fraction), false);
  }
  time.value += Int128{(((hour * 60) + minute) * 60) + second} * kNanosecondsPerSecond;
  return time;
}

// Nothing, Z, or +HH[[:]MM], in minutes.
std::optional<int> ParseOffset(std::string_view text) {
  text = absl::StripLeadingAsciiWhitespace(text);
  if (text.empty() || text == "Z" || text == "UTC") return 0;
  const bool negative = absl::ConsumePrefix(&text, "-");
  int hours = 0;
  int minutes = 0;
  if (!(negative || absl::ConsumePrefix(&text, "+")) || !TakeField(text, 2, 18, hours)) {
    return std::nullopt;
  }
  absl::ConsumePrefix(&text, ":");
  if (!text.empty() && !(TakeField(text, 2, 59, minutes) && text.empty())) return std::nullopt;
  return ((hours * 60) + minutes) * (negative ? -1 : 1);
}

// In nanoseconds since 1970. An offset means nothing to a type without a zone.
std::optional<Floor> ParseDateTime(std::string_view text, bool has_zone) {
  int year = 0;
  int month = 0;
  int day = 0;
  if (!TakeField(text, 4, 9999, year) || !absl::ConsumePrefix(&text, "-") ||
      !TakeField(text, 2, 12, month) || !absl::ConsumePrefix(&text, "-") ||
      !TakeField(text, 2, 31, day)) {
    return std::nullopt;
  }
  const auto date = std::chrono::year(year) / month / day;
  std::optional<Floor> time = Floor();
  if (!text.empty()) {
    if (!absl::ConsumePrefix(&text, "T") && !absl::ConsumePrefix(&text, " ")) return std::nullopt;
    time = TakeTime(text);
  }
  const std::optional<int> offset = ParseOffset(text);
  if (!date.ok() || !time || !offset || (*offset != 0 && !has_zone)) return std::nullopt;
  time->value +=
      (Int128{std::chrono::sys_days(date).time_since_epoch().count()} * kNanosecondsPerDay) -
      (Int128{*offset} * 60 * kNanosecondsPerSecond);
  return time;
}

std::optional<ParsedValue> AsInt64(std::optional<Floor> floor, int64_t unit) {
  if (!floor) return std::nullopt;
  const Int128 rest = floor->value % unit;
  const Int128 value = (floor->value / unit) - (rest < 0 ? 1 : 0);
  using Limits = std::numeric_limits<int64_t>;
  if (value < Limits::min()) return ParsedValue{Limits::min(), ParsedValue::kBelowAll};
  if (value > Limits::max()) return ParsedValue{Limits::max(), ParsedValue::kJustAbove};
  return ParsedValue{static_cast<int64_t>(value),
                     floor->exact && rest == 0 ? ParsedValue::kExact : ParsedValue::kJustAbove};
}

template <typename Float>
std::optional<ParsedValue> ParseFloat(std::string_view text,
                                      bool (*parse)(absl::string_view, Float*)) {
  Float value = 0;
  if (!parse(text, &value)) return std::nullopt;
  if (!std::isinf(value) || !ParseNumber(text, 0)) return ParsedValue{double{value}};
  // A finite number past the type's range.
  return ParsedValue{double{value > 0 ? std::numeric_limits<Float>::max() : value},
                     ParsedValue::kJustAbove};
}

}  // namespace

int64_t NanosecondsPerUnit(const Type& type) {
  if (type.id == TypeId::kDate) return kNanosecondsPerDay;
  if (type.id == TypeId::kTime || type.precision <= 3) return 1'000'000;
  return type.precision <= 6 ? 1'000 : 1;
}

Int128 PowerOfTen(int exponent) {
  static constexpr auto kPowers = [] {
    std::array<Int128, kMaxDecimalDigits + 1> powers = {1};
    for (size_t i = 1; i < powers.size(); ++i) powers[i] = powers[i - 1] * 10;
    return powers;
  }();
  return kPowers.at(exponent);
}

std::optional<ParsedValue> ParseValue(const Type& type, std::string_view text) {
  switch (type.id) {
    case TypeId::kBoolean:
      if (absl::EqualsIgnoreCase(text, "true") || text == "1") return ParsedValue{int64_t{1}};
      if (absl::EqualsIgnoreCase(text, "false") || text == "0") return ParsedValue{int64_t{0}};
      return std::nullopt;
    case TypeId::kTinyInt:
    case TypeId::kSmallInt:
    case TypeId::kInt:
    case TypeId::kBigInt:
      return AsInt64(ParseNumber(text, 0), 1);
    case TypeId::kFloat:
      return ParseFloat(text, absl::SimpleAtof);
    case TypeId::kDouble:
      return ParseFloat(text, absl::SimpleAtod);
    case TypeId::kDecimal: {
      const std::optional<Floor> floor = ParseNumber(text, type.scale);
      if (!floor) return std::nullopt;
      return ParsedValue{floor->value,
                         floor->exact ? ParsedValue::kExact : ParsedValue::kJustAbove};
    }
    case TypeId::kTime: {
      const std::optional<Floor> time = TakeTime(text);
      return text.empty() ? AsInt64(time, NanosecondsPerUnit(type)) : std::nullopt;
    }
    case TypeId::kDate:
    case TypeId::kTimestamp:
    case TypeId::kTimestampLtz:
      return AsInt64(ParseDateTime(text, type.id == TypeId::kTimestampLtz),
                     NanosecondsPerUnit(type));
    default:
      if (type.is_nested()) return std::nullopt;
      return ParsedValue{std::string(text)};
  }
}

}  // namespace tarn
