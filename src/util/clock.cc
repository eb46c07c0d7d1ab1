#include <thread>

#include "tarn/runtime.h"

namespace tarn {
namespace {

class SystemClock final : public Clock {
 public:
  int64_t NowMs() override {
    const auto now = std::chrono::system_clock::now().time_since_epoch();
    return std::chrono::duration_cast<std::chrono::milliseconds>(now).count();
  }

  void Sleep(std::chrono::milliseconds duration) override { std::this_thread::sleep_for(duration); }
};

}  // namespace

std::shared_ptr<Clock> Clock::System() {
  static const auto* const kClock = new std::shared_ptr<Clock>(std::make_shared<SystemClock>());
  return *kClock;
}

}  // namespace tarn
