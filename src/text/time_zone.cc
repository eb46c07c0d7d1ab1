#include "text/time_zone.h"

#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "util/text.h"

namespace tarn {

Result<absl::TimeZone> ParseTimeZone(std::string_view name) {
  std::string offset(absl::StripPrefix(absl::StripPrefix(name, "UTC"), "GMT"));
  if (offset.size() == 2 || offset.find(':') == 2) offset.insert(1, "0");
  // Midnight at the offset is that much before midnight in UTC.
  absl::Time midnight;
  if (absl::ParseTime("%Ez", offset, &midnight, nullptr)) {
    return absl::FixedTimeZone(static_cast<int>(-absl::ToUnixSeconds(midnight)));
  }
  absl::TimeZone zone;
  const bool is_path =
      name.starts_with('/') || absl::StrContains(name, '.') || absl::StrContains(name, ':');
  if (!is_path && absl::LoadTimeZone(name, &zone)) return zone;
  return Invalid("{} is not a time zone, such as Asia/Shanghai or GMT+08:00", Quote(name));
}

}  // namespace tarn
