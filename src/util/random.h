// Names and delays drawn from the runtime's randomness.
#pragma once

#include <string>

#include "tarn/runtime.h"

namespace tarn {

/// A version 4 UUID in its usual 36 characters.
std::string NewUuid(Random& random);

/// Sleeps before retry number `attempt` (from 1): a random time under a bound that doubles from
/// 2 ms up to one second.
void BackOff(const Runtime& runtime, int attempt);

}  // namespace tarn
