#include "ingest/profile.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "ingest/json.h"
#include "ingest/notation.h"
#include "text/unicode.h"

namespace tarn::ingest {
namespace {

// Objects with more names than this are maps in all but name, and are kept as JSON text.
constexpr size_t kMostMembers = 256;
constexpr int64_t kPlainlyText = 64;

// The usual integer, which needs no closer look.
bool IsSmallInteger(std::string_view text) {
  if (text.empty() || text.size() > 15 || (text[0] == '0' && text.size() > 1)) return false;
  return std::ranges::all_of(text, [](char letter) { return letter >= '0' && letter <= '9'; });
}

bool FitsBigInt(const NumberText& number) {
  if (number.whole.size() < 19) return true;
  const UnitCount count = number.Scaled(0);
  return count.exact && count.value == static_cast<int64_t>(count.value);
}

// Without the zeros at either end.
std::string SignificantDigits(const NumberText& number) {
  std::string digits = std::string(number.whole).append(number.fraction);
  digits.erase(digits.find_last_not_of('0') + 1);
  return digits.erase(0, digits.find_first_not_of('0'));
}

// Whether printing `value` with `precision` (or as briefly as possible) gives `digits`.
template <typename... Precision>
bool PrintsAs(double value, std::string_view digits, Precision... precision) {
  std::array<char, 40> buffer{};
  const auto printed = std::to_chars(buffer.begin(), buffer.end(), value,
                                     std::chars_format::scientific, precision...);
  const std::optional<NumberText> number = ScanNumber({buffer.begin(), printed.ptr});
  return number && SignificantDigits(*number) == digits;
}

// Whether a double keeps every digit.
bool FitsDouble(const NumberText& number) {
  constexpr size_t kAlwaysKept = std::numeric_limits<double>::digits10;
  const size_t length = number.whole.size() + number.fraction.size();
  if (length <= kAlwaysKept && std::abs(number.exponent) < 290) return true;
  const std::optional<double> value = number.Nearest<double>();
  if (!value) return false;
  const std::string digits = SignificantDigits(number);
  if (PrintsAs(*value, digits)) return true;
  // Programs often print a double with more digits than it needs; amounts have fewer decimals.
  constexpr size_t kMostPrinted = 19;
  return (number.exponent_digits > 0 || number.fraction.size() > 8) &&
         digits.size() <= kMostPrinted &&
         PrintsAs(*value, digits, static_cast<int>(digits.size()) - 1);
}

void Observe(const LocalNumber& number, NumberShape& shape) {
  using enum NumberShape::Trait;
  const auto scale = static_cast<int32_t>(number.fraction.size());
  const auto whole_digits = static_cast<int32_t>(number.whole.size());
  const bool has_exponent = number.exponent_digits > 0;
  shape.whole_digits = std::max(shape.whole_digits, whole_digits + number.exponent);
  shape.most_scale = std::max(shape.most_scale, scale - number.exponent);
  if (scale > 0) shape.least_scale = std::min(shape.least_scale, scale);
  const auto note = [&](NumberShape::Trait trait, bool holds) {
    shape.traits |= holds ? trait : 0;
  };
  note(kPlus, number.has_plus);
  note(kNegative, number.negative);
  note(kLeadingZero, number.has_leading_zero());
  note(kTrailingZero, number.fraction.ends_with('0'));
  const bool is_negative_zero = number.negative && number.whole == "0";
  note(kNotPointZero, number.fraction != "0" || number.whole.empty() || is_negative_zero);
  note(kNotWhole, scale > 0 && number.fraction.find_first_not_of('0') != std::string_view::npos);
  note(kGrouped, number.grouped);
  note(kExponent, has_exponent);
  note(kLikeACode, has_exponent && number.exponent >= 0 && whole_digits > 1);
  note(kBeyondBigInt, !FitsBigInt(number));
  note(kBeyondDouble, !shape.Has(kBeyondDouble) && !FitsDouble(number));
}

class Profiler {
 public:
  explicit Profiler(Profile& profile) : profile_(profile) {}

  void Add(CellSpan column) {
    size_t integer_digits = 0;
    for (size_t row = 0; row < column.size(); ++row) {
      const TextCell& cell = column.cells[row];
      line_ = column.lines[row];
      ValueKind kind = ValueKind::kNumber;
      if (cell.kind != CellKind::kString && !cell.is_null() && IsSmallInteger(cell.text())) {
        integer_digits = std::max<size_t>(integer_digits, cell.size);
      } else {
        kind = Examine(cell);
      }
      profile_.json_numbers |= cell.kind == CellKind::kNumber;
      Occurrences& occurrences = profile_.kinds[static_cast<size_t>(kind)];
      occurrences.Add(cell.text(), line_);
      if (kind == ValueKind::kText && occurrences.count > kPlainlyText) {
        profile_.cut_short = true;
        SkimRest(column, row);
        break;
      }
    }
    for (NumberShape* shape : {&profile_.point, &profile_.comma}) {
      shape->whole_digits = std::max<int32_t>(shape->whole_digits, integer_digits);
      if (integer_digits > 0) shape->traits |= NumberShape::kNotPointZero;
    }
  }

 private:
  // Nulls are always counted, since a key must have none.
  void SkimRest(CellSpan column, size_t row) {
    while (++row < column.size()) {
      const TextCell& cell = column.cells[row];
      if (cell.is_null()) profile_.kinds[0].Add({}, column.lines[row]);
      if (cell.kind == CellKind::kBare && (cell.data[0] == ' ' || cell.text().back() == ' ')) {
        profile_.padded.Add(cell.text(), column.lines[row]);
      }
    }
  }

  ValueKind Examine(const TextCell& cell) {
    if (cell.is_null()) return ValueKind::kNull;
    if (cell.kind == CellKind::kObject) return ValueKind::kObject;
    if (cell.kind == CellKind::kArray) return ValueKind::kArray;
    // JSON has its own way to write numbers and truth values, so its strings are neither.
    const bool is_string = cell.kind == CellKind::kString;
    const std::string_view text = is_string ? cell.text() : TrimSpaces(cell.text());
    if (text.size() != cell.size && cell.kind == CellKind::kBare) {
      profile_.padded.Add(cell.text(), line_);
    }
    if (cell.size == 0 && cell.kind == CellKind::kQuoted) return ValueKind::kQuotedEmpty;
    if (text.empty()) return is_string ? ValueKind::kText : ValueKind::kEmpty;
    if (!is_string && AddNumber(text, cell.kind == CellKind::kNumber)) return ValueKind::kNumber;
    if (IsNullMarker(text)) {
      return cell.kind == CellKind::kQuoted ? ValueKind::kQuotedMarker : ValueKind::kMarker;
    }
    if (!is_string && AddBoolean(text)) return ValueKind::kBoolean;
    if (AddDateTime(text)) return ValueKind::kDateTime;
    if (const auto time = ScanTime(text); time && time->fields == 3 && text[2] == ':') {
      return time->fraction_digits <= 3 && !time->irregular ? ValueKind::kTime : ValueKind::kText;
    }
    return IsNonFinite(text) ? ValueKind::kSpecial : ValueKind::kText;
  }

  bool AddNumber(std::string_view text, bool is_json) {
    const std::optional<LocalNumber> point = ScanLocalNumber(text, '.', buffer_);
    if (point) Observe(*point, profile_.point);
    if (point && profile_.comma.unreadable) return true;
    const std::optional<LocalNumber> comma = is_json ? point : ScanLocalNumber(text, ',', buffer_);
    if (comma) Observe(*comma, profile_.comma);
    if (!point && !comma) return false;
    if (!point) profile_.point.unreadable.Add(text, line_);
    if (!comma) profile_.comma.unreadable.Add(text, line_);
    if (point && comma && point->fraction.size() != comma->fraction.size()) {
      profile_.either_mark.Add(text, line_);
    }
    return true;
  }

  bool AddBoolean(std::string_view text) {
    const std::optional<bool> truth = ParseBoolean(text);
    if (!truth) return false;
    (*truth ? profile_.has_true : profile_.has_false) = true;
    profile_.has_uncertain_boolean |= text.size() < 4;  // "no" and "F" may well be text.
    return true;
  }

  bool AddDateTime(std::string_view text) {
    const std::optional<DateTimeText> date = ScanDateTime(text);
    if (!date || date->time.irregular) return false;
    const std::optional<int32_t> day_first = date->Days(DateOrder::kDayFirst);
    const std::optional<int32_t> month_first =
        date->needs_order ? date->Days(DateOrder::kMonthFirst) : day_first;
    if (!day_first && !month_first) return false;
    DateTimeShape& shape = profile_.dates;
    if (!day_first) shape.not_day_first.Add(text, line_);
    if (!month_first) shape.not_month_first.Add(text, line_);
    if (day_first && month_first && day_first != month_first) shape.either_order.Add(text, line_);
    if (date->short_year) shape.short_year.Add(text, line_);
    if (!date->iso) shape.not_iso.Add(text, line_);
    (date->offset_seconds ? shape.zoned : shape.unzoned).Add(text, line_);
    shape.beyond_nanoseconds |= date->year < 1678 || date->year > 2261;
    shape.has_time |= date->time.fields > 0;
    shape.fraction_digits = std::max(shape.fraction_digits, date->time.fraction_digits);
    return true;
  }

  Profile& profile_;
  int64_t line_ = 0;
  std::string buffer_;
};

Status AddMembers(CellSpan column, Arena& arena, Profile& profile) {
  ARROW_ASSIGN_OR_RAISE(std::optional<Grid> grid, SplitFewObjects(column, kMostMembers, arena));
  profile.too_many_members = !grid;
  if (!grid) return Status::OK();
  for (size_t i = 0; i < grid->names.size(); ++i) {
    ARROW_ASSIGN_OR_RAISE(profile.members.emplace_back(), Profile::Of(grid->column(i), arena));
  }
  profile.member_names = std::move(grid->names);
  return Status::OK();
}

void MergeMembers(Profile& later, Profile& profile) {
  for (size_t i = 0; i < later.members.size(); ++i) {
    const auto found = std::ranges::find(profile.member_names, later.member_names[i]);
    if (found != profile.member_names.end()) {
      profile.members[found - profile.member_names.begin()].Merge(std::move(later.members[i]));
    } else {
      profile.member_names.push_back(std::move(later.member_names[i]));
      profile.members.push_back(std::move(later.members[i]));
    }
  }
  profile.too_many_members |= later.too_many_members || profile.members.size() > kMostMembers;
  if (profile.too_many_members) {
    profile.member_names.clear();
    profile.members.clear();
  }
}

}  // namespace

void Occurrences::Remember(std::string_view value, int64_t at) {
  constexpr size_t kEnoughToQuote = 128;
  text = value.substr(0, kEnoughToQuote);
  line = at;
}

void Occurrences::Merge(const Occurrences& later) {
  if (count == 0) Remember(later.text, later.line);
  count += later.count;
}

void NumberShape::Merge(const NumberShape& later) {
  unreadable.Merge(later.unreadable);
  whole_digits = std::max(whole_digits, later.whole_digits);
  least_scale = std::min(least_scale, later.least_scale);
  most_scale = std::max(most_scale, later.most_scale);
  traits |= later.traits;
}

void DateTimeShape::Merge(const DateTimeShape& later) {
  not_day_first.Merge(later.not_day_first);
  not_month_first.Merge(later.not_month_first);
  either_order.Merge(later.either_order);
  short_year.Merge(later.short_year);
  not_iso.Merge(later.not_iso);
  zoned.Merge(later.zoned);
  unzoned.Merge(later.unzoned);
  has_time |= later.has_time;
  beyond_nanoseconds |= later.beyond_nanoseconds;
  fraction_digits = std::max(fraction_digits, later.fraction_digits);
}

Result<Profile> Profile::Of(CellSpan column, Arena& arena) {
  Profile profile;
  Profiler(profile).Add(column);
  if (profile[ValueKind::kObject]) ARROW_RETURN_NOT_OK(AddMembers(column, arena, profile));
  if (profile[ValueKind::kArray]) {
    ARROW_ASSIGN_OR_RAISE(const JsonItems items, SplitArrays(column, arena));
    ARROW_ASSIGN_OR_RAISE(profile.items.emplace_back(), Of(items.values.view(), arena));
  }
  return profile;
}

void Profile::Merge(Profile later) {
  for (size_t i = 0; i < kinds.size(); ++i) kinds[i].Merge(later.kinds[i]);
  cut_short |= later.cut_short;
  json_numbers |= later.json_numbers;
  padded.Merge(later.padded);
  point.Merge(later.point);
  comma.Merge(later.comma);
  either_mark.Merge(later.either_mark);
  dates.Merge(later.dates);
  has_true |= later.has_true;
  has_false |= later.has_false;
  has_uncertain_boolean |= later.has_uncertain_boolean;
  if (items.empty()) {
    items = std::move(later.items);
  } else if (!later.items.empty()) {
    items[0].Merge(std::move(later.items[0]));
  }
  MergeMembers(later, *this);
}

}  // namespace tarn::ingest
