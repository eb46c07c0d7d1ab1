// Writing one object of any size.
#pragma once

#include <arrow/io/type_fwd.h>

#include <cstdint>
#include <memory>
#include <string>

#include "storage/s3_client.h"
#include "tarn/runtime.h"

namespace tarn {

/// One request if the object fits in a part; otherwise a multipart upload with a few parts in
/// flight on `uploads`. The object appears whole at Close(), and not at all without it.
std::shared_ptr<arrow::io::OutputStream> StartS3Upload(std::shared_ptr<S3Client> client,
                                                       std::shared_ptr<Executor> uploads,
                                                       std::string path, int64_t part_bytes);

}  // namespace tarn
