#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include "server/reports.h"

namespace tarn::server {
namespace {

std::string LabelText(std::string_view name, std::string_view value) {
  return Format("{}=\"{}\"", name,
                absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}}));
}

class Exposition {
 public:
  // Its samples must follow. A name that ends in `_total` is a counter's.
  Exposition& Family(std::string_view name, std::string_view help, std::string_view type = "") {
    if (type.empty()) type = name.ends_with("_total") ? "counter" : "gauge";
    name_ = name;
    text_ += Format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
    return *this;
  }

  template <typename T>
  void Sample(const T& value, std::string_view labels = "", std::string_view suffix = "") {
    const std::string_view braces = labels.empty() ? "" : "{}";
    absl::StrAppend(&text_, name_, suffix, braces.substr(0, 1), labels,
                    braces.substr(braces.size() / 2), " ", fmt::to_string(+value), "\n");
  }

  std::string Take() { return std::move(text_); }

 private:
  std::string text_;
  std::string_view name_;
};

double SecondsOfMs(int64_t ms) { return static_cast<double>(ms) / 1e3; }

void ExposeDoors(const ServerState& state, Exposition& out) {
  const auto each = [&](const auto& visit) {
    for (const Protocol protocol : kProtocols) {
      if (!state.settings.addresses[protocol]) continue;
      visit(state.activity.traffic[protocol], LabelText("protocol", NameOf(protocol)));
    }
  };
  const auto count = [&](auto member, std::string_view name, std::string_view help) {
    out.Family(name, help);
    each([&](const Traffic& traffic, const std::string& label) {
      out.Sample(std::invoke(member, traffic), label);
    });
  };
  count(&Traffic::requests, "tarn_requests_total",
        "Redis commands, HTTP requests, and Flight calls and the batches sent in them.");
  count(&Traffic::errors, "tarn_request_errors_total",
        "Requests that failed. A miss is no failure.");
  count(&Traffic::connections, "tarn_connections",
        "Open connections; for Flight, calls under way.");
  count(&Traffic::refused, "tarn_connections_refused_total", "Those past --max-connections.");
  out.Family("tarn_request_duration_seconds", "From a request's arrival to its answer.",
             "histogram");
  each([&](const Traffic& traffic, const std::string& label) {
    int64_t total = 0;
    for (size_t i = 0; i < traffic.by_duration.size(); ++i) {
      total += traffic.by_duration[i];
      const std::string bound = i < Traffic::kBoundsUs.size()
                                    ? Format("{}", static_cast<double>(Traffic::kBoundsUs[i]) / 1e6)
                                    : "+Inf";
      out.Sample(total, label + ',' + LabelText("le", bound), "_bucket");
    }
    out.Sample(static_cast<double>(traffic.duration_ns) / 1e9, label, "_sum");
    out.Sample(total, label, "_count");
  });
}

void ExposeOpenTables(const ServerState& state, const Caller& caller, Exposition& out) {
  std::vector<std::pair<std::string, LookupStats>> lookups;
  const std::vector<ServedTablePtr> open = state.warehouse.OpenTables(caller);
  out.Family("tarn_open_tables", "Those that were asked for within --close-idle.")
      .Sample(open.size());
  out.Family("tarn_rows_written_total", "Rows that clients have committed, deletes included.");
  for (const ServedTablePtr& table : open) {
    const std::string label = LabelText("table", table->name());
    if (table->rows_written > 0) out.Sample(table->rows_written, label);
    if (const Lookup* lookup = table->lookup()) lookups.emplace_back(label, lookup->stats());
  }
  const auto count = [&](int64_t LookupStats::* member, std::string_view name,
                         std::string_view help) {
    out.Family(name, help);
    for (const auto& [label, stats] : lookups) out.Sample(stats.*member, label);
  };
  count(&LookupStats::hits, "tarn_lookup_hits_total", "Keys that had a row.");
  count(&LookupStats::misses, "tarn_lookup_misses_total", "Keys that had none.");
  count(&LookupStats::cold_reads, "tarn_lookup_cold_reads_total",
        "Reads of a data file for want of a lookup file.");
  count(&LookupStats::builds, "tarn_lookup_builds_total", "Lookup files built.");
  count(&LookupStats::failed_refreshes, "tarn_lookup_failed_refreshes_total",
        "Times that the latest snapshot could not be read.");
  count(&LookupStats::snapshot, "tarn_lookup_snapshot", "The snapshot that lookups last used.");
}

void ExposeSurvey(const WarehouseStatus& warehouse_status, Exposition& out) {
  std::vector<std::string> names;
  for (const auto& table : warehouse_status.tables)
    names.push_back(LabelText("table", table->name));
  const auto each = [&](std::string_view name, std::string_view help, const auto& visit) {
    out.Family(name, help);
    for (size_t i = 0; i < names.size(); ++i) {
      const WarehouseStatus::Entry& table = *warehouse_status.tables[i];
      if (table.error.ok()) visit(table, names[i]);
    }
  };
  using Entry = const WarehouseStatus::Entry&;
  using Labels = const std::string&;
  out.Family("tarn_table_readable", "1, or 0 for a table that cannot be opened or summed up.");
  for (size_t i = 0; i < names.size(); ++i) {
    out.Sample(warehouse_status.tables[i]->error.ok(), names[i]);
  }
  out.Family("tarn_tables_unread", "Tables whose figures are yet to be read from storage.")
      .Sample(warehouse_status.unread_tables);
  each("tarn_table_snapshot", "The latest snapshot.",
       [&](Entry table, Labels labels) { out.Sample(table.summary.latest_snapshot, labels); });
  each("tarn_table_sorted_runs", "The most in any bucket.",
       [&](Entry table, Labels labels) { out.Sample(table.summary.max_sorted_runs, labels); });
  each("tarn_table_bytes", "Of the live data files.", [&](Entry table, Labels labels) {
    out.Sample(table.summary.hot_bytes, labels + ",tier=\"hot\"");
    out.Sample(table.summary.cold_bytes, labels + ",tier=\"cold\"");
  });
  each("tarn_cache_bytes", "Of the lookup files on the local disk.",
       [&](Entry table, Labels labels) { out.Sample(table.cache_bytes, labels); });
  each("tarn_mirror_lag_seconds", "Since the table was last known to hold all of its source.",
       [&](Entry table, Labels labels) {
         for (const SourceLag& source : table.summary.sources) {
           out.Sample(SecondsOfMs(source.lag_ms), labels + ',' + LabelText("source", source.name));
         }
       });
  const auto each_consumer = [&](std::string_view name, std::string_view help, const auto& value) {
    each(name, help, [&](Entry table, Labels labels) {
      for (const ConsumerInfo& consumer : table.consumers) {
        out.Sample(value(consumer), labels + ',' + LabelText("consumer", consumer.name));
      }
    });
  };
  each_consumer("tarn_consumer_lag_snapshots", "Snapshots that a consumer has not acknowledged.",
                [](const ConsumerInfo& consumer) { return consumer.lag_snapshots; });
  each_consumer("tarn_consumer_lag_seconds", "The age of the oldest of those.",
                [](const ConsumerInfo& consumer) { return SecondsOfMs(consumer.lag_ms); });
}

void ExposeProcess(const ServerState& state, Exposition& out) {
  const Activity& activity = state.activity;
  out.Family("tarn_remote_write_samples_total", "Samples that remote write has committed.")
      .Sample(activity.samples.stored);
  out.Family("tarn_remote_write_not_stored_total", "What remote write was sent and did not store.");
  out.Sample(activity.samples.invalid, "kind=\"invalid_sample\"");
  out.Sample(activity.samples.exemplars, "kind=\"exemplar\"");
  out.Sample(activity.samples.histograms, "kind=\"native_histogram\"");
  out.Sample(activity.samples.metadata, "kind=\"metadata\"");
  out.Family("tarn_queued_write_bytes", "Of the writes that are being committed.")
      .Sample(state.writes.bytes());
  out.Family("tarn_request_memory_bytes", "What requests have reserved.")
      .Sample(state.memory.used_bytes());
  out.Family("tarn_request_memory_limit_bytes", "--max-request-memory.")
      .Sample(state.memory.capacity_bytes());
  out.Family("tarn_request_memory_refusals_total", "Requests that found no room.")
      .Sample(state.memory.refusals());
  out.Family("tarn_maintenance_rounds_total", "Rounds of maintenance.")
      .Sample(activity.maintenance_rounds);
  out.Family("tarn_maintenance_failures_total", "Times that a service failed on a table.")
      .Sample(activity.maintenance_failures);
  out.Family("tarn_build_info", "Tarn's version.").Sample(1, LabelText("version", Version()));
  out.Family("process_start_time_seconds", "Since 1970.").Sample(SecondsOfMs(state.started_ms));
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  if (std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages) {
    out.Family("process_resident_memory_bytes", "Mapped lookup files included.")
        .Sample(resident_pages * sysconf(_SC_PAGESIZE));
  }
}

}  // namespace

std::string MetricsText(const ServerState& state, const Caller& caller,
                        const WarehouseStatus& warehouse_status) {
  Exposition out;
  ExposeDoors(state, out);
  ExposeOpenTables(state, caller, out);
  ExposeSurvey(warehouse_status, out);
  ExposeProcess(state, out);
  return out.Take();
}

}  // namespace tarn::server
