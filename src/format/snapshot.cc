#include "format/snapshot.h"

#include <algorithm>
#include <array>

#include "format/json.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr int32_t kSnapshotVersion = 3;
constexpr auto kKindNames =
    std::to_array<std::string_view>({"APPEND", "COMPACT", "OVERWRITE", "ANALYZE"});

// Those that Snapshot has a place for, and those of tags.
constexpr auto kKnownMembers = std::to_array<std::string_view>({"version",
                                                                "uuid",
                                                                "id",
                                                                "schemaId",
                                                                "baseManifestList",
                                                                "baseManifestListSize",
                                                                "deltaManifestList",
                                                                "deltaManifestListSize",
                                                                "changelogManifestList",
                                                                "changelogManifestListSize",
                                                                "indexManifest",
                                                                "commitUser",
                                                                "commitIdentifier",
                                                                "commitKind",
                                                                "timeMillis",
                                                                "totalRecordCount",
                                                                "deltaRecordCount",
                                                                "changelogRecordCount",
                                                                "watermark",
                                                                "statistics",
                                                                "nextRowId",
                                                                "properties",
                                                                "tagCreateTime",
                                                                "tagTimeRetained"});

std::string OtherMembersOf(const Json& snapshot) {
  Json others;
  for (const auto& [name, value] : snapshot.items()) {
    if (!value.is_null() && std::ranges::count(kKnownMembers, name) == 0) others[name] = value;
  }
  return others.empty() ? "" : PrintJson(others);
}

void PutList(Json& json, const std::string& key, const ManifestListRef& list) {
  json[key] = list.name;
  if (list.size >= 0) json[key + "Size"] = list.size;
}

}  // namespace

std::string_view NameOf(CommitKind kind) { return kKindNames[static_cast<size_t>(kind)]; }

Result<Snapshot> ParseSnapshot(std::string_view json) {
  ARROW_ASSIGN_OR_RAISE(const Json parsed, ParseJson(json));
  JsonFields fields(parsed);
  int32_t version = 1;
  fields.Optional("version", version);
  if (version > kSnapshotVersion)
    return Unsupported("snapshots of version {} are not supported", version);

  Snapshot snapshot;
  ManifestListRef changelog;
  std::string kind;
  fields.Required("id", snapshot.id);
  fields.Required("schemaId", snapshot.schema_id);
  fields.Required("baseManifestList", snapshot.base.name);
  fields.Optional("baseManifestListSize", snapshot.base.size);
  fields.Required("deltaManifestList", snapshot.delta.name);
  fields.Optional("deltaManifestListSize", snapshot.delta.size);
  fields.Optional("changelogManifestList", changelog.name);
  fields.Optional("changelogManifestListSize", changelog.size);
  fields.Optional("indexManifest", snapshot.index_manifest);
  fields.Required("commitUser", snapshot.commit_user);
  fields.Required("commitIdentifier", snapshot.commit_identifier);
  fields.Required("commitKind", kind);
  fields.Required("timeMillis", snapshot.time_ms);
  fields.Optional("totalRecordCount", snapshot.total_records);
  fields.Optional("deltaRecordCount", snapshot.delta_records);
  fields.Optional("changelogRecordCount", snapshot.changelog_records);
  fields.Optional("watermark", snapshot.watermark);
  fields.Optional("statistics", snapshot.statistics);
  fields.Optional("nextRowId", snapshot.next_row_id);
  fields.Optional("properties", snapshot.properties);
  fields.Optional("uuid", snapshot.uuid);
  ARROW_RETURN_NOT_OK(fields.status());

  snapshot.other_members = OtherMembersOf(parsed);
  if (!changelog.name.empty()) snapshot.changelog = std::move(changelog);
  const auto* name = std::ranges::find(kKindNames, kind);
  if (name == kKindNames.end()) return Unsupported("the commit kind {} is unknown", Quote(kind));
  snapshot.kind = static_cast<CommitKind>(name - kKindNames.begin());
  return snapshot;
}

std::string ToJson(const Snapshot& snapshot) {
  Json json;
  json["version"] = kSnapshotVersion;
  if (snapshot.uuid) json["uuid"] = *snapshot.uuid;
  json["id"] = snapshot.id;
  json["schemaId"] = snapshot.schema_id;
  PutList(json, "baseManifestList", snapshot.base);
  PutList(json, "deltaManifestList", snapshot.delta);
  if (snapshot.changelog) PutList(json, "changelogManifestList", *snapshot.changelog);
  if (snapshot.index_manifest) json["indexManifest"] = *snapshot.index_manifest;
  json["commitUser"] = snapshot.commit_user;
  json["commitIdentifier"] = snapshot.commit_identifier;
  json["commitKind"] = NameOf(snapshot.kind);
  json["timeMillis"] = snapshot.time_ms;
  json["totalRecordCount"] = snapshot.total_records;
  json["deltaRecordCount"] = snapshot.delta_records;
  if (snapshot.changelog_records) json["changelogRecordCount"] = *snapshot.changelog_records;
  if (snapshot.watermark) json["watermark"] = *snapshot.watermark;
  if (snapshot.statistics) json["statistics"] = *snapshot.statistics;
  if (snapshot.next_row_id) json["nextRowId"] = *snapshot.next_row_id;
  if (!snapshot.properties.empty()) json["properties"] = snapshot.properties;
  if (!snapshot.other_members.empty()) json.update(Json::parse(snapshot.other_members));
  return PrintJson(json);
}

}  // namespace tarn
