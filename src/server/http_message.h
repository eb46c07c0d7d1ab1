// Requests and replies, apart from the HTTP library's types.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/access.h"
#include "server/memory_budget.h"
#include "util/status.h"

namespace tarn::server {

inline constexpr std::string_view kJsonType = "application/json";

struct HttpRequest {
  std::string_view method;
  std::string_view path;   ///< As it was sent, with its escapes.
  std::string_view query;  ///< Likewise; what follows the question mark.
  /// Empty if it is absent.
  std::function<std::string(const char* name)> header;
  /// Reads the body, once and as it was sent, and adds it to `memory`. kInvalid if it is cut short,
  /// and kUnsupported if it is over the limit. Only for POST.
  std::function<Result<std::string>()> body;
  std::function<bool()> has_left;
  /// A route that asks it for no grant gives no answer. Both last until the reply has been sent.
  const Caller& caller;
  Reservation& memory;
};

/// The body of a reply that is sent as it is made. Each call is false once the client has left.
struct HttpStream {
  std::function<bool(std::string_view)> write;
  /// Waits until the client's machine has all that was written.
  std::function<bool()> await_receipt;
  std::function<bool()> is_open;
};

struct HttpReply {
  int status = 200;
  std::string_view type = "text/plain; charset=utf-8";
  std::string body;
  std::vector<std::pair<std::string, std::string>> headers;
  std::string cause;  ///< Of a failure, for the log.
  /// In place of `body`. After an error the reply is cut short.
  std::function<Status(const HttpStream&)> stream;
};

/// `{"error": message}`.
HttpReply JsonError(int status, std::string message);

/// Undoes the escapes of a path.
Result<std::string> Unescape(std::string_view text);

/// The parameters of a query. One that is repeated or not among the `known`, which have commas
/// between them, is kInvalid.
using HttpParameters = std::map<std::string, std::string, std::less<>>;
Result<HttpParameters> ParseQuery(std::string_view query, std::string_view known);

/// The most that ParseJson() takes for this text.
int64_t JsonTreeBytes(std::string_view text);

/// The HTTP status for an error. A 503 invites the client to send the request again.
int HttpStatusOf(const Status& status);

}  // namespace tarn::server
