#include "logical/descriptor.h"

#include <arrow/type.h>

#include <algorithm>

#include "format/cast.h"
#include "format/cast_text.h"
#include "table/schema/members.h"
#include "util/text.h"

namespace tarn::logical {
namespace {

Result<Field> FieldOf(const arrow::Field& given) {
  Result<Type> type = FromArrow(given);
  if (!type.ok()) return At("column " + Quote(given.name()), type.status());
  return Field{.name = given.name(), .type = *std::move(type)};
}

Status CheckNewColumn(const Descriptor& table, const std::string& name) {
  ARROW_RETURN_NOT_OK(CheckName("a column", name));
  if (table.Find(name) < 0) return Status::OK();
  return AlreadyExists("there is already a column {}", Quote(name));
}

Status AppendField(Descriptor& table, Field field) {
  if (table.fields.size() + table.retired_slots.size() >= kMaxColumns) {
    return Invalid("a logical table can have {} columns at most, dropped ones included",
                   kMaxColumns);
  }
  field.id = table.fields.empty() ? 0 : table.fields.back().id + 1;
  table.fields.push_back(std::move(field));
  table.places.emplace_back();
  return Status::OK();
}

Status MakeTag(Descriptor& table, int column) {
  const Field& field = table.fields[column];
  if (field.type.is_nested()) {
    return Invalid("column {} is {}, which cannot be in a key", Quote(field.name),
                   ToString(field.type));
  }
  table.places[column] = {SemanticType::kTag, static_cast<int32_t>(table.tags.size())};
  table.tags.push_back(column);
  return Status::OK();
}

Result<int> ColumnNamed(const Descriptor& table, const std::string& name) {
  ARROW_ASSIGN_OR_RAISE(const Columns columns, table.Resolve({&name, 1}));
  return columns[0];
}

Status DropField(Descriptor& table, const std::string& name) {
  ARROW_ASSIGN_OR_RAISE(const int column, ColumnNamed(table, name));
  if (table.InKey(column)) return Invalid("cannot drop column {}: it is in the key", Quote(name));
  std::ranges::copy(table.StoredIn({&column, 1}), std::back_inserter(table.retired_slots));
  table.fields.erase(table.fields.begin() + column);
  table.places.erase(table.places.begin() + column);
  TARN_CHECK(table.Index());
  return Status::OK();
}

Status WidenField(Descriptor& table, const arrow::Field& given) {
  ARROW_ASSIGN_OR_RAISE(const int column, ColumnNamed(table, given.name()));
  ARROW_ASSIGN_OR_RAISE(Field wider, FieldOf(given));
  Type& type = table.fields[column].type;
  if (table.InKey(column)) wider.type.nullable = type.nullable;
  const bool needs_slot = ToString(SlotType(wider.type)) != ToString(SlotType(type));
  if (needs_slot && table.InKey(column)) {
    return Unsupported("cannot change the type of column {}: it is in the key", Quote(wider.name));
  }
  if (!WidensByName(type, wider.type)) {
    return Unsupported(
        "column {} of a logical table cannot change from {} to {}; add a column of the new type",
        Quote(wider.name), ToString(type), ToString(wider.type));
  }
  wider.type.nullable |= type.nullable;
  type = std::move(wider.type);
  if (Place& place = table.places[column]; needs_slot && !place.slot.empty()) {
    place.earlier_slots.push_back(std::exchange(place.slot, {}));
  }
  return Status::OK();
}

Status CheckOwnOptions(const Descriptor& table) {
  ARROW_ASSIGN_OR_RAISE(const auto retention, RetentionOf(table.options));
  if (!retention || table.time >= 0) return Status::OK();
  return Invalid("option {} needs a time column: a timestamp or a date at the end of the key",
                 kRetentionOption);
}

}  // namespace

Result<Descriptor> Descriptor::Define(std::string_view name, const TableDefinition& definition) {
  ARROW_RETURN_NOT_OK(CheckName("a logical table", name));
  if (!definition.schema || definition.schema->num_fields() == 0) {
    return Invalid("a table needs a column");
  }
  if (!definition.partition_by.empty()) return Unsupported("a logical table cannot be partitioned");
  if (definition.key.empty())
    return Invalid("a logical table needs a key; name its columns (--key)");
  Descriptor table{.name = std::string(name), .options = definition.options};
  table.fields.reserve(definition.schema->num_fields());
  for (const auto& given : definition.schema->fields()) {
    const Status unused = CheckNewColumn(table, given->name());
    if (!unused.ok()) return Invalid("{}", unused.message());
    ARROW_ASSIGN_OR_RAISE(Field field, FieldOf(*given));
    ARROW_RETURN_NOT_OK(AppendField(table, std::move(field)));
  }
  ARROW_ASSIGN_OR_RAISE(Columns key, At("the key", table.Resolve(definition.key)));
  if (Type& last = table.fields[key.back()].type; IsTimestamp(last) || last.id == TypeId::kDate) {
    last.nullable = false;
    table.time = key.back();
    table.places[table.time].semantic_type = SemanticType::kTimestamp;
    key.pop_back();
  }
  for (const int column : key) ARROW_RETURN_NOT_OK(MakeTag(table, column));
  ARROW_RETURN_NOT_OK(CheckOwnOptions(table));
  return table;
}

Status Descriptor::Add(Field field, SemanticType semantic_type) {
  ARROW_RETURN_NOT_OK(CheckNewColumn(*this, field.name));
  field.type.nullable = true;
  ARROW_RETURN_NOT_OK(AppendField(*this, std::move(field)));
  if (semantic_type == SemanticType::kField) return Status::OK();
  return MakeTag(*this, static_cast<int>(fields.size()) - 1);
}

Status Descriptor::Alter(const SchemaChange& change) {
  for (const std::string& column : change.drop) ARROW_RETURN_NOT_OK(DropField(*this, column));
  for (const auto& [from, to] : change.rename) {
    ARROW_ASSIGN_OR_RAISE(const int column, ColumnNamed(*this, from));
    ARROW_RETURN_NOT_OK(CheckNewColumn(*this, to));
    fields[column].name = to;
  }
  for (const auto& given : change.widen) ARROW_RETURN_NOT_OK(WidenField(*this, *given));
  for (const auto& given : change.add) {
    ARROW_ASSIGN_OR_RAISE(Field field, FieldOf(*given));
    if (!field.type.nullable) {
      return Invalid("new column {} cannot be NOT NULL: stored rows lack it", Quote(field.name));
    }
    ARROW_RETURN_NOT_OK(Add(std::move(field), SemanticType::kField));
  }
  for (const std::string& option : change.reset_options) {
    if (options.erase(option) == 0)
      return Invalid("the table does not set option {}", Quote(option));
  }
  for (const auto& [option, value] : change.set_options) options[option] = value;
  return CheckOwnOptions(*this);
}

bool Descriptor::Index() {
  tags.assign(std::ranges::count(places, SemanticType::kTag, &Place::semantic_type), -1);
  time = -1;
  for (int column = 0; column < std::ssize(places); ++column) {
    const Place& place = places[column];
    const Type& type = fields[column].type;
    if (place.semantic_type == SemanticType::kTag) {
      if (place.tag < 0 || place.tag >= std::ssize(tags) || tags[place.tag] >= 0) return false;
      if (type.is_nested()) return false;
      tags[place.tag] = column;
    } else if (place.semantic_type == SemanticType::kTimestamp) {
      if (time >= 0 || !(IsTimestamp(type) || type.id == TypeId::kDate)) return false;
      time = column;
    }
  }
  return (!tags.empty() || time >= 0) && fields.size() <= kMaxColumns;
}

int Descriptor::Find(std::string_view column) const {
  const auto found = std::ranges::find(fields, column, &Field::name);
  return found == fields.end() ? -1 : static_cast<int>(found - fields.begin());
}

Columns Descriptor::Key() const {
  Columns key = tags;
  if (time >= 0) key.push_back(time);
  return key;
}

std::string_view Descriptor::StoredIn(int column) const {
  if (!InKey(column)) return places[column].slot;
  return column == time ? kTimeColumn : kKeyColumn;
}

std::vector<std::string> Descriptor::StoredIn(std::span<const int> columns) const {
  std::vector<std::string> names;
  for (const int column : columns) {
    if (std::ranges::count(names, StoredIn(column)) > 0) continue;
    names.emplace_back(StoredIn(column));
    std::ranges::copy(places[column].earlier_slots, std::back_inserter(names));
  }
  return names;
}

SchemaPtr Descriptor::SchemaOf(std::span<const int> columns, bool all_nullable) const {
  std::vector<Field> chosen;
  for (const int column : columns)
    chosen.emplace_back(fields[column]).type.nullable |= all_nullable;
  return ToArrow(chosen);
}

TableDefinition Descriptor::Definition() const {
  TableDefinition definition{.schema = ToArrow(fields), .options = options};
  for (const int column : Key()) definition.key.push_back(fields[column].name);
  return definition;
}

Status CheckName(std::string_view what, std::string_view name) {
  if (name.empty()) return Invalid("{} needs a name", what);
  if (name.size() > kMaxNameBytes) {
    return Invalid("the name of {} can have {} bytes at most: {}", what, kMaxNameBytes,
                   Quote(name));
  }
  return IsUtf8(name) ? Status::OK()
                      : Invalid("the name of {} is not UTF-8: {}", what, Quote(name));
}

Type SlotType(Type type) {
  if (IsText(type)) return {.id = TypeId::kVarChar, .precision = Type::kUnbounded};
  if (IsBinary(type)) return {.id = TypeId::kVarBinary, .precision = Type::kUnbounded};
  type.nullable = true;
  return type;
}

Result<std::optional<std::chrono::milliseconds>> RetentionOf(const OptionMap& options) {
  std::optional<std::chrono::milliseconds> retention;
  for (const auto& [name, value] : options) {
    if (name != kRetentionOption) {
      return Unsupported(
          "a logical table's only option is {}; {} is not one, or is the physical table's",
          kRetentionOption, Quote(name));
    }
    retention = ParseDuration(value);
    // A bare number would be milliseconds, which nobody means here, and the rows would be lost.
    if (!retention || retention->count() <= 0 || ParseInt(value)) {
      return Invalid("option {} is {}, but must be a duration such as '30 d'", name, Quote(value));
    }
  }
  return retention;
}

OptionMap TakeRetention(OptionMap& options) {
  OptionMap retention;
  retention.insert(options.extract(std::string(kRetentionOption)));
  return retention;
}

}  // namespace tarn::logical
