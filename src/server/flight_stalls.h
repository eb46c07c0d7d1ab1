// Ends the Flight calls whose clients have stopped reading, when others need their memory.
#pragma once

#include <grpcpp/support/server_interceptor.h>

#include <memory>

#include "server/server.h"

namespace tarn::server {

/// Flight can neither time a write out nor cancel a call, so this goes beneath it, to gRPC.
std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> NewStallWatch(
    ServerState& state);

}  // namespace tarn::server
