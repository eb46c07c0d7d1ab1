#include "format/parquet_zstd.h"

#include <arrow/buffer.h>
#include <parquet/column_page.h>
#include <zstd.h>

#include <algorithm>
#include <limits>

#include "format/data_file_parts.h"
#include "format/zstd_context.h"

namespace tarn {
namespace {

class ZstdPages final : public parquet::PageReader {
 public:
  explicit ZstdPages(std::unique_ptr<parquet::PageReader> stored) : stored_(std::move(stored)) {}

  void set_max_page_header_size(uint32_t size) override { stored_->set_max_page_header_size(size); }

  std::shared_ptr<parquet::Page> NextPage() override {
    std::shared_ptr<parquet::Page> page = stored_->NextPage();
    if (page == nullptr) return nullptr;
    if (page->type() == parquet::PageType::DICTIONARY_PAGE) {
      const auto& from = static_cast<const parquet::DictionaryPage&>(*page);
      ThrowIfError(Decompress(from, 0, ZSTD_getFrameContentSize(from.data(), from.size())));
      return std::make_shared<parquet::DictionaryPage>(bytes_, from.num_values(), from.encoding(),
                                                       from.is_sorted());
    }
    if (page->type() == parquet::PageType::DATA_PAGE) {
      const auto& from = static_cast<const parquet::DataPageV1&>(*page);
      ThrowIfError(Decompress(from, 0, from.uncompressed_size()));
      return std::make_shared<parquet::DataPageV1>(
          bytes_, from.num_values(), from.encoding(), from.definition_level_encoding(),
          from.repetition_level_encoding(), from.uncompressed_size());
    }
    const auto& from = static_cast<const parquet::DataPageV2&>(*page);
    if (!from.is_compressed()) return page;
    const int32_t definitions = from.definition_levels_byte_length();
    const int32_t repetitions = from.repetition_levels_byte_length();
    ThrowIfError(Decompress(from, int64_t{definitions} + repetitions, from.uncompressed_size()));
    return std::make_shared<parquet::DataPageV2>(bytes_, from.num_values(), from.num_nulls(),
                                                 from.num_rows(), from.encoding(), definitions,
                                                 repetitions, from.uncompressed_size());
  }

 private:
  // Into `bytes_`. The page's first `plain` bytes are not compressed.
  Status Decompress(const parquet::Page& page, uint64_t plain, uint64_t size) {
    if (size > std::numeric_limits<int32_t>::max() || plain > size ||
        std::cmp_greater(plain, page.size())) {
      return Corrupt("a page has impossible sizes");
    }
    if (bytes_ == nullptr) {
      ARROW_ASSIGN_OR_RAISE(bytes_, arrow::AllocateResizableBuffer(0));
    }
    ARROW_RETURN_NOT_OK(bytes_->Resize(static_cast<int64_t>(size), /*shrink_to_fit=*/false));
    uint8_t* out = std::copy_n(page.data(), plain, bytes_->mutable_data());
    const size_t written = ZSTD_decompressDCtx(DecompressionContext(), out, size - plain,
                                               page.data() + plain, page.size() - plain);
    if (written == size - plain) return Status::OK();
    return Corrupt("a zstd page is damaged: {}",
                   ZSTD_isError(written) != 0 ? ZSTD_getErrorName(written) : "it is too short");
  }

  const std::unique_ptr<parquet::PageReader> stored_;
  std::shared_ptr<arrow::ResizableBuffer> bytes_;  // Of the current page.
};

class ZstdPageWriter final : public parquet::PageWriter {
 public:
  ZstdPageWriter(std::unique_ptr<parquet::PageWriter> stored, int level, int shortest_match)
      : stored_(std::move(stored)), level_(level), shortest_match_(shortest_match) {}

  void Compress(const arrow::Buffer& plain, arrow::ResizableBuffer* out) override {
    ZSTD_CCtx* context = CompressionContext(level_);
    ZSTD_CCtx_setParameter(context, ZSTD_c_minMatch, shortest_match_);
    const auto room = static_cast<int64_t>(ZSTD_compressBound(plain.size()));
    ThrowIfError(out->Resize(room, /*shrink_to_fit=*/false));
    const size_t size =
        ZSTD_compress2(context, out->mutable_data(), room, plain.data(), plain.size());
    if (ZSTD_isError(size) != 0) {
      ThrowIfError(IoError("cannot compress a page: {}", ZSTD_getErrorName(size)));
    }
    ThrowIfError(out->Resize(static_cast<int64_t>(size), /*shrink_to_fit=*/false));
  }

  bool has_compressor() override { return true; }
  int64_t WriteDataPage(const parquet::DataPage& page) override {
    return stored_->WriteDataPage(page);
  }
  int64_t WriteDictionaryPage(const parquet::DictionaryPage& page) override {
    return stored_->WriteDictionaryPage(page);
  }
  int64_t total_compressed_bytes_written() const override {
    return stored_->total_compressed_bytes_written();
  }
  void Close(bool has_dictionary, bool fallback) override {
    stored_->Close(has_dictionary, fallback);
  }

 private:
  const std::unique_ptr<parquet::PageWriter> stored_;
  const int level_;
  const int shortest_match_;  // 0 leaves it to the level.
};

}  // namespace

std::unique_ptr<parquet::PageWriter> CompressZstd(std::unique_ptr<parquet::PageWriter> stored,
                                                  int level, bool is_text) {
  // Level 1 takes matches of 7 bytes in large inputs and of 5 in small pages. There a string's
  // length and first letter would match at every value, which for hashes and UUIDs doubles the time
  // to write, and adds half to the time to read, to save 7 %.
  return std::make_unique<ZstdPageWriter>(std::move(stored), level, is_text && level == 1 ? 7 : 0);
}

std::unique_ptr<parquet::PageReader> DecompressZstd(std::unique_ptr<parquet::PageReader> stored) {
  return std::make_unique<ZstdPages>(std::move(stored));
}

}  // namespace tarn
