#include "util/machine.h"

#include <absl/strings/str_split.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>
#include <vector>

namespace tarn {
namespace {

// Applies the limits that one group's folder states. "max" and -1 stand for none.
void LowerToGroup(const std::string& folder, MachineLimits& limits) {
  for (const char* name : {"/memory.max", "/memory.high", "/memory.limit_in_bytes"}) {
    int64_t bytes = 0;
    std::ifstream(folder + name) >> bytes;
    if (bytes > 0) limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
  int64_t quota = 0;
  int64_t period = 0;
  std::ifstream(folder + "/cpu.max") >> quota >> period;
  std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
  std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  if (quota <= 0 || period <= 0) return;
  limits.cores = static_cast<int>(std::min<int64_t>(limits.cores, (quota + period - 1) / period));
}

MachineLimits HostLimits() {
  cpu_set_t usable;
  const bool known = sched_getaffinity(0, sizeof(usable), &usable) == 0;
  return {sysconf(_SC_PHYS_PAGES) * getpagesize(),
          known ? CPU_COUNT(&usable) : static_cast<int>(std::thread::hardware_concurrency())};
}

}  // namespace

MachineLimits WithinControlGroups(MachineLimits host, const std::string& root) {
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() != 3) continue;
    const std::string& controllers = parts[1];  // Empty in version 2.
    if (!controllers.empty() && controllers != "memory" && !controllers.starts_with("cpu"))
      continue;
    // A group is bound by those above it, and a container sees its own as the top.
    const std::string top = root + "/sys/fs/cgroup/" += controllers;
    for (std::string path = parts[2]; path.starts_with('/'); path.resize(path.rfind('/'))) {
      LowerToGroup(top + path, host);
    }
    LowerToGroup(top, host);
  }
  return host;
}

const MachineLimits& Machine() {
  static const MachineLimits kLimits = WithinControlGroups(HostLimits(), "");
  return kLimits;
}

}  // namespace tarn
