// Which HTTP request does what.
#pragma once

#include "server/http_message.h"
#include "server/paimon_catalog.h"
#include "server/server.h"
#include "server/warehouse_status.h"

namespace tarn::server {

/// Thread-safe. Calls wait for storage.
class HttpRoutes {
 public:
  explicit HttpRoutes(ServerState& state)
      : state_(state), status_cache_(state.warehouse), paimon_(state) {}

  /// Checks who is asking, answers, and counts the request.
  HttpReply Answer(const HttpRequest& request);

 private:
  Result<HttpReply> Route(const HttpRequest& request);
  Result<HttpReply> Get(std::string_view path);
  Result<HttpReply> GetRow(std::string_view table, std::string_view key);

  ServerState& state_;
  WarehouseStatusCache status_cache_;
  PaimonCatalog paimon_;
};

}  // namespace tarn::server
