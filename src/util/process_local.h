// An object's state that a forked child must not inherit.
#pragma once

#include <atomic>
#include <memory>

#include "util/per_process.h"

namespace tarn {

/// A T that is made on first use. A forked child gets a new one and abandons the parent's, which a
/// thread that is gone may have locked or left busy. Thread-safe.
template <typename T>
class ProcessLocal {
 public:
  ProcessLocal() = default;
  ProcessLocal(ProcessLocal&& other) noexcept : current_(other.current_.exchange(nullptr)) {}
  ~ProcessLocal() {
    if (const Holder* holder = current_.load(); IsOwn(holder)) delete holder;
  }

  T& operator*() const {
    Holder* holder = current_.load();
    if (!IsOwn(holder)) {
      auto fresh = std::make_unique<Holder>();
      if (current_.compare_exchange_strong(holder, fresh.get())) holder = fresh.release();
    }
    return holder->value;
  }
  T* operator->() const { return &**this; }

 private:
  struct Holder {
    uint32_t forks = fork_count.load(std::memory_order_relaxed);
    T value;
  };

  static bool IsOwn(const Holder* holder) {
    return holder != nullptr && holder->forks == fork_count.load(std::memory_order_relaxed);
  }

  mutable std::atomic<Holder*> current_ = nullptr;  // Owning.
};

}  // namespace tarn
