#include "lookup/background.h"

#include <algorithm>

#include "util/mutex.h"

namespace tarn {

TaskLimit& BuildLimit(Urgency urgency) {
  struct Limits {
    TaskLimit urgent{std::clamp(Executor::Default()->threads() / 2, 2, 4)};
    TaskLimit unhurried{1};
  };
  Limits& limits = PerProcess<Limits>();
  return urgency == Urgency::kKeysAreCold ? limits.urgent : limits.unhurried;
}

struct TaskGroup::State {
  Mutex mutex;
  Condition idle;
  int running TARN_GUARDED_BY(mutex) = 0;
  std::atomic<bool> closing{false};
};

TaskGroup::TaskGroup() : state_(std::make_shared<State>()) {}

std::function<void()> TaskGroup::Add(std::function<void()> task) {
  return [state = state_, task = std::move(task)]() mutable {
    {
      const MutexLock lock(state->mutex);
      if (state->closing) return;
      ++state->running;
    }
    task();
    task = nullptr;
    const MutexLock lock(state->mutex);
    if (--state->running == 0) state->idle.notify_all();
  };
}

void TaskGroup::Close() {
  const MutexLock lock(state_->mutex);
  state_->closing = true;
  while (state_->running > 0) state_->idle.wait(state_->mutex);
}

const std::atomic<bool>& TaskGroup::closing() const { return state_->closing; }

}  // namespace tarn
