// The threads that all lookups of a process share, and what keeps them usable after a fork.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "tarn/runtime.h"

namespace tarn {

/// Rises in the child at each fork.
extern std::atomic<uint32_t> fork_count;

/// The process's one T, which is never destroyed. A forked child gets a new one, since the
/// parent's may be locked by a thread that is gone.
template <typename T>
T& PerProcess() {
  struct Holder {
    uint32_t forks = fork_count.load(std::memory_order_relaxed);
    T value;
  };
  static std::atomic<Holder*> current;
  Holder* holder = current.load();
  if (holder == nullptr || holder->forks != fork_count.load(std::memory_order_relaxed)) {
    auto fresh = std::make_unique<Holder>();
    if (current.compare_exchange_strong(holder, fresh.get())) holder = fresh.release();
  }
  return holder->value;
}

/// For work that mostly waits for storage, so that it keeps no warm lookup from a core.
Executor& WaitingPool();

/// For lookup files that nobody is waiting for.
Executor& BuildingPool();

/// Has `chore` called twice a second from now until the process exits. Repeats are ignored.
void AddChore(void (*chore)());

/// Tasks that may refer to the object that owns the group. Thread-safe.
class TaskGroup {
 public:
  TaskGroup();
  ~TaskGroup() { Close(); }

  void Submit(Executor& executor, std::function<void()> task);

  /// Drops the tasks that have not started, and waits for the others. Not from one of them.
  void Close();

  /// Set by Close(), for long tasks to watch.
  const std::atomic<bool>& closing() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tarn
