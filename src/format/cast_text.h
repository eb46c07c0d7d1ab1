// Text as a value of one of Paimon's types, by the parser of text/parse.h. Spaces around a value
// are ignored, except for text and binary.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "format/value.h"
#include "text/parse.h"

namespace tarn {

inline bool IsInteger(const Type& type) {
  return type.id >= TypeId::kTinyInt && type.id <= TypeId::kBigInt;
}
inline bool IsFloat(const Type& type) {
  return type.id == TypeId::kFloat || type.id == TypeId::kDouble;
}
inline bool IsNumeric(const Type& type) {
  return type.id >= TypeId::kTinyInt && type.id <= TypeId::kDecimal;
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
inline bool IsTemporal(const Type& type) {
  return type.id >= TypeId::kDate && type.id <= TypeId::kTimestampLtz;
}

/// The unit in which a DATE, TIME or TIMESTAMP is held.
int64_t NanosecondsPerUnit(const Type& type);

/// The integers that stand for the values of a BOOLEAN, an integer, a DECIMAL or a time.
struct StoredRange {
  explicit StoredRange(const Type& type);

  bool Holds(Int128 value) const {
    return value >= low && value <= high && (step == 1 || static_cast<int64_t>(value) % step == 0);
  }

  Int128 low = 0;
  Int128 high = 1;
  int64_t step = 1;
};

/// For those types, the integer that stands for exactly this text. Its range is not checked.
std::optional<Int128> ParseExact(const Type& type, std::string_view text,
                                 DateOrder order = DateOrder::kUnknown);

/// ParseExact() for a key that is looked up, which may also be an integer's bits in hexadecimal.
std::optional<Int128> ParseExactKey(const Type& type, std::string_view text);

/// The nearest FLOAT or DOUBLE, unless the number is too large for the type.
std::optional<double> ParseNearest(const Type& type, std::string_view text);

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

/// Nothing if `text` is no number, date, time or truth value, as `type` needs. Floats take the
/// nearest value. The type's own range, length and precision are not checked.
std::optional<ParsedValue> ParseValue(const Type& type, std::string_view text);

}  // namespace tarn
