#include "format/avro_schema.h"

#include <algorithm>
#include <map>

#include "format/json.h"
#include "util/text.h"

namespace tarn {
namespace {

// A named type is expanded wherever it is used, so a short text could describe a vast tree.
constexpr int kMaxTypes = 2000;

std::string ShortName(const std::string& name) { return name.substr(name.rfind('.') + 1); }

class AvroSchemaParser {
 public:
  Result<AvroType> Parse(const Json& json) {
    ARROW_ASSIGN_OR_RAISE(AvroType type, ParseBranch(json));
    if (type.kind == AvroType::kNull) return Corrupt("null stands outside a union");
    return type;
  }

 private:
  Result<AvroType> ParseBranch(const Json& json) {
    if (++types_ > kMaxTypes) return Corrupt("it has more than {} types", kMaxTypes);
    if (json.is_string()) return ParseName(json.get_ref<const std::string&>());
    if (json.is_array()) return ParseUnion(json);
    JsonFields fields(json);
    std::string kind;
    std::string name;
    fields.Required("type", kind);
    fields.Optional("name", name);
    ARROW_RETURN_NOT_OK(fields.status());
    ARROW_ASSIGN_OR_RAISE(AvroType type, ParseObject(kind, fields));
    if (!name.empty()) named_[ShortName(name)] = &json;
    return type;
  }

  Result<AvroType> ParseName(const std::string& name) {
    if (name == "null") return AvroType{.kind = AvroType::kNull};
    if (name == "int" || name == "boolean" || name == "enum")
      return AvroType{.kind = AvroType::kInt};
    if (name == "long") return AvroType{.kind = AvroType::kLong};
    if (name == "bytes") return AvroType{.kind = AvroType::kBytes};
    if (name == "string") return AvroType{.kind = AvroType::kString};
    if (name == "float") return AvroType{.kind = AvroType::kFixed, .size = 4};
    if (name == "double") return AvroType{.kind = AvroType::kFixed, .size = 8};
    const auto named = named_.find(ShortName(name));
    if (named == named_.end()) return Corrupt("unknown type {}", Quote(name));
    return ParseBranch(*named->second);
  }

  Result<AvroType> ParseUnion(const Json& branches) {
    AvroType type{.kind = AvroType::kUnion};
    for (const Json& branch : branches) {
      if (branch.is_array()) return Corrupt("a union holds a union");
      ARROW_ASSIGN_OR_RAISE(type.children.emplace_back(), ParseBranch(branch));
    }
    if (type.children.size() != 2) return type;
    const bool null_first = type.children[0].kind == AvroType::kNull;
    if (null_first == (type.children[1].kind == AvroType::kNull)) return type;
    AvroType optional = std::move(type.children[null_first ? 1 : 0]);
    optional.null_branch = null_first ? 0 : 1;
    return optional;
  }

  Result<AvroType> ParseObject(const std::string& kind, JsonFields& fields) {
    if (kind == "fixed") {
      AvroType type{.kind = AvroType::kFixed};
      fields.Required("size", type.size);
      if (type.size <= 0) return Corrupt("a fixed type has no size");
      return type;
    }
    if (kind != "record" && kind != "array" && kind != "map") return ParseName(kind);
    const Json* inner = nullptr;
    if (kind == "record") fields.Required("fields", inner);
    if (kind == "array") fields.Required("items", inner);
    if (kind == "map") fields.Required("values", inner);
    if (inner == nullptr) return fields.status();
    if (kind == "record") return ParseRecord(*inner);
    AvroType type{.kind = kind == "array" ? AvroType::kArray : AvroType::kMap};
    ARROW_ASSIGN_OR_RAISE(type.children.emplace_back(), Parse(*inner));
    return type;
  }

  Result<AvroType> ParseRecord(const Json& members) {
    if (!members.is_array() || members.empty()) return Corrupt("a record has no fields");
    AvroType record{.kind = AvroType::kRecord};
    for (const Json& member : members) {
      JsonFields fields(member);
      std::string name;
      const Json* type = nullptr;
      fields.Required("name", name);
      fields.Required("type", type);
      ARROW_RETURN_NOT_OK(fields.status());
      if (std::ranges::find(record.children, name, &AvroType::name) != record.children.end()) {
        return Corrupt("two fields are named {}", Quote(name));
      }
      ARROW_ASSIGN_OR_RAISE(record.children.emplace_back(), Parse(*type));
      record.children.back().name = std::move(name);
    }
    return record;
  }

  std::map<std::string, const Json*> named_;
  int types_ = 0;
};

std::string TypeJson(const AvroType& type, const std::string& name);

std::string RecordJson(const AvroType& record, const std::string& name) {
  std::string json = R"({"type":"record","name":")" + name;
  if (name == "record") json += R"(","namespace":"org.apache.paimon.avro.generated)";
  json += R"(","fields":[)";
  for (const AvroType& field : record.children) {
    if (&field != record.children.data()) json += ',';
    json += R"({"name":")" + field.name + R"(","type":)" + TypeJson(field, name + '_' + field.name);
    json += field.nullable() ? R"(,"default":null})" : "}";
  }
  return json + "]}";
}

std::string ValueJson(const AvroType& type, const std::string& name) {
  switch (type.kind) {
    case AvroType::kTinyInt:
    case AvroType::kInt:
      return R"("int")";
    case AvroType::kLong:
      return R"("long")";
    case AvroType::kTimestampMillis:
      return R"({"type":"long","logicalType":"timestamp-millis"})";
    case AvroType::kBytes:
      return R"("bytes")";
    case AvroType::kString:
      return R"("string")";
    case AvroType::kArray:
      return R"({"type":"array","items":)" + TypeJson(type.children[0], name) + '}';
    default:
      TARN_CHECK(type.kind == AvroType::kRecord);
      return RecordJson(type, name);
  }
}

std::string TypeJson(const AvroType& type, const std::string& name) {
  return type.nullable() ? R"(["null",)" + ValueJson(type, name) + ']' : ValueJson(type, name);
}

// Kinds that are encoded alike stand for each other.
AvroType::Kind EncodingOf(AvroType::Kind kind) {
  if (kind <= AvroType::kTimestampMillis) return AvroType::kLong;
  return kind == AvroType::kString ? AvroType::kBytes : kind;
}

void SkipNullable(AvroReader& reader, const AvroType& type) {
  if (ReadPresence(reader, type)) SkipAvroValue(reader, type);
}

void SkipItems(AvroReader& reader, const AvroType& type) {
  for (int64_t count = reader.ItemCount(); count > 0; count = reader.ItemCount()) {
    for (; count > 0 && reader.ok(); --count) {
      if (type.kind == AvroType::kMap) reader.Bytes();
      SkipNullable(reader, type.children[0]);
    }
  }
}

}  // namespace

Result<AvroType> ParseAvroSchema(std::string_view json) {
  ARROW_ASSIGN_OR_RAISE(const Json parsed, ParseJson(json));
  return AvroSchemaParser().Parse(parsed);
}

std::string ToJson(const AvroType& record) { return RecordJson(record, "record"); }

Status MatchAvroSchema(const AvroType& expected, AvroType& stored) {
  if (EncodingOf(expected.kind) != EncodingOf(stored.kind)) {
    return Corrupt("field {} has the wrong type", Quote(expected.name));
  }
  stored.required = !expected.nullable();
  if (expected.kind == AvroType::kArray) {
    return MatchAvroSchema(expected.children[0], stored.children[0]);
  }
  for (int32_t position = 0; position < std::ssize(expected.children); ++position) {
    const AvroType& field = expected.children[position];
    const auto match = std::ranges::find(stored.children, field.name, &AvroType::name);
    if (match != stored.children.end()) {
      match->position = position;
      ARROW_RETURN_NOT_OK(MatchAvroSchema(field, *match));
    } else if (!field.nullable()) {
      return Corrupt("field {} is missing", Quote(field.name));
    }
  }
  return Status::OK();
}

void SkipAvroValue(AvroReader& reader, const AvroType& type) {
  switch (type.kind) {
    case AvroType::kTinyInt:
    case AvroType::kInt:
    case AvroType::kLong:
    case AvroType::kTimestampMillis:
      reader.Long();
      return;
    case AvroType::kBytes:
    case AvroType::kString:
      reader.Bytes();
      return;
    case AvroType::kFixed:
      reader.Fixed(type.size);
      return;
    case AvroType::kArray:
    case AvroType::kMap:
      SkipItems(reader, type);
      return;
    case AvroType::kRecord:
      for (const AvroType& field : type.children) SkipNullable(reader, field);
      return;
    case AvroType::kUnion:
      if (const auto branch = static_cast<uint64_t>(reader.Long()); branch < type.children.size()) {
        SkipAvroValue(reader, type.children[branch]);
      } else {
        reader.Fail("a union has no such branch");
      }
      return;
    case AvroType::kNull:
      return;
  }
}

}  // namespace tarn
