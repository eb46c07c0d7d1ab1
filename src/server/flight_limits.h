// The limits on messages and connections, which Flight has no plain settings for.
#pragma once

#include <arrow/flight/server.h>

#include <functional>

#include "server/server.h"

namespace tarn::server {

/// While it lives, it is told the size of each batch that its thread receives, before that is
/// decompressed. Its error refuses the batch.
class BatchAdmission {
 public:
  explicit BatchAdmission(std::function<Status(int64_t bytes)> admit);
  ~BatchAdmission();
  BatchAdmission(const BatchAdmission&) = delete;
  BatchAdmission& operator=(const BatchAdmission&) = delete;

  /// With the thread's own, if it has one.
  static Status Admit(int64_t bytes);

 private:
  const std::function<Status(int64_t)> admit_;
};

/// Applies --max-message, before and after decompression, --max-connections, and the deadlines.
void SetFlightLimits(ServerState& state, arrow::flight::FlightServerOptions& options);

}  // namespace tarn::server
