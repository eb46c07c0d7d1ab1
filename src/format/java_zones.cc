#include "format/java_zones.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <map>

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

// The name may come from a file, and must not lead out of the database.
std::optional<absl::TimeZone> LoadZone(std::string_view name) {
  const bool plain = std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || c == '/' || c == '_' || c == '+' || c == '-';
  });
  absl::TimeZone zone;
  if (plain && absl::LoadTimeZone(Format("{}/{}", ZoneDirectory(), name), &zone)) return zone;
  return std::nullopt;
}

// Of UTC, GMT, GMT+8 or GMT-03:30.
std::optional<int64_t> FixedOffsetOf(std::string_view name) {
  if (name == "UTC" || name == "GMT" || name == "Etc/UTC") return 0;
  const bool is_behind = absl::ConsumePrefix(&name, "GMT-");
  if (!is_behind && !absl::ConsumePrefix(&name, "GMT+")) return std::nullopt;
  const size_t colon = name.find(':');
  const int64_t hours = ParseInt(name.substr(0, colon)).value_or(-1);
  const int64_t minutes = colon == name.npos ? 0 : ParseInt(name.substr(colon + 1)).value_or(-1);
  if (hours < 0 || hours > 23 || minutes < 0 || minutes > 59) return std::nullopt;
  return ((hours * 60) + minutes) * (is_behind ? -60 : 60);
}

int64_t JavaOffset(const absl::TimeZone& zone, int64_t instant) {
  const auto at = [&](int64_t seconds) { return zone.At(absl::FromUnixSeconds(seconds)).offset; };
  constexpr int64_t k1900 = -2'208'988'800;
  constexpr int64_t kJanuary2037 = 2'114'380'800;
  constexpr int64_t kJuly2037 = 2'130'019'200;
  // For the time before 1900 Java has no history, and takes the zone's last standard time.
  return instant >= k1900 ? at(instant) : std::min(at(kJanuary2037), at(kJuly2037));
}

}  // namespace

Result<JavaZones> JavaZones::Named(std::string_view name) {
  JavaZones named;
  named.fixed_ = FixedOffsetOf(name);
  if (named.fixed_) return named;
  std::optional<absl::TimeZone> zone = LoadZone(name);
  if (!zone && ZoneNames().contains(name)) zone = LoadZone(ZoneNames().find(name)->second);
  if (!zone) {
    return Unsupported("the time zone {} is neither in {} nor like GMT+08:00", Quote(name),
                       ZoneDirectory());
  }
  named.zones_ = {*zone};
  return named;
}

Result<JavaZones> JavaZones::Fitting(std::span<const Sample> samples) {
  if (ZoneNames().empty()) return Unsupported("{}/tzdata.zi is missing", ZoneDirectory());
  JavaZones fitting;
  if (std::ranges::count(samples, samples[0].offset, &Sample::offset) == std::ssize(samples)) {
    fitting.fixed_ = samples[0].offset;
  }
  for (const auto& [name, own_name] : ZoneNames()) {
    const std::optional<absl::TimeZone> zone = name == own_name ? LoadZone(name) : std::nullopt;
    if (zone && std::ranges::all_of(samples, [&](const Sample& sample) {
          return JavaOffset(*zone, sample.instant) == sample.offset;
        })) {
      fitting.zones_.push_back(*zone);
    }
  }
  return fitting;
}

std::optional<int64_t> JavaZones::OffsetAt(int64_t instant) {
  if (zones_.empty()) return fixed_;
  constexpr int kDayBits = 16;  // 18 hours, in which no zone changes and changes back.
  constexpr size_t kMostDays = 1 << 16;
  if (offset_of_day_.size() > kMostDays) offset_of_day_.clear();
  const auto [day, is_new] = offset_of_day_.try_emplace(instant >> kDayBits);
  if (is_new) {
    const std::optional<int64_t> first = CommonOffset(day->first << kDayBits);
    if (first == CommonOffset(instant | ((1 << kDayBits) - 1))) day->second = first;
  }
  return day->second ? day->second : CommonOffset(instant);
}

std::optional<int64_t> JavaZones::CommonOffset(int64_t instant) const {
  const int64_t offset = fixed_ ? *fixed_ : JavaOffset(zones_[0], instant);
  for (const absl::TimeZone& zone : zones_) {
    if (JavaOffset(zone, instant) != offset) return std::nullopt;
  }
  return offset;
}

}  // namespace tarn
