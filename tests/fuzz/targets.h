// Each parser that Tarn wrote, as a function of arbitrary bytes.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tarn {

struct FuzzTarget {
  std::string_view name;
  /// Whether the input was accepted. A wrong result throws, or stops the process.
  bool (*run)(std::string_view input);
  /// Inputs that are accepted.
  std::vector<std::string> (*seeds)();
};

std::span<const FuzzTarget> FuzzTargets();

}  // namespace tarn
