// Requests and replies, apart from the HTTP library's types.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "util/status.h"

namespace tarn::server {

struct HttpRequest {
  std::string_view method;
  std::string_view path;   ///< As it was sent, with its escapes.
  std::string_view query;  ///< Likewise; what follows the question mark.
  /// Empty if it is absent.
  std::function<std::string(const char* name)> header;
  /// Reads the body, once and as it was sent. kInvalid if it is cut short, and kUnsupported if it
  /// is over the limit. Only for POST.
  std::function<Result<std::string>()> body;
};

struct HttpReply {
  int status = 200;
  std::string_view type = "text/plain; charset=utf-8";
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
};

/// Undoes the escapes of a path or a query.
Result<std::string> Unescape(std::string_view text);

/// The HTTP status for an error.
inline int HttpStatusOf(const Status& status) {
  switch (KindOf(status)) {
    case ErrorKind::kInvalid:
      return 400;
    case ErrorKind::kNotFound:
      return 404;
    case ErrorKind::kUnsupported:
      return 501;
    case ErrorKind::kConflict:
    case ErrorKind::kIo:
    case ErrorKind::kOutcomeUnknown:
    case ErrorKind::kCancelled:
    case ErrorKind::kTimedOut:
      return 503;
    default:
      return 500;
  }
}

}  // namespace tarn::server
