// The spelling of locations. A normal path is `/absolute/path` or `s3://bucket/key`, with no
// escaping, no empty segment and no slash at the end.
#pragma once

#include <string>
#include <string_view>

#include "util/status.h"

namespace tarn {

/// The normal path for a relative or absolute path, a `file:` URI as Java writes it (unescaped),
/// or an `s3://` or `s3a://` URI. Other schemes are kUnsupported, by name.
Result<std::string> NormalizeLocation(std::string_view uri);

/// A normal path as other engines expect it in a manifest: a local one gets `file:`.
std::string ToUri(std::string_view path);

/// Whether `path` has no scheme, or `file:`.
bool IsLocal(std::string_view path);

/// What follows the last slash.
std::string_view BaseName(std::string_view path);

/// What precedes the last slash. The parent of `/` and of `s3://bucket` is itself.
std::string_view ParentOf(std::string_view path);

/// Whether `path` is `directory` or lies at any depth below it. Both are normal.
bool IsWithin(std::string_view path, std::string_view directory);

}  // namespace tarn
