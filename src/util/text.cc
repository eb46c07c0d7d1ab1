#include "util/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <arrow/util/utf8.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

namespace tarn {
namespace {

size_t EditDistance(std::string_view left, std::string_view right) {
  std::vector<size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : left) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= right.size(); ++j) {
      const bool same = absl::ascii_tolower(letter) == absl::ascii_tolower(right[j - 1]);
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back();
}

struct Unit {
  std::string_view spellings;  // Each between bars.
  int64_t factor;
};

std::optional<int64_t> ParseQuantity(std::string_view text, std::span<const Unit> units) {
  text = absl::StripAsciiWhitespace(text);
  const size_t digits = std::min(text.find_first_not_of("0123456789"), text.size());
  const std::optional<int64_t> count = ParseInt(text.substr(0, digits));
  if (!count) return std::nullopt;
  const std::string name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text.substr(digits)));
  if (name.find('|') != std::string::npos) return std::nullopt;
  for (const Unit& unit : units) {
    if (unit.spellings.find('|' + name + '|') == std::string_view::npos) continue;
    int64_t total = 0;
    if (__builtin_mul_overflow(*count, unit.factor, &total)) return std::nullopt;
    return total;
  }
  return std::nullopt;
}

}  // namespace

std::string Quote(std::string_view text) {
  constexpr size_t kLimit = 120;
  size_t end = std::min(text.size(), kLimit);
  while (end > 0 && end < text.size() && (text[end] & 0xC0) == 0x80) --end;
  // Quotes need no escape in a message. C1 controls, which terminals also obey, do.
  const std::string escaped =
      absl::StrReplaceAll(absl::Utf8SafeCHexEscape(text.substr(0, end)), {{"\\\\", "\\"},
                                                                          {"\\\"", "\""},
                                                                          {"\\'", "'"},
                                                                          {"\xC2\x9B", "\\u009b"},
                                                                          {"\xC2\x9D", "\\u009d"}});
  return '\'' + escaped + (end < text.size() ? "...'" : "'");
}

bool IsUtf8(std::string_view text) {
  [[maybe_unused]] static const bool ready = (arrow::util::InitializeUTF8(), true);
  return arrow::util::ValidateUTF8(text);
}

std::string Grouped(int64_t number) {
  std::string text = std::to_string(number);
  const int64_t sign = number < 0 ? 1 : 0;
  for (int64_t at = std::ssize(text) - 3; at > sign; at -= 3) text.insert(at, ",");
  return text;
}

std::string Counted(int64_t number, std::string_view noun) {
  return Grouped(number).append(" ").append(noun).append(number == 1 ? "" : "s");
}

std::string JoinNames(std::span<const std::string> names) { return absl::StrJoin(names, ", "); }

std::vector<std::string> SplitList(std::string_view list) {
  std::vector<std::string> items = absl::StrSplit(list, ',', absl::SkipWhitespace());
  for (std::string& item : items) absl::StripAsciiWhitespace(&item);
  return items;
}

std::string DidYouMean(std::string_view given, std::span<const std::string> candidates) {
  constexpr size_t kLongestWorthComparing = 200;
  if (given.size() > kLongestWorthComparing) return "";
  const std::string* nearest = nullptr;
  size_t bound = std::min(given.size(), (given.size() / 4) + 2);
  for (const std::string& candidate : candidates) {
    if (const size_t distance = EditDistance(given, candidate); distance < bound) {
      bound = distance;
      nearest = &candidate;
    }
  }
  return nearest != nullptr ? "; did you mean " + Quote(*nearest) + "?" : "";
}

std::optional<int64_t> ParseInt(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

std::optional<std::chrono::milliseconds> ParseDuration(std::string_view text) {
  static constexpr std::array<Unit, 5> kUnits{{
      {"||ms|milli|millis|millisecond|milliseconds|", 1},
      {"|s|sec|secs|second|seconds|", 1'000},
      {"|m|min|minute|minutes|", 60'000},
      {"|h|hour|hours|", 3'600'000},
      {"|d|day|days|", 86'400'000},
  }};
  const std::optional<int64_t> count = ParseQuantity(text, kUnits);
  if (!count) return std::nullopt;
  return std::chrono::milliseconds(*count);
}

std::optional<int64_t> ParseBytes(std::string_view text) {
  static constexpr std::array<Unit, 5> kUnits{{
      {"||b|bytes|", 1},
      {"|k|kb|kibibytes|", int64_t{1} << 10},
      {"|m|mb|mebibytes|", int64_t{1} << 20},
      {"|g|gb|gibibytes|", int64_t{1} << 30},
      {"|t|tb|tebibytes|", int64_t{1} << 40},
  }};
  return ParseQuantity(text, kUnits);
}

}  // namespace tarn
