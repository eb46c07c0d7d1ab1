// Whether a Parquet file names its columns by id. Tarn and Java write ids; pypaimon does not.
#pragma once

#include <arrow/io/type_fwd.h>

#include <memory>
#include <string>

#include "util/status.h"

namespace tarn {

/// It reads the footer. Errors name `path`.
Result<bool> HasFieldIds(std::shared_ptr<arrow::io::RandomAccessFile> file,
                         const std::string& path);

}  // namespace tarn
