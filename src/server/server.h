// What the protocols share, and how each is opened and closed.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <string_view>

#include "catalog/folder_catalog.h"
#include "server/activity.h"
#include "server/settings.h"
#include "server/warehouse.h"
#include "server/write_queue.h"

namespace tarn::server {

/// Tarn's, such as "0.1.0".
std::string_view Version();

/// Outlives every ProtocolServer. Each member is thread-safe.
struct ServerState {
  explicit ServerState(Settings given)
      : settings(std::move(given)),
        warehouse(std::make_shared<FolderCatalog>(settings.warehouse)),
        writes(settings.max_queued_write_bytes) {}

  const Settings settings;
  const int64_t started_ms = Clock::System()->NowMs();
  Warehouse warehouse;
  WriteQueue writes;
  Activity activity;
  ByProtocol<std::atomic<int>> ports;  ///< Those that were bound.
  std::atomic<bool> draining{false};
};

/// How long requests under way may take to finish once the server is told to stop.
inline constexpr std::chrono::seconds kDrainTime(10);

/// Serves one protocol on threads of its own. Destroying it drains it: it stops accepting, answers
/// the requests that it has, and closes the connections.
class ProtocolServer {
 public:
  virtual ~ProtocolServer() = default;
  virtual int port() const = 0;
};

Result<std::unique_ptr<ProtocolServer>> StartFlightServer(ServerState& state,
                                                          const Address& address);
Result<std::unique_ptr<ProtocolServer>> StartRedisServer(ServerState& state,
                                                         const Address& address);
Result<std::unique_ptr<ProtocolServer>> StartHttpServer(ServerState& state, const Address& address);

inline Status CannotListen() {
  return IoError("cannot listen: the port is taken, or the address is not this machine's");
}

inline Status ReadOnlyError() { return Invalid("this server was started with --read-only"); }

/// Calls `work` and turns an exception, such as for want of memory, into that one request's error.
template <typename Work>
auto CatchExceptions(const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception& error) {
    return MakeError(ErrorKind::kOther, Format("the request failed: {}", error.what()));
  }
}

}  // namespace tarn::server
