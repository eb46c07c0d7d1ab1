// Single values between Arrow and Cell.
#pragma once

#include <arrow/type_fwd.h>

#include <span>
#include <string>

#include "format/types.h"
#include "tarn/lookup.h"
#include "util/batch_stream.h"

namespace tarn {

/// `array` has one of the table's Arrow types. A nested value is packed into `scratch`, which the
/// cell then views; other views are of the array.
Cell CellAt(const arrow::Array& array, int64_t row, std::string& scratch);

/// The reverse of CellAt(). kInvalid if a cell is not of the type's kind.
Result<ArrayPtr> ArrayOfCells(const std::shared_ptr<arrow::DataType>& type,
                              std::span<const Cell> cells);

/// A user's key value as an array of one element that CastProbe() takes for `type`: null if it is
/// text that cannot be parsed, or out of range.
Result<ArrayPtr> KeyArrayOf(const Cell& cell, const std::shared_ptr<arrow::DataType>& type);

/// Copies one row of `batch`.
void FillRow(const arrow::RecordBatch& batch, int64_t index, LookupRow& row);

/// Makes the cells view a copy, in `bytes`, of whatever they view now.
void OwnCells(std::span<Cell> cells, std::vector<char>& bytes);

}  // namespace tarn
