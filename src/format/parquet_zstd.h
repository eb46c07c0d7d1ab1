// Parquet pages in and out of zstd, with one zstd context for each thread. The library makes a
// context for each page, which in a virtual machine takes as long as decompressing 8 kB.
#pragma once

#include <parquet/column_reader.h>

#include <memory>

#include "util/status.h"

namespace tarn {

/// `stored` was opened as uncompressed, on a chunk whose zstd frames state their sizes. The result
/// throws as the library's readers do.
std::unique_ptr<parquet::PageReader> DecompressZstd(std::unique_ptr<parquet::PageReader> stored);

/// `is_text` says that the page holds strings themselves, and not their numbers in a dictionary.
Status CompressZstd(const arrow::Buffer& page, int level, bool is_text,
                    arrow::ResizableBuffer& out);

}  // namespace tarn
