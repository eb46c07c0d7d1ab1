#include "text/print.h"

#include <absl/time/civil_time.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cmath>
#include <cstring>

#include "util/status.h"

namespace tarn {
namespace {

template <typename Print>
std::string Printed(const Print& print) {
  std::array<char, kMostPrintedBytes> text{};
  return {text.data(), print(text.data())};
}

// The last `width` digits of `number`, with leading zeros.
char* PrintDigits(uint32_t number, int width, char* at) {
  static constexpr auto kPairs = [] {
    std::array<std::array<char, 2>, 100> pairs{};
    for (int i = 0; i < 100; ++i)
      pairs[i] = {static_cast<char>('0' + (i / 10)), static_cast<char>('0' + (i % 10))};
    return pairs;
  }();
  for (int left = width; left >= 2; left -= 2, number /= 100) {
    std::memcpy(at + left - 2, kPairs[number % 100].data(), 2);
  }
  if (width % 2 == 1) *at = static_cast<char>('0' + (number % 10));
  return at + width;
}

// A quick way for a number such as a price; else null. No two decimals of 15 digits are the same
// double, so one that reads back as `value` is the shortest that does.
char* PrintShortDouble(double value, char* at) {
  constexpr int64_t kScale = 10'000;
  const double size = std::abs(value);
  if (!(size < 1e11)) return nullptr;
  const auto scaled = static_cast<int64_t>(size * kScale + 0.5);  // NOLINT(*-incorrect-roundings)
  if (static_cast<double>(scaled) / kScale != size) return nullptr;
  char* const end = at + kMostPrintedBytes;
  if (std::signbit(value)) *at++ = '-';
  char* point = std::to_chars(at, end, scaled / kScale).ptr;
  *point = '.';
  at = PrintDigits(scaled % kScale, 4, point + 1);
  while (at > point + 2 && at[-1] == '0') --at;
  return at;
}

template <typename Float>
char* PrintAnyFloat(Float value, char* at) {
  using namespace std::string_view_literals;
  if (std::isnan(value)) return std::ranges::copy("NaN"sv, at).out;
  if (std::isinf(value)) return std::ranges::copy(value < 0 ? "-Infinity"sv : "Infinity"sv, at).out;
  const Float size = std::abs(value);
  const bool plain = size == 0 || (size >= Float{1e-4} && size < Float{1e16});
  const auto style = plain ? std::chars_format::fixed : std::chars_format::scientific;
  at = std::to_chars(at, at + kMostPrintedBytes, value, style).ptr;
  // With a point, so that it is read back as a float.
  return plain && value == std::trunc(value) ? std::ranges::copy(".0"sv, at).out : at;
}

template <typename Float>
std::string JavaFloatText(Float value) {
  const Float size = std::abs(value);
  if (!std::isfinite(value) || size == 0 || (size >= Float{1e-3} && size < Float{1e7})) {
    return FloatText(value, std::is_same_v<Float, float>);
  }
  std::string text = Printed([&](char* at) {
    return std::to_chars(at, at + kMostPrintedBytes, value, std::chars_format::scientific).ptr;
  });
  // Java always prints two digits, and takes the nearest pair: 4.9E-324, not 5.0E-324.
  if (text.find('.') == std::string::npos) text = Format("{:.1e}", value);
  const size_t mark = text.find('e');
  return Format("{}E{}", text.substr(0, mark), std::stoi(text.substr(mark + 1)));
}

}  // namespace

CivilTime ToCivil(int64_t value, int32_t precision) {
  const int64_t unit_ns = kNanosecondsPerMs / UnitsPerMs(precision);
  const auto [days, units] = DivideFloor(value, kNanosecondsPerDay / unit_ns);
  return {days, units * unit_ns};
}

char* PrintFloat(float value, char* at) { return PrintAnyFloat(value, at); }

char* PrintFloat(double value, char* at) {
  char* const end = PrintShortDouble(value, at);
  return end != nullptr ? end : PrintAnyFloat(value, at);
}

char* PrintDecimal(Int128 unscaled, int32_t scale, char* at) {
  char* const end = fmt::format_to(at, "{:0{}}", unscaled, scale + (unscaled < 0 ? 2 : 1));
  if (scale == 0) return end;
  std::copy_backward(end - scale, end, end + 1);
  end[-scale] = '.';
  return end + 1;
}

char* PrintDate(int64_t days, char* at) {
  constexpr int64_t kFirstDayOfYear0 = -719'528;
  constexpr int64_t kLastDayOfYear9999 = 2'932'896;
  if (days < kFirstDayOfYear0 || days > kLastDayOfYear9999) {
    const absl::CivilDay day = absl::CivilDay(1970, 1, 1) + days;
    return fmt::format_to(at, "{:+05}-{:02}-{:02}", day.year(), day.month(), day.day());
  }
  const std::chrono::year_month_day day{std::chrono::sys_days(std::chrono::days(days))};
  PrintDigits(static_cast<int>(day.year()), 4, at);
  at[4] = at[7] = '-';
  PrintDigits(static_cast<unsigned>(day.month()), 2, at + 5);
  return PrintDigits(static_cast<unsigned>(day.day()), 2, at + 8);
}

char* PrintClock(int64_t nanos, int least_digits, char* at) {
  const auto seconds = static_cast<uint32_t>(nanos / kNanosecondsPerSecond);
  const auto fraction = static_cast<uint32_t>(nanos % kNanosecondsPerSecond);
  PrintDigits(seconds / 3600, 2, at);
  at[2] = at[5] = ':';
  PrintDigits(seconds / 60 % 60, 2, at + 3);
  at = PrintDigits(seconds % 60, 2, at + 6);
  if (fraction == 0 && least_digits <= 0) return at;
  *at++ = '.';
  int digits = 9;
  PrintDigits(fraction, digits, at);
  while (digits > least_digits && at[digits - 1] == '0') --digits;
  return at + (least_digits == kDigitsInThrees ? (digits + 2) / 3 * 3 : digits);
}

char* PrintTimestamp(CivilTime time, char separator, int least_digits, char* at) {
  at = PrintDate(time.days, at);
  *at = separator;
  return PrintClock(time.nanos, least_digits, at + 1);
}

std::string FloatText(double value, bool is_single) {
  return Printed([&](char* at) {
    return is_single ? PrintFloat(static_cast<float>(value), at) : PrintFloat(value, at);
  });
}

std::string DecimalText(Int128 unscaled, int32_t scale) {
  return Printed([&](char* at) { return PrintDecimal(unscaled, scale, at); });
}

std::string DateText(int64_t days) {
  return Printed([&](char* at) { return PrintDate(days, at); });
}

std::string ClockText(int64_t nanos, int least_digits) {
  return Printed([&](char* at) { return PrintClock(nanos, least_digits, at); });
}

std::string TimestampText(CivilTime time, char separator, int least_digits) {
  return Printed([&](char* at) { return PrintTimestamp(time, separator, least_digits, at); });
}

std::string FormatTimeMs(int64_t time_ms) {
  return TimestampText(ToCivil(time_ms, 3), 'T', 3) + 'Z';
}

std::string JavaText(double value) { return JavaFloatText(value); }
std::string JavaText(float value) { return JavaFloatText(value); }

std::string JavaClockText(int64_t time_ms, int32_t precision) {
  constexpr size_t kClockLength = 8;
  const std::string text = ClockText(ToCivil(time_ms, 3).nanos, 1);
  return text.substr(0, kClockLength + (precision == 0 ? 0 : 1 + precision));
}

}  // namespace tarn
