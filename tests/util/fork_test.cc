#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <functional>
#include <latch>
#include <thread>

#include "tarn/runtime.h"
#include "util/fork.h"

namespace tarn {
namespace {

// The exit status of a child that does nothing but `check`.
int StatusOfChild(const std::function<bool()>& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(10);  // Ends a child that hangs.
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

TEST(ForkSafeMutexTest, AChildFindsItFreeAndItsStateWhole) {
  ForkSafeMutex mutex;
  int64_t begun = 0;
  int64_t finished = 0;
  const std::jthread changer([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::microseconds(50))) {
      const MutexLock lock(mutex);
      ++begun;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      ++finished;
    }
  });
  for (int round = 0; round < 20; ++round) {
    const int status = StatusOfChild([&] {
      const MutexLock lock(mutex);
      return begun == finished;
    });
    ASSERT_EQ(status, 0);
  }
}

TEST(DelayForkTest, AChildSeesNoHalfDoneTask) {
  std::atomic<bool> begun = false;
  std::atomic<bool> finished = false;
  const auto pool = Executor::Pool(1);
  pool->Submit([&] {
    begun = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    finished = true;
  });
  while (!begun) std::this_thread::yield();
  EXPECT_EQ(StatusOfChild([&] { return finished.load(); }), 0);
}

TEST(DelayForkTest, EndlessWorkDoesNotPreventAFork) {
  std::latch begun(1);
  std::latch forked(1);
  const std::jthread worker([&] {
    const DelayFork working(DelayFork::Work::kCall);
    begun.count_down();
    forked.wait();
  });
  begun.wait();
  const int status = StatusOfChild([] {
    const DelayFork working(DelayFork::Work::kCall);
    return true;
  });
  forked.count_down();
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tarn
