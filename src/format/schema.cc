#include "format/schema.h"

#include <algorithm>
#include <set>

#include "format/json.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr int32_t kSchemaVersion = 3;

Result<std::vector<Field>> ReadFields(const Json& json);

Result<Type> ReadType(const Json& json) {
  if (json.is_string()) {
    // A name that Tarn does not know is more likely a newer Paimon's than damage.
    Result<Type> type = ParseType(json.get_ref<const std::string&>());
    if (type.ok() && !type->is_nested()) return type;
    return Unsupported("the type {} is not supported", Quote(json.get_ref<const std::string&>()));
  }
  JsonFields fields(json);
  std::string text;
  fields.Required("type", text);
  ARROW_RETURN_NOT_OK(fields.status());
  Type type{.nullable = !text.ends_with(" NOT NULL")};
  const auto add_child = [&](const char* key) -> Status {
    const Json* child = fields.Find(key);
    if (child == nullptr) return Corrupt("\"{}\" is missing", key);
    return ReadType(*child).Value(&type.children.emplace_back(Field{.name = key}).type);
  };
  if (text.starts_with("ARRAY") || text.starts_with("MULTISET")) {
    type.id = text.starts_with("ARRAY") ? TypeId::kArray : TypeId::kMultiset;
    ARROW_RETURN_NOT_OK(add_child("element"));
  } else if (text.starts_with("MAP")) {
    type.id = TypeId::kMap;
    ARROW_RETURN_NOT_OK(add_child("key"));
    ARROW_RETURN_NOT_OK(add_child("value"));
  } else if (text.starts_with("ROW")) {
    type.id = TypeId::kRow;
    ARROW_ASSIGN_OR_RAISE(type.children, ReadFields(json));
  } else {
    return Unsupported("the type {} is not supported", Quote(text));
  }
  return type;
}

// The member "fields" of a schema or a ROW.
Result<std::vector<Field>> ReadFields(const Json& json) {
  const Json* items = JsonFields(json).Find("fields");
  if (items == nullptr || !items->is_array() || items->empty()) {
    return Corrupt("\"fields\" is missing or empty");
  }
  std::vector<Field> result;
  std::set<std::string> names;
  std::set<int32_t> ids;
  for (const Json& item : *items) {
    Field& field = result.emplace_back();
    JsonFields fields(item);
    const Json* type = nullptr;
    fields.Required("id", field.id);
    fields.Required("name", field.name);
    fields.Required("type", type);
    fields.Optional("description", field.description);
    fields.Optional("defaultValue", field.default_value);
    ARROW_RETURN_NOT_OK(fields.status());
    const std::string place = Format("column {}", Quote(field.name));
    ARROW_ASSIGN_OR_RAISE(field.type, At(place, ReadType(*type)));
    if (!names.insert(field.name).second || !ids.insert(field.id).second) {
      return Corrupt("{} shares its name or id with another", place);
    }
  }
  return result;
}

Json FieldsJson(const std::vector<Field>& fields);

Json TypeJson(const Type& type) {
  std::string text = ToString(type);
  if (!type.is_nested()) return text;
  Json json;
  json["type"] = text.substr(0, text.find('<')) + (type.nullable ? "" : " NOT NULL");
  if (type.id == TypeId::kRow) {
    json["fields"] = FieldsJson(type.children);
  } else if (type.id == TypeId::kMap) {
    json["key"] = TypeJson(type.children[0].type);
    json["value"] = TypeJson(type.children[1].type);
  } else {
    json["element"] = TypeJson(type.children[0].type);
  }
  return json;
}

Json FieldsJson(const std::vector<Field>& fields) {
  Json items = Json::array();
  for (const Field& field : fields) {
    Json& item = items.emplace_back();
    item["id"] = field.id;
    item["name"] = field.name;
    item["type"] = TypeJson(field.type);
    if (field.description) item["description"] = *field.description;
    if (field.default_value) item["defaultValue"] = *field.default_value;
  }
  return items;
}

void NumberMembers(Type& type, int32_t& highest_id) {
  for (Field& child : type.children) {
    child.id = type.id == TypeId::kRow ? ++highest_id : -1;
    NumberMembers(child.type, highest_id);
  }
}

Status CheckKeys(const TableSchema& schema, const std::vector<std::string>& keys) {
  for (const std::string& key : keys) {
    const int position = schema.Find(key);
    if (position < 0) return Corrupt("the key {} is not a column", Quote(key));
    if (schema.fields[position].type.is_nested()) {
      return Unsupported("the key column {} is nested, which is not supported", Quote(key));
    }
  }
  return Status::OK();
}

}  // namespace

int TableSchema::Find(std::string_view name) const {
  const auto field = std::ranges::find(fields, name, &Field::name);
  return field == fields.end() ? -1 : static_cast<int>(field - fields.begin());
}

void TableSchema::Add(Field field) {
  field.id = ++highest_field_id;
  NumberMembers(field.type, highest_field_id);
  fields.push_back(std::move(field));
}

Result<TableSchema> ParseSchema(std::string_view json) {
  ARROW_ASSIGN_OR_RAISE(const Json parsed, ParseJson(json));
  JsonFields fields(parsed);
  int32_t version = 1;
  fields.Optional("version", version);
  if (version > kSchemaVersion)
    return Unsupported("schemas of version {} are not supported", version);

  TableSchema schema;
  fields.Required("id", schema.id);
  fields.Required("highestFieldId", schema.highest_field_id);
  fields.Required("partitionKeys", schema.partition_keys);
  fields.Required("primaryKeys", schema.primary_keys);
  fields.Required("options", schema.options);
  fields.Optional("comment", schema.comment);
  fields.Optional("timeMillis", schema.time_ms);
  ARROW_RETURN_NOT_OK(fields.status());
  ARROW_ASSIGN_OR_RAISE(schema.fields, ReadFields(parsed));
  ARROW_RETURN_NOT_OK(CheckKeys(schema, schema.partition_keys));
  ARROW_RETURN_NOT_OK(CheckKeys(schema, schema.primary_keys));
  if (version <= 1) schema.options.try_emplace("bucket", "1");
  if (version <= 2) schema.options.try_emplace("file.format", "orc");
  return schema;
}

std::string ToJson(const TableSchema& schema) {
  Json json;
  json["version"] = kSchemaVersion;
  json["id"] = schema.id;
  json["fields"] = FieldsJson(schema.fields);
  json["highestFieldId"] = schema.highest_field_id;
  json["partitionKeys"] = schema.partition_keys;
  json["primaryKeys"] = schema.primary_keys;
  json["options"] = schema.options;
  if (schema.comment) json["comment"] = *schema.comment;
  json["timeMillis"] = schema.time_ms;
  return PrintJson(json);
}

Result<Type> ParseTypeJson(std::string_view json) {
  ARROW_ASSIGN_OR_RAISE(const Json parsed, ParseJson(json));
  return ReadType(parsed);
}

std::string ToJson(const Type& type) { return PrintJson(TypeJson(type)); }

}  // namespace tarn
