// Requests to a Paimon REST catalog.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "format/json.h"
#include "tarn/runtime.h"
#include "util/mutex.h"
#include "util/process_local.h"

namespace tarn {

/// One part of a URL's path or query.
std::string EscapeForUrl(std::string_view text);

struct RestReply {
  Status status;  ///< Its message never has the token in it.
  Json body;
  /// Whether the catalog may have acted on a sending of the request that this is not the answer to.
  bool is_in_doubt = false;

  /// Whether the catalog says that it has no such `resource`, such as "TABLE".
  bool Lacks(std::string_view resource) const;
};

/// Thread-safe. It keeps connections open, and follows no redirect.
class RestClient {
 public:
  enum class Repeat : bool {
    kUnlessSent,  ///< Only while there is no connection.
    kAlways,      ///< Also after a lost reply, and when the catalog says to try later.
  };

  /// `runtime` has no empty members but the token.
  RestClient(std::string uri, const Runtime& runtime);
  ~RestClient();

  const std::string& uri() const { return uri_; }

  /// `path` follows the URI and is escaped. It keeps trying for about 15 seconds.
  RestReply Get(const std::string& path) const { return Send("GET", path, "", Repeat::kAlways); }
  RestReply Post(const std::string& path, const Json& body, Repeat repeat) const {
    return Send("POST", path, PrintJson(body), repeat);
  }
  RestReply Delete(const std::string& path) const {
    return Send("DELETE", path, "", Repeat::kUnlessSent);
  }

 private:
  class Connection;
  struct Exchange;
  struct Pool {
    Mutex mutex;
    std::vector<std::shared_ptr<Connection>> idle TARN_GUARDED_BY(mutex);
  };

  RestReply Send(const char* method, const std::string& path, const std::string& body,
                 Repeat repeat) const;
  Exchange SendOnce(const char* method, const std::string& path, const std::string& body,
                    Repeat repeat) const;
  Status Explain(const Exchange& exchange, const Json& body) const;

  const std::string uri_;
  const std::string token_;
  const Runtime runtime_;
  ProcessLocal<Pool> pool_;
};

}  // namespace tarn
