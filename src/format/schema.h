// The files schema/schema-N.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "format/types.h"

namespace tarn {

struct TableSchema {
  int64_t id = 0;
  std::vector<Field> fields;
  int32_t highest_field_id = -1;
  std::vector<std::string> partition_keys;
  std::vector<std::string> primary_keys;
  /// With what an old version of the file implies (`bucket`, `file.format`) filled in.
  std::map<std::string, std::string> options;
  std::optional<std::string> comment;
  int64_t time_ms = 0;

  /// The position of the column with this name, or -1.
  int Find(std::string_view name) const;

  /// Appends a column, giving fresh ids to it and to the ROW members inside it.
  void Add(Field field);
};

/// kCorrupt for bad JSON; kUnsupported, by name, for a type or version that Tarn lacks.
Result<TableSchema> ParseSchema(std::string_view json);
std::string ToJson(const TableSchema& schema);

/// The same for one type, as a schema's file spells it.
Result<Type> ParseTypeJson(std::string_view json);
std::string ToJson(const Type& type);

}  // namespace tarn
