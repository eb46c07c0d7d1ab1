#include "format/parquet_flat_file.h"

#include <arrow/io/interfaces.h>
#include <parquet/file_writer.h>

#include "format/parquet_zstd.h"

namespace tarn {

FlatParquetFile::FlatParquetFile(SinkPtr sink, std::shared_ptr<parquet::SchemaDescriptor> schema,
                                 std::shared_ptr<parquet::WriterProperties> properties)
    : sink_(std::move(sink)),
      schema_(std::move(schema)),
      properties_(std::move(properties)),
      footer_(parquet::FileMetaDataBuilder::Make(schema_.get(), properties_)),
      index_(parquet::PageIndexBuilder::Make(schema_.get())) {
  ThrowIfError(FromStorage(sink_->Write(std::string_view("PAR1"))));
}

void FlatParquetFile::StartRowGroup() {
  EndRowGroup();
  group_ = footer_->AppendRowGroup();
  index_->AppendRowGroup();
  for (int i = 0; i < schema_->num_columns(); ++i) {
    parquet::ColumnChunkMetaDataBuilder* chunk = group_->NextColumnChunk();
    const auto& path = chunk->descr()->path();
    const parquet::Compression::type codec = properties_->compression(path);
    auto pages = parquet::PageWriter::Open(
        sink_, codec, chunk, /*row_group_ordinal=*/-1, /*column_chunk_ordinal=*/-1,
        properties_->memory_pool(), /*buffered_row_group=*/true, /*header_encryptor=*/nullptr,
        /*data_encryptor=*/nullptr, properties_->page_checksum_enabled(),
        index_->GetColumnIndexBuilder(i), index_->GetOffsetIndexBuilder(i));
    if (codec == parquet::Compression::ZSTD) {
      const bool is_text = chunk->descr()->physical_type() == parquet::Type::BYTE_ARRAY &&
                           !properties_->dictionary_enabled(path);
      pages = CompressZstd(std::move(pages), properties_->compression_level(path), is_text);
    }
    chunks_.push_back(parquet::ColumnWriter::Make(chunk, std::move(pages), properties_.get()));
  }
}

void FlatParquetFile::EndRowGroup() {
  if (chunks_.empty()) return;
  const auto ending = std::exchange(chunks_, {});
  int64_t plain_bytes = 0;
  for (const auto& chunk : ending) plain_bytes += chunk->Close();
  group_->set_num_rows(ending[0]->rows_written());
  group_->Finish(plain_bytes);
}

void FlatParquetFile::Close(const std::shared_ptr<const arrow::KeyValueMetadata>& notes) {
  EndRowGroup();
  parquet::PageIndexLocation location;
  index_->Finish();
  index_->WriteTo(sink_.get(), &location);
  footer_->SetPageIndexLocation(location);
  parquet::WriteFileMetaData(*footer_->Finish(notes), sink_.get());
}

}  // namespace tarn
