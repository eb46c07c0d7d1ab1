// Where to run requests that may go side by side.
#pragma once

#include <string_view>

#include "storage/path.h"
#include "tarn/runtime.h"
#include "util/parallel.h"

namespace tarn {

/// Small requests gain from other threads only where each takes a round trip.
inline std::shared_ptr<Executor> RequestPool(const Runtime& runtime, std::string_view path) {
  return IsLocal(path) || !runtime.io_executor ? Executor::Inline() : runtime.io_executor;
}

}  // namespace tarn
