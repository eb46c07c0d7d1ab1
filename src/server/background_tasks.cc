#include "server/background_tasks.h"

#include <algorithm>
#include <functional>
#include <map>

#include "util/text.h"

namespace tarn::server {
namespace {

using std::chrono::seconds;

using Chore = std::function<void(const std::stop_token&)>;

std::jthread Repeat(std::chrono::milliseconds pause, Chore chore) {
  return std::jthread([pause, chore = std::move(chore)](const std::stop_token& stop) {
    while (SleepUnlessStopped(pause, stop)) chore(stop);
  });
}

std::string DescribeWork(const ServiceReport& report) {
  std::vector<std::string> parts;
  const auto add = [&](int64_t count, std::string_view verb, std::string_view noun) {
    if (count > 0) parts.push_back(Format("{} {}", verb, Counted(count, noun)));
  };
  add(report.tasks_committed, "committed", "task");
  add(report.snapshots_expired, "expired", "snapshot");
  add(report.manifests_merged, "merged", "manifest");
  add(report.files_deleted + report.orphans_deleted, "deleted", "file");
  return JoinNames(parts);
}

// A round visits the tables that have changed or were left with work. Work also comes due with
// time, so it visits a fixed number of the others too, those that have waited longest.
class Maintainer {
 public:
  explicit Maintainer(ServerState& state) : state_(&state) {}

  void operator()(const std::stop_token& stop) {
    state_->watch.AwaitFirstWalk(stop);
    const Status listed = state_->watch.error();
    if (std::exchange(listing_failure_, listed.message()) != listed.message() && !listed.ok()) {
      Report("", {.error = listed});
    }
    const TableVersions versions = state_->watch.Versions();
    std::erase_if(visits_, [&](const auto& entry) { return !versions.contains(entry.first); });
    ++round_;
    for (const auto* table : Choose(versions)) {
      if (stop.stop_requested()) return;
      Visit& visit = visits_[table->first];
      visit.round = round_;
      visit.version = table->second;
      Maintain(table->first, visit, stop);
    }
    ++state_->activity.maintenance_rounds;
  }

 private:
  struct Visit {
    int64_t round = 0;
    uint64_t version = 0;
    bool has_work = false;
    bool stands_back = false;
    std::vector<std::string> failures;
  };

  std::vector<const TableVersions::value_type*> Choose(const TableVersions& versions) {
    const size_t quota = state_->watch.is_local() ? 15 : 1;
    std::vector<const TableVersions::value_type*> chosen;
    std::vector<std::pair<int64_t, const TableVersions::value_type*>> quiet;
    for (const auto& table : versions) {
      const Visit& visit = visits_[table.first];
      if (visit.has_work || visit.version != table.second) {
        chosen.push_back(&table);
      } else {
        quiet.emplace_back(visit.round, &table);
      }
    }
    std::ranges::stable_sort(quiet, {}, [](const auto& entry) { return entry.first; });
    for (size_t i = 0; i < std::min(quota, quiet.size()); ++i) chosen.push_back(quiet[i].second);
    return chosen;
  }

  void Maintain(const std::string& name, Visit& visit, const std::stop_token& stop) {
    const auto run = CatchExceptions([&]() -> Result<std::vector<ServiceReport>> {
      ARROW_ASSIGN_OR_RAISE(const auto table, state_->warehouse.OpenInPassing(name));
      return table->maintenance()->Run({.stop = stop});
    });
    visit.has_work = false;
    if (Is(run.status(), ErrorKind::kNotFound)) return;
    std::vector<ServiceReport> reports =
        run.ok() ? *run : std::vector{ServiceReport{.error = run.status()}};
    const bool stands_back = !reports.empty() && reports.back().stands_back;
    if (!std::exchange(visit.stands_back, stands_back) && stands_back) {
      state_->log.Add({Event::kMaintenance, LogLevel::kWarning, reports.back().reason, name});
    }
    const std::vector<std::string> earlier = std::exchange(visit.failures, {});
    for (ServiceReport& report : reports) {
      if (Is(report.error, ErrorKind::kCancelled)) continue;
      visit.has_work |= report.partitions_deferred + report.tasks_conflicted > 0 ||
                        Is(report.error, ErrorKind::kIo);
      if (!report.error.ok()) {
        ++state_->activity.maintenance_failures;
        // A table that fails in the same way every time is reported once.
        visit.failures.push_back(report.error.message());
        if (std::ranges::count(earlier, report.error.message()) > 0) continue;
      }
      Report(name, std::move(report));
    }
  }

  void Report(const std::string& table, ServiceReport report) {
    const bool failed = !report.error.ok();
    const std::string what = failed ? report.error.message() : DescribeWork(report);
    if (what.empty()) return;
    state_->log.Add({Event::kMaintenance, failed ? LogLevel::kWarning : LogLevel::kInfo,
                     Format("{}: {}", NameOf(report.service), what), table});
    report.explanation.clear();
    state_->activity.Add({Clock::System()->NowMs(), table, std::move(report)});
  }

  ServerState* state_;
  int64_t round_ = 0;
  std::map<std::string, Visit> visits_;
  std::string listing_failure_;
};

Result<ServedTablePtr> WarmTable(Warehouse& warehouse, const std::string& name) {
  ARROW_ASSIGN_OR_RAISE(auto table, warehouse.Open(Caller::Server(), Right::kRead, name));
  table->Pin();
  ARROW_ASSIGN_OR_RAISE(const TableDefinition definition, table->table()->Definition());
  if (definition.key.empty()) return Invalid("it has no key, so there is nothing to load");
  ARROW_ASSIGN_OR_RAISE(const auto lookup, table->OpenLookup({}));
  ARROW_RETURN_NOT_OK(lookup->Warm());
  return table;
}

// A table may be missing only for now, as when a mirror has yet to create it. One that is replaced
// later is loaded again, and the server stays ready meanwhile.
void WarmTables(ServerState& state, const std::stop_token& stop) {
  if (state.settings.warm.empty()) return;
  std::map<std::string, ServedTablePtr> loaded;
  std::map<std::string, std::string> failures;
  do {
    std::erase_if(loaded, [](const auto& entry) { return entry.second->retired(); });
    bool has_all = true;
    for (const std::string& name : state.settings.warm) {
      if (stop.stop_requested()) return;
      if (loaded.contains(name)) continue;
      const auto table = CatchExceptions([&] { return WarmTable(state.warehouse, name); });
      const std::string& failure = table.status().message();
      has_all &= table.ok();
      if (table.ok()) loaded[name] = *table;
      if (std::exchange(failures[name], failure) == failure || table.ok()) continue;
      const char* effect = state.warm ? "cannot load" : "/ready waits for";
      state.log.Add({Event::kServer, LogLevel::kWarning,
                     Format("{} this table of --warm: {}", effect, failure), name});
    }
    if (has_all && !state.warm.exchange(true)) {
      state.log.Add({.message = "the tables of --warm are loaded"});
    }
  } while (SleepUnlessStopped(seconds(1), stop));
}

}  // namespace

BackgroundTasks::BackgroundTasks(ServerState& state) {
  const Settings& settings = state.settings;
  state.warm = settings.warm.empty();
  threads_.emplace_back([&state](const std::stop_token& stop) { WarmTables(state, stop); });
  threads_.emplace_back([&state](const std::stop_token& stop) { state.watch.Run(stop); });
  threads_.push_back(Repeat(seconds(1), [&state](const auto&) { state.activity.SampleRates(); }));
  threads_.push_back(Repeat(seconds(state.watch.is_local() ? 1 : 10), [&state](const auto&) {
    state.warehouse.Sweep(state.settings.close_idle);
  }));
  if (settings.maintenance_interval) {
    threads_.push_back(Repeat(*settings.maintenance_interval, Maintainer(state)));
  }
}

void BackgroundTasks::RequestStop() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

}  // namespace tarn::server
