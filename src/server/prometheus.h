// Prometheus's remote storage protocols, onto the logical tables of one physical table.
#pragma once

#include <string_view>

#include "server/http_message.h"
#include "server/server.h"

namespace tarn::server {

/// Remote write 1.0 and 2.0. It replies once the samples are committed.
HttpReply RemoteWrite(ServerState& state, std::string_view table, const HttpRequest& request);

/// Remote read, with the response type SAMPLES.
HttpReply RemoteRead(ServerState& state, std::string_view table, const HttpRequest& request);

}  // namespace tarn::server
