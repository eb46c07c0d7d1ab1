#include "format/java_zones.h"

#include <algorithm>

#include "text/time_zone.h"

namespace tarn {
namespace {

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
  ARROW_ASSIGN_OR_RAISE(const absl::TimeZone zone, ParseTimeZone(name));
  JavaZones named;
  absl::TimeZone::CivilTransition first;
  if (zone.NextTransition(absl::InfinitePast(), &first)) {
    named.zones_ = {zone};
  } else {
    named.fixed_ = JavaOffset(zone, 0);
  }
  return named;
}

Result<JavaZones> JavaZones::Fitting(std::span<const Sample> samples) {
  ARROW_ASSIGN_OR_RAISE(const std::vector<absl::TimeZone> all, AllTimeZones());
  JavaZones fitting;
  if (std::ranges::count(samples, samples[0].offset, &Sample::offset) == std::ssize(samples)) {
    fitting.fixed_ = samples[0].offset;
  }
  for (const absl::TimeZone& zone : all) {
    const auto fits = [&](const Sample& it) { return JavaOffset(zone, it.instant) == it.offset; };
    if (std::ranges::all_of(samples, fits)) fitting.zones_.push_back(zone);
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
