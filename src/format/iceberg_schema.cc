#include "format/iceberg_schema.h"

#include <algorithm>

#include "format/bytes.h"
#include "format/cast_text.h"
#include "format/data_file_parts.h"
#include "format/json.h"
#include "util/text.h"

namespace tarn::iceberg {
namespace {

constexpr int32_t kFirstPartitionFieldId = 1000;
constexpr int32_t kMillisecondDigits = 3;
constexpr int32_t kMicrosecondDigits = 6;

// A field with the ids and names that data files give to it and to all that it holds.
struct StoredField {
  Field field;
  std::vector<StoredField> children;
};

// `owner` is the nearest enclosing field that has an id of its own.
StoredField AsStoredField(const Field& field, int32_t owner, int depth) {
  StoredField stored{field};
  if (!field.type.is_nested()) return stored;
  for (const Field& child : StoredChildren(field.type, owner, depth + 1)) {
    stored.children.push_back(field.type.id == TypeId::kRow
                                  ? AsStoredField(child, child.id, 0)
                                  : AsStoredField(child, owner, depth + 1));
  }
  return stored;
}

std::vector<StoredField> StoredColumns(const TableSchema& schema) {
  std::vector<StoredField> columns;
  for (const Field& field : schema.fields) columns.push_back(AsStoredField(field, field.id, 0));
  return columns;
}

bool IsMapLike(const Type& type) { return type.id == TypeId::kMap || type.id == TypeId::kMultiset; }

// For a type that is not nested.
std::string PrimitiveName(const Type& type) {
  if (type.id == TypeId::kBoolean) return "boolean";
  if (IsInteger(type)) return type.id == TypeId::kBigInt ? "long" : "int";
  if (IsFloat(type)) return type.id == TypeId::kDouble ? "double" : "float";
  if (type.id == TypeId::kDecimal) return Format("decimal({}, {})", type.precision, type.scale);
  if (IsText(type)) return "string";
  if (IsBinary(type)) return "binary";
  if (!IsTimestamp(type)) return type.id == TypeId::kDate ? "date" : "time";
  return Format("timestamp{}{}", type.id == TypeId::kTimestampLtz ? "tz" : "",
                type.precision > kMicrosecondDigits ? "_ns" : "");
}

// Null if there is nothing wrong with the type.
const char* ProblemWith(const Type& type) {
  if (type.id == TypeId::kTime) {
    return "Iceberg has no times in milliseconds; use STRING or TIMESTAMP(6)";
  }
  // Java's reader decodes them, but then compares their statistics with microseconds.
  if (IsTimestamp(type) && type.precision <= kMillisecondDigits) {
    return "Iceberg has no timestamps in milliseconds; widen it to a precision of 6";
  }
  // Their elements would share field ids with those of the values.
  if (IsMapLike(type) && type.children[0].type.is_nested()) return "its keys are nested";
  for (const Field& child : type.children) {
    if (const char* problem = ProblemWith(child.type)) return problem;
  }
  return nullptr;
}

bool IsReadableAs(const Type& before, const Type& after);

// The first of `after` that `before` has with a type that cannot be read as the new one.
const Field* FirstUnreadable(std::span<const Field> before, std::span<const Field> after) {
  for (const Field& field : after) {
    const auto old = std::ranges::find(before, field.id, &Field::id);
    if (old != before.end() && !IsReadableAs(old->type, field.type)) return &field;
  }
  return nullptr;
}

bool IsReadableAs(const Type& before, const Type& after) {
  if (before.is_nested() || after.is_nested()) {
    if (before.id != after.id) return false;
    if (before.id == TypeId::kRow)
      return FirstUnreadable(before.children, after.children) == nullptr;
    return std::ranges::equal(before.children, after.children, IsReadableAs, &Field::type,
                              &Field::type);
  }
  if (before.id == TypeId::kDecimal && after.id == TypeId::kDecimal) {
    return before.scale == after.scale && before.precision <= after.precision;
  }
  const bool same_family =
      (IsInteger(before) && IsInteger(after)) || (IsFloat(before) && IsFloat(after));
  return same_family ? before.id <= after.id : PrimitiveName(before) == PrimitiveName(after);
}

Json TypeJson(const StoredField& stored);

// Only the key is required: files hold the other NOT NULL columns as optional ones.
Json FieldsJson(std::span<const StoredField> fields, std::span<const std::string> required) {
  Json all = Json::array();
  for (const StoredField& stored : fields) {
    const Field& field = stored.field;
    Json json{{"id", field.id},
              {"name", field.name},
              {"required", std::ranges::count(required, field.name) > 0},
              {"type", TypeJson(stored)}};
    if (field.description) json["doc"] = *field.description;
    all.push_back(std::move(json));
  }
  return all;
}

Json TypeJson(const StoredField& stored) {
  const Type& type = stored.field.type;
  const std::vector<StoredField>& children = stored.children;
  if (!type.is_nested()) return PrimitiveName(type);
  if (type.id == TypeId::kRow) return {{"type", "struct"}, {"fields", FieldsJson(children, {})}};
  if (type.id == TypeId::kArray) {
    return {{"type", "list"},
            {"element-id", children[0].field.id},
            {"element", TypeJson(children[0])},
            {"element-required", false}};
  }
  return {{"type", "map"},
          {"key-id", children[0].field.id},
          {"key", TypeJson(children[0])},
          {"value-id", children[1].field.id},
          {"value", TypeJson(children[1])},
          {"value-required", false}};
}

struct MappedField {
  int32_t id = 0;
  std::vector<std::string> names;
  std::vector<MappedField> children;
};

void AddNames(std::span<const StoredField> fields, std::vector<MappedField>& mapping) {
  for (const auto& [field, children] : fields) {
    const bool is_taken = std::ranges::any_of(mapping, [&](const MappedField& other) {
      return std::ranges::count(other.names, field.name) > 0;
    });
    auto mapped = std::ranges::find(mapping, field.id, &MappedField::id);
    if (mapped == mapping.end() && is_taken) continue;
    if (mapped == mapping.end()) mapped = mapping.insert(mapped, {field.id});
    if (!is_taken) mapped->names.push_back(field.name);
    AddNames(children, mapped->children);
  }
}

Json MappingJson(std::span<const MappedField> fields) {
  Json all = Json::array();
  for (const MappedField& field : fields) {
    Json json{{"field-id", field.id}, {"names", field.names}};
    if (!field.children.empty()) json["fields"] = MappingJson(field.children);
    all.push_back(std::move(json));
  }
  return all;
}

int32_t HighestIdIn(std::span<const StoredField> fields) {
  int32_t highest = 0;
  for (const StoredField& stored : fields) {
    highest = std::max({highest, stored.field.id, HighestIdIn(stored.children)});
  }
  return highest;
}

// Two's complement, most significant byte first, in as few bytes as hold it.
std::string ShortestBigEndian(Int128 value) {
  std::string bytes;
  for (bool is_whole = false; !is_whole; value >>= 8) {
    bytes.insert(bytes.begin(), static_cast<char>(value & 0xFF));
    is_whole = value >= -128 && value <= 127;
  }
  return bytes;
}

}  // namespace

Status CheckColumns(std::span<const Field> fields) {
  for (const Field& field : fields) {
    if (const char* problem = ProblemWith(field.type)) {
      return Unsupported("tarn.iceberg cannot show column {} ({}): {}", Quote(field.name),
                         ToString(field.type), problem);
    }
  }
  return Status::OK();
}

Status CheckEvolution(std::span<const Field> before, std::span<const Field> after) {
  const Field* field = FirstUnreadable(before, after);
  if (field == nullptr) return Status::OK();
  return Unsupported("Iceberg cannot read column {} as {} from files that hold it as {}",
                     Quote(field->name), ToString(field->type),
                     ToString(std::ranges::find(before, field->id, &Field::id)->type));
}

bool ReusesName(std::span<const Field> before, std::span<const Field> after) {
  return std::ranges::any_of(after, [&](const Field& field) {
    return std::ranges::any_of(before, [&](const Field& old) {
      return old.id == field.id ? ReusesName(old.type.children, field.type.children)
                                : old.name == field.name;
    });
  });
}

void WidenTimestamps(Type& type) {
  if (IsTimestamp(type) && type.precision <= kMillisecondDigits)
    type.precision = kMicrosecondDigits;
  for (Field& child : type.children) WidenTimestamps(child.type);
}

std::vector<PartitionField> PartitionFieldsOf(const TableSchema& schema) {
  std::vector<PartitionField> fields;
  for (size_t i = 0; i < schema.partition_keys.size(); ++i) {
    const Field& column = schema.fields[schema.Find(schema.partition_keys[i])];
    const Type& type = column.type;
    if (type.id == TypeId::kBoolean || IsInteger(type) || type.id == TypeId::kDate ||
        IsText(type)) {
      fields.push_back({column, i, kFirstPartitionFieldId + static_cast<int32_t>(fields.size())});
    }
  }
  return fields;
}

std::string SchemaJson(const TableSchema& schema) {
  Json json{{"type", "struct"}, {"schema-id", schema.id}};
  std::vector<int32_t> identifiers;
  bool may_identify = !schema.primary_keys.empty();
  for (const std::string& name : schema.primary_keys) {
    const Field& column = schema.fields[schema.Find(name)];
    identifiers.push_back(column.id);
    may_identify = may_identify && !IsFloat(column.type);
  }
  if (may_identify) json["identifier-field-ids"] = identifiers;
  json["fields"] = FieldsJson(StoredColumns(schema), schema.primary_keys);
  return CompactJson(json);
}

std::string PartitionFieldsJson(std::span<const PartitionField> fields) {
  Json all = Json::array();
  for (const PartitionField& field : fields) {
    all.push_back({{"name", field.column.name},
                   {"transform", "identity"},
                   {"source-id", field.column.id},
                   {"field-id", field.id}});
  }
  return CompactJson(all);
}

std::string NameMappingJson(std::span<const TableSchema* const> history) {
  std::vector<MappedField> mapping;
  for (size_t i = 0; i < history.size(); ++i) {
    if (i > 0 && history[i]->fields == history[i - 1]->fields) continue;
    AddNames(StoredColumns(*history[i]), mapping);
  }
  return CompactJson(MappingJson(mapping));
}

int32_t HighestFieldId(const TableSchema& schema) {
  return std::max(schema.highest_field_id, HighestIdIn(StoredColumns(schema)));
}

std::string EncodeBound(const Type& type, const Value& value) {
  if (const auto* bytes = std::get_if<std::string>(&value)) return *bytes;
  if (const auto* decimal = std::get_if<Int128>(&value)) return ShortestBigEndian(*decimal);
  std::string bytes;
  if (type.id == TypeId::kFloat) {
    AppendLittle(static_cast<float>(std::get<double>(value)), bytes);
  } else if (type.id == TypeId::kDouble) {
    AppendLittle(std::get<double>(value), bytes);
  } else {
    AppendLittle(std::get<int64_t>(value), bytes);
    if (type.id != TypeId::kBigInt && !IsTimestamp(type)) {
      bytes.resize(type.id == TypeId::kBoolean ? 1 : sizeof(int32_t));
    }
  }
  return bytes;
}

}  // namespace tarn::iceberg
