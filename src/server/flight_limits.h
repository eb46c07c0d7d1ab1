// The limits that Flight has no setting for, set on the gRPC server underneath it.
#pragma once

#include "server/settings.h"

namespace tarn::server {

/// For FlightServerOptions::builder_hook, whose argument is `builder`.
void LimitGrpcServer(void* builder, const Settings& settings);

/// Whether this thread's last read of a message failed because its buffers, decompressed, would
/// have been larger than the limit.
bool LastMessageWasTooLarge();

}  // namespace tarn::server
