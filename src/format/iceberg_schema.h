// A table's columns and values in the terms of Apache Iceberg's format, version 3.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "format/schema.h"
#include "format/value.h"

namespace tarn::iceberg {

/// kUnsupported, naming the column, if Iceberg's readers would misread the way it is stored.
Status CheckColumns(std::span<const Field> fields);

/// kUnsupported, naming the column, unless Iceberg's readers can read files that were written with
/// the columns `before` as the columns `after`.
Status CheckEvolution(std::span<const Field> before, std::span<const Field> after);

/// Whether a field of `after` has a name that another had in `before`. The name mapping would then
/// mislead a reader of a file that was written with `after` and without field ids.
bool ReusesName(std::span<const Field> before, std::span<const Field> after);

/// Gives the timestamps in `type` microseconds where they have milliseconds, which Iceberg lacks.
void WidenTimestamps(Type& type);

/// A column that is partitioned by its own value.
struct PartitionField {
  Field column;
  size_t position = 0;  ///< Among the table's partition columns.
  int32_t id = 0;
};

/// The partition columns that hold booleans, integers, dates or text. Readers differ about the
/// others, which prune by their statistics instead.
std::vector<PartitionField> PartitionFieldsOf(const TableSchema& schema);

// As compact JSON. The columns have passed CheckColumns().

std::string SchemaJson(const TableSchema& schema);
std::string PartitionFieldsJson(std::span<const PartitionField> fields);
/// The value of `schema.name-mapping.default`, for files that were written without field ids.
/// `history` is all schemas, oldest first. A name stands for the first field that had it.
std::string NameMappingJson(std::span<const TableSchema* const> history);

/// The highest field id, those of elements, keys and values included.
int32_t HighestFieldId(const TableSchema& schema);

/// A value that is not NULL, in the binary form of bounds.
std::string EncodeBound(const Type& type, const Value& value);

}  // namespace tarn::iceberg
