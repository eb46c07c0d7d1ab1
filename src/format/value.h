// Single values, for partitions, statistics and literals. Bulk data stays in Arrow arrays.
#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "format/types.h"

namespace tarn {

__extension__ using Int128 = __int128;

/// NULL, or a value of a type that is not nested, as its Arrow type stores it:
///   int64_t      BOOLEAN (0 or 1), integers, DATE, TIME, TIMESTAMP (in its Arrow unit)
///   double       FLOAT, DOUBLE
///   Int128       DECIMAL, unscaled
///   std::string  text and binary
using Value = std::variant<std::monostate, int64_t, double, Int128, std::string>;
using Row = std::vector<Value>;

inline bool IsNull(const Value& value) { return value.index() == 0; }

/// Paimon's order for two values of one type, as -1, 0 or 1: NULL first, bytes unsigned,
/// -0.0 before 0.0, NaN last.
int Compare(const Value& left, const Value& right);

/// `array` has the Arrow type of some Paimon type that is not nested.
Value ValueAt(const arrow::Array& array, int64_t row);

Result<std::shared_ptr<arrow::Array>> ToArray(const Type& type, std::span<const Value> values);

/// What is known of one column over some rows. A bound may lie outside the values.
struct ColumnStats {
  Value min;  ///< NULL if unknown, like `max`.
  Value max;
  int64_t null_count = -1;  ///< -1 if unknown.
};

/// Widens `stats` (which starts with a null count of 0) to cover `array`, in Compare()'s order.
/// A nested column gets a null count only.
void Accumulate(const arrow::Array& array, ColumnStats& stats);

/// For people: ISO dates and times, decimals at full scale, binary in hex, "NULL".
std::string ToString(const Type& type, const Value& value);

}  // namespace tarn
