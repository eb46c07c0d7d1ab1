// The REST catalog's requests about one table's snapshots, tags, partitions and consumers.
#include <algorithm>
#include <set>

#include "catalog/partition_totals.h"
#include "engine/table.h"
#include "server/paimon_call.h"
#include "services/iceberg.h"
#include "services/rollback.h"
#include "services/services.h"
#include "services/tags.h"
#include "stream/position.h"
#include "util/text.h"

namespace tarn::server {
namespace {

Json SnapshotJson(const Snapshot& snapshot) { return Json::parse(ToJson(snapshot)); }

Status NoSnapshot(PaimonCall& call, std::string_view version) {
  return call.About("SNAPSHOT", version,
                    NotFound("table {} has no snapshot {}", Quote(call.names[1]), Quote(version)));
}

Result<Json> CommitFromRest(PaimonCall& call) {
  std::optional<std::string> table_id;
  std::optional<std::string> base_uuid;
  const Json* json = nullptr;
  JsonFields fields(call.body);
  fields.Optional("tableId", table_id);
  fields.Optional("baseSnapshotUuid", base_uuid);
  fields.Required("snapshot", json);  // The statistics say nothing that the manifests do not.
  ARROW_RETURN_NOT_OK(PaimonCall::Check(fields));
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  ARROW_RETURN_NOT_OK(table.CheckOthersMayChange());
  ARROW_ASSIGN_OR_RAISE(const std::string id, table.Id());
  if (table_id && *table_id != id) {
    return call.About(
        "TABLE", table.name,
        NotFound("table {} has been replaced since it was loaded", Quote(table.name)));
  }
  Result<Snapshot> snapshot = ParseSnapshot(PrintJson(*json));
  if (Is(snapshot.status(), ErrorKind::kCorrupt)) {
    return Invalid("the snapshot: {}", snapshot.status().message());
  }
  ARROW_RETURN_NOT_OK(snapshot);
  ARROW_ASSIGN_OR_RAISE(const bool won,
                        call.commits.Publish(table.location, table.store.ValueOr(nullptr),
                                             *std::move(snapshot), base_uuid));
  if (won && table.store.ok()) ShowInIceberg(*table.store, {.from_memory = true});
  return JsonResult({{"success", won}});
}

// Writers ask before each commit, so the totals that would take every manifest are left unknown.
Result<Json> DescribeLatestSnapshot(PaimonCall& call) {
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, table.history().Latest());
  if (!latest) return NoSnapshot(call, "LATEST");
  const Json described{{"snapshot", SnapshotJson(*latest)},
                       {"recordCount", latest->total_records},
                       {"fileSizeInBytes", -1},
                       {"fileCount", -1},
                       {"lastFileCreationTime", -1}};
  return JsonResult({{"snapshot", described}});
}

// Null if there is none.
Result<SnapshotPtr> FindVersion(const History& history, const std::string& version) {
  if (version == "LATEST") return history.Latest();
  if (version == "EARLIEST") return history.Earliest();
  if (const auto id = ParseInt(version)) return history.Find(*id);
  return history.FindTag(version);
}

Result<Json> DescribeSnapshot(PaimonCall& call) {
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, FindVersion(table.history(), call.names[2]));
  if (!snapshot) return NoSnapshot(call, call.names[2]);
  return JsonResult({{"snapshot", SnapshotJson(*snapshot)}});
}

Result<Json> ListRestSnapshots(PaimonCall& call) {
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  ARROW_ASSIGN_OR_RAISE(const std::vector<int64_t> ids, table.history().ListIds());
  std::vector<std::string> keys;
  for (auto id = ids.rbegin(); id != ids.rend(); ++id) keys.push_back(Format("{:019}", *id));
  const auto describe = [&](const std::string& key) -> Result<Json> {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, FindVersion(table.history(), key));
    return JsonResult(snapshot ? SnapshotJson(*snapshot) : Json());
  };
  return call.Page("snapshots", keys, describe, /*falling=*/true);
}

Result<SnapshotPtr> SnapshotOfInstant(PaimonCall& call, const History& history,
                                      const Json& instant) {
  std::optional<std::string> tag;
  int64_t id = 0;
  JsonFields fields(instant);
  fields.Optional("tagName", tag);
  if (!tag) fields.Required("snapshotId", id);
  ARROW_RETURN_NOT_OK(PaimonCall::Check(fields));
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, tag ? history.FindTag(*tag) : history.Find(id));
  if (snapshot) return snapshot;
  if (!tag) return NoSnapshot(call, std::to_string(id));
  return call.About("TAG", *tag, NotFound("there is no tag {}", Quote(*tag)));
}

// Java also sends this by itself, with `fromSnapshot`, to undo a compaction that is in its way.
Result<Json> RollBackFromRest(PaimonCall& call) {
  const Json* instant = nullptr;
  std::optional<int64_t> from;
  JsonFields fields(call.body);
  fields.Required("instant", instant);
  fields.Optional("fromSnapshot", from);
  ARROW_RETURN_NOT_OK(PaimonCall::Check(fields));
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  ARROW_RETURN_NOT_OK(table.CheckOthersMayChange());
  ARROW_ASSIGN_OR_RAISE(const auto store, table.store);
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr target,
                        SnapshotOfInstant(call, table.history(), *instant));
  ARROW_ASSIGN_OR_RAISE(const TableView view, CurrentView(store));
  ARROW_RETURN_NOT_OK(view.layout->writable);
  ARROW_RETURN_NOT_OK(
      StoredTable(store, Access::kUser)
          .CheckFitsColumns(view, *target, instant->value("tagName", std::to_string(target->id))));
  const Status status = RollBack(view, target, /*dry_run=*/false, from).status();
  if (Is(status, ErrorKind::kExpired)) return NoSnapshot(call, std::to_string(target->id));
  // A client must not be told to try again: that would also undo what was committed since.
  if (Is(status, ErrorKind::kOutcomeUnknown)) return MakeError(ErrorKind::kOther, status.message());
  return EmptyReply(
      call.Changed(table.folder, Format("rolled back to snapshot {}", target->id), status));
}

Result<Json> ListRestTags(PaimonCall& call) {
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  ARROW_ASSIGN_OR_RAISE(const auto files,
                        kTagFiles.List(*table.location.runtime.storage, table.location.root()));
  std::vector<std::string> names;
  for (const FileSeries::Member& tag : files) {
    if (tag.name.starts_with(call.query["tagNamePrefix"])) names.push_back(tag.name);
  }
  std::ranges::sort(names);
  return call.Page("tags", names);
}

Result<Json> CreateRestTag(PaimonCall& call) {
  std::string name;
  std::optional<int64_t> id;
  std::optional<std::string> retained;
  JsonFields fields(call.body);
  fields.Required("tagName", name);
  fields.Optional("snapshotId", id);
  fields.Optional("timeRetained", retained);
  ARROW_RETURN_NOT_OK(PaimonCall::Check(fields));
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  const std::string version = id ? std::to_string(*id) : "LATEST";
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, FindVersion(table.history(), version));
  if (!snapshot) return NoSnapshot(call, version);
  const auto lifetime = retained ? ParseDuration(*retained) : std::nullopt;
  if (retained && !lifetime) {
    return Invalid("timeRetained is {}, but must be such as '7 d'", Quote(*retained));
  }
  ARROW_RETURN_NOT_OK(table.store);
  ARROW_ASSIGN_OR_RAISE(const TableView view, CurrentView(*table.store));
  const Status added = call.Changed(table.folder, "added the tag " + Quote(name),
                                    AddTag(view, name, *snapshot, lifetime));
  if (Is(added, ErrorKind::kExpired)) return NoSnapshot(call, version);
  return EmptyReply(call.About("TAG", name, added));
}

Result<Json> DescribeRestTag(PaimonCall& call) {
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  const std::string& name = call.names[2];
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, table.history().FindTag(name));
  if (!snapshot) return call.About("TAG", name, NotFound("there is no tag {}", Quote(name)));
  Storage& storage = *table.location.runtime.storage;
  const std::string path = kTagFiles.Path(table.location.root(), name);
  ARROW_ASSIGN_OR_RAISE(const FileInfo file, storage.Stat(path));
  ARROW_ASSIGN_OR_RAISE(const std::string text, storage.Read(path));
  ARROW_ASSIGN_OR_RAISE(const Json stored, At(path, ParseJson(text)));
  Json reply{{"tagName", name},
             {"snapshot", SnapshotJson(*snapshot)},
             {"tagCreateTime", file.modified_ms}};
  const Json* seconds = JsonFields(stored).Find("tagTimeRetained");
  if (seconds != nullptr && seconds->is_number()) {
    reply["tagTimeRetained"] = Format("PT{}S", seconds->get<double>());
  }
  return JsonResult(std::move(reply));
}

Result<Json> DeleteRestTag(PaimonCall& call) {
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  ARROW_ASSIGN_OR_RAISE(const auto store, table.store);
  ARROW_ASSIGN_OR_RAISE(const TableView view, CurrentView(store));
  const std::string& name = call.names[2];
  const Status removed =
      call.Changed(table.folder, "removed the tag " + Quote(name), RemoveTag(view, name));
  return EmptyReply(call.About("TAG", name, removed));
}

Result<std::map<std::string, Json>> LivePartitions(PaimonCall& call) {
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  ARROW_ASSIGN_OR_RAISE(const auto store, table.store);
  ARROW_ASSIGN_OR_RAISE(const PinnedView now, ViewAt(store, ""));
  PartitionTotals totals;
  if (now.snapshot && !now.view.layout->partition_key.empty()) {
    ARROW_RETURN_NOT_OK(
        store->manifests().VisitLiveFiles(*now.snapshot, nullptr, [&](const auto& entries) {
          totals.Add(entries);
          return Status::OK();
        }));
  }
  ARROW_ASSIGN_OR_RAISE(auto partitions, totals.ByName(*now.view.layout));
  for (auto& [name, partition] : partitions) partition["done"] = false;
  return partitions;
}

Result<Json> ListRestPartitions(PaimonCall& call) {
  ARROW_ASSIGN_OR_RAISE(const auto partitions, LivePartitions(call));
  std::vector<std::string> names;
  for (const auto& [name, partition] : partitions) names.push_back(name);
  ARROW_RETURN_NOT_OK(call.KeepMatching("partitionNamePattern", names));
  std::ranges::reverse(names);  // As Paimon's own tests expect: the latest day first.
  return call.Page(
      "partitions", names, [&](const std::string& name) { return JsonResult(partitions.at(name)); },
      /*falling=*/true);
}

Result<Json> FindRestPartitions(PaimonCall& call) {
  const Json& specs = call.body["specs"];
  if (!specs.is_array()) return Invalid("\"specs\" is not an array");
  const std::set<nlohmann::json> wanted(specs.begin(), specs.end());  // Whatever the order of keys.
  ARROW_ASSIGN_OR_RAISE(const auto partitions, LivePartitions(call));
  Json found = Json::array();
  for (const auto& [name, partition] : partitions) {
    if (wanted.contains(nlohmann::json(partition["spec"]))) found.push_back(partition);
  }
  return JsonResult({{"partitions", found}, {"nextPageToken", nullptr}});
}

Result<Json> ListRestConsumers(PaimonCall& call) {
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  const ConsumerFiles files(*table.location.runtime.storage, table.location.root());
  ARROW_ASSIGN_OR_RAISE(const std::vector<ConsumerPosition> consumers, files.List());
  std::vector<std::string> names;
  for (const ConsumerPosition& consumer : consumers) names.push_back(consumer.name);
  return call.Page("consumers", names, [&](const std::string& name) {
    const auto found = std::ranges::lower_bound(consumers, name, {}, &ConsumerPosition::name);
    return JsonResult({{"consumerId", name}, {"nextSnapshot", found->next_snapshot}});
  });
}

Result<Json> ResetRestConsumer(PaimonCall& call) {
  std::string name;
  std::optional<int64_t> next;
  JsonFields fields(call.body);
  fields.Required("consumerId", name);
  fields.Optional("nextSnapshotId", next);
  ARROW_RETURN_NOT_OK(PaimonCall::Check(fields));
  ARROW_RETURN_NOT_OK(kConsumerFiles.CheckName(name));
  ARROW_ASSIGN_OR_RAISE(const PaimonTable table, call.GetTable());
  ARROW_ASSIGN_OR_RAISE(const auto store, table.store);
  if (!next) {
    const Status removed = store->consumers().Remove(name);
    return EmptyReply(Is(removed, ErrorKind::kNotFound) ? Status::OK() : removed);
  }
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, table.history().Latest());
  if (*next != IdOf(latest) + 1) {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, table.history().Find(*next));
    if (!snapshot) return Invalid("table {} has no snapshot {}", Quote(table.name), *next);
  }
  return EmptyReply(StoreConsumer(*store, name, {.next_snapshot = *next}));
}

}  // namespace

std::vector<PaimonRoute> PaimonHistoryRoutes() {
  return {
      {"POST", "databases/*/tables/*/commit", CommitFromRest},
      {"POST", "databases/*/tables/*/rollback", RollBackFromRest},
      {"GET", "databases/*/tables/*/snapshot", DescribeLatestSnapshot},
      {"GET", "databases/*/tables/*/snapshots", ListRestSnapshots, "maxResults,pageToken"},
      {"GET", "databases/*/tables/*/snapshots/*", DescribeSnapshot},
      {"GET", "databases/*/tables/*/tags", ListRestTags, "maxResults,pageToken,tagNamePrefix"},
      {"POST", "databases/*/tables/*/tags", CreateRestTag},
      {"GET", "databases/*/tables/*/tags/*", DescribeRestTag},
      {"DELETE", "databases/*/tables/*/tags/*", DeleteRestTag},
      {"GET", "databases/*/tables/*/partitions", ListRestPartitions,
       "maxResults,pageToken,partitionNamePattern"},
      {"POST", "databases/*/tables/*/partitions/list-by-names", FindRestPartitions, "",
       /*only_reads=*/true},
      {"GET", "databases/*/tables/*/consumers", ListRestConsumers, "maxResults,pageToken"},
      {"POST", "databases/*/tables/*/consumers/reset", ResetRestConsumer},
  };
}

}  // namespace tarn::server
