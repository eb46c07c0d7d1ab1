// A Parquet file of flat columns, put together from the library's column, page and footer writers.
// The library's own file writer offers no say in how pages are compressed and held.
#pragma once

#include <parquet/column_writer.h>
#include <parquet/metadata.h>
#include <parquet/page_index.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "format/data_file_parts.h"

namespace tarn {

/// For one thread at a time, except that different columns may be written at once. Its calls throw
/// as the library's do. Without Close() it writes nothing more.
class FlatParquetFile {
 public:
  FlatParquetFile(SinkPtr sink, std::shared_ptr<parquet::SchemaDescriptor> schema,
                  std::shared_ptr<parquet::WriterProperties> properties);

  /// Writes out the row group before, if any. Each is held in memory until then.
  void StartRowGroup();

  /// Of the current row group. All must be given the same number of rows.
  parquet::ColumnWriter& column(int i) { return *chunks_[i]; }

  /// Ends the file, and leaves the sink open.
  void Close(const std::shared_ptr<const arrow::KeyValueMetadata>& notes);

 private:
  void EndRowGroup();

  const SinkPtr sink_;
  const std::shared_ptr<parquet::SchemaDescriptor> schema_;
  const std::shared_ptr<parquet::WriterProperties> properties_;
  const std::unique_ptr<parquet::FileMetaDataBuilder> footer_;
  const std::unique_ptr<parquet::PageIndexBuilder> index_;
  parquet::RowGroupMetaDataBuilder* group_ = nullptr;  // Owned by `footer_`.
  int64_t plain_bytes_ = 0;  // Of its chunks that are in the file, before compression.
  std::vector<std::shared_ptr<parquet::ColumnWriter>> chunks_;
};

}  // namespace tarn
