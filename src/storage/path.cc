#include "storage/path.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <filesystem>
#include <system_error>

#include "util/text.h"

namespace tarn {
namespace {

// Empty for a plain path. A colon counts only before a slash, so `a:b` is a folder's name.
std::string_view SchemeOf(std::string_view uri) {
  const auto* const end = std::ranges::find_if_not(
      uri, [](char c) { return absl::ascii_isalnum(c) || c == '+' || c == '-' || c == '.'; });
  const std::string_view scheme(uri.begin(), end);
  const bool is_scheme = !scheme.empty() && absl::ascii_isalpha(scheme.front()) &&
                         uri.substr(scheme.size()).starts_with(":/");
  return is_scheme ? scheme : std::string_view();
}

bool GoesUp(std::string_view path) {
  return absl::StrContains(path, "/../") || path.ends_with("/..");
}

// `prefix`, then each segment that is neither empty nor `.`, with a slash before it.
std::string AppendSegments(std::string prefix, std::string_view path) {
  while (!path.empty()) {
    const std::string_view segment = path.substr(0, path.find('/'));
    if (!segment.empty() && segment != ".") prefix.append("/").append(segment);
    path.remove_prefix(std::min(segment.size() + 1, path.size()));
  }
  return prefix;
}

Result<std::string> NormalizeLocal(std::string_view given) {
  std::error_code error;
  std::string path(given);
  if (!path.starts_with('/')) path = std::filesystem::absolute(path, error).string();
  // Only the disk knows where `..` leads after a symbolic link.
  if (!error && GoesUp(path)) path = std::filesystem::weakly_canonical(path, error).string();
  if (error) return IoError("cannot resolve {}: {}", Quote(given), error.message());
  path = AppendSegments("", path);
  return path.empty() ? "/" : path;
}

Result<std::string> NormalizeFileUri(std::string_view uri, std::string_view rest) {
  if (!rest.starts_with("//")) return NormalizeLocal(rest);
  rest.remove_prefix(2);
  const std::string_view host = rest.substr(0, rest.find('/'));
  if (host.size() == rest.size() || (!host.empty() && host != "localhost")) {
    return Invalid("{} is not a path on this machine; write file:///PATH", Quote(uri));
  }
  return NormalizeLocal(rest.substr(host.size()));
}

Result<std::string> NormalizeS3Uri(std::string_view uri, std::string_view scheme,
                                   std::string_view rest) {
  const std::string_view bucket =
      rest.starts_with("//") ? rest.substr(2, rest.find('/', 2) - 2) : "";
  const bool plain = std::ranges::all_of(
      bucket, [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_'; });
  if (bucket.empty() || !plain || !absl::ascii_isalnum(bucket.front())) {
    return Invalid("{} does not name a bucket; write {}://BUCKET/PATH", Quote(uri), scheme);
  }
  if (GoesUp(rest)) return Invalid("{} has '..' in it, which S3 does not resolve", Quote(uri));
  return AppendSegments(Format("{}:/", scheme), rest);
}

}  // namespace

Result<std::string> NormalizeLocation(std::string_view uri) {
  if (uri.empty()) return Invalid("the location is empty; give a folder or s3://BUCKET/PATH");
  if (absl::StrContains(uri, '\0')) return Invalid("{} has a zero byte in it", Quote(uri));
  const std::string scheme = absl::AsciiStrToLower(SchemeOf(uri));
  if (scheme.empty()) return NormalizeLocal(uri);
  const std::string_view rest = uri.substr(scheme.size() + 1);
  if (scheme == "file") return NormalizeFileUri(uri, rest);
  if (scheme == "s3" || scheme == "s3a") return NormalizeS3Uri(uri, "s3", rest);
  // It keeps its scheme, by which other engines choose how to reach a path in a manifest.
  if (scheme == "oss") return NormalizeS3Uri(uri, scheme, rest);
  return Unsupported("the scheme {} of {} is not supported; use a folder or s3://BUCKET/PATH",
                     Quote(scheme), Quote(uri));
}

std::string ToUri(std::string_view path) {
  return (path.starts_with('/') ? "file:" : "") + std::string(path);
}

bool IsLocal(std::string_view path) {
  const std::string_view scheme = SchemeOf(path);
  return scheme.empty() || absl::EqualsIgnoreCase(scheme, "file");
}

std::string_view BaseName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string_view ParentOf(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return {};
  if (slash == 0) return path.substr(0, 1);
  const std::string_view parent = path.substr(0, slash);
  return !SchemeOf(path).empty() && parent.ends_with(":/") ? path : parent;
}

bool IsWithin(std::string_view path, std::string_view directory) {
  return path.starts_with(directory) &&
         (path.size() == directory.size() || directory == "/" || path[directory.size()] == '/');
}

}  // namespace tarn
