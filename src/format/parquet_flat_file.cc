#include "format/parquet_flat_file.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <parquet/column_page.h>
#include <parquet/file_writer.h>

#include <deque>
#include <optional>

#include "format/parquet_zstd.h"

namespace tarn {
namespace {

BufferPtr CopyOf(const parquet::Page& page) {
  const Result<BufferPtr> copy = page.buffer()->CopySlice(0, page.size());
  ThrowIfError(copy.status());
  return *copy;
}

// Holds a chunk's pages until its turn in the file comes. The library would append them to one
// buffer that doubles, and so touch three times as much fresh memory.
class HeldPages final : public parquet::PageWriter {
 public:
  HeldPages(std::unique_ptr<parquet::PageWriter> file, const parquet::ColumnDescriptor& column,
            const parquet::WriterProperties& properties, int64_t& plain_bytes)
      : file_(std::move(file)),
        is_zstd_(properties.compression(column.path()) == parquet::Compression::ZSTD),
        level_(properties.compression_level(column.path())),
        is_text_(column.physical_type() == parquet::Type::BYTE_ARRAY &&
                 !properties.dictionary_enabled(column.path())),
        plain_bytes_(plain_bytes) {}

  bool has_compressor() override { return file_->has_compressor(); }

  void Compress(const arrow::Buffer& page, arrow::ResizableBuffer* out) override {
    if (is_zstd_) {
      ThrowIfError(CompressZstd(page, level_, is_text_, *out));
    } else {
      file_->Compress(page, out);
    }
  }

  int64_t WriteDictionaryPage(const parquet::DictionaryPage& page) override {
    dictionary_.emplace(CopyOf(page), page.num_values(), page.encoding(), page.is_sorted());
    held_bytes_ += page.size();
    return page.size();
  }

  // Compressed already, and of version 1 as the properties' default is.
  int64_t WriteDataPage(const parquet::DataPage& page) override {
    const auto& from = dynamic_cast<const parquet::DataPageV1&>(page);
    pages_.emplace_back(CopyOf(from), from.num_values(), from.encoding(),
                        from.definition_level_encoding(), from.repetition_level_encoding(),
                        from.uncompressed_size(), from.statistics(), from.first_row_index(),
                        from.size_statistics());
    held_bytes_ += from.size();
    return from.uncompressed_size();
  }

  int64_t total_compressed_bytes_written() const override { return held_bytes_; }

  void Close(bool has_dictionary, bool fallback) override {
    if (dictionary_) plain_bytes_ += file_->WriteDictionaryPage(*dictionary_);
    for (; !pages_.empty(); pages_.pop_front())
      plain_bytes_ += file_->WriteDataPage(pages_.front());
    file_->Close(has_dictionary, fallback);
  }

 private:
  const std::unique_ptr<parquet::PageWriter> file_;
  const bool is_zstd_;
  const int level_;
  const bool is_text_;
  int64_t& plain_bytes_;  // Of the row group, with page headers.
  std::optional<parquet::DictionaryPage> dictionary_;
  std::deque<parquet::DataPageV1> pages_;
  int64_t held_bytes_ = 0;
};

}  // namespace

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
    auto file = parquet::PageWriter::Open(
        sink_, properties_->compression(chunk->descr()->path()), chunk, /*row_group_ordinal=*/-1,
        /*column_chunk_ordinal=*/-1, properties_->memory_pool(), /*buffered_row_group=*/false,
        /*header_encryptor=*/nullptr,
        /*data_encryptor=*/nullptr, properties_->page_checksum_enabled(),
        index_->GetColumnIndexBuilder(i), index_->GetOffsetIndexBuilder(i));
    auto pages =
        std::make_unique<HeldPages>(std::move(file), *chunk->descr(), *properties_, plain_bytes_);
    chunks_.push_back(parquet::ColumnWriter::Make(chunk, std::move(pages), properties_.get()));
  }
}

void FlatParquetFile::EndRowGroup() {
  if (chunks_.empty()) return;
  const auto ending = std::exchange(chunks_, {});
  for (const auto& chunk : ending) chunk->Close();
  group_->set_num_rows(ending[0]->rows_written());
  group_->Finish(std::exchange(plain_bytes_, 0));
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
