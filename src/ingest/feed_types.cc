#include "ingest/feed_types.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>

#include "ingest/common_type.h"
#include "ingest/debezium_values.h"
#include "ingest/json.h"
#include "text/print.h"
#include "util/text.h"

namespace tarn::ingest {
namespace {

enum class Coding : uint8_t { kPlain, kDays, kTime, kTimestamp, kDecimal, kVariableDecimal };

struct Column {
  Field field;
  Coding coding = Coding::kPlain;
  int32_t digits = 0;     // After the point, in a count of time or a decimal's bytes.
  bool is_array = false;  // The two above are then about its items.
};

struct LogicalType {
  std::string_view name;
  TypeId id;
  Coding coding;
  int32_t digits;
};

constexpr std::array<LogicalType, 13> kLogicalTypes = {{
    {"io.debezium.time.Date", TypeId::kDate, Coding::kDays, 0},
    {"io.debezium.time.Time", TypeId::kTime, Coding::kTime, 3},
    {"io.debezium.time.MicroTime", TypeId::kTime, Coding::kTime, 6},
    {"io.debezium.time.NanoTime", TypeId::kTime, Coding::kTime, 9},
    {"io.debezium.time.Timestamp", TypeId::kTimestamp, Coding::kTimestamp, 3},
    {"io.debezium.time.MicroTimestamp", TypeId::kTimestamp, Coding::kTimestamp, 6},
    {"io.debezium.time.NanoTimestamp", TypeId::kTimestamp, Coding::kTimestamp, 9},
    {"io.debezium.time.ZonedTimestamp", TypeId::kTimestampLtz, Coding::kPlain, 6},
    {"io.debezium.time.IsoTimestamp", TypeId::kTimestamp, Coding::kPlain, 6},
    {"io.debezium.data.VariableScaleDecimal", TypeId::kVarChar, Coding::kVariableDecimal,
     Type::kUnbounded},
    {"org.apache.kafka.connect.data.Date", TypeId::kDate, Coding::kDays, 0},
    {"org.apache.kafka.connect.data.Time", TypeId::kTime, Coding::kTime, 3},
    {"org.apache.kafka.connect.data.Timestamp", TypeId::kTimestamp, Coding::kTimestamp, 3},
}};

// One JSON object, for reading schemas, where speed does not matter.
class Object {
 public:
  static Result<Object> Of(const TextCell& cell, int64_t line, Arena& arena) {
    ARROW_ASSIGN_OR_RAISE(Grid grid, SplitObjects({{&cell, 1}, {&line, 1}}, arena));
    return Object(std::move(grid), arena);
  }

  const std::vector<std::string>& names() const { return grid_.names; }
  TextCell Get(std::string_view name) const { return Member(grid_, name)[0]; }
  std::string_view Text(std::string_view name) const { return Get(name).text(); }
  Result<Object> Child(std::string_view name) const {
    return Of(Get(name), grid_.lines[0], *arena_);
  }

  Result<std::vector<Object>> Children(std::string_view name) const {
    ARROW_ASSIGN_OR_RAISE(const JsonItems items,
                          SplitArrays({Member(grid_, name), grid_.lines}, *arena_));
    std::vector<Object> children;
    for (const TextCell& item : items.values.cells) {
      ARROW_ASSIGN_OR_RAISE(Object child, Of(item, grid_.lines[0], *arena_));
      children.push_back(std::move(child));
    }
    return children;
  }

 private:
  Object(Grid grid, Arena& arena) : grid_(std::move(grid)), arena_(&arena) {}

  Grid grid_;
  Arena* arena_;
};

// Tarn's decimals have at most 38 digits; a value that needs more is refused when it comes.
Type DecimalType(int64_t precision, int64_t scale) {
  if (scale < 0 || scale > 38) return TextType();
  return {.id = TypeId::kDecimal,
          .precision =
              static_cast<int32_t>(std::clamp<int64_t>(precision, std::max<int64_t>(scale, 1), 38)),
          .scale = static_cast<int32_t>(scale)};
}

// The form in which a value is sent.
Result<Type> PhysicalType(const Object& schema) {
  static constexpr std::array<std::pair<std::string_view, TypeId>, 9> kScalars = {
      {{"boolean", TypeId::kBoolean},
       {"int8", TypeId::kTinyInt},
       {"int16", TypeId::kSmallInt},
       {"int32", TypeId::kInt},
       {"int64", TypeId::kBigInt},
       {"float", TypeId::kFloat},
       {"float32", TypeId::kFloat},
       {"double", TypeId::kDouble},
       {"float64", TypeId::kDouble}}};
  const std::string_view name = schema.Text("type");
  for (const auto& [spelling, id] : kScalars) {
    if (name == spelling) return Type{id};
  }
  if (name == "bytes" && !schema.Text("name").ends_with("Decimal")) {
    return Type{.id = TypeId::kVarBinary, .precision = Type::kUnbounded};
  }
  if (name == "array") {
    ARROW_ASSIGN_OR_RAISE(const Object items, schema.Child("items"));
    ARROW_ASSIGN_OR_RAISE(Type item, PhysicalType(items));
    return Type{.id = TypeId::kArray, .children = {{.type = std::move(item)}}};
  }
  ARROW_ASSIGN_OR_RAISE(const std::vector<Object> members, schema.Children("fields"));
  Type row{TypeId::kRow};
  for (const Object& member : members) {
    ARROW_ASSIGN_OR_RAISE(Type type, PhysicalType(member));
    row.children.push_back({.name = std::string(member.Text("field")), .type = std::move(type)});
  }
  return members.empty() ? TextType() : row;
}

Result<Column> PlainColumn(const Object& schema) {
  Column column{.field = {.name = std::string(schema.Text("field"))}};
  const std::string_view name = schema.Text("name");
  const auto* const logical = std::ranges::find(kLogicalTypes, name, &LogicalType::name);
  if (logical != kLogicalTypes.end()) {
    column.field.type = {.id = logical->id,
                         .precision = logical->id == TypeId::kTime ? 3 : logical->digits};
    column.coding = logical->coding;
    column.digits = logical->digits;
  } else if (name == "org.apache.kafka.connect.data.Decimal") {
    ARROW_ASSIGN_OR_RAISE(const Object parameters, schema.Child("parameters"));
    column.coding = Coding::kDecimal;
    column.digits = static_cast<int32_t>(ParseInt(parameters.Text("scale")).value_or(0));
    column.field.type = DecimalType(
        ParseInt(parameters.Text("connect.decimal.precision")).value_or(38), column.digits);
  } else {
    ARROW_ASSIGN_OR_RAISE(column.field.type, PhysicalType(schema));
  }
  return column;
}

// An array's items are decoded too, unless its column is made for them as they are sent.
Result<Column> DebeziumColumn(const Object& schema, const Settings& settings) {
  ARROW_ASSIGN_OR_RAISE(Column column, PlainColumn(schema));
  Type& type = column.field.type;
  if (type.id != TypeId::kArray) return column;
  const Type* given = settings.DeclaredType(column.field.name);
  for (const Field& field : settings.stored) {
    if (SameName(field.name, column.field.name)) given = &field.type;
  }
  ARROW_ASSIGN_OR_RAISE(const Object items, schema.Child("items"));
  ARROW_ASSIGN_OR_RAISE(const Column item, PlainColumn(items));
  if (given != nullptr && given->id == TypeId::kArray) {
    const Type& kept = given->children[0].type;
    if (IsInteger(kept) || kept.id == type.children[0].type.id) return column;
  }
  type.children[0].type = item.field.type;
  return Column{std::move(column.field), item.coding, item.digits, /*is_array=*/true};
}

Result<std::vector<Column>> DebeziumColumns(const Object& schema, const Settings& settings) {
  ARROW_ASSIGN_OR_RAISE(const std::vector<Object> parts, schema.Children("fields"));
  std::vector<Column> columns;
  for (const Object& part : parts) {
    if (part.Text("field") != "after" && part.Text("field") != "before") continue;
    ARROW_ASSIGN_OR_RAISE(const std::vector<Object> fields, part.Children("fields"));
    columns.clear();
    for (const Object& field : fields) {
      ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), DebeziumColumn(field, settings));
    }
  }
  return columns;
}

// Canal sends every value as text, so the widest type of each family is the safe one.
Type MySqlType(std::string_view declared) {
  const std::string text = absl::AsciiStrToLower(declared);
  const std::string_view name = std::string_view(text).substr(0, text.find_first_of("( "));
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  if (name == "bigint" && absl::StrContains(text, "unsigned")) return DecimalType(20, 0);
  if (is({"tinyint", "smallint", "mediumint", "int", "integer", "bigint", "year"})) {
    return {TypeId::kBigInt};
  }
  if (is({"float", "double", "real"})) return {TypeId::kDouble};
  if (is({"date"})) return {TypeId::kDate};
  if (is({"datetime", "timestamp"})) return {.id = TypeId::kTimestamp, .precision = 6};
  const size_t open = text.find('(');
  if (!is({"decimal", "numeric"}) || open == std::string::npos) return TextType();
  std::vector<std::string> sizes = SplitList(text.substr(open + 1, text.find(')') - open - 1));
  sizes.resize(2);
  return DecimalType(ParseInt(sizes[0]).value_or(38), ParseInt(sizes[1]).value_or(0));
}

Result<std::vector<Column>> ReadSchema(const TextCell& cell, int64_t line, InputFormat feed,
                                       const Settings& settings, Arena& arena) {
  ARROW_ASSIGN_OR_RAISE(const Object schema, Object::Of(cell, line, arena));
  if (feed == InputFormat::kDebezium) return DebeziumColumns(schema, settings);
  std::vector<Column> columns;
  if (feed == InputFormat::kFlatDebezium) {
    ARROW_ASSIGN_OR_RAISE(const std::vector<Object> fields, schema.Children("fields"));
    for (const Object& field : fields) {
      ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), DebeziumColumn(field, settings));
    }
    return columns;
  }
  for (const std::string& name : schema.names()) {
    columns.push_back({.field = {.name = name, .type = MySqlType(schema.Text(name))}});
  }
  return columns;
}

std::string DecodeTime(int64_t count, const Column& column) {
  if (column.coding == Coding::kDays) return DateText(static_cast<int32_t>(count));
  const CivilTime time = ToCivil(count, column.digits);
  if (column.coding == Coding::kTimestamp) return TimestampText(time, 'T');
  const std::string clock = ClockText(time.nanos);
  // MySQL's TIME may be a duration, which is no time of day and so is left to be refused.
  return time.days == 0 ? clock : Format("{} days {}", time.days, clock);
}

// Nothing if the value is not in the column's coding; it is then read as it is.
std::optional<std::string> DecodeValue(const TextCell& cell, const Column& column, Arena& arena) {
  if (column.coding == Coding::kVariableDecimal) return DecodeVariableDecimal(cell, arena);
  if (column.coding == Coding::kDecimal) {
    return cell.kind == CellKind::kString ? DecodeDecimal(cell.text(), column.digits)
                                          : std::nullopt;
  }
  const std::optional<int64_t> count = ParseInt(cell.text());
  if (!count || (column.coding == Coding::kDays && *count != static_cast<int32_t>(*count))) {
    return std::nullopt;
  }
  return DecodeTime(*count, column);
}

std::optional<std::string> DecodeItems(const TextCell& cell, int64_t line, const Column& column,
                                       Arena& arena) {
  if (cell.kind != CellKind::kArray) return std::nullopt;
  // Splitting may change the text, which is still needed if an item cannot be decoded.
  const TextCell copy(arena.Copy(cell.text()), cell.kind);
  const Result<JsonItems> items = SplitArrays({{&copy, 1}, {&line, 1}}, arena);
  if (!items.ok()) return std::nullopt;
  std::vector<std::string> texts;
  for (const TextCell& item : items->values.cells) {
    const auto text = item.is_null() ? "" : DecodeValue(item, column, arena);
    if (!text) return std::nullopt;
    texts.push_back(item.is_null() ? "null" : '"' + *text + '"');
  }
  return Format("[{}]", absl::StrJoin(texts, ","));
}

Status ApplySchema(std::span<const Column> columns, size_t first, size_t end, Grid& grid,
                   Arena& arena) {
  for (const Column& column : columns) {
    grid.declared.push_back(column.field);
    const size_t i = std::ranges::find(grid.names, column.field.name) - grid.names.begin();
    if (i == grid.names.size() || column.coding == Coding::kPlain) continue;
    for (size_t row = first; row < end; ++row) {
      TextCell& cell = grid.columns[i][row];
      if (cell.is_null()) continue;
      const std::optional<std::string> text =
          column.is_array ? DecodeItems(cell, grid.lines[row], column, arena)
                          : DecodeValue(cell, column, arena);
      if (text) cell = {arena.Copy(*text), column.is_array ? CellKind::kArray : CellKind::kString};
    }
  }
  return Status::OK();
}

}  // namespace

Status ApplySchemas(std::span<const TextCell> schemas, InputFormat feed, const Settings& settings,
                    Grid& grid, Arena& arena) {
  // Every event repeats its schema, so each run of equal ones is read once.
  for (size_t first = 0, end = 0; first < schemas.size(); first = end) {
    while (end < schemas.size() && schemas[end].text() == schemas[first].text()) ++end;
    ARROW_ASSIGN_OR_RAISE(const std::vector<Column> columns,
                          ReadSchema(schemas[first], grid.lines[first], feed, settings, arena));
    ARROW_RETURN_NOT_OK(ApplySchema(columns, first, end, grid, arena));
  }
  return Status::OK();
}

}  // namespace tarn::ingest
