// What the protocols share, and how each is opened and closed.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <string_view>

#include "server/access.h"
#include "server/activity.h"
#include "server/event_log.h"
#include "server/memory_budget.h"
#include "server/settings.h"
#include "server/table_watch.h"
#include "server/warehouse.h"
#include "server/write_queue.h"

namespace tarn::server {

/// Tarn's, such as "0.1.0".
std::string_view Version();

/// Outlives every ProtocolServer. Each member is thread-safe.
struct ServerState {
  explicit ServerState(Settings given)
      : settings(std::move(given)),
        log(settings),
        users(settings.users, settings.read_only),
        shared_memory(std::make_shared<MemoryBudget>(settings.max_request_bytes)),
        answer_memory(AnswersWithin(shared_memory, settings.max_message_bytes)),
        warehouse(settings.warehouse, log, answer_memory),
        watch(settings, warehouse),
        writes(settings.max_queued_write_bytes) {}

  const Settings settings;
  const int64_t started_ms = Clock::System()->NowMs();
  EventLog log;
  Users users;
  const std::shared_ptr<MemoryBudget> shared_memory;
  MemoryBudget& memory = *shared_memory;
  const AnswerMemory::Maker answer_memory;
  Warehouse warehouse;
  TableWatch watch;
  WriteQueue writes;
  Activity activity;
  ByProtocol<std::atomic<int>> ports;  ///< Those that were bound.
  std::atomic<bool> warm{false};       ///< Once every table of --warm is.
  std::atomic<bool> draining{false};
  /// A commit that began later could be cut short, and its client would take it for failed.
  std::atomic<SteadyTime> streams_write_until{SteadyTime::max()};
};

/// How long requests under way may take to finish once the server is told to stop.
inline constexpr std::chrono::seconds kDrainTime(10);

/// How long a client may take to send a request's header, or to log in.
inline constexpr std::chrono::seconds kHeaderTime(10);

/// Past this, a connection that has not logged in gives its place to a new one if there is no
/// other.
inline constexpr std::chrono::milliseconds kLeastLoginTime(250);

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
