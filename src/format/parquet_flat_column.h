// Decoding a flat Parquet column straight into Arrow's buffers.
//
// The library's record reader appends text to a builder value by value, and numbers would be copied
// again to give them Arrow's width. Here the library decodes only indexes, or finds the strings.
#pragma once

#include <parquet/column_reader.h>

#include <algorithm>
#include <cstdint>
#include <memory>

#include "format/data_file_parts.h"

namespace tarn {

/// For one thread at a time. Its calls may throw, as the Parquet library does.
class FlatColumn {
 public:
  virtual ~FlatColumn() = default;

  /// Passes over `skipped` rows, and decodes `wanted`. False if the pages end before that.
  virtual bool Decode(int64_t skipped, int64_t wanted) = 0;

  /// The rows decoded since the last call.
  virtual Result<ArrayPtr> Take() = 0;

 protected:
  /// How many of the rows with these definition levels are not null.
  static int64_t ValuesIn(const parquet::ColumnReader& reader, std::span<const int16_t> levels) {
    const bool is_required = reader.descr()->max_definition_level() == 0;
    return is_required ? std::ssize(levels) : std::ranges::count(levels, 1);
  }
};

// In both, `type` means by its values what the file does.

/// For numbers or strings whose pages all hold indexes into one dictionary.
std::unique_ptr<FlatColumn> MakeDictionaryColumn(
    const std::shared_ptr<parquet::ColumnReader>& reader,
    const std::shared_ptr<arrow::DataType>& type);

/// For strings in any encoding.
std::unique_ptr<FlatColumn> MakeTextColumn(std::shared_ptr<parquet::ColumnReader> reader,
                                           std::shared_ptr<arrow::DataType> type);

}  // namespace tarn
