#include "logical/table_locks.h"

#include <algorithm>

namespace tarn::logical {

TableLocks::Guard::~Guard() {
  if (locks_ == nullptr) return;
  const MutexLock lock(locks_->mutex_);
  locks_->Mark(ids_, mode_, false);
  locks_->changed_.notify_all();
}

bool TableLocks::Register(int64_t id) {
  const MutexLock lock(mutex_);
  return states_.try_emplace(id).second;
}

void TableLocks::Remove(int64_t id) {
  const MutexLock lock(mutex_);
  states_.erase(id);
  changed_.notify_all();
}

Result<TableLocks::Guard> TableLocks::Lock(std::vector<int64_t> ids, Mode mode) {
  const MutexLock lock(mutex_);
  const int32_t writers = mode == Mode::kExclusive ? 1 : 0;
  Result<bool> free = AreFree(ids, mode);
  if (free.ok() && !*free) {
    CountWaiting(ids, writers);
    while (free.ok() && !*free) {
      changed_.wait(mutex_);
      free = AreFree(ids, mode);
    }
    CountWaiting(ids, -writers);
    if (!free.ok()) changed_.notify_all();
  }
  ARROW_RETURN_NOT_OK(free);
  Mark(ids, mode, true);
  return Guard(this, std::move(ids), mode);
}

Result<bool> TableLocks::AreFree(std::span<const int64_t> ids, Mode mode) const {
  bool free = true;
  for (const int64_t id : ids) {
    const auto found = states_.find(id);
    if (found == states_.end()) return NotFound("logical table {} is not open, or was dropped", id);
    const State& state = found->second;
    free &= !state.written && (mode == Mode::kShared ? state.waiting_writers : state.readers) == 0;
  }
  return free;
}

// A table that is opened while it is dropped may be registered anew, with its counts at zero.
void TableLocks::CountWaiting(std::span<const int64_t> ids, int32_t change) {
  for (const int64_t id : ids) {
    const auto found = states_.find(id);
    if (found == states_.end()) continue;
    found->second.waiting_writers = std::max(0, found->second.waiting_writers + change);
  }
}

void TableLocks::Mark(std::span<const int64_t> ids, Mode mode, bool held) {
  for (const int64_t id : ids) {
    const auto found = states_.find(id);
    if (found == states_.end()) continue;
    State& state = found->second;
    if (mode == Mode::kExclusive) {
      state.written = held;
    } else {
      state.readers = std::max(0, state.readers + (held ? 1 : -1));
    }
  }
}

}  // namespace tarn::logical
