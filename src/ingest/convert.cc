#include "ingest/convert.h"

#include <absl/strings/escaping.h>
#include <arrow/array/data.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "format/cast.h"
#include "format/cast_text.h"
#include "ingest/debezium_values.h"
#include "ingest/json.h"
#include "util/text.h"

namespace tarn::ingest {
namespace {

using DataPtr = std::shared_ptr<arrow::ArrayData>;
using BufferPtr = std::shared_ptr<arrow::Buffer>;

// The whole text as a T, if it is in the plainest form. Most values are.
template <typename T>
bool ParsePlain(std::string_view text, T& value) {
  const std::string_view digits = text.substr(text.starts_with('-') ? 1 : 0);
  if (digits.empty() || digits[0] < '0' || digits[0] > '9') return false;
  if (digits[0] == '0' && digits.size() > 1 && digits[1] != '.') return false;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end();
}

// Reads single values of one type. Each call gives nothing for a value that does not fit.
class ValueParser {
 public:
  ValueParser(const Type& type, const Notation& notation, Arena& arena)
      : type_(type), notation_(notation), arena_(arena) {}

  // For a type that StoredRange covers.
  template <typename T>
  std::optional<T> Exact(const TextCell& cell, const StoredRange& range) {
    std::optional<Int128> value;
    const bool counts_days = notation_.dates_as_days && type_.id == TypeId::kDate;
    if (const std::optional<Int128> decoded =
            notation_.may_be_coded ? Decode(cell) : std::nullopt) {
      value = decoded;
    } else if (!IsNumeric(type_) && !(counts_days && cell.kind == CellKind::kNumber)) {
      value = ParseExact(type_, cell.text(), notation_.date_order);
    } else if (const std::optional<LocalNumber> number = Number(cell)) {
      value = number->Scaled(type_.scale).IfExact();
    } else if (MayBeKeySpelling(cell)) {
      value = ParseExactKey(type_, cell.text());
    }
    if (!value || !range.Holds(*value)) return std::nullopt;
    return static_cast<T>(*value);
  }

  template <typename T>
  std::optional<T> Real(const TextCell& cell) {
    if (T plain = 0; Mark(cell) != ',' && ParsePlain(cell.text(), plain)) return plain;
    if (notation_.may_be_coded && cell.kind == CellKind::kObject) {
      return ParseNearest(type_, DecodeVariableDecimal(cell, arena_).value_or(""));
    }
    const std::optional<LocalNumber> number = Number(cell);
    if (const std::optional<T> value = number ? number->Nearest<T>() : std::nullopt) return value;
    if (!MayBeKeySpelling(cell) && !IsNonFinite(TrimSpaces(cell.text()))) return std::nullopt;
    return ParseNearest(type_, cell.text());
  }

  // What to do about a value that does not fit.
  std::string Remedy(const TextCell& cell) {
    const std::string_view text = TrimSpaces(cell.text());
    const bool numeric = IsNumeric(type_);
    const std::optional<LocalNumber> number = ScanLocalNumber(text, Mark(cell), buffer_);
    if (numeric && number && number->has_leading_zero() && !notation_.drop_leading_zeros) {
      return "its leading zeros would be lost. If they may be, name the column in --type";
    }
    if (numeric && !number && (IsLocalNumber(text, '.') || IsLocalNumber(text, ','))) {
      return "say which the decimal mark is with --decimal point or --decimal comma";
    }
    const std::optional<DateTimeText> date = IsTemporal(type_) ? ScanDateTime(text) : std::nullopt;
    if (date && (date->needs_order || date->short_year) && !date->Days(notation_.date_order)) {
      return "write every date in one order, and give it as --date-order dmy or mdy";
    }
    const bool is_count = notation_.may_be_coded && cell.kind == CellKind::kNumber;
    if (type_.id == TypeId::kTime &&
        (is_count || ScanTime(text).value_or(TimeText()).fraction_digits > 3)) {
      return TimeMisfitRemedy();
    }
    if (is_count && IsTimestamp(type_)) {
      return "give the column the source's precision, such as TIMESTAMP(6) for microseconds";
    }
    if (IsTemporal(type_) && number) {
      return "if that is a spreadsheet's day number, format the cells as dates and save again";
    }
    if (IsBinary(type_)) return "write binary values in base64, within the column's length";
    if ((numeric && number) || date || IsText(type_)) {
      return "correct it, or widen the column (--type for a new table, else tarn alter)";
    }
    return "correct it, or pass it to --null if it stands for no value";
  }

 private:
  // Nothing if the value is not in Debezium's coding for the type.
  std::optional<Int128> Decode(const TextCell& cell) {
    const std::string_view text = cell.text();
    if (cell.kind == CellKind::kNumber && (IsTimestamp(type_) || type_.id == TypeId::kTime)) {
      const std::optional<int64_t> count = ParseInt(text);
      const int64_t per_unit = IsTimestamp(type_) ? 1 : UnitsPerMs(type_.precision);
      if (!count || *count % per_unit != 0) return std::nullopt;
      // Past the year 9999, it is a count of a finer unit than the column's.
      constexpr int64_t kMostMs = 253'402'300'800'000;
      const int64_t ms = *count / UnitsPerMs(type_.precision);
      if (ms >= kMostMs || ms <= -kMostMs) return std::nullopt;
      return *count / per_unit;
    }
    if (type_.id != TypeId::kDecimal) return std::nullopt;
    const bool is_bytes = cell.kind == CellKind::kString && !IsNullMarker(text) &&
                          !IsNonFinite(text) && (notation_.digits_are_coded || !ScanNumber(text));
    const auto decoded =
        is_bytes ? DecodeDecimal(text, type_.scale) : DecodeVariableDecimal(cell, arena_);
    return decoded ? ParseExact(type_, *decoded) : std::nullopt;
  }

  char Mark(const TextCell& cell) const {
    return cell.kind == CellKind::kNumber ? kPlainNumbers : notation_.decimal;
  }

  // Among decimal commas, a point would be misread.
  bool MayBeKeySpelling(const TextCell& cell) const {
    return notation_.are_keys && Mark(cell) != ',';
  }

  std::optional<LocalNumber> Number(const TextCell& cell) {
    auto number = ScanLocalNumber(TrimSpaces(cell.text()), Mark(cell), buffer_);
    if (number && number->has_leading_zero() && !notation_.drop_leading_zeros) number.reset();
    return number;
  }

  const Type& type_;
  const Notation& notation_;
  Arena& arena_;
  std::string buffer_;
};

// Makes one array, and those nested in it with Converters of their own.
class Converter {
 public:
  Converter(CellSpan cells, std::string name, const Type& type, const Notation& notation,
            Arena& arena)
      : cells_(cells),
        name_(std::move(name)),
        type_(type),
        notation_(notation),
        arena_(arena),
        parser_(type, notation, arena) {}

  Result<DataPtr> Run() {
    ARROW_ASSIGN_OR_RAISE(validity_, arrow::AllocateBitmap(cells_.size()));
    std::fill_n(validity_->mutable_data(), validity_->size(), 0xFF);
    switch (type_.id) {
      case TypeId::kBoolean:
        return Booleans();
      case TypeId::kTinyInt:
        return Integers<int8_t>();
      case TypeId::kSmallInt:
        return Integers<int16_t>();
      case TypeId::kInt:
        return Integers<int32_t>();
      case TypeId::kBigInt:
        return Integers<int64_t>();
      case TypeId::kFloat:
        return Fixed<float>([&](const TextCell& cell) { return parser_.Real<float>(cell); });
      case TypeId::kDouble:
        return Fixed<double>([&](const TextCell& cell) { return parser_.Real<double>(cell); });
      case TypeId::kDecimal:
        return Exacts<Int128>();
      case TypeId::kChar:
      case TypeId::kVarChar:
        return Texts();
      case TypeId::kBinary:
      case TypeId::kVarBinary:
        return Binaries();
      case TypeId::kDate:
      case TypeId::kTime:
        return Exacts<int32_t>();
      case TypeId::kTimestamp:
      case TypeId::kTimestampLtz:
        return Exacts<int64_t>();
      case TypeId::kArray:
        return Arrays();
      case TypeId::kMultiset:
      case TypeId::kMap:
        return Maps();
      case TypeId::kRow:
        break;
    }
    return Rows();
  }

 private:
  std::string Place(size_t row) const {
    return Format("{} {}, column {}", notation_.place, cells_.lines[row], Quote(name_));
  }

  void SetNull(size_t row) {
    arrow::bit_util::ClearBit(validity_->mutable_data(), row);
    ++null_count_;
  }

  Status Misfit(size_t row) {
    SetNull(row);
    if (notation_.misfits_are_null) return Status::OK();
    Type shown = type_;
    shown.nullable = true;
    const TextCell& cell = cells_.cells[row];
    return Invalid("{}: {} does not fit the type {}; {}", Place(row), Quote(cell.text()),
                   ToString(shown), parser_.Remedy(cell));
  }

  // For a cell of a type other than text that gave no value.
  Status NullOrMisfit(size_t row) {
    const TextCell& cell = cells_.cells[row];
    const std::string_view text = TrimSpaces(cell.text());
    const bool marker = notation_.markers_are_null && (IsNullMarker(text) || text == "NaN");
    if (!cell.is_null() && !text.empty() && !marker) return Misfit(row);
    SetNull(row);
    return Status::OK();
  }

  DataPtr Finish(arrow::BufferVector buffers, std::vector<DataPtr> children = {}) const {
    buffers.insert(buffers.begin(), null_count_ > 0 ? validity_ : nullptr);
    return arrow::ArrayData::Make(ToArrow(type_), cells_.size(), std::move(buffers),
                                  std::move(children), null_count_);
  }

  template <typename T, typename Parse>
  Result<DataPtr> Fixed(const Parse& parse) {
    ARROW_ASSIGN_OR_RAISE(const BufferPtr buffer, arrow::AllocateBuffer(cells_.size() * sizeof(T)));
    T* const values = buffer->mutable_data_as<T>();
    for (size_t row = 0; row < cells_.size(); ++row) {
      const TextCell& cell = cells_.cells[row];
      const std::optional<T> value = cell.is_null() ? std::nullopt : parse(cell);
      values[row] = value.value_or(T{});
      if (!value) ARROW_RETURN_NOT_OK(NullOrMisfit(row));
    }
    return Finish({buffer});
  }

  template <typename T>
  Result<DataPtr> Integers() {
    return Fixed<T>([&, range = StoredRange(type_)](const TextCell& cell) -> std::optional<T> {
      if (T plain = 0; ParsePlain(cell.text(), plain)) return plain;
      return parser_.Exact<T>(cell, range);
    });
  }

  template <typename T>
  Result<DataPtr> Exacts() {
    const StoredRange range(type_);
    return Fixed<T>([&](const TextCell& cell) { return parser_.Exact<T>(cell, range); });
  }

  Result<DataPtr> Booleans() {
    ARROW_ASSIGN_OR_RAISE(const BufferPtr bits, arrow::AllocateEmptyBitmap(cells_.size()));
    for (size_t row = 0; row < cells_.size(); ++row) {
      const TextCell& cell = cells_.cells[row];
      const std::optional<bool> value =
          cell.is_null() ? std::nullopt : ParseBoolean(TrimSpaces(cell.text()));
      if (!value) ARROW_RETURN_NOT_OK(NullOrMisfit(row));
      if (value.value_or(false)) arrow::bit_util::SetBit(bits->mutable_data(), row);
    }
    return Finish({bits});
  }

  // `decode` gives a cell's bytes, which are no more than its text's.
  template <typename Decode>
  Result<DataPtr> Variable(const Decode& decode) {
    size_t total = 0;
    for (const TextCell& cell : cells_.cells) total += cell.size;
    ARROW_ASSIGN_OR_RAISE(const BufferPtr bytes, arrow::AllocateBuffer(total));
    ARROW_ASSIGN_OR_RAISE(const BufferPtr offsets,
                          arrow::AllocateBuffer((cells_.size() + 1) * sizeof(int32_t)));
    char* const out = bytes->mutable_data_as<char>();
    auto* const ends = offsets->mutable_data_as<int32_t>();
    int32_t end = ends[0] = 0;
    for (size_t row = 0; row < cells_.size(); ++row) {
      if (cells_.cells[row].is_null()) {
        SetNull(row);
      } else if (const std::optional<std::string_view> value = decode(cells_.cells[row])) {
        end += value->copy(out + end, value->size());
      } else {
        ARROW_RETURN_NOT_OK(Misfit(row));
      }
      ends[row + 1] = end;
    }
    return Finish({offsets, bytes});
  }

  Result<DataPtr> Texts() {
    return Variable([&](const TextCell& cell) -> std::optional<std::string_view> {
      const bool may_be_too_long = std::cmp_greater(cell.size, type_.precision);
      if (may_be_too_long && CountCodePoints(cell.text()) > type_.precision) return std::nullopt;
      return cell.text();
    });
  }

  Result<DataPtr> Binaries() {
    std::string bytes;
    return Variable([&](const TextCell& cell) -> std::optional<std::string_view> {
      const bool decoded = cell.size % 4 == 0 && absl::Base64Unescape(cell.text(), &bytes);
      if (!decoded || std::ssize(bytes) > type_.precision) return std::nullopt;
      return bytes;
    });
  }

  // The cells as JSON values that open with one of `brackets`, or null. Text may hold the JSON.
  Result<std::vector<TextCell>> AsJson(std::string_view brackets) {
    std::vector<TextCell> values(cells_.size());
    for (size_t row = 0; row < cells_.size(); ++row) {
      const TextCell& cell = cells_.cells[row];
      const std::string_view text = TrimSpaces(cell.text());
      if (cell.is_null() || text.empty() || brackets.find(text[0]) == std::string_view::npos) {
        ARROW_RETURN_NOT_OK(NullOrMisfit(row));
      } else {
        values[row] = {cell.kind >= CellKind::kObject ? text : arena_.Copy(text),
                       text[0] == '{' ? CellKind::kObject : CellKind::kArray};
      }
    }
    return values;
  }

  template <typename T>
  Result<T> InColumn(Result<T> split) const {
    return At(Format("column {}", Quote(name_)), std::move(split));
  }

  // `parents`, if given, are the rows' own cells: a null row's members are null too.
  Result<DataPtr> Child(CellSpan cells, const std::string& name, const Type& type,
                        std::span<const TextCell> parents = {}) const {
    for (size_t row = 0; !type.nullable && row < cells.size(); ++row) {
      if (!cells.cells[row].is_null() || (!parents.empty() && parents[row].is_null())) continue;
      return Invalid("{} {}, column {}: a value is null, which the type {} forbids; give it one",
                     notation_.place, cells.lines[row], Quote(name), ToString(type));
    }
    return Converter(cells, name, type, notation_, arena_).Run();
  }

  Result<DataPtr> Arrays() {
    ARROW_ASSIGN_OR_RAISE(const std::vector<TextCell> arrays, AsJson("["));
    ARROW_ASSIGN_OR_RAISE(JsonItems items, InColumn(SplitArrays({arrays, cells_.lines}, arena_)));
    ARROW_ASSIGN_OR_RAISE(DataPtr values,
                          Child(items.values.view(), name_, type_.children[0].type));
    return Finish({arrow::Buffer::FromVector(std::move(items.offsets))}, {std::move(values)});
  }

  Result<DataPtr> Maps() {
    ARROW_ASSIGN_OR_RAISE(const std::vector<TextCell> maps, AsJson("{["));
    ARROW_ASSIGN_OR_RAISE(JsonItems items, InColumn(SplitEntries({maps, cells_.lines}, arena_)));
    Type key_type = type_.children[0].type;
    key_type.nullable = false;
    const Type value_type = type_.id == TypeId::kMap ? type_.children[1].type : Type{TypeId::kInt};
    ARROW_ASSIGN_OR_RAISE(DataPtr keys, Child(items.names.view(), name_, key_type));
    ARROW_ASSIGN_OR_RAISE(DataPtr values, Child(items.values.view(), name_, value_type));
    if (keys->GetNullCount() > 0) {
      return Invalid("column {}: a map's key is empty or stands for null; correct it",
                     Quote(name_));
    }
    DataPtr entries = arrow::ArrayData::Make(ToArrow(type_)->field(0)->type(), keys->length,
                                             {nullptr}, {keys, std::move(values)}, 0);
    return Finish({arrow::Buffer::FromVector(std::move(items.offsets))}, {std::move(entries)});
  }

  Result<DataPtr> Rows() {
    ARROW_ASSIGN_OR_RAISE(const std::vector<TextCell> objects, AsJson("{"));
    ARROW_ASSIGN_OR_RAISE(const Grid grid, InColumn(SplitObjects({objects, cells_.lines}, arena_)));
    std::vector<std::string> names;
    for (const Field& member : type_.children) names.push_back(member.name);
    std::vector<std::vector<TextCell>> members(names.size(), std::vector<TextCell>(objects.size()));
    for (size_t i = 0; i < grid.names.size(); ++i) {
      const std::optional<size_t> member = FindName(names, grid.names[i]);
      for (size_t row = 0; row < objects.size(); ++row) {
        const TextCell& cell = grid.columns[i][row];
        if (cell.is_null()) continue;
        if (!member || !members[*member][row].is_null()) {
          return Invalid("{}: the type {} has no place for {}; remove it or correct its name{}",
                         Place(row), ToString(type_), Quote(grid.names[i]),
                         DidYouMean(grid.names[i], names));
        }
        members[*member][row] = cell;
      }
    }
    std::vector<DataPtr> children(names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(children[i], Child({members[i], cells_.lines}, name_ + '.' + names[i],
                                               type_.children[i].type, objects));
    }
    return Finish({}, std::move(children));
  }

  CellSpan cells_;
  std::string name_;
  const Type& type_;
  const Notation& notation_;
  Arena& arena_;
  ValueParser parser_;
  BufferPtr validity_;
  int64_t null_count_ = 0;
};

}  // namespace

Notation ForProbing(Notation notation) {
  notation.drop_leading_zeros = true;
  notation.are_keys = true;
  notation.misfits_are_null = true;
  return notation;
}

Result<ArrayPtr> Convert(CellSpan cells, const Field& field, const Notation& notation,
                         Arena& arena) {
  ARROW_ASSIGN_OR_RAISE(const DataPtr data,
                        Converter(cells, field.name, field.type, notation, arena).Run());
  return arrow::MakeArray(data);
}

}  // namespace tarn::ingest
