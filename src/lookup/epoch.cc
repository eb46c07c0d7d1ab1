#include "lookup/epoch.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <limits>
#include <vector>

#include "lookup/background.h"
#include "util/mutex.h"
#include "util/status.h"

#ifdef __linux__
#include <linux/membarrier.h>
#include <sys/syscall.h>
#endif

namespace tarn {
namespace {

constexpr std::chrono::milliseconds kReclaimDelay{500};

#ifdef __linux__
bool EnableRemoteFences() {
  return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}
bool FenceAllThreads() {
  return syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
}
#else
bool EnableRemoteFences() { return false; }
bool FenceAllThreads() { return false; }
#endif

}  // namespace

class Reclaimer {
 public:
  Reclaimer() {
    [[maybe_unused]] static const int kForgetsSlot =
        pthread_atfork(nullptr, nullptr, [] { ReadPin::thread_slot = nullptr; });
  }

  ReadPin::Slot* TakeSlot() {
    struct ReturnAtThreadExit {
      ~ReturnAtThreadExit() { PerProcess<Reclaimer>().ReturnSlot(); }
    };
    thread_local const ReturnAtThreadExit kReturn;

    const MutexLock lock(mutex_);
    if (free_slots_.empty()) {
      ReadPin::Slot& slot = slots_.emplace_back();
      slot.index = slots_.size() - 1;
      slot.needs_fence = !remote_fences_;
      free_slots_.push_back(&slot);
    }
    ReadPin::thread_slot = free_slots_.back();
    free_slots_.pop_back();
    return ReadPin::thread_slot;
  }

  // A chore, since the kernel takes milliseconds over it, which a short command would notice.
  static void StartRemoteFences(const std::shared_ptr<Timer>&) {
    Reclaimer& self = PerProcess<Reclaimer>();
    if (self.asked_for_fences_.exchange(true) || !EnableRemoteFences()) return;
    const MutexLock lock(self.mutex_);
    self.remote_fences_ = true;
    for (ReadPin::Slot& slot : self.slots_) slot.needs_fence = false;
  }

  static void ReclaimUntilEmpty(const std::shared_ptr<Timer>& timer) {
    Reclaimer& self = PerProcess<Reclaimer>();
    self.TakeUnreachable();
    if (const MutexLock lock(self.mutex_); self.retired_.empty()) return;
    ScheduleOnce(timer, kReclaimDelay, ReclaimUntilEmpty);
  }

  void Add(std::shared_ptr<const void> object) {
    const MutexLock lock(mutex_);
    retired_.push_back({ReadPin::current_epoch.fetch_add(1), std::move(object)});
  }

  // The caller drops them, outside the lock: that can be slow, and can retire more.
  std::vector<std::shared_ptr<const void>> TakeUnreachable() {
    std::vector<std::shared_ptr<const void>> unreachable;
    const MutexLock lock(mutex_);
    if (retired_.empty() || (remote_fences_ && !FenceAllThreads())) return unreachable;
    uint64_t oldest_pin = std::numeric_limits<uint64_t>::max();
    for (const ReadPin::Slot& slot : slots_) {
      if (const uint64_t epoch = slot.epoch.load(); epoch != 0) {
        oldest_pin = std::min(oldest_pin, epoch);
      }
    }
    for (; !retired_.empty() && retired_.front().epoch < oldest_pin; retired_.pop_front()) {
      unreachable.push_back(std::move(retired_.front().object));
    }
    return unreachable;
  }

 private:
  struct Retired {
    uint64_t epoch;
    std::shared_ptr<const void> object;
  };

  void ReturnSlot() {
    const MutexLock lock(mutex_);
    if (ReadPin::thread_slot != nullptr) free_slots_.push_back(ReadPin::thread_slot);
    ReadPin::thread_slot = nullptr;
  }

  std::atomic<bool> asked_for_fences_{false};
  Mutex mutex_;
  bool remote_fences_ TARN_GUARDED_BY(mutex_) = false;
  std::deque<ReadPin::Slot> slots_ TARN_GUARDED_BY(mutex_);
  std::vector<ReadPin::Slot*> free_slots_ TARN_GUARDED_BY(mutex_);
  std::deque<Retired> retired_ TARN_GUARDED_BY(mutex_);  // By epoch.
};

ReadPin::Slot* ReadPin::TakeSlot() {
  ScheduleOnce(Timer::System(), kReclaimDelay, Reclaimer::StartRemoteFences);
  return PerProcess<Reclaimer>().TakeSlot();
}

void Retire(std::shared_ptr<const void> object, const Runtime& runtime) {
  if (object == nullptr) return;
  PerProcess<Reclaimer>().Add(std::move(object));
  ScheduleOnce(runtime.timer, kReclaimDelay, Reclaimer::ReclaimUntilEmpty);
}

void Reclaim() { PerProcess<Reclaimer>().TakeUnreachable(); }

}  // namespace tarn
