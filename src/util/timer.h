// Background work that runs on a Runtime's timer and executors.
#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>
#include <deque>
#include <functional>
#include <memory>
#include <utility>

#include "tarn/runtime.h"
#include "util/mutex.h"

namespace tarn {

/// Timer::System()->NowNs(). It takes no system call and does not stall the processor.
inline int64_t SystemNowNs() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

/// Work on process-wide state. To run again, it schedules itself.
using Chore = void (*)(const std::shared_ptr<Timer>& timer);

/// Has `chore` called after `delay`, unless it is already waiting on this timer. Thread-safe.
void ScheduleOnce(const std::shared_ptr<Timer>& timer, std::chrono::milliseconds delay,
                  Chore chore);

/// Lets only so many of its tasks run at once, each on its own executor. Thread-safe. It must
/// outlive them.
class TaskLimit {
 public:
  explicit TaskLimit(int most_at_once) : free_(most_at_once) {}

  void Submit(std::shared_ptr<Executor> executor, std::function<void()> task) TARN_EXCLUDES(mutex_);

 private:
  void StartNext() TARN_EXCLUDES(mutex_);

  Mutex mutex_;
  int free_ TARN_GUARDED_BY(mutex_);
  std::deque<std::pair<std::shared_ptr<Executor>, std::function<void()>>> waiting_
      TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn
