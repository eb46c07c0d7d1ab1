// Opens a table's data file with what the table knows about it.
#pragma once

#include <memory>
#include <string>

#include "format/data_file.h"
#include "table/metadata/store.h"

namespace tarn {

/// `handle` is on the file at `path`, which `file` describes.
Result<std::shared_ptr<DataFileReader>> OpenDataFile(
    const TableView& view, const DataFileMeta& file, const std::string& path,
    std::shared_ptr<arrow::io::RandomAccessFile> handle);

}  // namespace tarn
