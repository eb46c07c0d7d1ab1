#include <algorithm>
#include <cmath>

#include "format/json.h"
#include "server/reports.h"

namespace tarn::server {
namespace {

Json ErrorJson(const Status& status) { return status.ok() ? Json() : Json(status.message()); }

Json ProtocolJson(const ServerState& state, Protocol protocol) {
  const Traffic& traffic = state.activity.traffic[protocol];
  std::vector<double> rates = state.activity.Rates(protocol);
  for (double& rate : rates) rate = std::round(rate * 10) / 10;
  Json listener;
  listener["protocol"] = NameOf(protocol);
  listener["address"] =
      Address{state.settings.addresses[protocol]->host, state.ports[protocol]}.Text();
  listener["connections"] = traffic.connections.load();
  listener["requests"] = traffic.requests();
  listener["errors"] = traffic.errors.load();
  listener["rates"] = rates;
  return listener;
}

Json TableJson(const ServerState& state, const WarehouseStatus::Entry& entry) {
  const TableSummary& summary = entry.summary;
  const ServedTablePtr served = state.warehouse.Known(entry.name);
  const std::shared_ptr<Lookup> lookup = served ? served->lookup() : nullptr;
  const LookupStats stats = lookup ? lookup->stats() : LookupStats();
  Json table;
  table["name"] = entry.name;
  table["error"] = ErrorJson(entry.error.ok() ? stats.refresh_error : entry.error);
  table["key"] = entry.key;
  table["logical_tables"] = entry.logical_tables ? Json(*entry.logical_tables) : Json();
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int64_t>>{
           {"columns", entry.columns},
           {"earliest_snapshot", summary.earliest_snapshot},
           {"latest_snapshot", summary.latest_snapshot},
           {"latest_time_ms", summary.latest_time_ms},
           {"partitions", summary.partitions},
           {"buckets", summary.buckets},
           {"max_sorted_runs", summary.max_sorted_runs},
           {"stored_rows", summary.stored_rows},
           {"hot_files", summary.hot_files},
           {"hot_bytes", summary.hot_bytes},
           {"cold_files", summary.cold_files},
           {"cold_bytes", summary.cold_bytes},
           {"cache_bytes", entry.cache_bytes},
           {"lookup_hits", stats.hits},
           {"lookup_misses", stats.misses}}) {
    table[name] = value;
  }
  const auto maintainer = std::ranges::find_if(
      summary.other_jobs, [](const JobInfo& job) { return job.at_work && job.maintains; });
  table["maintained_by_job"] =
      maintainer == summary.other_jobs.end() ? Json() : Json(maintainer->user);
  table["consumers"] = Json::array();
  for (const ConsumerInfo& info : entry.consumers) {
    Json& consumer = table["consumers"].emplace_back();
    consumer["name"] = info.name;
    consumer["next_snapshot"] = info.next_snapshot;
    consumer["lag_snapshots"] = info.lag_snapshots;
    consumer["lag_ms"] = info.lag_ms;
    consumer["expired"] = info.expired;
  }
  return table;
}

Json EventJson(const MaintenanceEvent& event) {
  const ServiceReport& report = event.report;
  Json json;
  json["time_ms"] = event.time_ms;
  json["table"] = event.table;
  json["service"] = NameOf(report.service);
  json["error"] = ErrorJson(report.error);
  json["tasks"] = report.tasks_committed;
  json["input_files"] = report.input_files;
  json["input_bytes"] = report.input_bytes;
  json["snapshots_expired"] = report.snapshots_expired;
  json["manifests_merged"] = report.manifests_merged;
  json["files_deleted"] = report.files_deleted + report.orphans_deleted;
  return json;
}

}  // namespace

std::string StatusJson(const ServerState& state, const WarehouseStatus& warehouse_status) {
  const Settings& settings = state.settings;
  Json status;
  status["version"] = Version();
  status["warehouse"] = state.warehouse.catalog().uri();
  status["error"] = ErrorJson(warehouse_status.error);
  status["now_ms"] = Clock::System()->NowMs();
  status["started_ms"] = state.started_ms;
  status["read_only"] = settings.read_only;
  status["maintenance_interval_ms"] =
      settings.maintenance_interval ? Json(settings.maintenance_interval->count()) : Json();
  int64_t cache_bytes = 0;
  for (const CacheInfo::TableUse& table : warehouse_status.cache.tables) cache_bytes += table.bytes;
  status["cache_bytes"] = cache_bytes;
  status["cache_budget_bytes"] = warehouse_status.cache.budget_bytes;
  status["samples_stored"] = state.activity.samples.stored.load();
  for (const char* list : {"doors", "tables", "maintenance"}) status[list] = Json::array();
  for (const Protocol protocol : kProtocols) {
    if (settings.addresses[protocol]) status["doors"].push_back(ProtocolJson(state, protocol));
  }
  for (const WarehouseStatus::Entry& entry : warehouse_status.tables)
    status["tables"].push_back(TableJson(state, entry));
  for (const MaintenanceEvent& event : state.activity.Events()) {
    status["maintenance"].push_back(EventJson(event));
  }
  return status.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace tarn::server
