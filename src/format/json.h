// Strict reading of metadata in JSON. Slow to compile: include it from few source files.
#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "util/status.h"

namespace tarn {

using Json = nlohmann::ordered_json;

/// kCorrupt unless `text` is JSON of a sane depth.
Result<Json> ParseJson(std::string_view text);

/// Indented. Bytes that are not UTF-8 become U+FFFD.
std::string PrintJson(const Json& json);
/// The same without any white space.
std::string CompactJson(const Json& json);

/// Reads an object's members, and keeps the first that is missing or of the wrong type as status().
class JsonFields {
 public:
  explicit JsonFields(const Json& object) : object_(object) {}

  const Status& status() const { return status_; }

  /// Null if the member is absent or null.
  const Json* Find(const char* key) const;

  template <typename T>
  void Required(const char* key, T& value) {
    const Json* member = Find(key);
    if (member == nullptr) {
      status_ &= Corrupt("\"{}\" is missing", key);
    } else if (!Convert(*member, value)) {
      status_ &= Corrupt("\"{}\" has the wrong type", key);
    }
  }

  /// Leaves `value` alone if the member is absent or null.
  template <typename T>
  void Optional(const char* key, T& value) {
    if (Find(key) != nullptr) Required(key, value);
  }

 private:
  static bool Convert(const Json& json, int64_t& value);
  static bool Convert(const Json& json, int32_t& value);
  static bool Convert(const Json& json, std::string& value);
  static bool Convert(const Json& json, std::vector<std::string>& values);
  static bool Convert(const Json& json, std::map<std::string, std::string>& values);
  static bool Convert(const Json& json, const Json*& value);

  template <typename T>
  static bool Convert(const Json& json, std::optional<T>& value) {
    return Convert(json, value.emplace());
  }

  const Json& object_;
  Status status_;
};

}  // namespace tarn
