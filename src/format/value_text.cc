#include "format/value_text.h"

#include <absl/time/civil_time.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

namespace tarn {
namespace {

template <typename Float>
std::string Scientific(Float value) {
  std::array<char, 40> buffer{};
  char* const end = buffer.data() + buffer.size();
  std::string text(buffer.data(),
                   std::to_chars(buffer.data(), end, value, std::chars_format::scientific).ptr);
  if (text.find('.') != std::string::npos) return text;
  // Java always prints two digits, and takes the nearest pair: 4.9E-324, not 5.0E-324.
  return {buffer.data(),
          std::to_chars(buffer.data(), end, value, std::chars_format::scientific, 1).ptr};
}

template <typename Float>
std::string JavaFloatText(Float value) {
  if (std::isnan(value)) return "NaN";
  if (std::signbit(value)) return '-' + JavaFloatText(-value);
  if (std::isinf(value)) return "Infinity";
  const std::string scientific = Scientific(value);
  const size_t mark = scientific.find('e');
  const int exponent = std::stoi(scientific.substr(mark + 1));
  if (exponent < -3 || exponent >= 7) return Format("{}E{}", scientific.substr(0, mark), exponent);
  std::string plain = Format("{}", value);
  if (plain.find('.') == std::string::npos) plain += ".0";
  return plain;
}

}  // namespace

CivilTime ToCivil(int64_t value, int32_t precision) {
  const int64_t per_second = UnitsPerMs(precision) * 1000;
  const auto [seconds, fraction] = DivideFloor(value, per_second);
  const auto [days, of_day] = DivideFloor(seconds, 86'400);
  return {.days = days,
          .hour = static_cast<int32_t>(of_day / 3600),
          .minute = static_cast<int32_t>(of_day / 60 % 60),
          .second = static_cast<int32_t>(of_day % 60),
          .nanos = static_cast<int32_t>(fraction * (1'000'000'000 / per_second))};
}

std::string DateText(int64_t days) {
  const absl::CivilDay day = absl::CivilDay(1970, 1, 1) + days;
  const int64_t year = day.year();
  if (year >= 0 && year <= 9999) return Format("{:04}-{:02}-{:02}", year, day.month(), day.day());
  return Format("{:+05}-{:02}-{:02}", year, day.month(), day.day());
}

std::string ClockText(const CivilTime& time) {
  return Format("{:02}:{:02}:{:02}", time.hour, time.minute, time.second);
}

std::string DecimalText(Int128 unscaled, int32_t scale) {
  std::string text;  // Built backwards.
  int32_t digits = 0;
  for (Int128 rest = unscaled; rest != 0 || digits <= scale; rest /= 10) {
    text += static_cast<char>('0' + std::abs(static_cast<int>(rest % 10)));
    if (++digits == scale) text += '.';
  }
  if (unscaled < 0) text += '-';
  std::ranges::reverse(text);
  return text;
}

std::string JavaText(double value) { return JavaFloatText(value); }
std::string JavaText(float value) { return JavaFloatText(value); }

}  // namespace tarn
