// What fork() waits for. A child has none of its parent's other threads, so a lock that one of them
// held stays held for ever. See per_process.h for state that the child replaces.
#pragma once

#include <cstdint>

#include "util/mutex.h"

namespace tarn {

/// A scope of work that may take locks in other libraries, or be the first to use a function's
/// static variable, which locks too. fork() waits for such scopes, but for a second at most, since
/// work can be endless. None begins during a fork. Scopes may nest.
class DelayFork {
 public:
  enum class Work : uint8_t {
    kCall,  ///< Waits as soon as a fork does, or steady callers would never let it happen.
    kTask,  ///< May begin while a fork is still waiting, since a call may be waiting for it.
  };

  explicit DelayFork(Work work);
  ~DelayFork();
  DelayFork(const DelayFork&) = delete;
  DelayFork& operator=(const DelayFork&) = delete;
};

/// fork() waits for it, so the child finds it free and what it guards whole. It is for the few
/// objects that a whole process shares. Hold it briefly, and take no other lock meanwhile.
class ABSL_LOCKABLE ForkSafeMutex : public Mutex {
 public:
  ForkSafeMutex();
  ~ForkSafeMutex();
  ForkSafeMutex(const ForkSafeMutex&) = delete;
  ForkSafeMutex& operator=(const ForkSafeMutex&) = delete;
};

}  // namespace tarn
