// The integers in which decimals and times are counted.
#pragma once

#include <array>
#include <cstdint>

namespace tarn {

__extension__ using Int128 = __int128;

inline constexpr int kMaxDecimalDigits = 38;
inline constexpr int64_t kNanosecondsPerMs = 1'000'000;
inline constexpr int64_t kNanosecondsPerSecond = 1'000'000'000;
inline constexpr int64_t kNanosecondsPerDay = 86'400 * kNanosecondsPerSecond;

/// `exponent` is from 0 to 38.
inline Int128 PowerOfTen(int exponent) {
  static constexpr auto kPowers = [] {
    std::array<Int128, kMaxDecimalDigits + 1> powers = {1};
    for (size_t i = 1; i < powers.size(); ++i) powers[i] = powers[i - 1] * 10;
    return powers;
  }();
  return kPowers.at(exponent);
}

/// The units in a millisecond of a timestamp with this precision: 1, 1,000 or 1,000,000.
inline int64_t UnitsPerMs(int32_t precision) {
  if (precision <= 3) return 1;
  return precision <= 6 ? 1'000 : 1'000'000;
}

struct FloorDivision {
  int64_t quotient;
  int64_t remainder;  ///< Never negative.
};

inline FloorDivision DivideFloor(int64_t value, int64_t divisor) {
  const int64_t remainder = value % divisor;
  if (remainder < 0) return {value / divisor - 1, remainder + divisor};
  return {value / divisor, remainder};
}

}  // namespace tarn
