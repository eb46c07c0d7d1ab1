// Lets readers follow shared pointers with no lock and no write to memory that others read.
//
//  1. A reader holds a ReadPin while it uses what it loaded from an atomic pointer.
//  2. A writer replaces the pointer, then gives the old object to Retire().
//  3. The object lives until every pin that was held at that moment is gone.
//
// A pin must be visible before the reader's loads. A fence there would make each lookup wait for
// the cache misses of the one before, so where the kernel can, the reclaimer instead makes every
// running thread execute a fence (membarrier).
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "tarn/runtime.h"

namespace tarn {

/// Holding one across a wait is safe, but delays the freeing of memory. Pins nest.
class ReadPin {
 public:
  struct alignas(64) Slot {
    std::atomic<uint64_t> epoch{0};  ///< When the pin was taken; 0 for none.
    size_t index = 0;
    std::atomic<bool> needs_fence{true};
  };

  ReadPin() : slot_(thread_slot != nullptr ? thread_slot : TakeSlot()) {
    outer_epoch_ = slot_->epoch.load(std::memory_order_relaxed);
    if (outer_epoch_ != 0) return;
    // Acquire: whoever sees a later epoch also sees the pointers replaced before it.
    slot_->epoch.store(current_epoch.load(std::memory_order_acquire), std::memory_order_release);
    if (slot_->needs_fence.load(std::memory_order_relaxed)) [[unlikely]] {
      slot_->epoch.fetch_add(0);
    }
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }

  // Release: the reader's loads are done before the reclaimer sees it leave.
  ~ReadPin() { slot_->epoch.store(outer_epoch_, std::memory_order_release); }

  ReadPin(const ReadPin&) = delete;
  ReadPin& operator=(const ReadPin&) = delete;

  /// A small number that no other living thread has.
  size_t thread_index() const { return slot_->index; }

 private:
  friend class Reclaimer;
  static Slot* TakeSlot();

  // Not initial-exec, with which dlopen() can fail for want of static thread-local storage.
  static inline constinit thread_local Slot* thread_slot = nullptr;
  static inline constinit std::atomic<uint64_t> current_epoch{1};

  Slot* slot_;
  uint64_t outer_epoch_;
};

/// Drops the reference, on the timer's thread, once no reader can be using the object.
void Retire(std::shared_ptr<const void> object, const Runtime& runtime);

/// Drops now what no reader can be using.
void Reclaim();

}  // namespace tarn
