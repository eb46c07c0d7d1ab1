// Storage on S3 and stores that speak its protocol.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "tarn/storage.h"

namespace tarn {

struct S3Credentials {
  std::string access_key;
  std::string secret_key;
  std::string session_token;
};

/// Empty strings take the standard `AWS_*` variables and profile files.
struct S3Options {
  std::string endpoint;
  std::string region;
  std::string access_key;
  std::string secret_key;

  /// A request is tried this often at most, and not again once it has been failing for `patience`.
  int attempts = 100;
  std::chrono::milliseconds patience = std::chrono::seconds(15);
  std::chrono::milliseconds first_delay{50};  ///< It doubles with each try, six times.
  std::chrono::seconds stall_timeout{10};     ///< Without a byte in either direction.

  int64_t part_bytes = int64_t{8} << 20;     ///< S3 takes no less than 5 MiB.
  int64_t cache_bytes = int64_t{128} << 20;  ///< Of ranges read lately, shared by all handles.
  int page_size = 1000;                      ///< Of listings.

  /// For credentials that expire, in place of the keys above. Any thread calls it, for each
  /// request.
  std::function<S3Credentials()> current_credentials;

  /// Where a request names the bucket: `path`, or `virtual` for the host. Empty for `virtual` at
  /// Amazon and Alibaba, which require it, and `path` elsewhere.
  std::string addressing_style;

  /// The defaults, changed by `$AWS_MAX_ATTEMPTS` and `$TARN_S3_*`.
  static S3Options FromEnvironment();
};

/// Takes normal remote paths only, and costs nothing until the first call. A forked child makes
/// connections of its own, but must not use its parent's handles.
std::shared_ptr<Storage> MakeS3Storage(S3Options options);

}  // namespace tarn
