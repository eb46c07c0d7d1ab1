// Which HTTP request does what.
#pragma once

#include "server/door.h"
#include "server/http_message.h"
#include "server/survey.h"

namespace tarn::server {

/// Thread-safe. Calls wait for storage.
class HttpRoutes {
 public:
  explicit HttpRoutes(Hub& hub) : hub_(hub), surveyor_(hub.warehouse) {}

  /// Checks who is asking, answers, and counts the request.
  HttpReply Answer(const HttpRequest& request);

 private:
  Result<HttpReply> Route(const HttpRequest& request);
  Result<HttpReply> Get(std::string_view path);
  Result<HttpReply> GetRow(std::string_view table, std::string_view key);

  Hub& hub_;
  Surveyor surveyor_;
};

}  // namespace tarn::server
