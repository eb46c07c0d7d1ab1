// The periods that `tag.automatic-creation` tags, and the names that Java gives them.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>

#include "format/snapshot.h"
#include "table/schema/options.h"

namespace tarn {

/// `sink.process-time-zone`, or as in Java this process's own.
Result<absl::TimeZone> ZoneOfProcessTime(const Options& options);

/// Its times are those of the wall clock in the tags' zone, in milliseconds from 1970. Immutable.
class TagPeriods {
 public:
  /// Nothing if the table has no tags for periods.
  static Result<std::optional<TagPeriods>> Of(const Options& options);

  /// Nothing if periods go by watermarks, and there is none.
  std::optional<int64_t> TimeOf(const Snapshot& snapshot) const;
  std::optional<int64_t> TimeWhenIdle(int64_t now_ms) const;

  /// Whether the period and the delay after it are over. With no period, any time will do.
  bool HasEnded(std::optional<int64_t> start, std::optional<int64_t> time) const;
  /// The start of the last period for which that is so.
  int64_t LastEnded(int64_t time) const;
  int64_t After(int64_t start) const { return start + period_ms_; }

  std::string NameOf(int64_t start) const;
  /// Nothing if the name is not that of a period.
  std::optional<int64_t> StartOfTag(const std::string& name) const;

 private:
  int64_t WallTime(int64_t time_ms) const;

  bool by_watermark_ = false;
  absl::TimeZone zone_;
  int64_t period_ms_ = 0;
  int64_t delay_ms_ = 0;
  std::string format_;  // For absl::FormatTime().
};

}  // namespace tarn
