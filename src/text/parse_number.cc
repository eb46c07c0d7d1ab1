#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <charconv>

#include "text/parse.h"

namespace tarn {

UnitCount NumberText::Scaled(int32_t scale) const {
  const Int128 full = PowerOfTen(kMaxDecimalDigits - 1);
  int64_t digits_left = std::ssize(whole) + exponent + scale;  // Before the scaled number's point.
  UnitCount count;
  bool too_large = false;
  const auto append = [&](int digit) {
    too_large |= count.value >= full;
    if (!too_large) count.value = (count.value * 10) + digit;
  };
  for (const std::string_view part : {whole, fraction}) {
    for (const char digit : part) {
      if (digits_left-- > 0) {
        append(digit - '0');
      } else {
        count.exact &= digit == '0';
      }
    }
  }
  for (; digits_left > 0 && count.value != 0 && !too_large; --digits_left) append(0);
  if (too_large) return {(negative ? -10 : 10) * full, false};
  if (negative) count.value = -count.value - (count.exact ? 0 : 1);
  return count;
}

template <typename Float>
std::optional<Float> NumberText::Nearest() const {
  Float value = 0;
  const auto [end, error] = std::from_chars(magnitude.begin(), magnitude.end(), value);
  if (error != std::errc()) return std::nullopt;
  return negative ? -value : value;
}

template std::optional<float> NumberText::Nearest() const;
template std::optional<double> NumberText::Nearest() const;

std::optional<NumberText> ScanNumber(std::string_view text) {
  NumberText number;
  number.negative = absl::ConsumePrefix(&text, "-") || absl::ConsumePrefix(&text, "\u2212");
  number.has_plus = !number.negative && absl::ConsumePrefix(&text, "+");
  number.magnitude = text;
  number.whole = TakeDigits(text);
  number.has_point = absl::ConsumePrefix(&text, ".");
  if (number.has_point) number.fraction = TakeDigits(text);
  if (number.whole.empty() && number.fraction.empty()) return std::nullopt;
  if (text.empty()) return number;

  if (!absl::ConsumePrefix(&text, "e") && !absl::ConsumePrefix(&text, "E")) return std::nullopt;
  if (!absl::SimpleAtoi(text, &number.exponent)) return std::nullopt;
  if (!absl::ConsumePrefix(&text, "-")) absl::ConsumePrefix(&text, "+");
  number.exponent_digits = static_cast<int32_t>(TakeDigits(text).size());
  return text.empty() ? std::optional(number) : std::nullopt;
}

template <typename Float>
std::optional<Float> ParseFloat(std::string_view text) {
  if (const std::optional<NumberText> number = ScanNumber(text)) {
    if (const std::optional<Float> nearest = number->Nearest<Float>()) return nearest;
  }
  double beyond = 0;  // No number, or one outside the type's range.
  if (!absl::SimpleAtod(text, &beyond)) return std::nullopt;
  return static_cast<Float>(beyond);
}

template std::optional<float> ParseFloat(std::string_view);
template std::optional<double> ParseFloat(std::string_view);

std::optional<int64_t> ParseHex(std::string_view text, int bits) {
  if (!absl::StartsWithIgnoreCase(text, "0x") || std::ssize(text) > 2 + (bits / 4)) {
    return std::nullopt;
  }
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin() + 2, text.end(), value, 16);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return static_cast<int64_t>(value << (64 - bits)) >> (64 - bits);
}

std::optional<bool> ParseBoolean(std::string_view text) {
  const auto is = [&](std::string_view word) {
    return word.size() == text.size() && absl::EqualsIgnoreCase(word, text);
  };
  if (is("true") || is("1") || is("yes") || is("t") || is("y")) return true;
  if (is("false") || is("0") || is("no") || is("f") || is("n")) return false;
  return std::nullopt;
}

}  // namespace tarn
