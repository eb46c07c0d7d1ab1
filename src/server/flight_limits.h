// The limits on messages and connections, which Flight has no plain settings for.
#pragma once

#include <arrow/flight/server.h>

#include "server/settings.h"

namespace tarn::server {

/// Applies --max-message, before and after decompression, and --max-connections.
void SetFlightLimits(const Settings& settings, arrow::flight::FlightServerOptions& options);

}  // namespace tarn::server
