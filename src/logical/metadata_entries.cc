#include "logical/metadata_entries.h"

#include <algorithm>
#include <array>

#include "format/json.h"
#include "logical/metadata_keys.h"
#include "util/text.h"

namespace tarn {

std::string_view NameOf(SemanticType type) {
  constexpr std::array<std::string_view, 3> kNames{"tag", "field", "timestamp"};
  return kNames.at(static_cast<size_t>(type));
}

}  // namespace tarn

namespace tarn::logical {
namespace {

// Of these values, and of the encoding of `__key`.
constexpr int32_t kMetadataVersion = 1;
// Of a field with earlier slots, which a reader of version 1 would take for nulls.
constexpr int32_t kWidenedFieldVersion = 2;

// Spelt out, since a large write makes many thousands of these.
std::string ColumnValue(const Field& field, const Place& place) {
  std::string where;
  if (place.semantic_type == SemanticType::kTag) where = Format(R"(,"tag":{})", place.tag);
  if (!place.slot.empty()) where = Format(R"(,"slot":"{}")", place.slot);
  const bool is_widened = !place.earlier_slots.empty();
  if (is_widened) where += Format(R"(,"earlier_slots":{})", Json(place.earlier_slots).dump());
  const std::string type = ToString(field.type);
  return Format(R"({{"version":{},"id":{},"type":{},"semantic_type":"{}"{}}})",
                is_widened ? kWidenedFieldVersion : kMetadataVersion, field.id,
                field.type.is_nested() ? Json(type).dump() : '"' + type + '"',
                NameOf(place.semantic_type), where);
}

Status ReadColumn(JsonFields& json, std::string name, Descriptor& table) {
  Field field{.name = std::move(name)};
  Place place;
  std::string type;
  std::string semantic_type;
  json.Required("id", field.id);
  json.Required("type", type);
  json.Required("semantic_type", semantic_type);
  if (semantic_type == NameOf(SemanticType::kTag)) {
    place.semantic_type = SemanticType::kTag;
    json.Required("tag", place.tag);
  } else if (semantic_type == NameOf(SemanticType::kTimestamp)) {
    place.semantic_type = SemanticType::kTimestamp;
  } else if (semantic_type == NameOf(SemanticType::kField)) {
    json.Required("slot", place.slot);
    json.Optional("earlier_slots", place.earlier_slots);
  } else {
    return Corrupt("{} is no semantic type", Quote(semantic_type));
  }
  ARROW_RETURN_NOT_OK(json.status());
  ARROW_ASSIGN_OR_RAISE(field.type, ParseType(type));
  const auto after = std::ranges::upper_bound(table.fields, field.id, {}, &Field::id);
  table.places.insert(table.places.begin() + (after - table.fields.begin()), std::move(place));
  table.fields.insert(after, std::move(field));
  return Status::OK();
}

Status ReadValue(const Entry& entry, Descriptor& table) {
  ARROW_ASSIGN_OR_RAISE(const Json parsed, ParseJson(entry.value));
  JsonFields json(parsed);
  int32_t version = 0;
  json.Required("version", version);
  ARROW_RETURN_NOT_OK(json.status());
  if (version != kMetadataVersion && version != kWidenedFieldVersion) {
    return Unsupported("it has version {}, which needs a newer Tarn", version);
  }
  if (auto column = ColumnKey::Parse(entry.key))
    return ReadColumn(json, std::move(column->name), table);
  json.Required("options", table.options);
  json.Required("retired_slots", table.retired_slots);
  return json.status();
}

}  // namespace

std::vector<Entry> EntriesOf(const Descriptor& table) {
  std::vector<Entry> entries;
  entries.reserve(table.fields.size() + 3);
  entries.push_back({NameKey(table.name), std::to_string(table.id)});
  entries.push_back({IdKey(kRegionPrefix, table.id), ""});
  for (size_t i = 0; i < table.fields.size(); ++i) {
    entries.push_back({ColumnKey{table.id, table.fields[i].name}.ToString(),
                       ColumnValue(table.fields[i], table.places[i])});
  }
  if (!table.options.empty() || !table.retired_slots.empty())
    entries.push_back(OptionsEntry(table));
  return entries;
}

Entry OptionsEntry(const Descriptor& table) {
  const Json value = {{"version", kMetadataVersion},
                      {"options", table.options},
                      {"retired_slots", table.retired_slots}};
  return {IdKey(kOptionsPrefix, table.id), value.dump()};
}

Status ReadEntry(const Entry& entry, Descriptor& table) {
  const Status status = ReadValue(entry, table);
  return status.ok() ? status : At("entry " + Quote(entry.key), status);
}

Status FinishReading(Descriptor& table) {
  if (table.Index()) return Status::OK();
  return Corrupt("the columns of logical table {} do not fit together", Quote(table.name));
}

}  // namespace tarn::logical
