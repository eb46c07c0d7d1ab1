// The server's own recurring work.
#pragma once

#include <stop_token>
#include <thread>
#include <vector>

#include "server/server.h"

namespace tarn::server {

/// Warms, watches, closes and maintains tables, and samples request rates, each on a thread of its
/// own so that a long round or slow storage delays no other. Destroying it waits for them.
class BackgroundTasks {
 public:
  explicit BackgroundTasks(ServerState& state);

  /// No further maintenance task starts.
  void RequestStop();

 private:
  std::vector<std::jthread> threads_;
};

}  // namespace tarn::server
