#include "server/resp.h"

#include <absl/strings/str_split.h>

namespace tarn::server {
namespace {

using State = RespParse::State;

constexpr size_t kMaxInlineBytes = 64 << 10;
constexpr size_t kLeastWordBytes = 6;  // "$0\r\n\r\n"
constexpr std::string_view kTooLong = "the command is longer than --max-message allows";

RespParse Broken(std::string_view problem) { return {State::kBroken, 0, problem}; }

// Reads "123\r\n" at `at`, and moves past it.
inline State ReadLength(std::string_view input, size_t& at, size_t& length) {
  constexpr size_t kMaxDigits = 18;
  const size_t start = at;
  size_t value = 0;
  for (; at < input.size() && input[at] >= '0' && input[at] <= '9'; ++at) {
    if (at - start == kMaxDigits) return State::kBroken;
    value = 10 * value + (input[at] - '0');
  }
  if (at < input.size() && (at == start || input[at] != '\r')) return State::kBroken;
  if (at + 2 > input.size()) return State::kIncomplete;
  at += 2;
  length = value;
  return input[at - 1] == '\n' ? State::kComplete : State::kBroken;
}

RespParse ParseArray(std::string_view input, const RespLimits& limits,
                     std::vector<std::string_view>& words) {
  size_t at = 1;
  size_t count = 0;
  if (const State state = ReadLength(input, at, count); state != State::kComplete) {
    return {state, input.size() + 1, "invalid multibulk length"};
  }
  if (count > limits.words) return Broken("the command has too many arguments");
  for (; count > 0; --count) {
    if (at == input.size()) return {State::kIncomplete, at + 1};
    if (input[at++] != '$') return Broken("expected '$'");
    size_t size = 0;
    if (const State state = ReadLength(input, at, size); state != State::kComplete) {
      return {state, input.size() + 1, "invalid bulk length"};
    }
    const size_t end = at + size + 2;
    if (end + (count - 1) * kLeastWordBytes > limits.bytes) return Broken(kTooLong);
    if (end > input.size()) return {State::kIncomplete, end};
    if (input[end - 2] != '\r' || input[end - 1] != '\n') return Broken("expected a line end");
    words.emplace_back(input.data() + at, size);
    at = end;
  }
  return {State::kComplete, at};
}

RespParse ParseInline(std::string_view input, const RespLimits& limits,
                      std::vector<std::string_view>& words) {
  const size_t most = std::min(kMaxInlineBytes, limits.bytes);
  const size_t end = input.substr(0, most).find('\n');
  if (end == input.npos) {
    if (input.size() >= most) return Broken("too big inline request");
    return {State::kIncomplete, input.size() + 1};
  }
  const std::string_view line = input.substr(0, end);
  if (line.find_first_of("\"'") != line.npos) return Broken("an inline command takes no quotes");
  size_t count = 0;
  for (const auto word : absl::StrSplit(line, absl::ByAnyChar(" \t\r"), absl::SkipEmpty())) {
    if (++count > limits.words) return Broken("the command has too many arguments");
    words.push_back(word);
  }
  return {State::kComplete, end + 1};
}

}  // namespace

RespParse ParseCommand(std::string_view input, const RespLimits& limits,
                       std::vector<std::string_view>& words) {
  if (input.empty()) return {State::kIncomplete, 1};
  const size_t earlier = words.size();
  const RespParse parse =
      input[0] == '*' ? ParseArray(input, limits, words) : ParseInline(input, limits, words);
  if (parse.state != State::kComplete) words.resize(earlier);
  return parse;
}

void RespWriter::Simple(std::string_view text) {
  out_.Append("+");
  out_.Append(text);
  out_.Append("\r\n");
}

void RespWriter::Error(std::string_view text) {
  out_.Append("-");
  const auto is_line_end = [](char letter) { return letter == '\r' || letter == '\n'; };
  out_.EndAt(std::ranges::replace_copy_if(text, out_.Room(text.size()), is_line_end, ' ').out);
  out_.Append("\r\n");
}

void RespWriter::Bulk(std::string_view text) {
  Header('$', std::ssize(text));
  out_.Append(text);
  out_.Append("\r\n");
}

void RespWriter::Header(char type, int64_t value) {
  char* at = out_.Room(kMaxHeader);
  *at = type;
  out_.EndAt(std::to_chars(at + 1, at + kMaxHeader, value).ptr);
  out_.Append("\r\n");
}

void RespWriter::MoveBody(size_t start, size_t size) {
  const size_t from = start + digits_ + 3;
  digits_ = 1;
  least_ = 0;
  for (beyond_ = 10; size >= beyond_; beyond_ *= 10, ++digits_) least_ = beyond_;
  out_.Room(kMaxHeader);
  char* to = out_.data() + start + digits_ + 3;
  std::memmove(to, out_.data() + from, size);
  out_.EndAt(to + size);
}

}  // namespace tarn::server
