#include "lookup/background.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <vector>

#include "util/fork.h"
#include "util/mutex.h"

namespace tarn {

namespace {

struct Pools {
  static constexpr int kMostWaiting = 32;
  static constexpr int kMostBuilding = 4;

  std::shared_ptr<Executor> waiting = Executor::Pool(kMostWaiting);
  std::shared_ptr<Executor> unhurried = Executor::Pool(1);
  std::shared_ptr<Executor> building =
      Executor::Pool(std::clamp(Executor::Default()->threads() / 2, 2, kMostBuilding));
};

class Janitor {
 public:
  void Add(void (*chore)()) {
    const MutexLock lock(mutex_);
    if (std::ranges::find(chores_, chore) == chores_.end()) chores_.push_back(chore);
    if (!stopped_ && !thread_.joinable()) thread_ = std::thread([this] { Run(); });
  }

  void Stop() {
    std::thread thread;
    {
      const MutexLock lock(mutex_);
      stopped_ = true;
      thread.swap(thread_);
    }
    changed_.notify_all();
    if (thread.joinable()) thread.join();
  }

 private:
  void Run() {
    constexpr std::chrono::milliseconds kPause{500};
    while (true) {
      std::vector<void (*)()> chores;
      {
        const MutexLock lock(mutex_);
        if (!stopped_) changed_.wait_for(mutex_, kPause);
        if (stopped_) return;
        chores = chores_;
      }
      const DelayFork working(DelayFork::Work::kTask);
      for (auto* chore : chores) chore();
    }
  }

  Mutex mutex_;
  Condition changed_;
  std::vector<void (*)()> chores_ TARN_GUARDED_BY(mutex_);
  std::thread thread_ TARN_GUARDED_BY(mutex_);
  bool stopped_ TARN_GUARDED_BY(mutex_) = false;
};

}  // namespace

Executor& WaitingPool() { return *PerProcess<Pools>().waiting; }

Executor& BuildingPool() { return *PerProcess<Pools>().building; }

Executor& UnhurriedPool() { return *PerProcess<Pools>().unhurried; }

void AddChore(void (*chore)()) {
  // Chores free Arrow's objects, so they must end before Arrow's globals do.
  [[maybe_unused]] static const int kStopsAtExit =
      std::atexit([] { PerProcess<Janitor>().Stop(); });
  PerProcess<Janitor>().Add(chore);
}

struct TaskGroup::State {
  Mutex mutex;
  Condition idle;
  int running TARN_GUARDED_BY(mutex) = 0;
  std::atomic<bool> closing{false};
};

TaskGroup::TaskGroup() : state_(std::make_shared<State>()) {}

void TaskGroup::Submit(Executor& executor, std::function<void()> task) {
  executor.Submit([state = state_, task = std::move(task)]() mutable {
    {
      const MutexLock lock(state->mutex);
      if (state->closing) return;
      ++state->running;
    }
    task();
    task = nullptr;
    const MutexLock lock(state->mutex);
    if (--state->running == 0) state->idle.notify_all();
  });
}

void TaskGroup::Close() {
  const MutexLock lock(state_->mutex);
  state_->closing = true;
  while (state_->running > 0) state_->idle.wait(state_->mutex);
}

const std::atomic<bool>& TaskGroup::closing() const { return state_->closing; }

}  // namespace tarn
