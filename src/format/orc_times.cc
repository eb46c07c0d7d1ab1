#include "format/orc_times.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "format/data_file_parts.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr std::string_view kZoneRemedy = "set tarn.orc.time-zone to the zone of the writer's JVM";

void CollectLocalColumns(const orc::Type& type, std::set<uint64_t>& ids) {
  if (type.getKind() == orc::TIMESTAMP) ids.insert(type.getColumnId());
  for (uint64_t i = 0; i < type.getSubtypeCount(); ++i) {
    CollectLocalColumns(*type.getSubtype(i), ids);
  }
}

uint64_t TakeProtobufVarint(std::span<char>& bytes) {
  uint64_t value = 0;
  for (int shift = 0; !bytes.empty() && shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes = bytes.subspan(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) break;
  }
  return value;
}

// Changes the kind at each place in a protobuf message that `path`, of field numbers, leads to.
bool ChangeKinds(std::span<char> message, std::span<const uint64_t> path) {
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };
  while (!message.empty()) {
    const uint64_t tag = TakeProtobufVarint(message);
    const bool on_path = tag / 8 == path.front();
    uint64_t size = tag % 8 == kFixed64 ? 8 : 4;
    if (tag % 8 == kVarint) {
      if (on_path && path.size() == 1 && !message.empty() && message[0] == orc::TIMESTAMP) {
        message[0] = orc::TIMESTAMP_INSTANT;
      }
      TakeProtobufVarint(message);
      continue;
    }
    if (tag % 8 == kSized) size = TakeProtobufVarint(message);
    if (size > message.size()) return false;
    if (on_path && path.size() > 1 && !ChangeKinds(message.first(size), path.subspan(1))) {
      return false;
    }
    message = message.subspan(size);
  }
  return true;
}

// Empty if the stripes name none.
Result<std::string> NamedZone(const orc::Reader& file) {
  std::string name;
  for (uint64_t i = 0; i < file.getNumberOfStripes(); ++i) {
    const std::string before = std::exchange(name, file.getStripe(i)->getWriterTimezone());
    if (i > 0 && name != before) {
      return Unsupported("it was written in two time zones, {} and {}", Quote(before), Quote(name));
    }
  }
  return name;
}

// Before 1900 the two sides may use different calendars.
std::vector<JavaZones::Sample> SamplesOf(const orc::Reader& file, const ZonedTimestamps& zoned) {
  constexpr int64_t k1900Ms = -2'208'988'800'000;
  std::vector<JavaZones::Sample> samples;
  const orc::Type& row = file.getType();
  for (uint64_t i = 0; i < row.getSubtypeCount(); ++i) {
    const auto bounds = zoned.bounds_ms.find(row.getFieldName(i));
    if (bounds == zoned.bounds_ms.end()) continue;
    const auto statistics = file.getColumnStatistics(row.getSubtype(i)->getColumnId());
    const auto* times = dynamic_cast<const orc::TimestampColumnStatistics*>(statistics.get());
    if (times == nullptr || !times->hasMinimum() || !times->hasMaximum()) continue;
    for (const auto& [stored_ms, true_ms] : {std::pair(times->getMinimum(), bounds->second.first),
                                             {times->getMaximum(), bounds->second.second}}) {
      if (std::min(stored_ms, true_ms) < k1900Ms || std::max(stored_ms, true_ms) > INT64_MAX / 2) {
        continue;
      }
      const auto seconds = [](int64_t ms) { return absl::ToUnixSeconds(absl::FromUnixMillis(ms)); };
      samples.push_back({seconds(stored_ms), seconds(true_ms - stored_ms + 500)});
    }
  }
  return samples;
}

}  // namespace

OrcTimes::OrcTimes(const orc::Type& stored, ZonedTimestamps zoned) : zoned_(std::move(zoned)) {
  CollectLocalColumns(stored, local_columns_);
}

Result<std::string> OrcTimes::WithInstants(std::string tail) {
  constexpr std::array<uint64_t, 3> kFooterTypesKind = {2, 4, 1};
  if (!ChangeKinds(tail, kFooterTypesKind)) return Corrupt("its footer has strange fields");
  return tail;
}

bool OrcTimes::NeedsZone(const orc::Type& column) const {
  if (column.getKind() == orc::TIMESTAMP_INSTANT) {
    return zoned_.legacy || local_columns_.contains(column.getColumnId());
  }
  for (uint64_t i = 0; i < column.getSubtypeCount(); ++i) {
    if (NeedsZone(*column.getSubtype(i))) return true;
  }
  return false;
}

Result<JavaZones> OrcTimes::FindZone(const orc::Reader& file) const {
  ARROW_ASSIGN_OR_RAISE(const std::string name, NamedZone(file));
  if (!name.empty()) {
    Result<JavaZones> named = JavaZones::Named(name);
    if (named.ok()) return named;
    if (zoned_.zone.empty()) {
      return Unsupported("{}, and it was written there; install tzdata, or {}",
                         named.status().message(), kZoneRemedy);
    }
  }
  const std::vector<JavaZones::Sample> samples = SamplesOf(file, zoned_);
  if (!zoned_.zone.empty()) {
    ARROW_ASSIGN_OR_RAISE(JavaZones given, At("tarn.orc.time-zone", JavaZones::Named(zoned_.zone)));
    if (std::ranges::all_of(samples, [&](const JavaZones::Sample& sample) {
          return given.OffsetAt(sample.instant) == sample.offset;
        })) {
      return given;
    }
  }
  if (!samples.empty() && !has_local_times()) {
    Result<JavaZones> fitting = JavaZones::Fitting(samples);
    if (fitting.ok()) return fitting;
  }
  return JavaZones();
}

Status OrcTimes::Prepare(const orc::Reader& file, const orc::Type& column) {
  if (zone_ || !NeedsZone(column)) return Status::OK();
  constexpr int64_t k2015 = 1'420'070'400;
  ARROW_ASSIGN_OR_RAISE(zone_, FindZone(file));
  offset_in_2015_ = zone_->OffsetAt(k2015 - zone_->OffsetAt(k2015).value_or(0)).value_or(0);
  return Status::OK();
}

Result<int64_t> OrcTimes::Decode(const orc::Type& column, const Type& type, int64_t seconds,
                                 int64_t nanoseconds) {
  constexpr int64_t kFarthest = INT64_MAX / 2;
  if (seconds < -kFarthest || seconds > kFarthest) return Corrupt("a timestamp is out of range");
  const bool is_local = local_columns_.contains(column.getColumnId());
  if (is_local) {
    // Writers round such times toward 1970. The library undid that by its own idea of 1970.
    const bool is_rounded = nanoseconds >= 1'000'000;
    seconds += (is_rounded && seconds < 0 ? 1 : 0) - offset_in_2015_;
    seconds -= is_rounded && seconds < 0 ? 1 : 0;
  }
  if (!is_local && !zoned_.legacy) return TimestampFromParts(type, seconds, nanoseconds);
  const std::optional<int64_t> offset = zone_ ? zone_->OffsetAt(seconds) : std::nullopt;
  if (offset) return TimestampFromParts(type, seconds + *offset, nanoseconds);
  return Unsupported(
      "its timestamps depend on the time zone in which it was written "
      "(orc.timestamp-ltz.legacy.type), which {}; {}",
      zoned_.zone.empty() ? "it does not name" : "was not " + Quote(zoned_.zone), kZoneRemedy);
}

}  // namespace tarn
