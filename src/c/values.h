// Keys and rows as tarn_value.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "tarn/c.h"
#include "tarn/lookup.h"
#include "util/batch_stream.h"
#include "util/status.h"

namespace tarn::c {

/// The cells view what the values do.
Status ToCells(std::span<const tarn_value> values, std::span<Cell> cells);

/// One array for each column of `count` keys, as Lookup::Probe() takes them.
Result<arrow::ArrayVector> KeyColumns(const arrow::Schema& key_schema, const tarn_value* keys,
                                      size_t key_size, size_t count);

/// What a tarn_rows points to. For one thread at a time.
class Rows : public tarn_rows {
 public:
  Rows() : tarn_rows{} {}

  /// No rows, and none pending.
  void Clear();

  /// After Clear(): looks up one key that has at most one row.
  Status Get(Lookup& lookup, std::span<const tarn_value> key, Lookup::Wait wait);

  /// After Clear(): takes the rows that matched.
  void Take(LookupResult result);

  const SchemaPtr& schema() const { return schema_; }

 private:
  void UseSchema(const SchemaPtr& schema);
  void Append(const arrow::RecordBatch& batch, int64_t row);
  tarn_value ValueAt(const arrow::Array& array, int64_t row);

  std::vector<Cell> key_;
  LookupRow row_;
  BatchPtr batch_;  // Values view this or `row_`.

  SchemaPtr schema_;
  uint64_t hash_of_schema_ = 0;
  bool has_nested_ = false;

  std::vector<tarn_value> values_;
  std::vector<uint32_t> key_of_row_;
  std::deque<std::vector<tarn_value>> items_;  // Of nested values.
};

}  // namespace tarn::c
