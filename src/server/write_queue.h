// The bound on memory that writes hold while they wait for their commits.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <list>

#include "util/mutex.h"
#include "util/status.h"

namespace tarn::server {

/// Lets writes in as they came, while their sizes add up to no more than a capacity. One that is
/// larger than that goes in alone. Thread-safe.
class WriteQueue {
 public:
  explicit WriteQueue(int64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// Waits for room, runs `write`, and returns its outcome. Fails with kTimedOut, having run
  /// nothing, once `give_up` is true; that is asked ten times a second.
  Status Run(int64_t bytes, absl::FunctionRef<bool()> give_up, absl::FunctionRef<Status()> write)
      TARN_EXCLUDES(mutex_);

  int64_t bytes() const TARN_EXCLUDES(mutex_);

 private:
  bool Enter(int64_t bytes, absl::FunctionRef<bool()> give_up) TARN_EXCLUDES(mutex_);

  const int64_t capacity_bytes_;
  mutable Mutex mutex_;
  int64_t bytes_ TARN_GUARDED_BY(mutex_) = 0;
  std::list<Condition> waiting_ TARN_GUARDED_BY(mutex_);  // Only the first is ever woken.
};

}  // namespace tarn::server
