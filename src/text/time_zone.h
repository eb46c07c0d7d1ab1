// Time zones by the names that Java takes.
#pragma once

#include <absl/time/time.h>

#include <string_view>
#include <vector>

#include "util/status.h"

namespace tarn {

/// A name such as Asia/Shanghai, or an offset such as GMT+08:00, UTC-7 or +0530.
Result<absl::TimeZone> ParseTimeZone(std::string_view name);

/// Each zone in this machine's database, once. kUnsupported if that has no list of them.
Result<std::vector<absl::TimeZone>> AllTimeZones();

}  // namespace tarn
