#include "util/machine.h"

#include <filesystem>
#include <fstream>

#include "support/testing.h"

namespace tarn {
namespace {

using LimitFiles = std::map<std::string, std::string>;

std::pair<int64_t, int> LimitsWith(const LimitFiles& files) {
  const TempDir root;
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  }
  const MachineLimits limits = WithinControlGroups({1000, 8}, root.path());
  return {limits.memory_bytes, limits.cores};
}

TEST(MachineTest, TheTightestGroupAboveTheProcessCounts) {
  EXPECT_EQ(LimitsWith({{"proc/self/cgroup", "0::/pods/one"},
                        {"sys/fs/cgroup/pods/memory.max", "600"},
                        {"sys/fs/cgroup/pods/cpu.max", "max 100000"},
                        {"sys/fs/cgroup/pods/one/memory.max", "max"},
                        {"sys/fs/cgroup/pods/one/cpu.max", "250000 100000"},
                        {"sys/fs/cgroup/pods/two/memory.max", "5"}}),
            std::pair(int64_t{600}, 3));
}

TEST(MachineTest, AContainerOfTheFirstVersionSeesItsOwnGroupAsTheTop) {
  EXPECT_EQ(LimitsWith({{"proc/self/cgroup", "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc"},
                        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "700"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"}}),
            std::pair(int64_t{700}, 1));
}

TEST(MachineTest, WithoutLimitsTheHostCounts) {
  EXPECT_EQ(LimitsWith({}), std::pair(int64_t{1000}, 8));
  EXPECT_EQ(LimitsWith({{"proc/self/cgroup", "4:memory:/\n1:cpu:/"},
                        {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1"},
                        {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            std::pair(int64_t{1000}, 8));
}

}  // namespace
}  // namespace tarn
