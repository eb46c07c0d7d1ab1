// What the server has done since it started, for its metrics and its status page.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "server/settings.h"
#include "tarn/maintenance.h"
#include "util/mutex.h"

namespace tarn::server {

using SteadyTime = std::chrono::steady_clock::time_point;
inline SteadyTime SteadyNow() { return std::chrono::steady_clock::now(); }

/// One protocol's counts. Thread-safe.
struct alignas(64) Traffic {
  static constexpr std::array<int64_t, 12> kBoundsUs = {25,      100,       250,       1'000,
                                                        2'500,   10'000,    25'000,    100'000,
                                                        250'000, 1'000'000, 2'500'000, 10'000'000};

  /// Holds one of the places for connections until it is destroyed.
  struct FreeSlot {
    void operator()(Traffic* traffic) const { --traffic->connections; }
  };
  using ConnectionSlot = std::unique_ptr<Traffic, FreeSlot>;

  /// Null, and counted as refused, if `most` are taken.
  ConnectionSlot Admit(int64_t most);

  /// Counts requests that were answered together, and returns how long they took.
  SteadyTime::duration Record(SteadyTime started, int64_t count, int64_t failed);

  int64_t requests() const;

  std::array<std::atomic<int64_t>, kBoundsUs.size() + 1> by_duration{};  ///< Not cumulative.
  std::atomic<int64_t> duration_ns{0};
  std::atomic<int64_t> errors{0};
  std::atomic<int64_t> connections{0};
  std::atomic<int64_t> refused{0};
};

/// What remote write was sent.
struct SampleCounts {
  std::atomic<int64_t> stored{0};
  std::atomic<int64_t> invalid{0};
  std::atomic<int64_t> exemplars{0};  ///< Exemplars, histograms and metadata are not stored.
  std::atomic<int64_t> histograms{0};
  std::atomic<int64_t> metadata{0};
};

/// A service's turn on a table in which it did something, or failed.
struct MaintenanceEvent {
  int64_t time_ms = 0;
  std::string table;
  ServiceReport report;
};

/// Thread-safe.
class Activity {
 public:
  static constexpr size_t kRateSeconds = 300;
  static constexpr size_t kEvents = 20;

  /// Call it once a second.
  void SampleRates() TARN_EXCLUDES(mutex_);
  /// Requests a second, for each of the last seconds, oldest first.
  std::vector<double> Rates(Protocol protocol) const TARN_EXCLUDES(mutex_);

  void Add(MaintenanceEvent event) TARN_EXCLUDES(mutex_);
  /// Newest first.
  std::deque<MaintenanceEvent> Events() const TARN_EXCLUDES(mutex_);

  ByProtocol<Traffic> traffic;
  SampleCounts samples;
  std::atomic<int64_t> maintenance_rounds{0};
  std::atomic<int64_t> maintenance_failures{0};

 private:
  mutable Mutex mutex_;
  SteadyTime sampled_at_ TARN_GUARDED_BY(mutex_) = SteadyNow();
  ByProtocol<int64_t> sampled_requests_ TARN_GUARDED_BY(mutex_);
  ByProtocol<std::deque<double>> rates_ TARN_GUARDED_BY(mutex_);
  std::deque<MaintenanceEvent> events_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn::server
