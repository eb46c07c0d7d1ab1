// A read-only Iceberg REST catalog of the warehouse's tables that have `tarn.iceberg`. Its names
// are those of the Paimon catalog. It keeps no state.
#pragma once

#include <string>
#include <string_view>

#include "server/http_message.h"
#include "server/server.h"

namespace tarn::server {

inline bool IsForIceberg(std::string_view path) {
  return path == "/iceberg" || path.starts_with("/iceberg/");
}

/// An error as the protocol spells it.
HttpReply IcebergError(int status, std::string message);

/// A table needs either grant, as in the Paimon catalog. Thread-safe; it waits for storage.
HttpReply AnswerIceberg(ServerState& state, const HttpRequest& request);

}  // namespace tarn::server
