// A quick, seeded stand-in for `make fuzz`, which also keeps its targets working.
#include "fuzz/targets.h"

#include <random>

#include "support/testing.h"

namespace tarn {
namespace {

TEST(FuzzTest, EachTargetTakesItsSeedsAndSurvivesTheirMutations) {
  std::mt19937 random(1);
  for (const FuzzTarget& target : FuzzTargets()) {
    SCOPED_TRACE(target.name);
    int refused = 0;
    for (const std::string& seed : target.seeds()) {
      EXPECT_TRUE(target.run(seed));
      for (int i = 0; i < 200; ++i) {
        std::string input = seed;
        input[random() % input.size()] = static_cast<char>(random());
        if (i % 4 == 0) input.resize(random() % input.size());
        refused += target.run(input) ? 0 : 1;
      }
    }
    EXPECT_GT(refused, 0);
  }
}

TEST(FuzzTest, WhatFuzzingFoundIsRefused) {
  const std::vector<std::pair<std::string_view, std::string>> findings = {
      {"resp",
       "a b c d e f g h i j k l m n o p q\n"},  // An inline command past the limit on words.
  };
  for (const auto& [name, input] : findings) {
    EXPECT_FALSE(std::ranges::find(FuzzTargets(), name, &FuzzTarget::name)->run(input)) << input;
  }
}

}  // namespace
}  // namespace tarn
