#include "text/time_zone.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>
#include <optional>

#include "util/text.h"

namespace tarn {
namespace {

// Where the ORC library looks too.
std::string ZoneDirectory() {
  if (const char* chosen = std::getenv("TZDIR")) return chosen;
  const char* conda = std::getenv("CONDA_PREFIX");
  return Format("{}/share/zoneinfo", conda != nullptr ? conda : "/usr");
}

// From each name in the database to its zone's own. Some systems have no files for the others.
const std::map<std::string, std::string, std::less<>>& ZoneNames() {
  static const auto* const kNames = [] {
    auto* names = new std::map<std::string, std::string, std::less<>>;
    std::ifstream list(ZoneDirectory() + "/tzdata.zi");
    for (std::string line; std::getline(list, line);) {
      const std::vector<std::string> words = absl::StrSplit(line, ' ');
      if (words.size() > 2 && words[0] == "Z") names->emplace(words[1], words[1]);
      if (words.size() > 2 && words[0] == "L") names->emplace(words[2], words[1]);
    }
    return names;
  }();
  return *kNames;
}

// The name may come from a file, and must not lead out of the database. An environment that has no
// database of its own uses the system's.
std::optional<absl::TimeZone> LoadZone(std::string_view name) {
  const bool plain = !name.empty() && name[0] != '/' && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || c == '/' || c == '_' || c == '+' || c == '-';
  });
  absl::TimeZone zone;
  if (plain && (absl::LoadTimeZone(Format("{}/{}", ZoneDirectory(), name), &zone) ||
                absl::LoadTimeZone(name, &zone))) {
    return zone;
  }
  return std::nullopt;
}

}  // namespace

Result<absl::TimeZone> ParseTimeZone(std::string_view name) {
  if (name == "UTC" || name == "GMT" || name == "Etc/UTC") return absl::UTCTimeZone();
  std::string offset(absl::StripPrefix(absl::StripPrefix(name, "UTC"), "GMT"));
  if (offset.size() == 2 || offset.find(':') == 2) offset.insert(1, "0");
  // Midnight at the offset is that much before midnight in UTC.
  absl::Time midnight;
  if (absl::ParseTime("%Ez", offset, &midnight, nullptr)) {
    return absl::FixedTimeZone(static_cast<int>(-absl::ToUnixSeconds(midnight)));
  }
  std::optional<absl::TimeZone> zone = LoadZone(name);
  if (!zone && ZoneNames().contains(name)) zone = LoadZone(ZoneNames().find(name)->second);
  if (zone) return *zone;
  return Invalid("{} is not a time zone in {}, such as Asia/Shanghai, nor like GMT+08:00",
                 Quote(name), ZoneDirectory());
}

Result<std::vector<absl::TimeZone>> AllTimeZones() {
  if (ZoneNames().empty()) return Unsupported("{}/tzdata.zi is missing", ZoneDirectory());
  std::vector<absl::TimeZone> zones;
  for (const auto& [name, own_name] : ZoneNames()) {
    const std::optional<absl::TimeZone> zone = name == own_name ? LoadZone(name) : std::nullopt;
    if (zone) zones.push_back(*zone);
  }
  return zones;
}

}  // namespace tarn
