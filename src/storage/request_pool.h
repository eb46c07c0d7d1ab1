// Threads for work that mostly waits on an object store.
#pragma once

#include <memory>

#include "tarn/runtime.h"

namespace tarn {

/// How many small requests to have under way, which has nothing to do with cores.
inline constexpr int kConcurrentRequests = 32;

/// A pool of that many threads, unless the runtime does one thing at a time or is as wide itself.
inline std::shared_ptr<Executor> RequestPool(const Runtime& runtime) {
  const int threads = runtime.executor->threads();
  return threads == 1 || threads >= kConcurrentRequests ? runtime.executor
                                                        : Executor::Pool(kConcurrentRequests);
}

}  // namespace tarn
