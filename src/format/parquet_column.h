// Decoding one Parquet column, nested or not, into the Arrow type of its Paimon type.
#pragma once

#include <parquet/arrow/schema.h>
#include <parquet/column_reader.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "format/data_file_parts.h"
#include "format/parquet_flat_column.h"

namespace tarn {

/// For one thread at a time. Its calls may throw, as the Parquet library does.
class ParquetColumn {
 public:
  /// `stored` is null for a ROW member that the file lacks, which reads as nulls.
  static Result<ParquetColumn> Make(const Field& field, const parquet::arrow::SchemaField* stored,
                                    const parquet::SchemaDescriptor& schema);

  /// Appends the columns that have a chunk of their own. Each needs SetPages().
  void CollectLeaves(std::vector<ParquetColumn*>& leaves);
  int chunk_index() const { return stored_->column_index; }

  /// `rows` are the rows of the row group that `pages` hold. `by_dictionary` says that they all
  /// refer to the dictionary, and that enough will be read to make up for converting it.
  void SetPages(std::unique_ptr<parquet::PageReader> pages, RowRanges rows, bool by_dictionary);

  /// `spans` lie past those of the call before.
  Result<ArrayPtr> Read(const RowRanges& spans, int64_t rows);

 private:
  Status Decode(const RowRanges& spans, int64_t rows);
  Result<ArrayPtr> Assemble();
  Result<ArrayPtr> AssembleNested();
  Result<ArrayPtr> TakeLeaf();

  Field field_;
  const parquet::arrow::SchemaField* stored_ = nullptr;
  std::vector<ParquetColumn> children_;

  // Leaves only. The reader sees the chosen pages as if no others existed.
  std::shared_ptr<arrow::DataType> type_;
  std::shared_ptr<parquet::internal::RecordReader> records_;
  std::unique_ptr<FlatColumn> flat_;  // If it is there, it reads in place of that.
  RowRanges paged_rows_;              // Entry `paged_at_` starts at the reader's next row.
  size_t paged_at_ = 0;
};

/// The bounds in a chunk's or a page's statistics, in Compare()'s order, or none where they
/// cannot be trusted. Parquet's bounds leave NaN out, so a float has a maximum only if `no_nan`.
ColumnStats BoundsFromParquet(const Type& type, const parquet::arrow::SchemaField& stored,
                              const parquet::ColumnDescriptor& descriptor, std::string_view min,
                              std::string_view max, bool no_nan);

}  // namespace tarn
