// The one printer of numbers and times. Whatever it prints, text/parse.h reads back, except for a
// year outside 0 to 9999.
#pragma once

#include <cstdint>
#include <string>

#include "text/units.h"

namespace tarn {

struct CivilTime {
  int64_t days = 0;   ///< Since 1970.
  int64_t nanos = 0;  ///< Since midnight.
};

/// `value` is in the Arrow unit of a timestamp with this precision.
CivilTime ToCivil(int64_t value, int32_t precision);

/// Each Print function writes at most this many bytes at `at`, and returns where it stopped.
inline constexpr size_t kMostPrintedBytes = 48;

/// The shortest text that reads back as the same float: 1.0, 1e+21, NaN, -Infinity.
char* PrintFloat(float value, char* at);
char* PrintFloat(double value, char* at);

/// At full scale, which is from 0 to 38, and never with an exponent: 12.50.
char* PrintDecimal(Int128 unscaled, int32_t scale, char* at);

/// 2024-05-14. A year outside 0 to 9999 has a sign.
char* PrintDate(int64_t days, char* at);

/// As `least_digits`: a fraction of 0, 3, 6 or 9 digits.
inline constexpr int kDigitsInThrees = -1;

/// 10:00:05.25. The fraction's trailing zeros are dropped, down to `least_digits`.
char* PrintClock(int64_t nanos, int least_digits, char* at);

/// The date, `separator` and the clock.
char* PrintTimestamp(CivilTime time, char separator, int least_digits, char* at);

// The same as strings.
std::string FloatText(double value, bool is_single);
std::string DecimalText(Int128 unscaled, int32_t scale);
std::string DateText(int64_t days);
std::string ClockText(int64_t nanos, int least_digits = 0);
std::string TimestampText(CivilTime time, char separator, int least_digits = 0);

/// Such as "2024-05-14T10:00:00.123Z".
std::string FormatTimeMs(int64_t time_ms);

/// As Double.toString() and Float.toString() give since Java 19: "1.5", "-1.0E10", "NaN".
std::string JavaText(double value);
std::string JavaText(float value);

/// A TIME as Paimon prints it in Java: up to `precision` digits of fraction, and at least one.
std::string JavaClockText(int64_t time_ms, int32_t precision);

}  // namespace tarn
