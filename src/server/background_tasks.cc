#include "server/background_tasks.h"

#include <functional>
#include <map>
#include <set>

#include "storage/path.h"
#include "util/log.h"

namespace tarn::server {
namespace {

using std::chrono::seconds;

using Chore = std::function<void(const std::stop_token&)>;

std::jthread Repeat(std::chrono::milliseconds pause, Chore chore) {
  return std::jthread([pause, chore = std::move(chore)](const std::stop_token& stop) {
    std::mutex mutex;
    Condition never;
    std::unique_lock lock(mutex);
    while (!never.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); })) chore(stop);
  });
}

class Maintainer {
 public:
  explicit Maintainer(ServerState& state) : state_(&state) {}

  void operator()(const std::stop_token& stop) {
    const Result<std::vector<std::string>> names = state_->warehouse.catalog().List();
    if (!names.ok()) Note("", {.error = names.status()});
    for (const std::string& name : names.ValueOr(std::vector<std::string>())) {
      if (stop.stop_requested()) return;
      const Status status = CatchExceptions([&] { return Maintain(name, stop); });
      if (!status.ok() && !Is(status, ErrorKind::kNotFound)) Note(name, {.error = status});
    }
    ++state_->activity.maintenance_rounds;
    earlier_failures_ = std::exchange(failures_, {});
  }

 private:
  using Failures = std::map<std::pair<std::string, Service>, std::string>;

  Status Maintain(const std::string& name, const std::stop_token& stop) {
    ARROW_ASSIGN_OR_RAISE(const ServedTablePtr table, state_->warehouse.Open(name));
    ARROW_ASSIGN_OR_RAISE(auto reports, table->table()->maintenance()->Run({.stop = stop}));
    if (reports.empty() || !reports.back().stands_back) {
      left_to_jobs_.erase(name);
    } else if (left_to_jobs_.insert(name).second) {
      LogWarning(Format("maintenance of {}: {}", name, reports.back().reason));
    }
    for (ServiceReport& report : reports) Note(name, std::move(report));
    return Status::OK();
  }

  void Note(const std::string& table, ServiceReport report) {
    if (Is(report.error, ErrorKind::kCancelled)) return;
    if (!report.error.ok()) {
      ++state_->activity.maintenance_failures;
      // A table that fails in the same way every round is reported once.
      const std::pair key(table, report.service);
      failures_[key] = report.error.message();
      if (earlier_failures_[key] == report.error.message()) return;
      LogWarning(Format("maintenance of {}: {}", table.empty() ? "the warehouse" : table,
                        report.error.message()));
    } else if (report.tasks_committed + report.snapshots_expired + report.manifests_merged +
                   report.files_deleted + report.orphans_deleted ==
               0) {
      return;
    }
    report.explanation.clear();
    state_->activity.Add({Clock::System()->NowMs(), table, std::move(report)});
  }

  ServerState* state_;
  Failures failures_;
  Failures earlier_failures_;
  std::set<std::string> left_to_jobs_;  // The tables from which it has said that it stands back.
};

}  // namespace

BackgroundTasks::BackgroundTasks(ServerState& state) {
  threads_.push_back(Repeat(seconds(1), [&state](const auto&) { state.activity.SampleRates(); }));
  threads_.push_back(Repeat(seconds(IsLocal(state.warehouse.catalog().uri()) ? 1 : 10),
                            [&state](const auto&) { state.warehouse.RetireStale(); }));
  if (const auto interval = state.settings.maintenance_interval) {
    threads_.push_back(Repeat(*interval, Maintainer(state)));
  }
}

void BackgroundTasks::RequestStop() {
  for (std::jthread& thread : threads_) thread.request_stop();
}

}  // namespace tarn::server
