// Time zones as java.util.TimeZone has them, which is how Java's ORC writer applies them.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "util/status.h"

namespace tarn {

/// The zone that a JVM was in, or all that it may have been in. Instants and offsets are in
/// seconds. For one thread at a time; a copy is independent.
class JavaZones {
 public:
  struct Sample {
    int64_t instant = 0;
    int64_t offset = 0;
  };

  /// `name` is as for ParseTimeZone().
  static Result<JavaZones> Named(std::string_view name);

  /// Every zone that had these offsets. There is at least one sample.
  static Result<JavaZones> Fitting(std::span<const Sample> samples);

  /// Nothing if the zones differ at that instant.
  std::optional<int64_t> OffsetAt(int64_t instant);

 private:
  std::optional<int64_t> CommonOffset(int64_t instant) const;

  std::optional<int64_t> fixed_;
  std::vector<absl::TimeZone> zones_;
  absl::flat_hash_map<int64_t, std::optional<int64_t>> offset_of_day_;  // If one holds all day.
};

}  // namespace tarn
