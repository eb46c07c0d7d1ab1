// Reading text as a value of a type, without ever rounding in silence.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "format/value.h"

namespace tarn {

inline constexpr int64_t kNanosecondsPerSecond = 1'000'000'000;
inline constexpr int64_t kNanosecondsPerDay = 86'400 * kNanosecondsPerSecond;

inline constexpr int kMaxDecimalDigits = 38;

inline bool IsInteger(const Type& type) {
  return type.id >= TypeId::kTinyInt && type.id <= TypeId::kBigInt;
}
inline bool IsFloat(const Type& type) {
  return type.id == TypeId::kFloat || type.id == TypeId::kDouble;
}
inline bool IsText(const Type& type) {
  return type.id == TypeId::kChar || type.id == TypeId::kVarChar;
}
inline bool IsBinary(const Type& type) {
  return type.id == TypeId::kBinary || type.id == TypeId::kVarBinary;
}
inline bool IsTimestamp(const Type& type) {
  return type.id == TypeId::kTimestamp || type.id == TypeId::kTimestampLtz;
}

/// The unit in which a DATE, TIME or TIMESTAMP is held.
int64_t NanosecondsPerUnit(const Type& type);

/// `exponent` is from 0 to 38.
Int128 PowerOfTen(int exponent);

/// Where a text lies among the Values that stand for a type.
struct ParsedValue {
  enum Fit : uint8_t {
    kExact,
    kJustAbove,  ///< Above `value`, and below the next Value if there is one.
    kBelowAll,
  };
  Value value;
  Fit fit = kExact;
};

/// Nothing if `text` is no number, ISO date or time, or truth value, as `type` needs. Floats
/// take the nearest value. The type's own range, length and precision are not checked.
std::optional<ParsedValue> ParseValue(const Type& type, std::string_view text);

}  // namespace tarn
