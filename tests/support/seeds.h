// The seeds that a simulation runs.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

namespace tarn {

struct SeedRange {
  uint64_t first = 1;
  uint64_t end = 1;
};

/// Those of `TARN_SEEDS=FIRST:COUNT`, or else the first `usual_count`.
inline SeedRange SeedsToRun(uint64_t usual_count) {
  const char* setting = std::getenv("TARN_SEEDS");
  if (setting == nullptr) return {1, 1 + usual_count};
  const std::string seeds = setting;
  const uint64_t first = std::stoull(seeds);
  return {first, first + std::stoull(seeds.substr(seeds.find(':') + 1))};
}

}  // namespace tarn
