// What a store's error means.
#pragma once

#include <aws/s3/S3Errors.h>

#include <string>
#include <string_view>

#include "util/status.h"

namespace tarn {

/// Whether the same request may succeed later.
bool MayPass(const Aws::S3::S3Error& error);

bool AsksToSlowDown(const Aws::S3::S3Error& error);

/// `action` is a verb such as "read"; that of a HEAD request is "examine".
Status ExplainS3Error(const Aws::S3::S3Error& error, std::string_view action,
                      const std::string& path, const std::string& endpoint, int tries);

}  // namespace tarn
