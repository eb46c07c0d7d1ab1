// The one bound on the memory that requests hold.
#pragma once

#include <absl/functional/function_ref.h>
#include <arrow/type_fwd.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include "tarn/lookup.h"
#include "util/status.h"

namespace tarn::server {

/// Of a batch's buffers. Those that it shares count in full.
int64_t BytesOf(const arrow::RecordBatch& rows);

inline Status ReplyTooLong() { return Invalid("the reply is longer than --max-message allows"); }

/// Thread-safe. A quarter is never granted: it is for threads, and for what allocators keep. The
/// more a request holds, the more of the rest it must leave free, so large ones cannot keep small
/// ones out.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  int64_t capacity_bytes() const { return capacity_bytes_; }
  int64_t used_bytes() const { return used_bytes_; }
  int64_t refusals() const { return refusals_; }

  /// Whether large requests are likely to have to wait.
  bool is_tight() const { return used_bytes_ > capacity_bytes_ / 2; }

 private:
  friend class Reservation;

  const int64_t capacity_bytes_;
  std::atomic<int64_t> used_bytes_{0};
  std::atomic<int64_t> refusals_{0};
};

/// One request's part of the budget, which it takes before the memory. For one thread at a time.
class Reservation {
 public:
  /// So much is always granted, and is not counted.
  static constexpr int64_t kFreeBytes = 64 << 10;
  static constexpr std::chrono::seconds kPatience{2};

  explicit Reservation(MemoryBudget& budget) : budget_(budget) {}
  ~Reservation() { Release(); }
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

  int64_t bytes() const { return bytes_; }
  bool is_counted() const { return bytes_ > kFreeBytes; }

  /// False, and nothing changes, if there is no room now. Shrinking always works.
  bool TryResize(int64_t bytes) {
    if (bytes > kFreeBytes || is_counted()) return Move(bytes);
    bytes_ = bytes;
    return true;
  }

  /// Waits for room. kTimedOut once `give_up` is true, and kInvalid if there can never be any.
  Status Resize(int64_t bytes, absl::FunctionRef<bool()> give_up);
  /// Gives up after kPatience, so requests that wait for each other's memory do not hang.
  Status Resize(int64_t bytes);
  Status Add(int64_t bytes) { return Resize(bytes_ + bytes); }

  void Release() { TryResize(0); }

 private:
  bool Move(int64_t bytes);

  MemoryBudget& budget_;
  int64_t bytes_ = 0;
};

/// Lets lookups reserve their answers. They share the budget, since a join's lookups may outlast
/// their request.
AnswerMemory::Maker AnswersWithin(std::shared_ptr<MemoryBudget> budget, int64_t max_message_bytes);

}  // namespace tarn::server
