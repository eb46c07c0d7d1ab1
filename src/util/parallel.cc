#include "util/parallel.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

#include "util/mutex.h"

namespace tarn {

struct Task::State {
  // The first caller gets the work; later ones get nothing.
  absl::AnyInvocable<Status()> Claim() {
    const MutexLock lock(mutex);
    return std::exchange(work, nullptr);
  }

  void RunIfUnclaimed() {
    auto claimed = Claim();
    if (!claimed) return;
    Status status;
    try {
      status = claimed();
    } catch (const std::exception& error) {  // Nothing above a pool thread could catch it.
      status = MakeError(ErrorKind::kOther, error.what());
    }
    claimed = nullptr;  // What it captured goes before the owner is released.
    const MutexLock lock(mutex);
    outcome = std::move(status);
    done = true;
    finished.notify_all();
  }

  Status AwaitOutcome() {
    const MutexLock lock(mutex);
    while (!done) finished.wait(mutex);
    return outcome;
  }

  Mutex mutex;
  Condition finished;
  absl::AnyInvocable<Status()> work TARN_GUARDED_BY(mutex);
  bool done TARN_GUARDED_BY(mutex) = false;
  Status outcome TARN_GUARDED_BY(mutex);
};

Task::Task(Executor& executor, absl::AnyInvocable<Status()> work)
    : state_(std::make_shared<State>()) {
  {
    const MutexLock lock(state_->mutex);
    state_->work = std::move(work);
  }
  executor.Submit([state = state_] { state->RunIfUnclaimed(); });
}

Task& Task::operator=(Task&& other) noexcept {
  Abandon();
  state_ = std::move(other.state_);
  return *this;
}

Task::~Task() { Abandon(); }

void Task::Abandon() {
  if (state_ && !state_->Claim()) ARROW_UNUSED(state_->AwaitOutcome());
  state_.reset();
}

Status Task::Wait() {
  if (!state_) return Status::OK();
  state_->RunIfUnclaimed();
  return state_->AwaitOutcome();
}

Status ParallelFor(Executor& executor, size_t count, absl::FunctionRef<Status(size_t)> work) {
  std::atomic<size_t> next = 0;
  const auto drain = [&]() -> Status {
    for (size_t i = next++; i < count; i = next++) {
      if (Status status = work(i); !status.ok()) {
        next = count;
        return status;
      }
    }
    return Status::OK();
  };
  std::vector<Task> helpers;
  for (size_t i = 1; i < std::min<size_t>(count, executor.threads()); ++i) {
    helpers.emplace_back(executor, drain);
  }
  Status status = drain();
  for (Task& helper : helpers) status &= helper.Wait();
  return status;
}

}  // namespace tarn
