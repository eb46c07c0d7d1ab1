#include "util/timer.h"

#include <future>

#include "support/manual_runtime.h"
#include "support/testing.h"

namespace tarn {
namespace {

using std::chrono::milliseconds;

TEST(TimerTest, RunsTasksInTheOrderOfTheirTimes) {
  std::string order;
  std::promise<void> done;
  const auto timer = Timer::System();
  timer->After({}, [&] {  // On the timer's thread, so that none runs before all are added.
    timer->After(std::chrono::hours(1), [] { ADD_FAILURE() << "it ran early"; });
    timer->After({}, [&] { order += 'a'; });
    timer->After(milliseconds(1), [&] { order += 'b'; });
    timer->After(milliseconds(2), [&] { done.set_value(); });
  });
  done.get_future().wait();
  EXPECT_EQ(order, "ab");
}

TEST(TimerTest, AChoreWaitsOnceOnEachTimer) {
  static int calls;
  const Chore count = [](const std::shared_ptr<Timer>&) { ++calls; };
  for (int round = 0; round < 3; ++round) {  // A new timer may get the last one's address.
    calls = 0;
    const auto timer = std::make_shared<ManualTimer>();
    for (int i = 0; i < 5; ++i) ScheduleOnce(timer, milliseconds(10), count);
    timer->Advance(milliseconds(10));
    EXPECT_EQ(calls, 1);
    ScheduleOnce(timer, milliseconds(10), count);
    EXPECT_EQ(timer->waiting(), 1);
  }
}

TEST(TaskLimitTest, StartsATaskOnlyWhenAnotherHasEnded) {
  TaskLimit limit(2);
  const std::array executors{std::make_shared<ManualExecutor>(),
                             std::make_shared<ManualExecutor>()};
  int ran = 0;
  for (const int which : {0, 0, 1}) limit.Submit(executors[which], [&] { ++ran; });
  EXPECT_FALSE(executors[1]->RunOne());
  EXPECT_TRUE(executors[0]->RunOne());
  EXPECT_TRUE(executors[1]->RunOne());
  executors[0]->RunAll();
  EXPECT_EQ(ran, 3);
}

}  // namespace
}  // namespace tarn
