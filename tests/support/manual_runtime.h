// An executor and a timer that run their tasks only when a test says so.
#pragma once

#include <deque>
#include <map>

#include "tarn/runtime.h"
#include "util/mutex.h"

namespace tarn {

/// Thread-safe.
class ManualExecutor final : public Executor {
 public:
  void Submit(std::function<void()> task) override {
    const MutexLock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  int threads() const override { return 1; }

  /// False if no task was waiting.
  bool RunOne() {
    std::function<void()> task;
    {
      const MutexLock lock(mutex_);
      if (tasks_.empty()) return false;
      task = std::move(tasks_.front());
      tasks_.pop_front();
    }
    task();
    return true;
  }

  void RunAll() {
    while (RunOne()) {
    }
  }

 private:
  Mutex mutex_;
  std::deque<std::function<void()>> tasks_ TARN_GUARDED_BY(mutex_);
};

/// Thread-safe.
class ManualTimer final : public Timer {
 public:
  int64_t NowNs() override { return now_ms_ * 1'000'000; }

  void After(std::chrono::milliseconds delay, std::function<void()> task) override {
    const MutexLock lock(mutex_);
    tasks_.emplace(now_ms_ + delay.count(), std::move(task));
  }

  /// Moves the time on, and runs the tasks that are then due.
  void Advance(std::chrono::milliseconds time) {
    now_ms_ += time.count();
    while (const std::function<void()> task = TakeDue()) task();
  }

  size_t waiting() {
    const MutexLock lock(mutex_);
    return tasks_.size();
  }

 private:
  std::function<void()> TakeDue() {
    const MutexLock lock(mutex_);
    if (tasks_.empty() || tasks_.begin()->first > now_ms_) return nullptr;
    return std::move(tasks_.extract(tasks_.begin()).mapped());
  }

  std::atomic<int64_t> now_ms_ = 1;
  Mutex mutex_;
  std::multimap<int64_t, std::function<void()>> tasks_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn
