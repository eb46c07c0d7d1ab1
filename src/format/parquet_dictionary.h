// Decoding a flat Parquet column whose pages all hold indexes into one dictionary.
//
// The library's record reader appends text to a builder value by value, and numbers would be copied
// again to give them Arrow's width. Here the library decodes only the indexes.
#pragma once

#include <parquet/column_reader.h>

#include <cstdint>
#include <memory>

#include "format/data_file_parts.h"

namespace tarn {

/// For one thread at a time. Its calls may throw, as the Parquet library does.
class DictionaryColumn {
 public:
  virtual ~DictionaryColumn() = default;

  /// Whether it reads this column as `type`, which must mean by its values what the file does.
  static bool CanRead(const parquet::ColumnDescriptor& descriptor, const arrow::DataType& type);

  static std::unique_ptr<DictionaryColumn> Make(const parquet::ColumnDescriptor& descriptor,
                                                const std::shared_ptr<arrow::DataType>& type,
                                                std::unique_ptr<parquet::PageReader> pages);

  /// Passes over `skipped` rows, and decodes `wanted`. False if the pages end before that.
  virtual bool Decode(int64_t skipped, int64_t wanted) = 0;

  /// The rows decoded since the last call.
  virtual Result<ArrayPtr> Take() = 0;
};

}  // namespace tarn
