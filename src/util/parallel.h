// Parallel work that cannot deadlock: whoever waits for a task that has not started runs it.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>

#include <cstddef>
#include <memory>

#include "tarn/runtime.h"
#include "util/status.h"

namespace tarn {

/// One piece of work in the background, owned by one thread. The work may refer to anything that
/// outlives the Task: destroying it cancels work that has not started and waits for the rest.
class Task {
 public:
  Task() = default;
  Task(Executor& executor, absl::AnyInvocable<Status()> work);
  Task(Task&&) noexcept = default;
  Task& operator=(Task&& other) noexcept;
  ~Task();

  /// The work's outcome; OK for an empty Task.
  Status Wait();

 private:
  struct State;
  void Abandon();

  std::shared_ptr<State> state_;
};

/// Calls `work` for 0 to count - 1, on this thread and the executor's. After a failure no more
/// calls begin, and the first failure is returned.
Status ParallelFor(Executor& executor, size_t count, absl::FunctionRef<Status(size_t)> work);

}  // namespace tarn
