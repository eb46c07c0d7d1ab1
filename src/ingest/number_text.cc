#include "ingest/number_text.h"

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

namespace tarn::ingest {
namespace {

constexpr int32_t kMostSignificantDigits = 38;

bool IsDigit(char letter) { return letter >= '0' && letter <= '9'; }

std::string_view TakeDigits(std::string_view& text) {
  size_t count = 0;
  while (count < text.size() && IsDigit(text[count])) ++count;
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

// The mark between thousands that `text` starts with, if a digit follows it.
std::string_view GroupMark(std::string_view text, char decimal) {
  for (const std::string_view mark :
       {decimal == '.' ? "," : ".", " ", "'", "\u00A0", "\u202F", "\u2019"}) {
    if (text.size() > mark.size() && text.starts_with(mark) && IsDigit(text[mark.size()])) {
      return mark;
    }
  }
  return {};
}

// Takes groups of three digits, or of two before a last three as India writes them.
bool TakeGroups(std::string_view& text, char decimal, NumberText& number) {
  const std::string_view mark = GroupMark(text, decimal);
  if (mark.empty()) return true;
  if (number.whole.size() > 3 || number.whole[0] == '0') return false;
  size_t last = 0;
  size_t middle = 0;
  while (absl::ConsumePrefix(&text, mark)) {
    if (middle != 0 && last != middle) return false;
    middle = last;
    last = TakeDigits(text).size();
    if (last != 3 && (last != 2 || mark != ",")) return false;
    number.whole_digits += last;
  }
  if (last != 3 || (middle == 2 && number.whole.size() > 2)) return false;
  number.whole = {number.whole.data(), text.data()};
  number.grouped = true;
  return true;
}

bool TakeExponent(std::string_view& text, NumberText& number) {
  if (text.empty() || (text[0] != 'e' && text[0] != 'E')) return true;
  text.remove_prefix(1);
  const bool negative = absl::ConsumePrefix(&text, "-");
  if (!negative) absl::ConsumePrefix(&text, "+");
  const std::string_view digits = TakeDigits(text);
  if (digits.empty() || digits.size() > 4) return false;
  std::from_chars(digits.begin(), digits.end(), number.exponent);
  if (negative) number.exponent = -number.exponent;
  number.has_exponent = true;
  return true;
}

// Every digit, without marks.
std::string DigitsOf(const NumberText& number) {
  std::string digits;
  std::ranges::copy_if(number.whole, std::back_inserter(digits), IsDigit);
  return digits.append(number.fraction);
}

std::string_view WithoutOuterZeros(std::string_view digits) {
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits.substr(0, digits.find_last_not_of('0') + 1);
}

template <typename Float>
std::optional<Float> Nearest(const NumberText& number) {
  const int64_t exponent = number.exponent - std::ssize(number.fraction);
  const std::string plain = DigitsOf(number) + 'e' + std::to_string(exponent);
  Float value = 0;
  if (std::from_chars(plain.data(), plain.data() + plain.size(), value).ec != std::errc()) {
    return std::nullopt;
  }
  return number.negative ? -value : value;
}

// Whether printing `value` with `precision` (or as briefly as possible) gives `digits`.
template <typename... Precision>
bool PrintsAs(double value, std::string_view digits, Precision... precision) {
  std::array<char, 40> buffer{};
  const auto printed = std::to_chars(buffer.begin(), buffer.end(), std::abs(value),
                                     std::chars_format::scientific, precision...);
  if (buffer[1] == '.') buffer[1] = std::exchange(buffer[0], '0');
  return WithoutOuterZeros({buffer.begin(), std::find(buffer.begin(), printed.ptr, 'e')}) == digits;
}

bool IsOneOf(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) {
    return word.size() == text.size() && absl::EqualsIgnoreCase(word, text);
  });
}

}  // namespace

std::optional<Int128> NumberText::Scaled(int32_t scale) const {
  // The digits from this position on are finer than the scale.
  const int64_t kept = int64_t{whole_digits} + exponent + scale;
  Int128 value = 0;
  int64_t position = 0;
  int32_t significant = 0;
  const auto take = [&](char digit) {
    if (position++ >= kept) return digit == '0';
    if (significant > 0 || digit != '0') ++significant;
    if (significant > kMostSignificantDigits) return false;
    value = (value * 10) + (digit - '0');
    return true;
  };
  for (const std::string_view part : {whole, fraction}) {
    for (const char digit : part) {
      if (IsDigit(digit) && !take(digit)) return std::nullopt;
    }
  }
  while (position < kept && value != 0) {
    if (!take('0')) return std::nullopt;
  }
  return negative ? -value : value;
}

std::optional<double> NumberText::ToDouble() const { return Nearest<double>(*this); }
std::optional<float> NumberText::ToFloat() const { return Nearest<float>(*this); }

bool NumberText::FitsDouble() const {
  constexpr size_t kAlwaysKept = std::numeric_limits<double>::digits10;
  if (whole_digits + fraction.size() <= kAlwaysKept && std::abs(exponent) < 290) return true;
  const std::optional<double> value = ToDouble();
  if (!value) return false;
  const std::string all = DigitsOf(*this);
  const std::string_view digits = WithoutOuterZeros(all);
  if (PrintsAs(*value, digits)) return true;
  // Programs often print a double with more digits than it needs; amounts have fewer decimals.
  constexpr size_t kMostPrinted = 19;
  return (has_exponent || fraction.size() > 8) && digits.size() <= kMostPrinted &&
         PrintsAs(*value, digits, static_cast<int>(digits.size()) - 1);
}

std::optional<NumberText> ScanNumber(std::string_view text, char decimal) {
  if (text.empty()) return std::nullopt;
  NumberText number;
  bool accounting = false;
  if (decimal != kPlainNumbers && !IsDigit(text.back())) {
    accounting = text.back() == '-' || (text.back() == ')' && absl::ConsumePrefix(&text, "("));
    if (accounting) text.remove_suffix(1);
  }
  number.negative = accounting;
  if (!accounting && !IsDigit(text[0])) {
    number.negative = absl::ConsumePrefix(&text, "-") || absl::ConsumePrefix(&text, "\u2212");
    number.plus = !number.negative && absl::ConsumePrefix(&text, "+");
  }
  number.whole = TakeDigits(text);
  number.whole_digits = static_cast<int32_t>(number.whole.size());
  number.leading_zero = number.whole.size() > 1 && number.whole[0] == '0';
  if (!text.empty()) {
    const char mark = decimal == kPlainNumbers ? '.' : decimal;
    const bool may_group = decimal != kPlainNumbers && !number.whole.empty() && text[0] != mark;
    if (may_group && !TakeGroups(text, decimal, number)) return std::nullopt;
    if (text.starts_with(mark)) {
      text.remove_prefix(1);
      number.fraction = TakeDigits(text);
      if (number.fraction.empty()) return std::nullopt;
    }
    if (!TakeExponent(text, number) || !text.empty()) return std::nullopt;
  }
  if (number.fraction.empty() && (number.whole.empty() || accounting)) return std::nullopt;
  return number;
}

std::optional<double> ScanSpecial(std::string_view text) {
  if (text == "NaN" || text == "nan" || text == "-nan") {
    return std::numeric_limits<double>::quiet_NaN();
  }
  const bool negative = absl::ConsumePrefix(&text, "-");
  if (!negative) absl::ConsumePrefix(&text, "+");
  if (!IsOneOf(text, {"inf", "infinity"})) return std::nullopt;
  return (negative ? -1 : 1) * std::numeric_limits<double>::infinity();
}

std::optional<BooleanText> ScanBoolean(std::string_view text) {
  if (text.size() > 5) return std::nullopt;
  if (IsOneOf(text, {"true"})) return BooleanText{true, true};
  if (IsOneOf(text, {"false"})) return BooleanText{false, true};
  if (IsOneOf(text, {"yes", "y", "t"})) return BooleanText{true, false};
  if (IsOneOf(text, {"no", "n", "f"})) return BooleanText{false, false};
  return std::nullopt;
}

bool IsNullMarker(std::string_view text) {
  return text.size() <= 4 && IsOneOf(text, {"NA", "N/A", "#N/A", "<NA>", "null", "None", "\\N"});
}

}  // namespace tarn::ingest
