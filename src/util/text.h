// Text for messages and settings.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tarn {

/// Users' text for a message: in single quotes, control characters escaped, cut if long.
std::string Quote(std::string_view text);

bool IsUtf8(std::string_view text);

inline bool IsAsciiText(std::string_view text) {
  uint8_t bits = 0;
  for (const char byte : text) bits |= static_cast<uint8_t>(byte);
  return bits < 0x80;
}

/// "336,776".
std::string Grouped(int64_t number);

/// "1 row", "2 rows".
std::string Counted(int64_t number, std::string_view noun);

/// "a, b, c".
std::string JoinNames(std::span<const std::string> names);

/// The items of a comma-separated list, trimmed, without the empty ones.
std::vector<std::string> SplitList(std::string_view list);

/// "; did you mean 'x'?" if a candidate is near `given`, else nothing.
std::string DidYouMean(std::string_view given, std::span<const std::string> candidates);

/// The whole text as a decimal integer.
std::optional<int64_t> ParseInt(std::string_view text);

/// Paimon's spellings: "10 s", "1h", "7 days"; a bare number is milliseconds.
std::optional<std::chrono::milliseconds> ParseDuration(std::string_view text);

/// Paimon's spellings: "128 mb", "1g"; a bare number is bytes. Units are powers of 1,024.
std::optional<int64_t> ParseBytes(std::string_view text);

}  // namespace tarn
