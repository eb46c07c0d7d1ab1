// The ways that people write dates and times.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "ingest/settings.h"

namespace tarn::ingest {

struct TimeOfDay {
  int64_t nanos = 0;            ///< Since midnight.
  int32_t fraction_digits = 0;  ///< Without trailing zeros.
  bool has_seconds = false;
};

/// "10:30", "10:30:05.25" or "1:30 PM".
std::optional<TimeOfDay> ScanTimeOfDay(std::string_view text);

/// A date, perhaps with a time.
struct MomentText {
  /// Days since 1970, unless there is no such date or `order` does not settle which it is.
  std::optional<int32_t> Days(DateOrder order) const;

  int32_t year = 0;
  int32_t month = 0;  ///< With `order_open`, just the number before `day`.
  int32_t day = 0;
  bool order_open = false;  ///< As in 01/02/2024.
  bool short_year = false;  ///< As in 01/02/24, which may be no date at all.
  bool iso = false;
  std::optional<TimeOfDay> time;
  std::optional<int32_t> offset_seconds;
};

/// 2024-01-31, 2024/1/31, 31.01.2024, 1/31/2024, 31 Jan 2024 or January 31, 2024; then perhaps a
/// time, and Z, UTC or an offset.
std::optional<MomentText> ScanMoment(std::string_view text);

}  // namespace tarn::ingest
