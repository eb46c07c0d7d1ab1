// Parallel work that cannot deadlock: whoever waits for a task that has not started runs it.
#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/functional/function_ref.h>

#include <array>
#include <cstddef>
#include <memory>

#include "tarn/runtime.h"
#include "util/status.h"

namespace tarn {

/// How many small requests to have under way, which has nothing to do with cores.
inline constexpr int kConcurrentRequests = 32;

/// One piece of work in the background, owned by one thread. The work may refer to anything that
/// outlives the Task: destroying it cancels work that has not started and waits for the rest.
class Task {
 public:
  Task() = default;
  Task(Executor& executor, absl::AnyInvocable<Status()> work);
  Task(Task&&) noexcept = default;
  Task& operator=(Task&& other) noexcept;
  ~Task();

  /// The work's outcome; OK for an empty Task. Several threads may wait at once.
  Status Wait();

 private:
  struct State;
  void Abandon();

  std::shared_ptr<State> state_;
};

/// Calls `work` for 0 to count - 1, on this thread and the executor's. After a failure no more
/// calls begin, and the first failure is returned.
Status ParallelFor(Executor& executor, size_t count, absl::FunctionRef<Status(size_t)> work);

/// The same for a few different jobs.
template <typename... Jobs>
Status RunTogether(Executor& executor, const Jobs&... jobs) {
  const std::array<absl::FunctionRef<Status()>, sizeof...(jobs)> all{jobs...};
  return ParallelFor(executor, all.size(), [&](size_t i) { return all[i](); });
}

}  // namespace tarn
