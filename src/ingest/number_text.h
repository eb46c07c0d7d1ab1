// The ways that people write numbers, truth values and nothing.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "format/value.h"

namespace tarn::ingest {

/// As a decimal mark: a point, and no marks between thousands.
inline constexpr char kPlainNumbers = 0;

/// A number taken apart. It refers to the text that it was scanned from.
struct NumberText {
  /// The value times 10^scale, unless that is no whole number of at most 38 digits.
  std::optional<Int128> Scaled(int32_t scale) const;
  /// The nearest value, unless that would be infinite, or zero for a number that is not.
  std::optional<double> ToDouble() const;
  std::optional<float> ToFloat() const;
  /// Whether a double keeps every digit.
  bool FitsDouble() const;

  std::string_view whole;  ///< With any marks between thousands.
  std::string_view fraction;
  int32_t whole_digits = 0;
  int32_t exponent = 0;
  bool has_exponent = false;
  bool negative = false;
  bool plus = false;
  bool grouped = false;
  bool leading_zero = false;  ///< As in 007, where the zeros may matter.
};

/// `decimal` is '.', ',' or kPlainNumbers. Thousands may be set apart by the other of those marks,
/// a space or an apostrophe. Amounts such as (4.50) and 4.50- are negative.
std::optional<NumberText> ScanNumber(std::string_view text, char decimal);

/// NaN and the infinities.
std::optional<double> ScanSpecial(std::string_view text);

struct BooleanText {
  bool value = false;
  bool certain = false;  ///< "true" is, while "no" and "F" may well be text.
};

std::optional<BooleanText> ScanBoolean(std::string_view text);

/// NA, null, None and the like.
bool IsNullMarker(std::string_view text);

}  // namespace tarn::ingest
