// The server's log, on standard error.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "server/access.h"
#include "server/activity.h"
#include "server/settings.h"
#include "util/log_sink.h"
#include "util/mutex.h"

namespace tarn::server {

/// Each has a rate limit of its own, so that a flood of one hides no other.
enum class Event : uint8_t {
  kServer,
  kLoginRefused,
  kRequestRefused,  ///< The client's doing.
  kRequestFailed,   ///< The server's, or its storage's.
  kSlowRequest,
  kTableChanged,
  kMaintenance,
  kEngine,  ///< What the library logs.
};
inline constexpr size_t kEventKinds = static_cast<size_t>(Event::kEngine) + 1;

struct LogEntry {
  Event event = Event::kServer;
  LogLevel level = LogLevel::kInfo;
  std::string message;
  std::string table;
  std::string request;  ///< Such as "GET /v1/status". Never with a query, a header or a body.
  std::optional<int64_t> duration_ms;

  // The log fills these in.
  int64_t time_ms = 0;
  std::string protocol;
  std::string peer;
  std::string user;
};

/// Thread-safe. No call waits for the output: a thread of its own writes it, and what would pile
/// up is dropped and counted.
class EventLog {
 public:
  static constexpr size_t kRecentErrors = 50;

  /// While it lives, it also takes the library's log.
  explicit EventLog(const Settings& settings);
  ~EventLog();  ///< Writes what is left.

  void Add(LogEntry entry, const Caller* caller = nullptr) TARN_EXCLUDES(mutex_);

  /// Logs it if it failed or, unless it has no `started`, was slow.
  void AddRequest(const Caller& caller, std::string_view request, std::optional<SteadyTime> started,
                  const Status& outcome) TARN_EXCLUDES(mutex_);

  bool IsSlow(SteadyTime::duration duration) const { return duration >= slow_; }

  /// Failures of requests and of the server's own work, newest first.
  std::deque<LogEntry> RecentErrors() const TARN_EXCLUDES(mutex_);

 private:
  struct Allowance {
    int64_t used = 0;
    int64_t dropped = 0;
  };

  std::string LineOf(const LogEntry& entry) const;
  void Renew() TARN_REQUIRES(mutex_);
  void WriteUntil(const std::stop_token& stop) TARN_EXCLUDES(mutex_);

  const bool as_json_;
  const int least_level_;
  const SteadyTime::duration slow_;

  mutable Mutex mutex_;
  Condition added_;
  std::array<Allowance, kEventKinds> allowances_ TARN_GUARDED_BY(mutex_){};
  std::vector<LogEntry> unwritten_ TARN_GUARDED_BY(mutex_);
  std::deque<LogEntry> errors_ TARN_GUARDED_BY(mutex_);
  std::jthread writer_;
};

}  // namespace tarn::server
