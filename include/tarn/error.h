// Tarn reports failure as arrow::Status. The kind says what a caller can do next; the message
// names the cause, the place and, where there is one, the remedy.
#pragma once

#include <arrow/status.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace tarn {

enum class ErrorKind : uint8_t {
  kNone,           ///< The status is OK.
  kInvalid,        ///< Bad input. The same call will fail again.
  kUnsupported,    ///< Valid Paimon that Tarn does not handle; the message names the feature.
  kNotFound,       ///< No such table, file, tag or consumer.
  kAlreadyExists,  ///< The name is taken.
  kConflict,       ///< Another commit got in the way. Nothing changed; the work may be redone.
  kExpired,        ///< The snapshot asked for is no longer retained.
  kCorrupt,        ///< A stored file is damaged; the message names it.
  kIo,             ///< Storage failed or is out of reach. A write that fails so has not landed.
  kCancelled,
  kTimedOut,
  kOther,
  /// A write may have landed, or may yet. The message says what is known. Writing it again is safe
  /// only where applying it twice is.
  kOutcomeUnknown,
  kAlreadyCommitted,  ///< An earlier call committed this prepared write. Do not write it again.
};

/// The kind of any status, Arrow's own included.
ErrorKind KindOf(const arrow::Status& status);

/// A short stable name, such as "conflict".
std::string_view NameOf(ErrorKind kind);

/// An error of the given kind, for implementations of Tarn's interfaces.
arrow::Status MakeError(ErrorKind kind, std::string message);

}  // namespace tarn
