// The keys of the metadata table. Names are in standard base64 without padding.
//
//   __region_<id>           no value: the logical table exists
//   __column_<id>_<name>    a column's metadata
//   __name_<name>           the table's id; put again by every change to the table
//   __options_<id>          options and retired slots, if any; id 0 holds the defaults
//   __dropped_<id>          no value: the table's rows are still to be removed
//   __next_id               the id of the next table
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tarn::logical {

inline constexpr std::string_view kRegionPrefix = "__region_";
inline constexpr std::string_view kNamePrefix = "__name_";
inline constexpr std::string_view kOptionsPrefix = "__options_";
inline constexpr std::string_view kDroppedPrefix = "__dropped_";
inline constexpr std::string_view kNextIdKey = "__next_id";

/// A key that is one of the prefixes above and an id.
std::string IdKey(std::string_view prefix, int64_t id);
std::optional<int64_t> ParseIdKey(std::string_view prefix, std::string_view key);

std::string NameKey(std::string_view name);
std::optional<std::string> ParseNameKey(std::string_view key);

struct ColumnKey {
  int64_t table = 0;
  std::string name;

  /// What the keys of one table's columns start with, and no other key does.
  static std::string Prefix(int64_t table);
  static std::optional<ColumnKey> Parse(std::string_view key);
  std::string ToString() const;

  bool operator==(const ColumnKey& other) const = default;
};

}  // namespace tarn::logical
