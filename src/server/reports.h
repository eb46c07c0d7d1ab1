// The server's state, for people and for Prometheus. Of tables, it has only the caller's.
#pragma once

#include <string>

#include "server/server.h"
#include "server/warehouse_status.h"

namespace tarn::server {

/// What the status page shows.
std::string StatusJson(const ServerState& state, const Caller& caller,
                       const WarehouseStatus& warehouse_status);

/// In Prometheus's text format.
std::string MetricsText(const ServerState& state, const Caller& caller,
                        const WarehouseStatus& warehouse_status);

}  // namespace tarn::server
