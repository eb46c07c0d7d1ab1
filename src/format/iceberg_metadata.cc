#include "format/iceberg_metadata.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

#include "format/iceberg_schema.h"
#include "format/json.h"
#include "util/text.h"

namespace tarn::iceberg {
namespace {

constexpr const char* kLayoutProperty = "tarn.metadata-version";
constexpr const char* kLayoutVersion = "1";
constexpr const char* kRebuiltProperty = "tarn.rebuilt-at";
constexpr const char* kParentProperty = "tarn.parent";
constexpr const char* kRetiredProperty = "tarn.retired";
constexpr const char* kCommitProperty = "tarn.commit";

Json PropertiesOf(const Metadata& metadata, std::span<const TableSchema* const> schemas) {
  const auto append = [](std::string* out, const RetiredFile& file) {
    *out += Format("{}:{}", file.snapshot, file.name);
  };
  return {{"schema.name-mapping.default", NameMappingJson(schemas)},
          {"gc.enabled", "false"},  // Iceberg's own cleaners would delete Paimon's files.
          {kLayoutProperty, kLayoutVersion},
          {kRebuiltProperty, std::to_string(metadata.rebuilt_at)},
          {kParentProperty, metadata.parent},
          {kRetiredProperty, absl::StrJoin(metadata.retired, ",", append)}};
}

Json RefsOf(const Metadata& metadata) {
  Json refs = Json::object();
  if (!metadata.recent.empty()) {
    refs["main"] = {{"snapshot-id", metadata.current_id()}, {"type", "branch"}};
  }
  for (const auto& [name, id] : metadata.tags) refs[name] = {{"snapshot-id", id}, {"type", "tag"}};
  return refs;
}

Status ReadProperties(std::map<std::string, std::string> properties, Metadata& metadata) {
  if (properties[kLayoutProperty] != kLayoutVersion) {
    return Unsupported("it was written by another program, or by a later version of Tarn");
  }
  metadata.rebuilt_at = ParseInt(properties[kRebuiltProperty]).value_or(0);
  metadata.parent = properties[kParentProperty];
  for (const std::string& item : SplitList(properties[kRetiredProperty])) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(item, absl::MaxSplits(':', 1));
    const std::optional<int64_t> snapshot = ParseInt(parts.first);
    if (!snapshot) return Corrupt("{} is damaged", kRetiredProperty);
    metadata.retired.push_back({*snapshot, parts.second});
  }
  return Status::OK();
}

// The log names the recent snapshots, which come last.
Status ReadSnapshots(const Json& snapshots, const Json& log, Metadata& metadata) {
  if (!snapshots.is_array() || !log.is_array() || log.size() > snapshots.size()) {
    return Corrupt("its snapshots do not fit their log");
  }
  for (const Json& json : snapshots) {
    const bool is_older = metadata.older.size() + log.size() < snapshots.size();
    ListedSnapshot& snapshot = (is_older ? metadata.older : metadata.recent).emplace_back();
    std::map<std::string, std::string> summary;
    JsonFields fields(json);
    fields.Required("snapshot-id", snapshot.id);
    fields.Required("timestamp-ms", snapshot.time_ms);
    fields.Required("schema-id", snapshot.schema_id);
    fields.Required("manifest-list", snapshot.list);
    fields.Required("summary", summary);
    ARROW_RETURN_NOT_OK(fields.status());
    snapshot.commit = summary[kCommitProperty];
    snapshot.json = CompactJson(json);
  }
  return Status::OK();
}

Status ReadTags(const Json& refs, Metadata& metadata) {
  for (const auto& ref : refs.items()) {
    if (ref.key() == "main") continue;
    JsonFields fields(ref.value());
    fields.Required("snapshot-id", metadata.tags[ref.key()]);
    ARROW_RETURN_NOT_OK(fields.status());
  }
  return Status::OK();
}

}  // namespace

std::string SnapshotJson(const ListedSnapshot& snapshot, const SnapshotSummary& summary) {
  Json json{{"snapshot-id", snapshot.id}};
  if (summary.parent_id > 0) json["parent-snapshot-id"] = summary.parent_id;
  json.update({{"sequence-number", snapshot.id},
               {"timestamp-ms", snapshot.time_ms},
               {"schema-id", snapshot.schema_id},
               {"manifest-list", snapshot.list},
               {"first-row-id", summary.first_row_id},
               {"added-rows", summary.added_rows}});
  json["summary"] = {{"operation", summary.operation},
                     {"total-data-files", std::to_string(summary.data_files)},
                     {"total-records", std::to_string(summary.stored_rows)},
                     {"total-delete-files", std::to_string(summary.vectors)},
                     {"total-position-deletes", std::to_string(summary.deleted_rows)},
                     {"total-equality-deletes", "0"},
                     {kCommitProperty, snapshot.commit}};
  return CompactJson(json);
}

std::string EncodeMetadata(const Metadata& metadata, std::span<const TableSchema* const> schemas) {
  constexpr int32_t kNoPartitionFieldId = 999;
  const std::vector<PartitionField> partition = PartitionFieldsOf(*schemas.back());
  std::set<int64_t> used = {metadata.schema_id};
  for (const auto* listed : {&metadata.older, &metadata.recent}) {
    for (const ListedSnapshot& snapshot : *listed) used.insert(snapshot.schema_id);
  }
  int32_t highest_id = 0;
  std::vector<std::string> schema_texts;
  for (const TableSchema* schema : schemas) {
    if (!used.contains(schema->id)) continue;
    highest_id = std::max(highest_id, HighestFieldId(*schema));
    schema_texts.push_back(SchemaJson(*schema));
  }
  // Java refuses a table whose log goes back in time, as another engine's clock may make it.
  int64_t logged_ms = 0;
  std::vector<std::string> log;
  for (const ListedSnapshot& snapshot : metadata.recent) {
    logged_ms = std::max(logged_ms, snapshot.time_ms);
    log.push_back(Format(R"({{"snapshot-id":{},"timestamp-ms":{}}})", snapshot.id, logged_ms));
  }
  Json head{{"format-version", 3},
            {"table-uuid", metadata.uuid},
            {"location", metadata.location},
            {"last-sequence-number", metadata.last_sequence},
            {"last-updated-ms", std::max(metadata.updated_ms, logged_ms)},
            {"last-column-id", highest_id},
            {"current-schema-id", metadata.schema_id},
            {"default-spec-id", 0},
            {"last-partition-id", partition.empty() ? kNoPartitionFieldId : partition.back().id},
            {"default-sort-order-id", 0},
            {"next-row-id", metadata.next_row_id},
            {"properties", PropertiesOf(metadata, schemas)},
            {"refs", RefsOf(metadata)}};
  if (!metadata.recent.empty()) head["current-snapshot-id"] = metadata.current_id();

  // The rest is JSON already. Each commit writes this file, so it is not parsed and printed again.
  std::vector<std::string_view> snapshots;
  for (const auto* listed : {&metadata.older, &metadata.recent}) {
    for (const ListedSnapshot& snapshot : *listed) snapshots.emplace_back(snapshot.json);
  }
  std::string text = CompactJson(head);
  text.pop_back();
  return text + Format(R"(,"sort-orders":[{{"order-id":0,"fields":[]}}],"metadata-log":[],)"
                       R"("partition-specs":[{{"spec-id":0,"fields":{}}}],"schemas":[{}],)"
                       R"("snapshots":[{}],"snapshot-log":[{}]}})",
                       PartitionFieldsJson(partition), absl::StrJoin(schema_texts, ","),
                       absl::StrJoin(snapshots, ","), absl::StrJoin(log, ","));
}

Result<Metadata> DecodeMetadata(std::string_view text) {
  ARROW_ASSIGN_OR_RAISE(const Json json, ParseJson(text));
  Metadata metadata;
  std::map<std::string, std::string> properties;
  JsonFields fields(json);
  fields.Required("location", metadata.location);
  fields.Optional("properties", properties);
  ARROW_RETURN_NOT_OK(fields.status());
  ARROW_RETURN_NOT_OK(ReadProperties(std::move(properties), metadata));

  const Json* snapshots = nullptr;
  const Json* log = nullptr;
  const Json* refs = nullptr;
  fields.Required("table-uuid", metadata.uuid);
  fields.Required("last-updated-ms", metadata.updated_ms);
  fields.Required("current-schema-id", metadata.schema_id);
  fields.Required("last-sequence-number", metadata.last_sequence);
  fields.Required("next-row-id", metadata.next_row_id);
  fields.Required("snapshots", snapshots);
  fields.Required("snapshot-log", log);
  fields.Required("refs", refs);
  ARROW_RETURN_NOT_OK(fields.status());
  ARROW_RETURN_NOT_OK(ReadSnapshots(*snapshots, *log, metadata));
  ARROW_RETURN_NOT_OK(ReadTags(*refs, metadata));
  return metadata;
}

}  // namespace tarn::iceberg
