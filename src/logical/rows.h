// Rows between a logical table's columns and the physical table's.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "logical/descriptor.h"
#include "util/gather.h"

namespace tarn::logical {

/// Users' rows, checked and cast as Writer::Write() describes.
struct CheckedRows {
  int64_t rows = 0;
  std::vector<ArrayPtr> columns;  ///< By the table's columns; null for those that were not given.

  static Result<CheckedRows> Make(const Descriptor& table, const BatchPtr& given,
                                  std::span<const RowKind> kinds);
};

/// The values for `__key`, `__time` or one of the table's slots. `columns` are as in CheckedRows.
Result<ArrayPtr> PhysicalColumn(const Descriptor& table, std::string_view name,
                                std::span<const ArrayPtr> columns, int64_t rows);

/// The physical form of rows of one table, with a slot for each field that was given.
/// `table` may have gained columns since the rows were checked.
Result<BatchPtr> ToPhysical(const Descriptor& table, const CheckedRows& checked);

/// The same for rows of many tables, as one batch.
Result<BatchPtr> ToPhysical(std::span<const DescriptorPtr> tables,
                            std::span<const CheckedRows> rows);

/// The physical key columns, followed by `slots`.
BatchPtr PhysicalBatch(ArrayPtr ids, ArrayPtr keys, ArrayPtr times,
                       const std::map<std::string_view, ArrayPtr>& slots);

ArrayPtr Int64ArrayOf(std::vector<int64_t> values);

/// Makes some of a logical table's columns from physical rows. Immutable.
class RowDecoder {
 public:
  RowDecoder(DescriptorPtr table, Columns columns, bool all_nullable);

  const SchemaPtr& schema() const { return schema_; }

  /// Takes physical columns by name; a slot that is not there holds nulls. `known`, if given, has
  /// one entry per column of the table, and those that are not null are used as they are.
  Result<BatchPtr> Decode(const arrow::RecordBatch& physical,
                          std::span<const ArrayPtr> known = {}) const;

 private:
  DescriptorPtr table_;
  Columns columns_;
  SchemaPtr schema_;
};

}  // namespace tarn::logical
