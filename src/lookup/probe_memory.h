// Counting what one answer takes, before it is taken.
#pragma once

#include <arrow/type_fwd.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "tarn/lookup.h"
#include "util/mutex.h"
#include "util/status.h"

namespace tarn {

/// Thread-safe. It only grows: what a probe frees on its way still counts.
class ProbeMemory {
 public:
  /// An answer this small is not worth a word with the budget.
  static constexpr int64_t kFreeBytes = 32 << 10;
  /// Of the lists that lead to each match of a key.
  static constexpr int64_t kBytesPerMatch = 48;

  /// `make` may be empty, and must outlive it.
  ProbeMemory(const AnswerMemory::Maker& make, bool may_wait) : make_(make), may_wait_(may_wait) {}

  /// One that never refuses.
  static ProbeMemory& Unlimited();

  bool is_limited() const { return static_cast<bool>(make_); }

  Status Add(int64_t bytes) {
    return !is_limited() || (bytes_ += bytes) <= kFreeBytes ? Status::OK() : Reserve();
  }

  /// Whether the budget had no room, and would have waited for some.
  bool must_wait() const { return must_wait_; }

  /// At the end. Null if nothing was reserved.
  std::shared_ptr<AnswerMemory> Take() TARN_EXCLUDES(mutex_);

 private:
  Status Reserve() TARN_EXCLUDES(mutex_);

  const AnswerMemory::Maker& make_;
  const bool may_wait_;
  std::atomic<int64_t> bytes_{0};
  std::atomic<bool> must_wait_{false};
  Mutex mutex_;
  std::shared_ptr<AnswerMemory> reserved_ TARN_GUARDED_BY(mutex_);
  Status refusal_ TARN_GUARDED_BY(mutex_);
};

/// What a copy of one row takes.
int64_t BytesOfRow(const arrow::RecordBatch& rows, int64_t row);

}  // namespace tarn
