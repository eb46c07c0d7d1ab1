#include <algorithm>
#include <utility>

#include "services/claims.h"
#include "services/iceberg.h"
#include "services/round.h"
#include "services/runner.h"
#include "services/services.h"
#include "services/upkeep.h"
#include "table/write/sharing.h"
#include "util/log.h"
#include "util/mutex.h"
#include "util/packed.h"

namespace tarn {
namespace {

constexpr RecordFormat kTaskFormat{"tarn maintenance task", 2};
constexpr RecordFormat kResultFormat{"tarn maintenance result", 2};
constexpr size_t kMaxPlanTasks = 10'000;

// What tasks and results have in common.
struct Envelope {
  Service service = Service::kCompact;
  int64_t schema_id = 0;  // The one that the work was planned under.
  Attempt attempt;
  std::string payload;
  std::string detail;

  std::string Wrap(const RecordFormat& format) const {
    std::string body;
    PackBytes(NameOf(service), body);
    PackInt(schema_id, body);
    PackBytes(attempt.id, body);
    PackInt(attempt.snapshot, body);
    PackBytes(payload, body);
    PackBytes(detail, body);
    return format.Wrap(body);
  }

  static Result<Envelope> Unwrap(const RecordFormat& format, std::string_view bytes) {
    const Result<std::string_view> body = format.Unwrap(bytes);
    if (Is(body.status(), ErrorKind::kCorrupt)) return Invalid("{}", body.status().message());
    ARROW_RETURN_NOT_OK(body);
    Unpacker in(*body);
    ARROW_ASSIGN_OR_RAISE(const Service service, ParseService(in.Bytes()));
    return Envelope{service,
                    in.Int(),
                    {std::string(in.Bytes()), in.Int()},
                    std::string(in.Bytes()),
                    std::string(in.Bytes())};
  }
};

Status CheckOptions(const MaintenanceOptions& options) {
  if (options.budget_bytes.value_or(0) >= 0) return Status::OK();
  return Invalid("a budget cannot be {} bytes", *options.budget_bytes);
}

// The report of a service that leaves its work to another engine's job, if it must.
Result<std::optional<ServiceReport>> StandBack(const TableView& view, const SnapshotPtr& latest,
                                               Service service) {
  ARROW_ASSIGN_OR_RAISE(const Ancestry ancestry, AncestryOf(view, latest));
  const Status allowed = CheckMayMaintain(view, ancestry);
  if (allowed.ok()) return std::nullopt;
  return ServiceReport{
      .service = service, .enabled = false, .reason = allowed.message(), .stands_back = true};
}

class TableMaintenance final : public Maintenance {
 public:
  explicit TableMaintenance(std::shared_ptr<TableStore> store) : store_(std::move(store)) {}

  Result<std::vector<ServiceReport>> Run(const MaintenanceOptions& options) override {
    ARROW_RETURN_NOT_OK(CheckOptions(options));
    std::vector<ServiceReport> reports;
    for (const Service service : kServices) {
      if (options.stop.stop_requested()) break;
      if (options.only.empty() || std::ranges::count(options.only, service) > 0) {
        // The one before may have taken hours, and retention may have been raised since.
        ARROW_ASSIGN_OR_RAISE(const TableView view, CurrentView(store_));
        ARROW_RETURN_NOT_OK(view.layout->cleanable);
        if (const Status& writable = view.layout->writable;
            !writable.ok() && service != Service::kClean) {
          if (!options.only.empty()) return writable;
          reports.push_back({.service = service, .enabled = false, .reason = writable.message()});
          continue;
        }
        const History& history = store_->history();
        const auto latest = reports.empty() ? history.Latest() : history.LastSeen();
        const auto idle = latest.ok() ? StandBack(view, *latest, service) : latest.status();
        if (!idle.ok()) {
          reports.push_back({.service = service, .error = idle.status()});
        } else {
          reports.push_back(*idle ? **idle : RunService(view, service, options));
        }
      }
    }
    // Also beside another engine's job, whose commits nothing else would show.
    if (!options.dry_run && !reports.empty()) reports.back().error &= CatchUpIceberg(store_);
    return reports;
  }

  Status Watch(const MaintenanceOptions& options, std::chrono::milliseconds interval,
               const std::function<void(std::span<const ServiceReport>)>& report) override {
    if (interval.count() < 0) return Invalid("an interval cannot be {} ms", interval.count());
    interval = std::min<std::chrono::milliseconds>(interval, std::chrono::years(1));
    MaintenanceOptions round = options;
    Mutex mutex;
    Condition never;
    for (bool first = true; !options.stop.stop_requested(); first = false) {
      const auto reports = Run(round);
      if (reports.ok()) {
        if (report) report(*reports);
      } else if (!first && Is(reports.status(), ErrorKind::kIo)) {
        LogWarning(Format("a maintenance round failed: {}", reports.status().message()));
      } else {
        return reports.status();
      }
      round.full = false;
      const MutexLock lock(mutex);
      never.wait_for(mutex, options.stop, interval, [] { return false; });
    }
    return Status::OK();
  }

  Result<ServiceReport> Compact(const CompactOptions& options) override {
    ARROW_ASSIGN_OR_RAISE(const TableView view, WritableView());
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, store_->history().Latest());
    ARROW_ASSIGN_OR_RAISE(const Ancestry ancestry, AncestryOf(view, latest));
    ARROW_RETURN_NOT_OK(CheckMayMaintain(view, ancestry));
    Result<ServiceReport> report = CompactEverything(view, options);
    ShowInIceberg(store_);
    return report;
  }

  Result<MaintenancePlan> Plan(Service service, const MaintenanceOptions& options) override {
    const auto start = std::chrono::steady_clock::now();
    ARROW_RETURN_NOT_OK(CheckOptions(options));
    ARROW_ASSIGN_OR_RAISE(const TableView view, WritableView());
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, store_->history().Latest());
    ARROW_ASSIGN_OR_RAISE(const auto idle, StandBack(view, latest, service));
    if (idle) return MaintenancePlan{.report = *idle};
    ARROW_ASSIGN_OR_RAISE(const auto strategy, MakeStrategy(view, service, options.strategy));
    MaintenancePlan plan{.report = {.service = service}};
    ARROW_ASSIGN_OR_RAISE(auto choices, PlanService(view, strategy.get(), options, plan.report));
    if (choices.size() > kMaxPlanTasks) {
      plan.report.explanation.push_back(
          Format("carry over {} tasks to a later plan", choices.size() - kMaxPlanTasks));
      choices.resize(kMaxPlanTasks);
    }
    if (!choices.empty()) {
      ARROW_ASSIGN_OR_RAISE(const Batch batch,
                            PrepareBatch(*strategy, choices, Precedence::kRound, !options.dry_run));
      choices.clear();
      for (const Work& work : batch.work) choices.push_back(Choice::Of(work));
      CountTasks(choices, plan.report);
      Explain(*view.layout, batch.work, plan.report);
      if (!options.dry_run && !choices.empty())
        ARROW_RETURN_NOT_OK(HandOut(*strategy, batch, plan));
    }
    plan.report.plan_ms = MillisecondsSince(start);
    return plan;
  }

  Result<std::string> Execute(std::string_view task) override {
    ARROW_ASSIGN_OR_RAISE(Envelope envelope, Envelope::Unwrap(kTaskFormat, task));
    ARROW_ASSIGN_OR_RAISE(const auto strategy, StrategyOfPlan(envelope));
    const TableView& view = strategy->view();
    Work work{.detail = std::exchange(envelope.detail, {})};
    ARROW_ASSIGN_OR_RAISE(work.buckets, ParseBuckets(*view.layout, envelope.payload));
    if (work.buckets.empty()) return Invalid("the task has no files");
    ARROW_ASSIGN_OR_RAISE(const Changes changes, strategy->Execute(envelope.attempt, work));
    ARROW_ASSIGN_OR_RAISE(envelope.payload, SealChanges(view, changes));
    return envelope.Wrap(kResultFormat);
  }

  Result<ServiceReport> Commit(std::string_view plan_id,
                               std::span<const std::string> results) override {
    ServiceReport report;
    if (!results.empty()) ARROW_RETURN_NOT_OK(CommitResults(plan_id, results, report));
    ShowInIceberg(store_);
    ARROW_RETURN_NOT_OK(Cancel(plan_id));
    return report;
  }

  Status Cancel(std::string_view plan_id) override {
    return plan_id.empty() ? Status::OK() : ReleaseClaim(*store_, plan_id);
  }

  Result<std::vector<PendingPlan>> PendingPlans() override {
    ARROW_ASSIGN_OR_RAISE(const Claims claims, Claims::Load(*store_, /*prune=*/false));
    return claims.plans();
  }

 private:
  Result<TableView> WritableView() const {
    ARROW_ASSIGN_OR_RAISE(TableView view, CurrentView(store_));
    ARROW_RETURN_NOT_OK(view.layout->writable);
    return view;
  }

  // Under the plan's own schema, as in a round: only so can its commit tell what has changed.
  Result<std::unique_ptr<Strategy>> StrategyOfPlan(const Envelope& envelope) const {
    const Service service = envelope.service;
    ARROW_ASSIGN_OR_RAISE(TableView view, WritableView());
    ARROW_ASSIGN_OR_RAISE(auto strategy, MakeStrategy(view, service, nullptr));
    if (strategy && view.layout->schema.id != envelope.schema_id) {
      ARROW_ASSIGN_OR_RAISE(view.layout, store_->LayoutOf(envelope.schema_id));
      ARROW_ASSIGN_OR_RAISE(strategy, MakeStrategy(view, service, nullptr));
    }
    if (strategy) return strategy;
    return Conflict("the table's options no longer call for this plan to {}", NameOf(service));
  }

  static Status HandOut(const Strategy& strategy, const Batch& batch, MaintenancePlan& plan) {
    const Service service = plan.report.service;
    plan.id = batch.attempt.id;
    for (const Work& work : batch.work) {
      ARROW_ASSIGN_OR_RAISE(std::string buckets, SerializeBuckets(work.buckets));
      plan.tasks.push_back(Envelope{service, strategy.view().layout->schema.id, batch.attempt,
                                    std::move(buckets), work.detail}
                               .Wrap(kTaskFormat));
    }
    ARROW_RETURN_NOT_OK(
        Claim(strategy.view(), service, plan.id, batch.work, /*tied_to_process=*/false).Renew());
    return strategy.Begin(batch.attempt);
  }

  // A result that conflicts may have been committed before, so its files are never deleted here.
  Status CommitResults(std::string_view plan_id, std::span<const std::string> results,
                       ServiceReport& report) const {
    ARROW_ASSIGN_OR_RAISE(const Envelope first, Envelope::Unwrap(kResultFormat, results.front()));
    ARROW_ASSIGN_OR_RAISE(const auto strategy, StrategyOfPlan(first));
    report.service = first.service;
    report.tasks = std::ssize(results);
    std::vector<Changes> all;
    for (const std::string& result : results) {
      ARROW_ASSIGN_OR_RAISE(const Envelope envelope, Envelope::Unwrap(kResultFormat, result));
      if (envelope.attempt.id != plan_id) {
        return Invalid("a result belongs to plan {}, and not to this one", envelope.attempt.id);
      }
      ARROW_ASSIGN_OR_RAISE(Changes changes, ParseChanges(envelope.payload));
      const Status found = CheckFilesAreThere(strategy->view(), changes);
      if (Is(found, ErrorKind::kNotFound)) {
        ++report.tasks_conflicted;
        continue;
      }
      ARROW_RETURN_NOT_OK(found);
      all.push_back(std::move(changes));
    }
    CommitTasks(*strategy, first.attempt, all, report);
    ARROW_RETURN_NOT_OK(report.error);
    return strategy->End(first.attempt);
  }

  const std::shared_ptr<TableStore> store_;
};

}  // namespace

std::shared_ptr<Maintenance> MaintenanceOf(std::shared_ptr<TableStore> store) {
  return std::make_shared<TableMaintenance>(std::move(store));
}

}  // namespace tarn
