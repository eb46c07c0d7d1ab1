#include "format/partition_path.h"

#include <algorithm>
#include <array>

#include "format/value_text.h"
#include "util/text.h"

namespace tarn {
namespace {

// By Java's Character.isWhitespace(), which leaves out the spaces that do not break.
bool IsBlank(std::string_view text) {
  constexpr auto kWideSpaces = std::to_array<std::string_view>(
      {"\u1680", "\u2000", "\u2001", "\u2002", "\u2003", "\u2004", "\u2005", "\u2006", "\u2008",
       "\u2009", "\u200A", "\u2028", "\u2029", "\u205F", "\u3000"});
  while (!text.empty()) {
    if ((text[0] >= '\t' && text[0] <= '\r') || (text[0] >= '\x1C' && text[0] <= ' ')) {
      text.remove_prefix(1);
    } else if (std::ranges::find(kWideSpaces, text.substr(0, 3)) != kWideSpaces.end()) {
      text.remove_prefix(3);
    } else {
      return false;
    }
  }
  return true;
}

void AppendEscaped(std::string_view text, std::string& path) {
  constexpr std::string_view kReserved = "\"#%'*/:=?\\{}[]^\x7F";
  for (const char c : text) {
    if (static_cast<uint8_t>(c) < 0x20 || kReserved.find(c) != std::string_view::npos) {
      path += Format("%{:02X}", static_cast<int>(c));
    } else {
      path += c;
    }
  }
}

// The point and the fraction's digits up to its last that is not zero, but at least `min_digits`.
std::string Fraction(int32_t nanos, size_t min_digits) {
  const std::string digits = Format("{:09}", nanos);
  const size_t count = std::max(digits.find_last_not_of('0') + 1, min_digits);
  return count == 0 ? "" : '.' + digits.substr(0, count);
}

// Java's LocalDateTime.toString().
std::string LegacyTimestampText(const CivilTime& time) {
  std::string text = DateText(time.days) + 'T' + ClockText(time);
  if (time.nanos == 0) return time.second == 0 ? text.substr(0, text.size() - 3) : text;
  if (time.nanos % 1'000'000 == 0) return text + Fraction(time.nanos, 3);
  return text + Fraction(time.nanos, time.nanos % 1000 == 0 ? 6 : 9);
}

// Java stops at the precision, or earlier once only zeros are left.
std::string TimeInPath(const Type& type, int64_t value) {
  const CivilTime time = ToCivil(value, 3);
  if (type.precision == 0) return ClockText(time);
  return ClockText(time) + Fraction(time.nanos, 1).substr(0, 1 + type.precision);
}

Result<std::string> CalendarText(const Type& type, int64_t value) {
  const CivilTime time =
      type.id == TypeId::kDate ? CivilTime{.days = value} : ToCivil(value, type.precision);
  constexpr int64_t kFirstDay = -719'528;
  constexpr int64_t kLastDay = 2'932'896;
  if (time.days < kFirstDay || time.days > kLastDay) {
    return Invalid("{} cannot name a partition: its year is not from 0 to 9999",
                   DateText(time.days));
  }
  if (type.id == TypeId::kDate) return DateText(time.days);
  return DateText(time.days) + ' ' + ClockText(time) + Fraction(time.nanos, type.precision);
}

}  // namespace

Result<std::string> PartitionText(const Type& type, const Value& value,
                                  const PartitionNaming& naming) {
  const bool binary = type.id == TypeId::kBinary || type.id == TypeId::kVarBinary;
  if (type.is_nested() || binary) {
    return Unsupported("partitions of type {} are not supported", ToString(type));
  }
  if (IsNull(value)) return naming.default_name;
  if (const auto* text = std::get_if<std::string>(&value)) {
    return IsBlank(*text) ? naming.default_name : *text;
  }
  if (const auto* number = std::get_if<double>(&value)) {
    return type.id == TypeId::kFloat ? JavaText(static_cast<float>(*number)) : JavaText(*number);
  }
  if (type.id < TypeId::kDate) return ToString(type, value);

  const int64_t units = std::get<int64_t>(value);
  if (!naming.legacy) {
    return type.id == TypeId::kTime ? TimeInPath(type, units) : CalendarText(type, units);
  }
  if (type.id == TypeId::kDate || type.id == TypeId::kTime) return std::to_string(units);
  return LegacyTimestampText(ToCivil(units, type.precision));
}

Result<std::string> PartitionPath(std::span<const Field> fields, std::span<const Value> values,
                                  const PartitionNaming& naming) {
  TARN_CHECK(fields.size() == values.size());
  std::string path;
  for (size_t i = 0; i < fields.size(); ++i) {
    const Result<std::string> text = PartitionText(fields[i].type, values[i], naming);
    if (!text.ok()) return At(Format("column {}", Quote(fields[i].name)), text.status());
    if (i > 0) path += '/';
    AppendEscaped(fields[i].name, path);
    path += '=';
    AppendEscaped(*text, path);
  }
  return path;
}

}  // namespace tarn
