#include "util/random.h"

#include <sys/random.h>

#include <algorithm>
#include <random>

#include "util/mutex.h"
#include "util/status.h"

namespace tarn {
namespace {

// Keeps no state, so a forked child cannot repeat its parent's names.
class SystemRandom final : public Random {
 public:
  uint64_t Next() override {
    uint64_t bits = 0;
    TARN_CHECK(getentropy(&bits, sizeof(bits)) == 0);
    return bits;
  }
};

class SeededRandom final : public Random {
 public:
  explicit SeededRandom(uint64_t seed) : engine_(seed) {}

  uint64_t Next() override {
    const MutexLock lock(mutex_);
    return engine_();
  }

 private:
  Mutex mutex_;
  std::mt19937_64 engine_ TARN_GUARDED_BY(mutex_);
};

}  // namespace

std::shared_ptr<Random> Random::System() { return std::make_shared<SystemRandom>(); }

std::shared_ptr<Random> Random::Seeded(uint64_t seed) {
  return std::make_shared<SeededRandom>(seed);
}

std::string NewUuid(Random& random) {
  const uint64_t high = random.Next();
  const uint64_t low = random.Next();
  return Format("{:08x}-{:04x}-4{:03x}-{:04x}-{:012x}", high >> 32, (high >> 16) & 0xFFFF,
                high & 0xFFF, 0x8000 | ((low >> 48) & 0x3FFF), low & 0xFFFF'FFFF'FFFF);
}

void BackOff(const Runtime& runtime, int attempt) {
  const uint64_t bound_ms = uint64_t{1} << std::clamp(attempt, 1, 10);
  runtime.clock->Sleep(std::chrono::milliseconds(runtime.random->Next() % bound_ms));
}

}  // namespace tarn
