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

}  // namespace

Status CompressZstd(const arrow::Buffer& page, int level, bool is_text,
                    arrow::ResizableBuffer& out) {
  ZSTD_CCtx* context = CompressionContext(level);
  // Level 1 takes matches of 7 bytes in large inputs and of 5 in small pages. There a string's
  // length and first letter would match at every value, which for hashes and UUIDs doubles the time
  // to write, and adds half to the time to read, to save 7 %.
  if (is_text && level == 1) ZSTD_CCtx_setParameter(context, ZSTD_c_minMatch, 7);
  const auto room = static_cast<int64_t>(ZSTD_compressBound(page.size()));
  ARROW_RETURN_NOT_OK(out.Resize(room, /*shrink_to_fit=*/false));
  const size_t size = ZSTD_compress2(context, out.mutable_data(), room, page.data(), page.size());
  if (ZSTD_isError(size) != 0) return IoError("zstd failed: {}", ZSTD_getErrorName(size));
  return out.Resize(static_cast<int64_t>(size), /*shrink_to_fit=*/false);
}

std::unique_ptr<parquet::PageReader> DecompressZstd(std::unique_ptr<parquet::PageReader> stored) {
  return std::make_unique<ZstdPages>(std::move(stored));
}

}  // namespace tarn
