// Parquet pages in and out of zstd, with one zstd context for each thread. The library makes a
// context for each page, which in a virtual machine takes as long as decompressing 8 kB.
#pragma once

#include <parquet/column_reader.h>
#include <parquet/column_writer.h>

#include <memory>

namespace tarn {

/// `stored` was opened as uncompressed, on a chunk whose zstd frames state their sizes. The result
/// throws as the library's readers do.
std::unique_ptr<parquet::PageReader> DecompressZstd(std::unique_ptr<parquet::PageReader> stored);

/// `stored` was opened for zstd, and is left only the dictionary to compress. `is_text` says that
/// the pages hold strings themselves. The result throws as the library's writers do.
std::unique_ptr<parquet::PageWriter> CompressZstd(std::unique_ptr<parquet::PageWriter> stored,
                                                  int level, bool is_text);

}  // namespace tarn
