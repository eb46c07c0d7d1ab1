#include "table/filter/tokens.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include <algorithm>

#include "util/text.h"

namespace tarn {
namespace {

bool IsDigit(char c) { return absl::ascii_isdigit(c); }
bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || (c & 0x80) != 0; }

class Tokenizer {
 public:
  explicit Tokenizer(std::string_view text) : text_(text) {}

  Result<FilterToken> Next() {
    while (absl::ascii_isspace(Peek())) ++at_;
    start_ = at_;
    const char first = Peek();
    if (at_ == text_.size()) return TokenSoFar(FilterToken::kEnd);
    if (first == '\'') return Quoted(FilterToken::kString);
    if (first == '"' || first == '`') return Quoted(FilterToken::kQuotedName);
    if (absl::ascii_toupper(first) == 'X' && Peek(1) == '\'') return Bytes();
    if (IsDigit(first) || (first == '.' && IsDigit(Peek(1)))) return Number();
    if (IsWordCharacter(first)) {
      while (IsWordCharacter(Peek())) ++at_;
      return TokenSoFar(FilterToken::kWord);
    }
    const std::string_view pair = text_.substr(at_, 2);
    at_ += pair == "<=" || pair == ">=" || pair == "<>" || pair == "!=" || pair == "==" ? 2 : 1;
    return TokenSoFar(FilterToken::kSymbol);
  }

 private:
  char Peek(size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : '\0';
  }

  FilterToken TokenSoFar(FilterToken::Kind kind) const {
    return {kind, std::string(text_.substr(start_, at_ - start_)), start_};
  }

  // Takes every character that touches the digits, so that 2024-01-01 is refused whole.
  FilterToken Number() {
    while (IsWordCharacter(Peek()) || Peek() == '.' || Peek() == ':' ||
           ((Peek() == '-' || Peek() == '+') && IsDigit(Peek(1)))) {
      ++at_;
    }
    return TokenSoFar(FilterToken::kNumber);
  }

  // A doubled quote stands for one.
  Result<FilterToken> Quoted(FilterToken::Kind kind) {
    const char quote = text_[at_++];
    FilterToken token = {.kind = kind, .offset = start_};
    while (at_ < text_.size()) {
      const char c = text_[at_++];
      if (c == quote && Peek() != quote) return token;
      if (c == quote) ++at_;
      token.text += c;
    }
    return ConditionError(text_, start_, Format("the closing {} is missing", quote));
  }

  Result<FilterToken> Bytes() {
    ++at_;
    ARROW_ASSIGN_OR_RAISE(FilterToken token, Quoted(FilterToken::kBytes));
    const std::string digits = std::move(token.text);
    if (absl::HexStringToBytes(digits, &token.text)) return token;
    return ConditionError(text_, start_, Format("{} is not pairs of hex digits", Quote(digits)));
  }

  std::string_view text_;
  size_t at_ = 0;
  size_t start_ = 0;
};

}  // namespace

Result<std::vector<FilterToken>> SplitCondition(std::string_view condition) {
  Tokenizer tokenizer(condition);
  std::vector<FilterToken> tokens;
  while (tokens.empty() || tokens.back().kind != FilterToken::kEnd) {
    ARROW_ASSIGN_OR_RAISE(FilterToken token, tokenizer.Next());
    tokens.push_back(std::move(token));
  }
  return tokens;
}

Status ConditionError(std::string_view condition, size_t offset, std::string_view problem) {
  const auto characters =
      std::ranges::count_if(condition.substr(0, offset), [](char c) { return (c & 0xC0) != 0x80; });
  return Invalid("condition {}, position {}: {}", Quote(condition), characters + 1, problem);
}

}  // namespace tarn
