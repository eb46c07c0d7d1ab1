// The threads that all lookups of a process share.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "tarn/runtime.h"
#include "util/per_process.h"

namespace tarn {

/// For work that mostly waits for storage, so that it keeps no warm lookup from a core.
Executor& WaitingPool();

/// For lookup files whose keys are meanwhile read from pages.
Executor& BuildingPool();

/// For builds that no key is waiting for. It has one thread, so that it takes few cores from
/// readers.
Executor& UnhurriedPool();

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
