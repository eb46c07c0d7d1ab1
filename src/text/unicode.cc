#include "text/unicode.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <utf8proc.h>

#include <cstdlib>
#include <string>

#include "util/text.h"

namespace tarn {
namespace {

// Text that is not UTF-8 stays as it is.
std::string FoldCase(std::string_view text) {
  constexpr int kOptions = UTF8PROC_CASEFOLD | UTF8PROC_COMPOSE | UTF8PROC_STABLE;
  uint8_t* folded = nullptr;
  const auto size = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text),
                                 &folded, static_cast<utf8proc_option_t>(kOptions));
  std::string result = size < 0 ? std::string(text) : std::string(folded, folded + size);
  std::free(folded);  // NOLINT(*-no-malloc)
  return result;
}

}  // namespace

CodePoint FirstCodePoint(std::string_view text) {
  CodePoint first;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                                      std::ssize(text), &first.code);
  if (bytes > 0) first.bytes = bytes;
  return first;
}

int64_t CountCodePoints(std::string_view text) {
  int64_t count = 0;
  for (; !text.empty(); ++count) text.remove_prefix(FirstCodePoint(text).bytes);
  return count;
}

std::string_view FirstCodePoints(std::string_view text, int64_t count) {
  if (std::ssize(text) <= count) return text;
  size_t end = 0;
  for (; count > 0 && end < text.size(); --count) end += FirstCodePoint(text.substr(end)).bytes;
  return text.substr(0, end);
}

bool EqualsFoldingCase(std::string_view left, std::string_view right) {
  if (IsAsciiText(left) && IsAsciiText(right)) return absl::EqualsIgnoreCase(left, right);
  return FoldCase(left) == FoldCase(right);
}

std::string_view TrimSpaces(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  text = absl::StripAsciiWhitespace(text);
  while (text.starts_with(kNoBreakSpace)) text = absl::StripAsciiWhitespace(text.substr(2));
  while (text.ends_with(kNoBreakSpace)) {
    text = absl::StripAsciiWhitespace(text.substr(0, text.size() - 2));
  }
  return text;
}

}  // namespace tarn
