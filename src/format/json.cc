#include "format/json.h"

#include <algorithm>

namespace tarn {
namespace {

// Copying a JSON value recurses, and so do the readers of types.
constexpr int kMaxJsonDepth = 256;

bool IsTooDeep(std::string_view text) {
  int64_t depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size() && depth <= kMaxJsonDepth; ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted && (c == '[' || c == '{')) ++depth;
    if (!quoted && (c == ']' || c == '}')) --depth;
  }
  return depth > kMaxJsonDepth;
}

}  // namespace

Result<Json> ParseJson(std::string_view text) {
  if (IsTooDeep(text)) return Corrupt("the JSON nests more than {} deep", kMaxJsonDepth);
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (json.is_discarded()) return Corrupt("not valid JSON");
  return Result<Json>(std::move(json));
}

std::string PrintJson(const Json& json) {
  return json.dump(2, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

std::string CompactJson(const Json& json) {
  return json.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

const Json* JsonFields::Find(const char* key) const {
  const auto member = object_.find(key);
  return member == object_.end() || member->is_null() ? nullptr : &*member;
}

bool JsonFields::Convert(const Json& json, int64_t& value) {
  if (!json.is_number_integer()) return false;
  value = json.get<int64_t>();
  return value >= 0 || !json.is_number_unsigned();
}

bool JsonFields::Convert(const Json& json, int32_t& value) {
  int64_t wide = 0;
  if (!Convert(json, wide)) return false;
  value = static_cast<int32_t>(wide);
  return value == wide;
}

bool JsonFields::Convert(const Json& json, std::string& value) {
  if (!json.is_string()) return false;
  value = json.get_ref<const std::string&>();
  return true;
}

bool JsonFields::Convert(const Json& json, std::vector<std::string>& values) {
  return json.is_array() && std::all_of(json.begin(), json.end(), [&](const Json& item) {
           return Convert(item, values.emplace_back());
         });
}

bool JsonFields::Convert(const Json& json, std::map<std::string, std::string>& values) {
  if (!json.is_object()) return false;
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    if (item.is_structured()) return false;
    // Java reads a bare number or boolean as its text.
    if (!item.is_null() && !Convert(item, values[key])) values[key] = item.dump();
  }
  return true;
}

bool JsonFields::Convert(const Json& json, const Json*& value) {
  value = &json;
  return true;
}

}  // namespace tarn
