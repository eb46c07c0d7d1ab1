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

Json TableJson(const ServerState& state, const Caller& caller,
               const WarehouseStatus::Entry& entry) {
  const TableSummary& summary = entry.summary;
  const ServedTablePtr served = state.warehouse.Known(caller, Right::kDescribe, entry.name);
  const Lookup* lookup = served ? served->lookup() : nullptr;
  const LookupStats stats = lookup != nullptr ? lookup->stats() : LookupStats();
  Json table;
  table["name"] = entry.name;
  table["error"] = ErrorJson(entry.error.ok() ? stats.refresh_error : entry.error);
  table["key"] = entry.key;
  table["logical_tables"] = entry.logical_tables ? Json(*entry.logical_tables) : Json();
  for (const auto& [name, value] : std::initializer_list<std::pair<const char*, int64_t>>{
           {"columns", entry.columns},
           {"read_ms", entry.read_ms},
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
  table["other_writers"] = Json::array();
  for (const JobInfo& job : summary.other_jobs) {
    table["other_writers"].push_back({{"user", job.user},
                                      {"last_snapshot", job.last_snapshot},
                                      {"last_commit_ms", job.last_commit_ms},
                                      {"at_work", job.at_work},
                                      {"writes", job.writes},
                                      {"maintains", job.maintains},
                                      {"through_catalog", job.through_catalog}});
  }
  table["sources"] = Json::array();
  for (const SourceLag& source : summary.sources) {
    table["sources"].push_back(
        {{"name", source.name}, {"offset", source.offset}, {"lag_ms", source.lag_ms}});
  }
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

// An error's text may name any table or column, so others see only those of their own requests.
Json ErrorsJson(const EventLog& log, const Caller& caller) {
  Json errors = Json::array();
  const User* user = caller.user();
  for (const LogEntry& entry : log.RecentErrors()) {
    if (!caller.MayAll(Right::kRead) && (user == nullptr || entry.user != user->name)) continue;
    errors.push_back({{"time_ms", entry.time_ms},
                      {"protocol", entry.protocol},
                      {"user", entry.user},
                      {"table", entry.table},
                      {"request", entry.request},
                      {"message", entry.message}});
  }
  return errors;
}

}  // namespace

std::string StatusJson(const ServerState& state, const Caller& caller,
                       const WarehouseStatus& warehouse_status) {
  const Settings& settings = state.settings;
  Json status;
  status["version"] = Version();
  status["warehouse"] = settings.warehouse;
  status["error"] = ErrorJson(warehouse_status.error);
  status["now_ms"] = Clock::System()->NowMs();
  status["started_ms"] = state.started_ms;
  status["read_only"] = settings.read_only;
  status["maintenance_interval_ms"] =
      settings.maintenance_interval ? Json(settings.maintenance_interval->count()) : Json();
  status["cache_bytes"] = warehouse_status.cache_bytes;
  status["cache_budget_bytes"] = warehouse_status.cache_budget_bytes;
  status["request_memory_bytes"] = state.memory.used_bytes();
  status["request_memory_limit_bytes"] = state.memory.capacity_bytes();
  status["unread_tables"] = warehouse_status.unread_tables;
  status["errors"] = ErrorsJson(state.log, caller);
  status["samples_stored"] = state.activity.samples.stored.load();
  for (const char* list : {"doors", "tables", "maintenance"}) status[list] = Json::array();
  for (const Protocol protocol : kProtocols) {
    if (settings.addresses[protocol]) status["doors"].push_back(ProtocolJson(state, protocol));
  }
  for (const auto& entry : warehouse_status.tables) {
    status["tables"].push_back(TableJson(state, caller, *entry));
  }
  for (const MaintenanceEvent& event : state.activity.Events()) {
    if (event.table.empty() ? !caller.MayAll(Right::kDescribe)
                            : !caller.May(Right::kDescribe, event.table))
      continue;
    status["maintenance"].push_back(EventJson(event));
  }
  return status.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace tarn::server
