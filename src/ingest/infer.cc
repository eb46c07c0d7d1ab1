#include "ingest/infer.h"

#include <algorithm>

#include "ingest/common_type.h"
#include "util/text.h"

namespace tarn::ingest {
namespace {

using enum NumberShape::Trait;

constexpr std::array kValueKinds = {ValueKind::kNumber, ValueKind::kBoolean, ValueKind::kDateTime,
                                    ValueKind::kTime,   ValueKind::kObject,  ValueKind::kArray,
                                    ValueKind::kText};

std::string Example(const Occurrences& occurrences) {
  return Format("{} on line {}", Quote(occurrences.text), occurrences.line);
}

bool MarkersAreNull(const Context& context) {
  return !context.is_key && context.settings->options.nulls.empty();
}

// The kind that all values share, else kText; kNull if there is none to judge by.
ValueKind CommonKind(const Profile& profile, const Context& context) {
  ValueKind common = ValueKind::kNull;
  for (const ValueKind kind : kValueKinds) {
    if (profile[kind]) common = common == ValueKind::kNull ? kind : ValueKind::kText;
  }
  if (common == ValueKind::kNull) {
    return profile[ValueKind::kQuotedMarker] || profile[ValueKind::kSpecial] ? ValueKind::kText
                                                                             : ValueKind::kNull;
  }
  const bool text_in_disguise =
      profile[ValueKind::kQuotedMarker] ||
      (profile[ValueKind::kMarker] && !MarkersAreNull(context)) ||
      (profile[ValueKind::kSpecial] && (common != ValueKind::kNumber || context.is_key)) ||
      (profile[ValueKind::kEmpty] && context.is_key) ||
      (profile[ValueKind::kQuotedEmpty] && (context.is_key || context.quoted_empty_is_text));
  return text_in_disguise ? ValueKind::kText : common;
}

Result<char> ChooseMark(const Profile& profile, const Context& context) {
  if (context.settings->decimal != 0) return context.settings->decimal;
  if (context.separator == 0) return kPlainNumbers;
  if (profile.point.unreadable && profile.comma.unreadable) return kPlainNumbers;
  if (profile.point.unreadable) return ',';
  if (profile.comma.unreadable || !profile.either_mark) return '.';
  // Every mark has three digits after it. The file's other columns may tell which it is.
  const bool has_comma = profile.point.Has(kGrouped);
  const bool points = context.file_has_points;
  const bool commas = context.file_has_commas;
  if (points && !commas) return '.';
  if (commas && !points && (has_comma || context.separator == ';')) return ',';
  if (!has_comma && !commas && context.separator != ';') return '.';
  return Invalid(
      "{} could have a decimal mark or a thousands separator; pass --decimal point or --decimal "
      "comma, or keep it as text with --type",
      Example(profile.either_mark));
}

Result<DateOrder> ChooseOrder(const DateTimeShape& shape, const Context& context) {
  if (context.settings->date_order != DateOrder::kUnknown) return context.settings->date_order;
  if (shape.short_year) {
    return Invalid(
        "{} has a year of two digits; pass --date-order dmy or mdy to read it as 1969 to 2068, or "
        "keep it as text with --type",
        Example(shape.short_year));
  }
  if (shape.not_day_first && shape.not_month_first) {
    return Invalid(
        "{} has the month first but {} has the day first; correct one, or keep them as text with "
        "--type",
        Example(shape.not_day_first), Example(shape.not_month_first));
  }
  if (shape.not_day_first) return DateOrder::kMonthFirst;
  if (shape.not_month_first) return DateOrder::kDayFirst;
  if (!shape.either_order) return DateOrder::kUnknown;
  return Invalid(
      "{} could have the day or the month first; pass --date-order dmy or --date-order mdy, or "
      "keep it as text with --type",
      Example(shape.either_order));
}

Type ExactType(const NumberShape& shape) {
  const int32_t digits = shape.whole_digits + shape.most_scale;
  if (digits > 38) return TextType();
  return {.id = TypeId::kDecimal, .precision = digits <= 15 ? 18 : 38, .scale = shape.most_scale};
}

Type NumberType(const Profile& profile, const NumberShape& shape, bool wants_exact) {
  const bool whole = shape.most_scale == 0 && !shape.Has(kExponent);
  if (shape.unreadable || shape.Has(kLeadingZero)) return TextType();
  if (whole && shape.Has(kPlus) && !shape.Has(kNegative)) return TextType();  // Telephones.
  const bool has_fractions = shape.least_scale != NumberShape().least_scale;
  if (shape.Has(kLikeACode) && !has_fractions && !profile.json_numbers) return TextType();
  if (profile[ValueKind::kSpecial])
    return shape.Has(kBeyondDouble) ? TextType() : Type{TypeId::kDouble};
  if (whole && shape.Has(kBeyondBigInt))
    return profile.json_numbers ? ExactType(shape) : TextType();
  if (whole) return shape.Has(kBeyondDouble) ? LongIntegerType() : Type{TypeId::kBigInt};
  // A double would print 19.90 as 19.9.
  const bool amounts = !profile.json_numbers && !shape.Has(kExponent) && shape.Has(kTrailingZero) &&
                       shape.least_scale == shape.most_scale && shape.most_scale >= 2;
  return amounts || wants_exact || shape.Has(kBeyondDouble) ? ExactType(shape)
                                                            : Type{TypeId::kDouble};
}

Result<Type> InferNumber(const Profile& profile, const Context& context) {
  const NumberShape& point = profile.point;
  // Whole numbers that went through a float column, as in pandas. No two spell one number.
  constexpr uint16_t kOdd = kNotPointZero | kPlus | kLeadingZero | kGrouped | kExponent;
  constexpr int32_t kMostExactDigits = 15;
  if (context.is_key && !profile.json_numbers && !point.unreadable && (point.traits & kOdd) == 0 &&
      point.whole_digits <= kMostExactDigits && context.settings->decimal != ',') {
    return Type{TypeId::kBigInt};
  }
  // Keys that differ as typed must stay different: 1.1 and 1.10, or 1e3 and 1000.
  if (context.is_key && !profile.json_numbers &&
      (point.unreadable || point.most_scale > 0 || point.Has(kGrouped) || point.Has(kExponent) ||
       point.Has(kPlus))) {
    return TextType();
  }
  if (point.Has(kLeadingZero) || profile.comma.Has(kLeadingZero)) return TextType();
  // 192.168.100.200 is a number only where commas are known to be decimal marks.
  if (point.unreadable && profile.comma.most_scale == 0 && context.separator != ';' &&
      !context.file_has_commas && context.settings->decimal == 0) {
    return TextType();
  }
  ARROW_ASSIGN_OR_RAISE(const char mark, ChooseMark(profile, context));
  // 4,1 beside 4,10 are lists rather than one number, where commas also separate the fields.
  const NumberShape& comma = profile.comma;
  if (mark == ',' && context.separator == ',' && context.settings->decimal == 0 &&
      comma.Has(kTrailingZero) && comma.least_scale < comma.most_scale) {
    return TextType();
  }
  return NumberType(profile, mark == ',' ? profile.comma : point, context.wants_exact);
}

Result<Type> InferDateTime(const DateTimeShape& shape, const Context& context) {
  const bool order_given = context.settings->date_order != DateOrder::kUnknown;
  if ((shape.short_year && !order_given) || (shape.zoned && shape.unzoned)) return TextType();
  if (shape.fraction_digits > 6 && shape.beyond_nanoseconds) return TextType();
  ARROW_RETURN_NOT_OK(ChooseOrder(shape, context));
  if (!shape.has_time) return Type{TypeId::kDate};
  return Type{.id = shape.zoned ? TypeId::kTimestampLtz : TypeId::kTimestamp,
              .precision = shape.fraction_digits > 6 ? 9 : 6};
}

Type InferBoolean(const Profile& profile, const Context& context) {
  // A column that is all NO may be Norway.
  const bool proven = profile.has_true && profile.has_false && !context.is_key;
  return !profile.has_uncertain_boolean || proven ? Type{TypeId::kBoolean} : TextType();
}

// Inside a nested value only ISO dates are dates, so nothing there is ambiguous.
Result<Field> InferChild(std::string name, const Profile& profile, const Context& context) {
  Field child{.name = std::move(name), .type = TextType()};
  if (profile.dates.not_iso) return child;
  ARROW_ASSIGN_OR_RAISE(child.type, InferType(profile, {.settings = context.settings}));
  return child;
}

Result<Type> InferRow(const Profile& profile, const Context& context) {
  if (profile.members.empty()) return profile.too_many_members ? TextType() : UndecidedType();
  Type row{TypeId::kRow};
  for (size_t i = 0; i < profile.members.size(); ++i) {
    if (TrimSpaces(profile.member_names[i]).empty()) return TextType();
    ARROW_ASSIGN_OR_RAISE(row.children.emplace_back(),
                          InferChild(profile.member_names[i], profile.members[i], context));
  }
  return row;
}

std::optional<std::string> ExplainOddValues(const Profile& profile) {
  constexpr std::array<std::pair<ValueKind, std::string_view>, 3> kKinds = {
      {{ValueKind::kNumber, "number"},
       {ValueKind::kDateTime, "date"},
       {ValueKind::kBoolean, "truth value"}}};
  if (profile.cut_short || profile.point.Has(kLeadingZero)) return std::nullopt;
  for (const auto& [usual, noun] : kKinds) {
    Occurrences odd;
    for (const ValueKind kind : kValueKinds) {
      if (kind != usual) odd.Merge(profile[kind]);
    }
    if (!odd || odd.count > profile[usual].count) continue;
    return Format("is text because {} is not a {}; if that stands for no value, pass it to --null",
                  Example(odd), noun);
  }
  return std::nullopt;
}

}  // namespace

void Context::NoteDecimalMarks(std::span<const Profile> columns) {
  for (const Profile& column : columns) {
    if (column[ValueKind::kText] || (column.point.unreadable && column.comma.unreadable)) continue;
    file_has_points |= column.comma.unreadable && column.point.most_scale > 0;
    file_has_commas |= column.point.unreadable && column.comma.most_scale > 0;
  }
}

Result<Type> InferType(const Profile& profile, const Context& context) {
  switch (CommonKind(profile, context)) {
    case ValueKind::kNull:
      return UndecidedType();
    case ValueKind::kNumber:
      return InferNumber(profile, context);
    case ValueKind::kBoolean:
      return InferBoolean(profile, context);
    case ValueKind::kDateTime:
      return InferDateTime(profile.dates, context);
    case ValueKind::kTime:
      return Type{.id = TypeId::kTime, .precision = 3};
    case ValueKind::kObject:
      return context.is_key ? TextType() : InferRow(profile, context);
    case ValueKind::kArray: {
      if (context.is_key) return TextType();
      ARROW_ASSIGN_OR_RAISE(Field item, InferChild("", profile.items[0], context));
      return Type{.id = TypeId::kArray, .children = {std::move(item)}};
    }
    default:
      return TextType();
  }
}

Result<Notation> ChooseNotation(const Profile& profile, const Type& type, const Context& context) {
  Notation notation{.date_order = context.settings->date_order,
                    .markers_are_null = MarkersAreNull(context)};
  if (HasDate(type)) {
    ARROW_ASSIGN_OR_RAISE(notation.date_order, ChooseOrder(profile.dates, context));
  } else if (IsNumeric(type)) {
    const Result<char> mark = ChooseMark(profile, context);
    // In a column of integers 1,234 has one reading. Among semicolons, 1,000 may well be one.
    const bool has_one_reading = IsInteger(type) && profile.point.most_scale == 0 &&
                                 (context.separator != ';' || profile.comma.Has(kNotWhole));
    if (!mark.ok() && !has_one_reading) return mark.status();
    notation.decimal = mark.ValueOr('.');
  }
  return notation;
}

std::optional<std::string> ExplainText(const Profile& profile, const Context& context) {
  if (std::optional<std::string> odd = ExplainOddValues(profile)) return odd;
  const ValueKind kind = CommonKind(profile, context);
  const Occurrences& empty = profile[ValueKind::kQuotedEmpty];
  if (empty && context.quoted_empty_is_text && !profile[ValueKind::kText] &&
      (profile[ValueKind::kNumber] || profile[ValueKind::kDateTime] ||
       profile[ValueKind::kBoolean])) {
    return Format(R"(is text because line {} has "", which is empty text; --null '' makes it null)",
                  empty.line);
  }
  const DateTimeShape& dates = profile.dates;
  if (kind == ValueKind::kDateTime && dates.short_year) {
    return Format("is text because {} has a short year; pass --date-order to read dates",
                  Example(dates.short_year));
  }
  if (kind == ValueKind::kDateTime && dates.zoned && dates.unzoned) {
    return Format("is text because {} has a time zone and {} has none; --type sets another type",
                  Example(dates.zoned), Example(dates.unzoned));
  }
  if (kind == ValueKind::kNumber && profile.point.unreadable && profile.comma.unreadable) {
    return Format("is text because {} and {} have different decimal marks",
                  Example(profile.comma.unreadable), Example(profile.point.unreadable));
  }
  if (kind == ValueKind::kNumber && context.is_key && profile.point.most_scale > 0) {
    return "is text, so that keys such as 1.1 and 1.10 stay apart; --type sets another type";
  }
  return std::nullopt;
}

std::string_view Describe(const Profile& profile, const Type& type, const Notation& notation) {
  if (IsNumeric(type)) {
    const NumberShape& shape = notation.decimal == ',' ? profile.comma : profile.point;
    if (notation.decimal == ',' && shape.most_scale > 0) return "decimal commas";
    return shape.Has(kGrouped) ? "thousands separators" : "";
  }
  if (notation.may_be_coded && IsTimestamp(type) && profile.json_numbers) {
    if (type.precision > 6) return "counts of nanoseconds, as the column's precision says";
    return type.precision > 3 ? "counts of microseconds, as the column's precision says"
                              : "counts of milliseconds, as the column's precision says";
  }
  if (!HasDate(type) || !profile.dates.not_iso || notation.date_order == DateOrder::kUnknown) {
    return "";
  }
  return notation.date_order == DateOrder::kDayFirst ? "the day first" : "the month first";
}

}  // namespace tarn::ingest
