// Handles on local files. Any number may be open: together they hold at most a quarter of the
// process's limit on descriptors, and those past that open their file for each use.
#pragma once

#include <arrow/io/type_fwd.h>

#include <memory>
#include <string>

#include "util/status.h"

namespace tarn {

Result<std::shared_ptr<arrow::io::RandomAccessFile>> OpenLocalFile(const std::string& path);

/// Buffered. Fails if the file exists.
Result<std::shared_ptr<arrow::io::OutputStream>> CreateLocalFile(const std::string& path);

}  // namespace tarn
