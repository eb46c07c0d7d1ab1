// Making and annotating errors.
#pragma once

#include <arrow/result.h>
#include <arrow/status.h>
#include <fmt/base.h>

#include <string>
#include <string_view>

#include "tarn/error.h"

namespace tarn {

using arrow::Result;
using arrow::Status;

std::string FormatArgs(fmt::string_view format, fmt::format_args args);

/// fmt::format without the compile time of <fmt/format.h>.
template <typename... Args>
std::string Format(fmt::format_string<Args...> format, const Args&... args) {
  return FormatArgs(format, fmt::make_format_args(args...));
}

/// Called like a function: `return Invalid("no column named {}", Quote(name));`.
struct ErrorMaker {
  ErrorKind kind;

  template <typename... Args>
  Status operator()(fmt::format_string<Args...> format, const Args&... args) const {
    return MakeError(kind, FormatArgs(format, fmt::make_format_args(args...)));
  }
};

// NOLINTBEGIN(readability-identifier-naming)
inline constexpr ErrorMaker Invalid{ErrorKind::kInvalid};
inline constexpr ErrorMaker Unsupported{ErrorKind::kUnsupported};
inline constexpr ErrorMaker NotFound{ErrorKind::kNotFound};
inline constexpr ErrorMaker AlreadyExists{ErrorKind::kAlreadyExists};
inline constexpr ErrorMaker Conflict{ErrorKind::kConflict};
inline constexpr ErrorMaker Expired{ErrorKind::kExpired};
inline constexpr ErrorMaker Corrupt{ErrorKind::kCorrupt};
inline constexpr ErrorMaker IoError{ErrorKind::kIo};
inline constexpr ErrorMaker Cancelled{ErrorKind::kCancelled};
inline constexpr ErrorMaker TimedOut{ErrorKind::kTimedOut};
inline constexpr ErrorMaker OutcomeUnknown{ErrorKind::kOutcomeUnknown};
inline constexpr ErrorMaker AlreadyCommitted{ErrorKind::kAlreadyCommitted};
// NOLINTEND(readability-identifier-naming)

inline bool Is(const Status& status, ErrorKind kind) { return KindOf(status) == kind; }

/// Puts "`place`: " before an error's message and keeps its kind.
Status At(std::string_view place, const Status& status);

template <typename T>
Result<T> At(std::string_view place, Result<T> result) {
  if (result.ok()) return result;
  return At(place, result.status());
}

[[noreturn]] void CheckFailed(const char* condition, const char* file, int line);

}  // namespace tarn

/// Stops the process on a broken invariant, in release builds too. Never for input or files.
#define TARN_CHECK(condition) \
  (ARROW_PREDICT_TRUE(condition) ? void() : ::tarn::CheckFailed(#condition, __FILE__, __LINE__))
