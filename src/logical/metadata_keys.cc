#include "logical/metadata_keys.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "util/text.h"

namespace tarn::logical {
namespace {

constexpr std::string_view kColumnPrefix = "__column_";

std::string ToBase64(std::string_view name) {
  std::string text = absl::Base64Escape(name);
  while (text.ends_with('=')) text.pop_back();
  return text;
}

// Only the spelling that ToBase64() gives, so that a name has one key.
std::optional<std::string> FromBase64(std::string_view text) {
  std::string name;
  if (!absl::Base64Unescape(text, &name) || ToBase64(name) != text) return std::nullopt;
  return name;
}

}  // namespace

std::string IdKey(std::string_view prefix, int64_t id) { return absl::StrCat(prefix, id); }

std::optional<int64_t> ParseIdKey(std::string_view prefix, std::string_view key) {
  if (!absl::ConsumePrefix(&key, prefix)) return std::nullopt;
  const std::optional<int64_t> id = ParseInt(key);
  return id && *id >= 0 && absl::StrCat(*id) == key ? id : std::nullopt;
}

std::string NameKey(std::string_view name) { return absl::StrCat(kNamePrefix, ToBase64(name)); }

std::optional<std::string> ParseNameKey(std::string_view key) {
  return absl::ConsumePrefix(&key, kNamePrefix) ? FromBase64(key) : std::nullopt;
}

std::string ColumnKey::Prefix(int64_t table) { return absl::StrCat(kColumnPrefix, table, "_"); }

std::optional<ColumnKey> ColumnKey::Parse(std::string_view key) {
  const size_t last = key.rfind('_');
  if (last == std::string_view::npos) return std::nullopt;
  const std::optional<int64_t> table = ParseIdKey(kColumnPrefix, key.substr(0, last));
  std::optional<std::string> name = FromBase64(key.substr(last + 1));
  if (!table || !name) return std::nullopt;
  return ColumnKey{*table, *std::move(name)};
}

std::string ColumnKey::ToString() const { return Prefix(table) + ToBase64(name); }

}  // namespace tarn::logical
