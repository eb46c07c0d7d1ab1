// Paimon's REST catalog over the server's warehouse, which is its only state.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "catalog/client_commits.h"
#include "catalog/databases.h"
#include "server/http_message.h"
#include "server/server.h"

namespace tarn::server {

/// Thread-safe. Calls wait for storage.
class PaimonCatalog {
 public:
  explicit PaimonCatalog(ServerState& state)
      : state_(state), databases_(state.settings.warehouse) {}

  static bool Serves(std::string_view path) {
    return path == "/paimon" || path.starts_with("/paimon/");
  }

  /// An error as the protocol spells it.
  static HttpReply Error(int status, std::string message);

  HttpReply Answer(const HttpRequest& request);

 private:
  ServerState& state_;
  const Databases databases_;
  ClientCommits commits_;
};

}  // namespace tarn::server
