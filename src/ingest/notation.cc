#include "ingest/notation.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <algorithm>

namespace tarn::ingest {
namespace {

// The mark between thousands that `text` starts with, if a digit follows it.
std::string_view GroupMark(std::string_view text, char decimal) {
  using namespace std::string_view_literals;
  for (const std::string_view mark :
       {decimal == '.' ? ","sv : "."sv, " "sv, "'"sv, "\u00A0"sv, "\u202F"sv, "\u2019"sv}) {
    if (text.size() > mark.size() && text.starts_with(mark) &&
        absl::ascii_isdigit(text[mark.size()])) {
      return mark;
    }
  }
  return {};
}

// Moves the groups that follow the `first` from `text` to `plain`. They have three digits, or two
// before a last three as India writes them.
bool MoveGroups(std::string_view first, std::string_view mark, std::string_view& text,
                std::string& plain) {
  if (first.empty() || first.size() > 3 || first[0] == '0') return false;
  size_t last = 0;
  size_t middle = 0;
  while (absl::ConsumePrefix(&text, mark)) {
    if (middle != 0 && last != middle) return false;
    const std::string_view group = TakeDigits(text);
    middle = std::exchange(last, group.size());
    if (last != 3 && (last != 2 || mark != ",")) return false;
    plain += group;
  }
  return last == 3 && (middle != 2 || first.size() <= 2);
}

std::optional<LocalNumber> RewriteAndScan(std::string_view text, char decimal, std::string& plain) {
  const bool accounting =
      text.ends_with('-') || (text.ends_with(')') && absl::ConsumePrefix(&text, "("));
  if (accounting) text.remove_suffix(1);
  const bool negative =
      accounting || absl::ConsumePrefix(&text, "-") || absl::ConsumePrefix(&text, "\u2212");
  const bool has_plus = !negative && absl::ConsumePrefix(&text, "+");
  const std::string_view first = TakeDigits(text);
  const std::string_view mark = GroupMark(text, decimal);
  if (mark.empty() && !text.starts_with(decimal)) return std::nullopt;

  plain.assign(negative || has_plus ? 1 : 0, negative ? '-' : '+').append(first);
  if (!mark.empty() && !MoveGroups(first, mark, text, plain)) return std::nullopt;
  const bool has_fraction = absl::ConsumePrefix(&text, {&decimal, 1});
  if (!has_fraction && (accounting || text.starts_with('.'))) return std::nullopt;
  if (has_fraction) plain += '.';
  const std::optional<NumberText> number = ScanNumber(plain.append(text));
  if (!number) return std::nullopt;
  return LocalNumber{*number, !mark.empty()};
}

bool IsOneOfWords(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) {
    return word.size() == text.size() && absl::EqualsIgnoreCase(word, text);
  });
}

}  // namespace

std::optional<LocalNumber> ScanLocalNumber(std::string_view text, char decimal,
                                           std::string& buffer) {
  constexpr int32_t kMostExponentDigits = 4;
  std::optional<LocalNumber> number;
  if (const auto plain = ScanNumber(text); plain && !(plain->has_point && decimal == ',')) {
    number = {*plain};
  } else if (decimal != kPlainNumbers) {
    number = RewriteAndScan(text, decimal, buffer);
  }
  if (number && ((number->has_point && number->fraction.empty()) ||
                 number->exponent_digits > kMostExponentDigits)) {
    number.reset();
  }
  return number;
}

bool IsLocalNumber(std::string_view text, char decimal) {
  std::string buffer;
  return ScanLocalNumber(text, decimal, buffer).has_value();
}

bool IsNonFinite(std::string_view text) {
  if (text == "NaN" || text == "nan" || text == "-nan") return true;
  if (!absl::ConsumePrefix(&text, "-")) absl::ConsumePrefix(&text, "+");
  return IsOneOfWords(text, {"inf", "infinity"});
}

bool IsNullMarker(std::string_view text) {
  return text.size() <= 4 &&
         IsOneOfWords(text, {"NA", "N/A", "#N/A", "<NA>", "null", "None", "\\N"});
}

}  // namespace tarn::ingest
