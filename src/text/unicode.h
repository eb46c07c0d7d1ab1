// The characters of UTF-8 text. A byte that is not UTF-8 counts as one character.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tarn {

struct CodePoint {
  int32_t code = -1;  ///< Negative for a byte that is not UTF-8.
  size_t bytes = 1;
};

/// `text` is not empty.
CodePoint FirstCodePoint(std::string_view text);

int64_t CountCodePoints(std::string_view text);

/// The first `count` code points, or all if there are fewer.
std::string_view FirstCodePoints(std::string_view text, int64_t count);

/// Whether two texts differ only in letter case, or in how their accents are composed.
bool EqualsFoldingCase(std::string_view left, std::string_view right);

/// Without the ASCII white space and the no-break spaces around it.
std::string_view TrimSpaces(std::string_view text);

}  // namespace tarn
