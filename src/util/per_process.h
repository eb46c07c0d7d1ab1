// State that a forked child must not inherit.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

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

}  // namespace tarn
