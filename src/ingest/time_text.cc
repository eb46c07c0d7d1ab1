#include "ingest/time_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <array>
#include <chrono>

namespace tarn::ingest {
namespace {

constexpr int64_t kNanosPerSecond = 1'000'000'000;

// Each call takes what it names from the front of the text, if it is there.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  bool done() const { return rest_.empty(); }

  bool Take(char letter) {
    if (!rest_.starts_with(letter)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  bool Take(std::string_view word) {
    if (!absl::StartsWithIgnoreCase(rest_, word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  // The letter taken, or 0.
  char TakeAny(std::string_view letters) {
    for (const char letter : letters) {
      if (Take(letter)) return letter;
    }
    return 0;
  }

  // How many digits were taken.
  size_t TakeNumber(size_t most, int32_t& value) {
    size_t count = 0;
    for (value = 0; count < most && count < rest_.size() && absl::ascii_isdigit(rest_[count]);) {
      value = (value * 10) + (rest_[count++] - '0');
    }
    rest_.remove_prefix(count);
    return count;
  }

  bool TakeMonthName(int32_t& month) {
    static constexpr std::array<std::string_view, 12> kNames = {
        "january", "february", "march",     "april",   "may",      "june",
        "july",    "august",   "september", "october", "november", "december"};
    if (rest_.empty() || !absl::ascii_isalpha(rest_[0])) return false;
    for (month = 1; month <= 12; ++month) {
      const std::string_view name = kNames[month - 1];
      if (absl::ascii_tolower(rest_[0]) != name[0]) continue;
      if (Take(name) || (month == 9 && Take("sept")) || Take(name.substr(0, 3))) return true;
    }
    return false;
  }

 private:
  std::string_view rest_;
};

bool TakeYear(Cursor& cursor, MomentText& moment) {
  const size_t digits = cursor.TakeNumber(4, moment.year);
  moment.short_year = digits == 2;
  if (moment.short_year) moment.year += moment.year < 69 ? 2000 : 1900;  // As POSIX has it.
  return digits == 2 || digits == 4;
}

bool TakeDate(Cursor& cursor, MomentText& moment) {
  if (cursor.TakeMonthName(moment.month)) {
    cursor.Take('.');
    if (!cursor.Take(' ') || cursor.TakeNumber(2, moment.day) == 0) return false;
    cursor.Take(',');
    return cursor.Take(' ') && TakeYear(cursor, moment);
  }
  int32_t first = 0;
  const size_t digits = cursor.TakeNumber(4, first);
  const char mark = cursor.TakeAny("-/. ");
  if (digits == 0 || digits == 3 || mark == 0) return false;
  if (digits == 4) {
    moment.year = first;
    const size_t month_digits = cursor.TakeNumber(2, moment.month);
    if (mark == ' ' || month_digits == 0 || !cursor.Take(mark)) return false;
    const size_t day_digits = cursor.TakeNumber(2, moment.day);
    const bool padded = month_digits == 2 && day_digits == 2;
    moment.iso = mark == '-' && padded;
    return day_digits > 0 && (padded || mark != '.');  // 2024.1.2 is a version.
  }
  if (cursor.TakeMonthName(moment.month)) {
    moment.day = first;
  } else {
    moment.month = first;
    moment.order_open = true;
    if (mark == ' ' || cursor.TakeNumber(2, moment.day) == 0) return false;
  }
  return cursor.Take(mark) && TakeYear(cursor, moment);
}

std::optional<TimeOfDay> TakeTime(Cursor& cursor) {
  int32_t hour = 0;
  int32_t minute = 0;
  int32_t second = 0;
  TimeOfDay time;
  if (cursor.TakeNumber(2, hour) == 0 || !cursor.Take(':') || cursor.TakeNumber(2, minute) != 2) {
    return std::nullopt;
  }
  time.has_seconds = cursor.Take(':');
  if (time.has_seconds && cursor.TakeNumber(2, second) != 2) return std::nullopt;
  if (time.has_seconds && cursor.TakeAny(".,") != 0) {
    int32_t fraction = 0;
    time.fraction_digits = static_cast<int32_t>(cursor.TakeNumber(9, fraction));
    if (time.fraction_digits == 0) return std::nullopt;
    time.nanos = fraction;
    for (int32_t i = time.fraction_digits; i < 9; ++i) time.nanos *= 10;
    for (; time.fraction_digits > 0 && fraction % 10 == 0; fraction /= 10) --time.fraction_digits;
  }
  if (Cursor ahead = cursor; !ahead.done()) {
    if (!ahead.Take(' ')) ahead.Take("\u202F");
    const bool afternoon = ahead.Take("pm");
    if (afternoon || ahead.Take("am")) {
      if (hour < 1 || hour > 12) return std::nullopt;
      hour = (hour % 12) + (afternoon ? 12 : 0);
      cursor = ahead;
    }
  }
  if (hour > 23 || minute > 59 || second > 59) return std::nullopt;
  time.nanos += ((hour * 3600) + (minute * 60) + second) * kNanosPerSecond;
  return time;
}

std::optional<int32_t> TakeOffset(Cursor& cursor) {
  cursor.Take(' ');
  if (cursor.TakeAny("Zz") != 0 || cursor.Take("utc") || cursor.Take("gmt")) return 0;
  const char sign = cursor.TakeAny("+-");
  int32_t hours = 0;
  int32_t minutes = 0;
  if (sign == 0 || cursor.TakeNumber(2, hours) != 2 || hours > 18) return std::nullopt;
  if (!cursor.done()) {
    cursor.Take(':');
    if (cursor.TakeNumber(2, minutes) != 2 || minutes > 59) return std::nullopt;
  }
  return (sign == '-' ? -60 : 60) * ((hours * 60) + minutes);
}

}  // namespace

std::optional<TimeOfDay> ScanTimeOfDay(std::string_view text) {
  Cursor cursor(text);
  const std::optional<TimeOfDay> time = TakeTime(cursor);
  return cursor.done() ? time : std::nullopt;
}

std::optional<int32_t> MomentText::Days(DateOrder order) const {
  if (order_open && order == DateOrder::kUnknown && month != day) return std::nullopt;
  const bool swapped = order_open && order == DateOrder::kDayFirst;
  const std::chrono::year_month_day date{std::chrono::year(year),
                                         std::chrono::month(swapped ? day : month),
                                         std::chrono::day(swapped ? month : day)};
  if (!date.ok()) return std::nullopt;
  return static_cast<int32_t>(std::chrono::sys_days(date).time_since_epoch().count());
}

std::optional<MomentText> ScanMoment(std::string_view text) {
  Cursor cursor(text);
  MomentText moment;
  if (text.size() < 6 || !TakeDate(cursor, moment)) return std::nullopt;
  if (cursor.done()) return moment;
  cursor.Take(',');
  if (cursor.TakeAny("T t") == 0) return std::nullopt;
  moment.time = TakeTime(cursor);
  if (!moment.time) return std::nullopt;
  if (cursor.done()) return moment;
  moment.offset_seconds = TakeOffset(cursor);
  if (!moment.offset_seconds || !cursor.done()) return std::nullopt;
  return moment;
}

}  // namespace tarn::ingest
