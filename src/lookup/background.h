// Work that lookups do behind their callers' backs.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "tarn/runtime.h"
#include "util/per_process.h"
#include "util/timer.h"

namespace tarn {

/// How soon a lookup file is needed. Each kind has a limit for the whole process, so that builds
/// take few cores from readers.
enum class Urgency : bool {
  kKeysAreCold,  ///< Its keys are meanwhile read from pages.
  kNobodyWaits,  ///< Other files answer meanwhile.
};

TaskLimit& BuildLimit(Urgency urgency);

/// Tasks that may refer to the object that owns the group. Thread-safe.
class TaskGroup {
 public:
  TaskGroup();
  ~TaskGroup() { Close(); }

  /// `task` as a member of the group, for an executor to run.
  std::function<void()> Add(std::function<void()> task);

  /// Drops the tasks that have not started, and waits for the others. Not from one of them.
  void Close();

  /// Set by Close(), for long tasks to watch.
  const std::atomic<bool>& closing() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tarn
