#include "util/status.h"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <memory>

namespace tarn {
namespace {

class KindDetail final : public arrow::StatusDetail {
 public:
  static constexpr std::string_view kTypeId = "tarn::ErrorKind";

  explicit KindDetail(ErrorKind kind) : kind_(kind) {}
  const char* type_id() const override { return kTypeId.begin(); }
  std::string ToString() const override { return std::string(NameOf(kind_)); }
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

// For callers that know Arrow's codes only.
arrow::StatusCode NearestCode(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalid:
      return arrow::StatusCode::Invalid;
    case ErrorKind::kUnsupported:
      return arrow::StatusCode::NotImplemented;
    case ErrorKind::kNotFound:
    case ErrorKind::kExpired:
      return arrow::StatusCode::KeyError;
    case ErrorKind::kAlreadyExists:
      return arrow::StatusCode::AlreadyExists;
    case ErrorKind::kCancelled:
    case ErrorKind::kTimedOut:
      return arrow::StatusCode::Cancelled;
    case ErrorKind::kConflict:
    case ErrorKind::kCorrupt:
    case ErrorKind::kIo:
    case ErrorKind::kOutcomeUnknown:
    case ErrorKind::kAlreadyCommitted:
      return arrow::StatusCode::IOError;
    default:
      return arrow::StatusCode::UnknownError;
  }
}

}  // namespace

ErrorKind KindOf(const Status& status) {
  if (status.ok()) return ErrorKind::kNone;
  if (const auto& detail = status.detail(); detail && detail->type_id() == KindDetail::kTypeId) {
    return static_cast<const KindDetail&>(*detail).kind();
  }
  switch (status.code()) {
    case arrow::StatusCode::Invalid:
    case arrow::StatusCode::TypeError:
    case arrow::StatusCode::IndexError:
    case arrow::StatusCode::CapacityError:
      return ErrorKind::kInvalid;
    case arrow::StatusCode::NotImplemented:
      return ErrorKind::kUnsupported;
    case arrow::StatusCode::KeyError:
      return ErrorKind::kNotFound;
    case arrow::StatusCode::AlreadyExists:
      return ErrorKind::kAlreadyExists;
    case arrow::StatusCode::IOError:
      return ErrorKind::kIo;
    case arrow::StatusCode::Cancelled:
      return ErrorKind::kCancelled;
    default:
      return ErrorKind::kOther;
  }
}

std::string_view NameOf(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kNone:
      return "ok";
    case ErrorKind::kInvalid:
      return "invalid";
    case ErrorKind::kUnsupported:
      return "unsupported";
    case ErrorKind::kNotFound:
      return "not found";
    case ErrorKind::kAlreadyExists:
      return "already exists";
    case ErrorKind::kConflict:
      return "conflict";
    case ErrorKind::kExpired:
      return "expired";
    case ErrorKind::kCorrupt:
      return "corrupt";
    case ErrorKind::kIo:
      return "storage failure";
    case ErrorKind::kCancelled:
      return "cancelled";
    case ErrorKind::kTimedOut:
      return "timed out";
    case ErrorKind::kOutcomeUnknown:
      return "outcome unknown";
    case ErrorKind::kAlreadyCommitted:
      return "already committed";
    case ErrorKind::kOther:
      break;
  }
  return "other";
}

Status MakeError(ErrorKind kind, std::string message) {
  return {NearestCode(kind), std::move(message), std::make_shared<KindDetail>(kind)};
}

std::string FormatArgs(fmt::string_view format, fmt::format_args args) {
  return fmt::vformat(format, args);
}

Status At(std::string_view place, const Status& status) {
  if (status.ok()) return status;
  return {status.code(), Format("{}: {}", place, status.message()), status.detail()};
}

void CheckFailed(const char* condition, const char* file, int line) {
  fmt::print(stderr, "tarn: bug at {}:{}: {} does not hold\n", file, line, condition);
  std::abort();
}

}  // namespace tarn
