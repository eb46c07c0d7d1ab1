// A read-write lock per logical table.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "util/mutex.h"
#include "util/status.h"

namespace tarn::logical {

/// Thread-safe. A call takes all its locks at once or waits holding none, so no order matters.
/// Whoever waits for an exclusive lock goes before later shared ones: a thread must not ask for a
/// lock that it holds.
class TableLocks {
 public:
  enum class Mode : bool { kShared, kExclusive };

  class [[nodiscard]] Guard {
   public:
    Guard(Guard&& other) noexcept
        : locks_(std::exchange(other.locks_, nullptr)),
          ids_(std::move(other.ids_)),
          mode_(other.mode_) {}
    Guard& operator=(Guard&&) = delete;
    ~Guard();

   private:
    friend class TableLocks;
    Guard(TableLocks* locks, std::vector<int64_t> ids, Mode mode)
        : locks_(locks), ids_(std::move(ids)), mode_(mode) {}

    TableLocks* locks_;
    std::vector<int64_t> ids_;
    Mode mode_;
  };

  /// Whether the table was unknown until now.
  bool Register(int64_t id) TARN_EXCLUDES(mutex_);

  /// Does not mind an unknown table. Those who wait for the lock fail.
  void Remove(int64_t id) TARN_EXCLUDES(mutex_);

  /// kNotFound if a table is unknown.
  Result<Guard> Lock(std::vector<int64_t> ids, Mode mode) TARN_EXCLUDES(mutex_);

 private:
  struct State {
    int32_t readers = 0;
    int32_t waiting_writers = 0;
    bool written = false;
  };

  Result<bool> AreFree(std::span<const int64_t> ids, Mode mode) const TARN_REQUIRES(mutex_);
  void CountWaiting(std::span<const int64_t> ids, int32_t change) TARN_REQUIRES(mutex_);
  void Mark(std::span<const int64_t> ids, Mode mode, bool held) TARN_REQUIRES(mutex_);

  Mutex mutex_;
  Condition changed_;
  absl::flat_hash_map<int64_t, State> states_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn::logical
