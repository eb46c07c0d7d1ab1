// Paimon's column types, and the one Arrow type that stands for each in memory.
#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "util/status.h"

namespace tarn {

enum class TypeId : uint8_t {
  kBoolean,
  kTinyInt,
  kSmallInt,
  kInt,
  kBigInt,
  kFloat,
  kDouble,
  kDecimal,       // decimal128
  kChar,          // utf8
  kVarChar,       // utf8; STRING has length kUnbounded
  kBinary,        // binary
  kVarBinary,     // binary; BYTES has length kUnbounded
  kDate,          // date32
  kTime,          // time32[ms], whatever the precision
  kTimestamp,     // timestamp in ms (precision <= 3), us (<= 6) or ns
  kTimestampLtz,  // the same, in zone "UTC"
  kArray,         // list; one child
  kMultiset,      // map to int32; one child
  kMap,           // map; children key and value
  kRow,           // struct; a child per member
};

struct Field;

struct Type {
  static constexpr int32_t kUnbounded = 2147483647;

  TypeId id = TypeId::kInt;
  bool nullable = true;
  int32_t precision = 0;  ///< Digits of a decimal, fraction digits of a time, length of a string.
  int32_t scale = 0;
  std::vector<Field> children;

  bool is_nested() const { return id >= TypeId::kArray; }
  bool operator==(const Type& other) const;
};

struct Field {
  int32_t id = -1;  ///< Stable across renames. Children other than a ROW's have none.
  std::string name;
  Type type;
  std::optional<std::string> description;
  std::optional<std::string> default_value;

  bool operator==(const Field& other) const = default;
};

/// SQL text such as `DECIMAL(10, 2) NOT NULL` or `ARRAY<STRING>`, in any letter case, with the
/// usual aliases (TEXT, LONG, BOOL, INT64, ...). ROW members get id -1.
Result<Type> ParseType(std::string_view text);
std::string ToString(const Type& type);

std::shared_ptr<arrow::DataType> ToArrow(const Type& type);

/// Carries `paimon.type` metadata only where FromArrow() would not give the type back without it.
std::shared_ptr<arrow::Field> ToArrow(const Field& field);
std::shared_ptr<arrow::Schema> ToArrow(std::span<const Field> fields);

/// The type in the field's `paimon.type` metadata, else the narrowest that holds every value of
/// the Arrow type: unsigned integers widen, dictionaries, views and large types lose their layout.
Result<Type> FromArrow(const arrow::Field& field);

}  // namespace tarn
