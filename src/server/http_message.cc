#include "server/http_message.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "text/batch_printer.h"
#include "util/text.h"

namespace tarn::server {

HttpReply JsonError(int status, std::string message) {
  if (!IsUtf8(message)) std::ranges::replace_if(message, std::not_fn(absl::ascii_isascii), '?');
  HttpReply reply{status, kJsonType, Format("{{\"error\":{}}}\n", JsonString(message))};
  reply.cause = std::move(message);
  return reply;
}

Result<std::string> Unescape(std::string_view text) {
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    std::string byte(1, text[i]);
    if (text[i] == '%') {
      if (!absl::HexStringToBytes(text.substr(i + 1, 2), &byte) || byte.size() != 1) {
        return Invalid("{} has a broken escape; write % as %25", Quote(text));
      }
      i += 2;
    }
    plain += byte;
  }
  return plain;
}

Result<HttpParameters> ParseQuery(std::string_view query, std::string_view known) {
  HttpParameters parameters;
  for (const std::string_view item : absl::StrSplit(query, '&', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(item, absl::MaxSplits('=', 1));
    const std::vector<std::string> names = SplitList(known);
    if (std::ranges::count(names, parts.first) == 0) {
      const std::string hint = DidYouMean(parts.first, names);
      return Invalid("this request takes no parameter {}{}", Quote(parts.first),
                     hint.empty() && !names.empty() ? "; it takes " + JoinNames(names) : hint);
    }
    ARROW_ASSIGN_OR_RAISE(std::string value,
                          Unescape(absl::StrReplaceAll(parts.second, {{"+", " "}})));
    if (!parameters.emplace(parts.first, std::move(value)).second) {
      return Invalid("the parameter {} is given twice", Quote(parts.first));
    }
  }
  return parameters;
}

int64_t JsonTreeBytes(std::string_view text) {
  constexpr int64_t kBytesPerValue = 128;
  const auto starts_value = [](char letter) {
    return letter == ',' || letter == '[' || letter == '{';
  };
  return std::ssize(text) + kBytesPerValue * std::ranges::count_if(text, starts_value);
}

int HttpStatusOf(const Status& status) {
  if (const auto refusal = RefusalOf(status)) return *refusal == Refusal::kNoLogin ? 401 : 403;
  switch (KindOf(status)) {
    case ErrorKind::kInvalid:
      return 400;
    case ErrorKind::kNotFound:
      return 404;
    case ErrorKind::kExpired:
      return 410;
    case ErrorKind::kUnsupported:
      return 501;
    case ErrorKind::kConflict:
    case ErrorKind::kIo:
    case ErrorKind::kOutcomeUnknown:  // Samples and catalog commits are safe to repeat.
    case ErrorKind::kCancelled:
    case ErrorKind::kTimedOut:
      return 503;
    default:
      return 500;
  }
}

}  // namespace tarn::server
