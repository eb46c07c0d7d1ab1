#include "storage/s3_errors.h"

namespace tarn {
namespace {

using Aws::Http::HttpResponseCode;

// Some stores say so with a 400.
bool IsNotImplemented(const Aws::S3::S3Error& error) {
  return error.GetResponseCode() == HttpResponseCode::NOT_IMPLEMENTED ||
         error.GetExceptionName() == "NotImplemented";
}

std::string_view RemedyFor(const Aws::S3::S3Error& error) {
  const std::string& name = error.GetExceptionName();
  if (name == "NoSuchBucket") return "; create the bucket first";
  if (name == "InvalidObjectState") {
    return "; the object is archived: restore it, and keep lifecycle rules from archiving a "
           "table's files";
  }
  if (name == "SecondLevelDomainForbidden") return "; set TARN_S3_ADDRESSING_STYLE=virtual";
  if (error.GetResponseCode() == HttpResponseCode::FORBIDDEN) {
    return "; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and that they may list, get, put "
           "and delete there";
  }
  if (error.GetErrorType() == Aws::S3::S3Errors::NETWORK_CONNECTION) {
    return "; check the network and AWS_ENDPOINT_URL";
  }
  return "";
}

}  // namespace

bool MayPass(const Aws::S3::S3Error& error) {
  const HttpResponseCode code = error.GetResponseCode();
  if (IsNotImplemented(error)) return false;
  // 409 means that a concurrent write got in the way. An error inside a 200 is the server's own.
  return error.ShouldRetry() || code == HttpResponseCode::CONFLICT ||
         code == HttpResponseCode::OK || code == HttpResponseCode::TOO_MANY_REQUESTS ||
         code >= HttpResponseCode::INTERNAL_SERVER_ERROR ||
         error.GetExceptionName() == "RequestTimeout" || error.GetExceptionName() == "BadDigest";
}

// By the status, since a reply to HEAD has no body to name the error in.
bool AsksToSlowDown(const Aws::S3::S3Error& error) {
  return error.GetResponseCode() == HttpResponseCode::SERVICE_UNAVAILABLE ||
         error.GetResponseCode() == HttpResponseCode::TOO_MANY_REQUESTS;
}

Status ExplainS3Error(const Aws::S3::S3Error& error, std::string_view action,
                      const std::string& path, const std::string& endpoint, int tries) {
  const std::string& name = error.GetExceptionName();
  const HttpResponseCode code = error.GetResponseCode();
  if (name == "NoSuchKey" || name == "NoSuchUpload" ||
      (code == HttpResponseCode::NOT_FOUND && action == "examine")) {
    return NotFound("{} does not exist", path);
  }
  if (code == HttpResponseCode::PRECONDITION_FAILED) {
    return AlreadyExists("{} already exists", path);
  }
  if (code == HttpResponseCode::REQUESTED_RANGE_NOT_SATISFIABLE) {
    return Corrupt("{} is damaged: it is shorter than it should be", path);
  }
  std::string reason = error.GetMessage();
  if (reason.ends_with('.')) reason.pop_back();
  if (code != HttpResponseCode::REQUEST_NOT_MADE) {
    reason += Format(" (HTTP {}{}{})", static_cast<int>(code), name.empty() ? "" : " ", name);
  }
  if (tries > 1) reason += Format(", after {} tries", tries);
  const ErrorMaker make = IsNotImplemented(error) ? Unsupported : IoError;
  return make("cannot {} {} at {}: {}{}", action, path, endpoint, reason, RemedyFor(error));
}

}  // namespace tarn
