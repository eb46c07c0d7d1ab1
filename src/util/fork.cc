#include "util/fork.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

namespace tarn {
namespace {

constexpr std::chrono::seconds kLongestDelay{1};
constexpr std::chrono::microseconds kPollInterval{200};

// Sequentially consistent: a thread counts itself as working and then reads `forks_under_way`, and
// a fork does the reverse, so at least one of them sees the other.
constinit std::atomic<int> working_threads = 0;
constinit std::atomic<int> forks_requested = 0;
constinit std::atomic<int> forks_under_way = 0;
constinit thread_local int open_scopes = 0;

int OwnShareOfWork() { return open_scopes > 0 ? 1 : 0; }

void PauseWork() {
  const auto deadline = std::chrono::steady_clock::now() + kLongestDelay;
  ++forks_requested;
  ++forks_under_way;
  while (working_threads > OwnShareOfWork() && std::chrono::steady_clock::now() < deadline) {
    --forks_under_way;
    std::this_thread::sleep_for(kPollInterval);
    ++forks_under_way;
  }
}

struct ForkSafeMutexes {
  Mutex mutex;
  std::vector<Mutex*> all TARN_GUARDED_BY(mutex);
};

// Never destroyed: other threads may still run when the process exits.
ForkSafeMutexes& Registered() {
  static auto* const kRegistered = new ForkSafeMutexes;
  return *kRegistered;
}

void LockAll() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  Registered().mutex.lock();
  for (Mutex* mutex : Registered().all) mutex->lock();
}

void UnlockAll() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  for (Mutex* mutex : Registered().all) mutex->unlock();
  Registered().mutex.unlock();
}

void BeforeFork() {
  PauseWork();
  LockAll();
}

void AfterForkInParent() {
  UnlockAll();
  --forks_under_way;
  --forks_requested;
}

void AfterForkInChild() {
  UnlockAll();
  working_threads = OwnShareOfWork();
  forks_under_way = 0;
  forks_requested = 0;
}

[[maybe_unused]] const int kHandlesForks =
    pthread_atfork(BeforeFork, AfterForkInParent, AfterForkInChild);

}  // namespace

DelayFork::DelayFork(Work work) {
  if (open_scopes++ > 0) return;
  const auto must_wait = [work] {
    return forks_under_way > 0 || (work == Work::kCall && forks_requested > 0);
  };
  ++working_threads;
  while (must_wait()) {
    --working_threads;
    while (must_wait()) std::this_thread::sleep_for(kPollInterval);
    ++working_threads;
  }
}

DelayFork::~DelayFork() {
  if (--open_scopes == 0) --working_threads;
}

ForkSafeMutex::ForkSafeMutex() {
  ForkSafeMutexes& registered = Registered();
  const MutexLock lock(registered.mutex);
  registered.all.push_back(this);
}

ForkSafeMutex::~ForkSafeMutex() {
  ForkSafeMutexes& registered = Registered();
  const MutexLock lock(registered.mutex);
  std::erase(registered.all, this);
}

}  // namespace tarn
