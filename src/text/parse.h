// The one parser of values: keys, conditions, text columns, imported files and `--at` all use it.
// It takes a spelling only if that has one meaning, and it never rounds without saying so.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "text/units.h"

namespace tarn {

/// A number or a time as a count of some unit, rounded down.
struct UnitCount {
  std::optional<Int128> IfExact() const { return exact ? std::optional(value) : std::nullopt; }

  Int128 value = 0;
  bool exact = true;  ///< Whether the rounding dropped nothing.
};

/// Removes the digits from the front of `text`, and returns them.
inline std::string_view TakeDigits(std::string_view& text) {
  size_t count = 0;
  while (count < text.size() && text[count] >= '0' && text[count] <= '9') ++count;
  const std::string_view digits = text.substr(0, count);
  text.remove_prefix(count);
  return digits;
}

/// A number taken apart. It views the text that it was scanned from.
struct NumberText {
  /// In units of 10^-`scale`. A count of more than 38 digits is given as 10^38, and not exact.
  UnitCount Scaled(int32_t scale) const;

  /// The nearest float or double, unless that is infinite, or zero for a number that is not.
  template <typename Float>
  std::optional<Float> Nearest() const;

  /// As in 007, where the zeros may matter.
  bool has_leading_zero() const { return whole.size() > 1 && whole[0] == '0'; }

  std::string_view magnitude;  ///< All but the sign.
  std::string_view whole;
  std::string_view fraction;
  int32_t exponent = 0;
  int32_t exponent_digits = 0;
  bool negative = false;
  bool has_plus = false;
  bool has_point = false;
};

/// "16", "+16.0", "-.5" or "1e3".
std::optional<NumberText> ScanNumber(std::string_view text);

/// A number, NaN or an infinity, as the nearest float or double. That may be infinite or zero.
template <typename Float>
std::optional<Float> ParseFloat(std::string_view text);

/// "0x10", as the bits of a signed integer that is `bits` wide.
std::optional<int64_t> ParseHex(std::string_view text, int bits);

/// true, yes, t, y or 1, or their opposites, in any letter case.
std::optional<bool> ParseBoolean(std::string_view text);

struct TimeText {
  /// Since midnight. `unit_ns` is the unit's length in nanoseconds.
  UnitCount Count(int64_t unit_ns) const;

  int64_t nanos = 0;
  int32_t fields = 0;           ///< How many of hour, minute and second are written.
  int32_t fraction_digits = 0;  ///< Without trailing zeros.
  bool exact = true;            ///< False for a leap second, or digits finer than nanoseconds.
  bool irregular = false;       ///< As "10:5" is: readable, but no proof that a text is a time.
};

/// "10:30", "10:30:05.25" or "1:30 PM".
std::optional<TimeText> ScanTime(std::string_view text);

/// How to read 01/02/2024. Without an order, that is refused, and so is a year of two digits.
enum class DateOrder : uint8_t { kUnknown, kDayFirst, kMonthFirst };

/// A date, perhaps with a time.
struct DateTimeText {
  /// Days since 1970, unless there is no such date or `order` does not settle which it is.
  std::optional<int32_t> Days(DateOrder order) const;

  /// Since 1970 in UTC, on the same terms. `unit_ns` is a day, or divides a second.
  std::optional<UnitCount> Count(int64_t unit_ns, DateOrder order = DateOrder::kUnknown) const;

  int32_t year = 0;
  int32_t month = 0;  ///< With `needs_order`, just the number before `day`.
  int32_t day = 0;
  bool needs_order = false;  ///< As in 01/02/2024.
  bool short_year = false;   ///< As in 01/02/24, which may be no date at all.
  bool iso = false;
  TimeText time;  ///< Midnight, of no fields, if none is written.
  std::optional<int32_t> offset_seconds;
};

/// 2024-01-31, 2024/1/31, 31.01.2024, 1/31/2024, 31 Jan 2024 or January 31, 2024; then perhaps a
/// time, and Z, UTC or an offset.
std::optional<DateTimeText> ScanDateTime(std::string_view text);

/// A date, or a date and a time, as milliseconds since 1970. UTC unless it has an offset.
std::optional<int64_t> ParseTimeMs(std::string_view text);

}  // namespace tarn
