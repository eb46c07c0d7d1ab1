// What this process may use of the machine: the host's share, or less inside a container.
#pragma once

#include <cstdint>
#include <string>

namespace tarn {

struct MachineLimits {
  int64_t memory_bytes = 0;
  int cores = 0;
};

/// Read once. Thread-safe.
const MachineLimits& Machine();

/// `host` lowered to the limits of this process's control groups, of either version. `root` is
/// the folder that holds `proc` and `sys`.
MachineLimits WithinControlGroups(MachineLimits host, const std::string& root);

}  // namespace tarn
