#include "util/timer.h"

#include <pthread.h>

#include <cstdlib>
#include <map>
#include <set>
#include <thread>

#include "util/fork.h"
#include "util/per_process.h"

namespace tarn {
namespace {

using SteadyTime = std::chrono::steady_clock::time_point;

class TimerThread {
 public:
  void Add(SteadyTime due, std::function<void()> task) {
    const MutexLock lock(mutex_);
    tasks_.emplace(due, std::move(task));
    if (!stopped_ && !thread_.joinable()) thread_ = std::thread([this] { Run(); });
    changed_.notify_one();
  }

  void Stop() {
    std::thread thread;
    {
      const MutexLock lock(mutex_);
      stopped_ = true;
      thread.swap(thread_);
    }
    changed_.notify_one();
    if (thread.joinable()) thread.join();
  }

 private:
  // Empty once stopped.
  std::function<void()> AwaitTask() {
    const MutexLock lock(mutex_);
    while (!stopped_) {
      if (tasks_.empty()) {
        changed_.wait(mutex_);
      } else if (const SteadyTime due = tasks_.begin()->first; due > SteadyTime::clock::now()) {
        changed_.wait_until(mutex_, due);
      } else {
        return std::move(tasks_.extract(tasks_.begin()).mapped());
      }
    }
    return nullptr;
  }

  void Run() {
    pthread_setname_np(pthread_self(), "tarn-timer");
    while (std::function<void()> task = AwaitTask()) {
      const DelayFork working(DelayFork::Work::kTask);
      std::exchange(task, nullptr)();
    }
  }

  Mutex mutex_;
  Condition changed_;
  std::multimap<SteadyTime, std::function<void()>> tasks_ TARN_GUARDED_BY(mutex_);
  std::thread thread_ TARN_GUARDED_BY(mutex_);
  bool stopped_ TARN_GUARDED_BY(mutex_) = false;
};

class SystemTimer final : public Timer {
 public:
  int64_t NowNs() override { return SystemNowNs(); }

  void After(std::chrono::milliseconds delay, std::function<void()> task) override {
    // Tasks free Arrow's objects, so they must end before Arrow's globals do.
    [[maybe_unused]] static const int kStopsAtExit =
        std::atexit([] { PerProcess<TimerThread>().Stop(); });
    PerProcess<TimerThread>().Add(SteadyTime::clock::now() + delay, std::move(task));
  }
};

struct WaitingChores {
  Mutex mutex;
  std::set<std::pair<const Timer*, Chore>> chores TARN_GUARDED_BY(mutex);
};

}  // namespace

std::shared_ptr<Timer> Timer::System() {
  static const auto* const kTimer = new std::shared_ptr<Timer>(std::make_shared<SystemTimer>());
  return *kTimer;
}

void ScheduleOnce(const std::shared_ptr<Timer>& timer, std::chrono::milliseconds delay,
                  Chore chore) {
  WaitingChores& waiting = PerProcess<WaitingChores>();
  const std::pair<const Timer*, Chore> key(timer.get(), chore);
  if (const MutexLock lock(waiting.mutex); !waiting.chores.insert(key).second) return;
  // It also ends the wait if the timer is destroyed first.
  std::shared_ptr<void> wait(nullptr, [&waiting, key](void*) {
    const MutexLock lock(waiting.mutex);
    waiting.chores.erase(key);
  });
  timer->After(delay, [wait = std::make_shared<decltype(wait)>(std::move(wait)),
                       weak = std::weak_ptr(timer), chore] {
    wait->reset();
    if (const auto its_timer = weak.lock()) chore(its_timer);
  });
}

void TaskLimit::Submit(std::shared_ptr<Executor> executor, std::function<void()> task) {
  {
    const MutexLock lock(mutex_);
    waiting_.emplace_back(std::move(executor), std::move(task));
    if (free_ == 0) return;
    --free_;
  }
  StartNext();
}

// The caller holds one of the places, and passes it on or frees it.
void TaskLimit::StartNext() {
  decltype(waiting_)::value_type next;
  {
    const MutexLock lock(mutex_);
    if (waiting_.empty()) {
      ++free_;
      return;
    }
    next = std::move(waiting_.front());
    waiting_.pop_front();
  }
  next.first->Submit([this, task = std::move(next.second)] {
    task();
    StartNext();
  });
}

}  // namespace tarn
