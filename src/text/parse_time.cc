#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <array>
#include <chrono>

#include "text/parse.h"

namespace tarn {
namespace {

// Each call takes what it names from the front of the text, if it is there.
class TimeScanner {
 public:
  explicit TimeScanner(std::string_view text) : rest_(text) {}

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

  std::string_view TakeAllDigits() { return TakeDigits(rest_); }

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

bool TakeYear(TimeScanner& scanner, DateTimeText& date) {
  const size_t digits = scanner.TakeNumber(4, date.year);
  date.short_year = digits == 2;
  if (date.short_year) date.year += date.year < 69 ? 2000 : 1900;  // As POSIX has it.
  return digits == 2 || digits == 4;
}

bool TakeDate(TimeScanner& scanner, DateTimeText& date) {
  if (scanner.TakeMonthName(date.month)) {
    scanner.Take('.');
    if (!scanner.Take(' ') || scanner.TakeNumber(2, date.day) == 0) return false;
    scanner.Take(',');
    return scanner.Take(' ') && TakeYear(scanner, date);
  }
  int32_t first = 0;
  const size_t digits = scanner.TakeNumber(4, first);
  const char mark = scanner.TakeAny("-/. ");
  if (digits == 0 || digits == 3 || mark == 0) return false;
  if (digits == 4) {
    date.year = first;
    const size_t month_digits = scanner.TakeNumber(2, date.month);
    if (mark == ' ' || month_digits == 0 || !scanner.Take(mark)) return false;
    const size_t day_digits = scanner.TakeNumber(2, date.day);
    const bool padded = month_digits == 2 && day_digits == 2;
    date.iso = mark == '-' && padded;
    return day_digits > 0 && (padded || mark != '.');  // 2024.1.2 is a version.
  }
  if (scanner.TakeMonthName(date.month)) {
    date.day = first;
  } else {
    date.month = first;
    date.needs_order = true;
    if (mark == ' ' || scanner.TakeNumber(2, date.day) == 0) return false;
  }
  return scanner.Take(mark) && TakeYear(scanner, date);
}

void TakeFraction(TimeScanner& scanner, TimeText& time) {
  constexpr size_t kNanosecondDigits = 9;
  int32_t fraction = 0;
  const size_t digits = scanner.TakeNumber(kNanosecondDigits, fraction);
  const std::string_view finer = scanner.TakeAllDigits();
  time.nanos = fraction * static_cast<int64_t>(PowerOfTen(kNanosecondDigits - digits));
  time.exact = finer.find_first_not_of('0') == std::string_view::npos;
  time.irregular |= digits == 0 || !finer.empty();
  time.fraction_digits = static_cast<int32_t>(digits);
  for (; time.fraction_digits > 0 && fraction % 10 == 0; fraction /= 10) --time.fraction_digits;
}

bool TakeTime(TimeScanner& scanner, TimeText& time) {
  std::array<int32_t, 3> fields = {};
  do {
    const size_t digits = scanner.TakeNumber(2, fields[time.fields]);
    if (digits == 0) return false;
    time.irregular |= digits == 1 && time.fields > 0;
  } while (++time.fields < 3 && scanner.Take(':'));
  auto [hour, minute, second] = fields;
  time.irregular |= time.fields == 1;
  if (time.fields == 3 && scanner.TakeAny(".,") != 0) TakeFraction(scanner, time);
  if (TimeScanner ahead = scanner; !ahead.done()) {
    if (!ahead.Take(' ')) ahead.Take("\u202F");
    const bool afternoon = ahead.Take("pm");
    if (afternoon || ahead.Take("am")) {
      if (hour < 1 || hour > 12) return false;
      hour = (hour % 12) + (afternoon ? 12 : 0);
      scanner = ahead;
    }
  }
  if (second == 60) {  // A leap second lies just after every other time of its minute.
    time = {.nanos = -1, .fields = 3, .exact = false, .irregular = true};
  }
  time.nanos += ((hour * 3600) + (minute * 60) + second) * kNanosecondsPerSecond;
  return hour <= 23 && minute <= 59 && second <= 60;
}

bool TakeOffset(TimeScanner& scanner, DateTimeText& date) {
  while (scanner.TakeAny(" \t") != 0) continue;
  date.offset_seconds = 0;
  if (scanner.TakeAny("Zz") != 0 || scanner.Take("utc") || scanner.Take("gmt")) return true;
  const char sign = scanner.TakeAny("+-");
  int32_t hours = 0;
  if (sign == 0 || scanner.TakeNumber(2, hours) != 2 || hours > 23) return false;
  int32_t seconds = hours * 3600;
  for (const int32_t unit : {60, 1}) {
    int32_t count = 0;
    const bool has_colon = scanner.Take(':');
    const size_t digits = scanner.TakeNumber(2, count);
    if (digits == 1 || count > 59) return false;
    date.time.irregular |= hours > 18 || (digits == 0 ? has_colon : unit == 1);
    seconds += count * unit;
  }
  date.offset_seconds = sign == '-' ? -seconds : seconds;
  return true;
}

}  // namespace

UnitCount TimeText::Count(int64_t unit_ns) const {
  return {nanos / unit_ns, exact && nanos % unit_ns == 0};
}

std::optional<TimeText> ScanTime(std::string_view text) {
  TimeScanner scanner(text);
  TimeText time;
  if (!TakeTime(scanner, time) || !scanner.done() || time.fields == 1) return std::nullopt;
  return time;
}

std::optional<int32_t> DateTimeText::Days(DateOrder order) const {
  if (order == DateOrder::kUnknown && (short_year || (needs_order && month != day))) {
    return std::nullopt;
  }
  const bool swapped = needs_order && order == DateOrder::kDayFirst;
  const std::chrono::year_month_day date{std::chrono::year(year),
                                         std::chrono::month(swapped ? day : month),
                                         std::chrono::day(swapped ? month : day)};
  if (!date.ok()) return std::nullopt;
  return static_cast<int32_t>(std::chrono::sys_days(date).time_since_epoch().count());
}

std::optional<UnitCount> DateTimeText::Count(int64_t unit_ns, DateOrder order) const {
  const std::optional<int32_t> days = Days(order);
  if (!days) return std::nullopt;
  const auto [units, rest] =
      DivideFloor(time.nanos - (offset_seconds.value_or(0) * kNanosecondsPerSecond), unit_ns);
  return UnitCount{(Int128{*days} * (kNanosecondsPerDay / unit_ns)) + units,
                   time.exact && rest == 0};
}

std::optional<DateTimeText> ScanDateTime(std::string_view text) {
  TimeScanner scanner(text);
  DateTimeText date;
  if (text.size() < 6 || !TakeDate(scanner, date)) return std::nullopt;
  if (scanner.done()) return date;
  scanner.Take(',');
  if (scanner.TakeAny("T t") == 0 || !TakeTime(scanner, date.time)) return std::nullopt;
  if (!scanner.done() && !(TakeOffset(scanner, date) && scanner.done())) return std::nullopt;
  return date;
}

std::optional<int64_t> ParseTimeMs(std::string_view text) {
  const std::optional<DateTimeText> date = ScanDateTime(absl::StripAsciiWhitespace(text));
  // Partitions expire by this, and in their names a lone number after a date may be anything.
  if (!date || date->time.fields == 1) return std::nullopt;
  const std::optional<UnitCount> count = date->Count(kNanosecondsPerMs);
  return count ? std::optional(static_cast<int64_t>(count->value)) : std::nullopt;
}

}  // namespace tarn
