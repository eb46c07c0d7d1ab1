#include "services/tag_periods.h"

#include <chrono>
#include <utility>

#include "text/time_zone.h"

namespace tarn {
namespace {

Result<absl::TimeZone> ZoneIn(const Options& options, std::string_view name) {
  return At(Format("option {}", name), ParseTimeZone(options.Text(name)));
}

std::pair<std::chrono::milliseconds, std::string> LengthAndFormatOfPeriods(const Options& options) {
  using std::chrono::hours;
  constexpr const char* kLength = "tag.creation-period-duration";
  if (options.Has(kLength)) return {options.Duration(kLength), "%E4Y%m%d%H%M"};
  const std::string& period = options.Text("tag.creation-period");
  if (period == "two-hours") return {hours(2), "%E4Y-%m-%d %H"};
  const std::string& style = options.Text("tag.period-formatter");
  const std::string date = style == "with_dashes" ? "%E4Y-%m-%d" : "%E4Y%m%d";
  if (period == "daily") return {hours(24), date};
  return {hours(1), date + (style == "without_dashes_and_spaces" ? "%H" : " %H")};
}

}  // namespace

Result<absl::TimeZone> ZoneOfProcessTime(const Options& options) {
  constexpr const char* kOption = "sink.process-time-zone";
  return options.Has(kOption) ? ZoneIn(options, kOption) : absl::LocalTimeZone();
}

Result<std::optional<TagPeriods>> TagPeriods::Of(const Options& options) {
  const std::string& mode = options.Text("tag.automatic-creation");
  if (mode != "process-time" && mode != "watermark") return std::nullopt;
  TagPeriods periods;
  periods.by_watermark_ = mode == "watermark";
  ARROW_ASSIGN_OR_RAISE(periods.zone_, periods.by_watermark_
                                           ? ZoneIn(options, "sink.watermark-time-zone")
                                           : ZoneOfProcessTime(options));
  auto [length, format] = LengthAndFormatOfPeriods(options);
  periods.period_ms_ = length.count();
  periods.format_ = std::move(format);
  periods.delay_ms_ = options.Duration("tag.creation-delay").count();
  if (length % std::chrono::minutes(1) != length.zero() || length > std::chrono::years(1000)) {
    return Invalid("tag.creation-period-duration must be whole minutes, which tags are named by");
  }
  if (periods.delay_ms_ < periods.period_ms_) return periods;
  return Invalid("tag.creation-delay must be shorter than a period");
}

int64_t TagPeriods::WallTime(int64_t time_ms) const {
  return time_ms + (int64_t{1000} * zone_.At(absl::FromUnixMillis(time_ms)).offset);
}

std::optional<int64_t> TagPeriods::TimeOf(const Snapshot& snapshot) const {
  if (!by_watermark_) return WallTime(snapshot.time_ms);
  // Flink's least and greatest watermarks stand for the start and the end of its input.
  constexpr int64_t kYear10000Ms = 253'402'300'800'000;
  const int64_t watermark = snapshot.watermark.value_or(-1);
  if (watermark < 0 || watermark >= kYear10000Ms) return std::nullopt;
  return WallTime(watermark);
}

std::optional<int64_t> TagPeriods::TimeWhenIdle(int64_t now_ms) const {
  return by_watermark_ ? std::nullopt : std::optional(WallTime(now_ms));
}

bool TagPeriods::HasEnded(std::optional<int64_t> start, std::optional<int64_t> time) const {
  return time && (!start || *time - delay_ms_ >= After(*start));
}

int64_t TagPeriods::LastEnded(int64_t time) const {
  return (((time - delay_ms_) / period_ms_) - 1) * period_ms_;
}

std::string TagPeriods::NameOf(int64_t start) const {
  return absl::FormatTime(format_, absl::FromUnixMillis(start), absl::UTCTimeZone());
}

std::optional<int64_t> TagPeriods::StartOfTag(const std::string& name) const {
  absl::Time start;
  if (!absl::ParseTime(format_, name, &start, nullptr)) return std::nullopt;
  const int64_t start_ms = absl::ToUnixMillis(start);
  return NameOf(start_ms) == name ? std::optional(start_ms) : std::nullopt;
}

}  // namespace tarn
