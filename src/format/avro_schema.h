// Avro schemas, and matching the one in a file to the one that Tarn expects.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "format/avro.h"
#include "util/status.h"

namespace tarn {

/// A value of any type takes at least one byte, which bounds the work that a file can cause.
struct AvroType {
  enum Kind : uint8_t {
    kTinyInt,  // An int in Avro, and a byte in ORC.
    kInt,      // Booleans and enums too.
    kLong,
    kTimestampMillis,
    kBytes,
    kString,
    kFixed,  // Floats too.
    kArray,
    kMap,
    kRecord,
    kUnion,  // Other than of null and one type.
    kNull,   // Only in a kUnion.
  };

  Kind kind = kInt;
  std::string name;  ///< As a field of a record.
  std::vector<AvroType> children;
  int32_t size = 0;         ///< Of a kFixed.
  int8_t null_branch = -1;  ///< 0 or 1 if the type is in a union with null.

  // Set by MatchAvroSchema().
  int32_t position = -1;  ///< Of this field in the expected record; -1 to skip it.
  bool required = false;  ///< The expected type has no null.

  bool nullable() const { return null_branch >= 0; }
};

Result<AvroType> ParseAvroSchema(std::string_view json);

/// With the record names that Paimon's Java gives. `record` has only the kinds that manifests use.
std::string ToJson(const AvroType& record);

/// Matches `stored`'s fields to `expected`'s by name. kCorrupt if a type differs or a field that
/// cannot be null is missing.
Status MatchAvroSchema(const AvroType& expected, AvroType& stored);

/// Reads the branch of a nullable type. True if a value follows.
inline bool ReadPresence(AvroReader& reader, const AvroType& type) {
  if (!type.nullable()) return true;
  const int64_t branch = reader.Long();
  if (branch == 1 - type.null_branch) return true;
  if (branch != type.null_branch) reader.Fail("a union has no such branch");
  if (type.required) reader.Fail("a required field is null");
  return false;
}

/// Steps over a value whose presence has been read.
void SkipAvroValue(AvroReader& reader, const AvroType& type);

}  // namespace tarn
