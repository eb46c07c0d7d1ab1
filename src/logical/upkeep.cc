// Maintenance of a physical table: its own, and then what its logical tables ask for.
//
// Retention writes deletes, so that its cost follows the rows that expire, and compaction frees
// them as it does any others. A drop rewrites the table once, for all that were dropped since.
#include <arrow/array/array_primitive.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <map>

#include "format/cast_text.h"
#include "logical/metadata_keys.h"
#include "logical/tables.h"
#include "tarn/maintenance.h"
#include "tarn/stream.h"

namespace tarn::logical {
namespace {

// The first value of a time column that is kept. A day is kept until all of it is too old.
int64_t FirstKept(const Type& type, int64_t now_ms, std::chrono::milliseconds retention) {
  const Int128 nanoseconds = (Int128{now_ms} - retention.count()) * 1'000'000;
  const int64_t unit = NanosecondsPerUnit(type);
  const Int128 units = nanoseconds / unit - (nanoseconds % unit < 0 ? 1 : 0);
  using Limits = std::numeric_limits<int64_t>;
  return static_cast<int64_t>(std::clamp<Int128>(units, Limits::min(), Limits::max()));
}

// The ids of the tables that have a retention, by the first time that they keep.
Result<std::map<int64_t, std::vector<int64_t>>> TablesByFirstKept(MetadataStore& metadata,
                                                                  int64_t now_ms) {
  std::map<int64_t, std::vector<int64_t>> ids;
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, metadata.Latest());
  ARROW_ASSIGN_OR_RAISE(const auto with_options, metadata.ListIds(snapshot, kOptionsPrefix));
  if (with_options.empty()) return ids;
  ARROW_ASSIGN_OR_RAISE(const OptionMap defaults, metadata.Defaults(snapshot));
  ARROW_ASSIGN_OR_RAISE(const auto listed, metadata.List(snapshot));
  std::vector<std::string_view> names;
  for (const LogicalTableInfo& table : listed) {
    if (!defaults.empty() || std::ranges::binary_search(with_options, table.id)) {
      names.push_back(table.name);
    }
  }
  ARROW_ASSIGN_OR_RAISE(const auto tables, metadata.Find(snapshot, names));
  for (const DescriptorPtr& table : tables) {
    if (table->time < 0) continue;
    ARROW_ASSIGN_OR_RAISE(const auto retention,
                          RetentionOf(table->options.empty() ? defaults : table->options));
    if (retention)
      ids[FirstKept(table->fields[table->time].type, now_ms, *retention)].push_back(table->id);
  }
  return ids;
}

Status ApplyRetention(Physical& physical, bool dry_run, const std::stop_token& stop,
                      ServiceReport& report) {
  ARROW_ASSIGN_OR_RAISE(const PinnedView pinned, ViewAt(physical.store(), ""));
  ARROW_ASSIGN_OR_RAISE(const auto groups, TablesByFirstKept(physical.metadata(),
                                                             pinned.view.runtime().clock->NowMs()));
  ARROW_ASSIGN_OR_RAISE(const auto writer, physical.rows().NewWriter({}));
  int64_t expired = 0;
  for (const auto& [first_kept, ids] : groups) {
    const Layout& layout = *pinned.view.layout;
    const Predicate too_old = Predicate::And(
        {RowsOf(ids), Predicate::Compare(kTimeColumn, Predicate::kLess, first_kept)});
    ScanQuery query{pinned, layout.primary_key};
    ARROW_ASSIGN_OR_RAISE(query.filter, Filter::Bind(too_old, layout.schema.fields));
    ARROW_ASSIGN_OR_RAISE(BatchStream keys, query.PlanAndRead());
    while (!stop.stop_requested()) {
      ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, keys());
      if (!batch) break;
      expired += batch->num_rows();
      if (dry_run || batch->num_rows() == 0) continue;
      ARROW_RETURN_NOT_OK(writer->Write(batch, std::vector(batch->num_rows(), RowKind::kDelete)));
    }
  }
  if (expired == 0) return Status::OK();
  report.explanation.push_back(Format("delete {} rows that are past their retention", expired));
  ++report.tasks;
  if (dry_run) return Status::OK();
  ARROW_RETURN_NOT_OK(writer->Commit());
  ++report.tasks_committed;
  return Status::OK();
}

// The dropped tables whose rows are still to be removed.
class DroppedTables {
 public:
  static Result<DroppedTables> Load(Physical& physical) {
    DroppedTables dropped(physical);
    ARROW_ASSIGN_OR_RAISE(dropped.snapshot_, physical.metadata().Latest());
    ARROW_ASSIGN_OR_RAISE(dropped.ids_,
                          physical.metadata().ListIds(dropped.snapshot_, kDroppedPrefix));
    return dropped;
  }

  size_t tables() const { return ids_.size(); }

  // Keeps the tables that exist or are created meanwhile. That also removes the rows which a slow
  // writer gave to a table after its own were removed.
  Status LeaveOutOf(CompactOptions& options) const {
    if (ids_.empty()) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(auto live, physical_->metadata().ListIds(snapshot_, kRegionPrefix));
    ARROW_ASSIGN_OR_RAISE(const int64_t next_id, physical_->metadata().NextId(snapshot_));
    options.keep =
        [live = std::move(live),
         next_id](const arrow::RecordBatch& rows) -> Result<std::shared_ptr<arrow::BooleanArray>> {
      const auto* ids = rows.GetColumnByName(kIdColumn)->data()->GetValues<int64_t>(1);
      arrow::BooleanBuilder builder;
      ARROW_RETURN_NOT_OK(builder.Reserve(rows.num_rows()));
      for (int64_t row = 0; row < rows.num_rows(); ++row) {
        builder.UnsafeAppend(ids[row] >= next_id || std::ranges::binary_search(live, ids[row]));
      }
      std::shared_ptr<arrow::BooleanArray> kept;
      ARROW_RETURN_NOT_OK(builder.Finish(&kept));
      return kept;
    };
    return Status::OK();
  }

  // Call it after the compaction. Removes the tables' consumers, and takes them off the queue.
  Status Forget() const {
    if (ids_.empty()) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto all, physical_->store()->consumers().List());
    for (size_t i = 0; i < ids_.size() && !all.empty(); ++i) {
      const std::shared_ptr<Consumers> consumers = LogicalConsumersOf(*physical_, ids_[i]);
      ARROW_ASSIGN_OR_RAISE(const auto listed, consumers->List());
      for (const ConsumerInfo& consumer : listed) {
        const Status removed = consumers->Remove(consumer.name);
        if (!Is(removed, ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(removed);
      }
    }
    return physical_->metadata().Change([&](MetadataStore::Transaction& transaction) {
      for (const int64_t id : ids_) transaction.DeleteEntry(IdKey(kDroppedPrefix, id));
      return Status::OK();
    });
  }

 private:
  explicit DroppedTables(Physical& physical) : physical_(&physical) {}

  Physical* physical_;
  SnapshotPtr snapshot_;
  std::vector<int64_t> ids_;
};

class PhysicalMaintenance final : public Maintenance {
 public:
  explicit PhysicalMaintenance(std::shared_ptr<Physical> physical)
      : physical_(std::move(physical)),
        rows_(physical_->rows().maintenance()),
        metadata_(physical_->metadata().table().maintenance()) {}

  Result<std::vector<ServiceReport>> Run(const MaintenanceOptions& options) override {
    ARROW_ASSIGN_OR_RAISE(std::vector<ServiceReport> reports, rows_->Run(options));
    FinishRound(options, reports);
    return reports;
  }

  Status Watch(const MaintenanceOptions& options, std::chrono::milliseconds interval,
               const std::function<void(std::span<const ServiceReport>)>& report) override {
    MaintenanceOptions round = options;
    return rows_->Watch(options, interval, [&](std::span<const ServiceReport> so_far) {
      std::vector<ServiceReport> reports(so_far.begin(), so_far.end());
      FinishRound(round, reports);
      round.full = false;
      if (report) report(reports);
    });
  }

  Result<ServiceReport> Compact(const CompactOptions& options) override {
    if (options.keep)
      return Unsupported("rows of logical tables cannot be filtered by a compaction");
    ServiceReport retention;
    ARROW_RETURN_NOT_OK(ApplyRetention(*physical_, /*dry_run=*/false, options.stop, retention));
    ARROW_ASSIGN_OR_RAISE(const DroppedTables dropped, DroppedTables::Load(*physical_));
    ARROW_ASSIGN_OR_RAISE(ServiceReport report, CompactWithout(dropped, options));
    std::ranges::move(retention.explanation, std::back_inserter(report.explanation));
    ARROW_RETURN_NOT_OK(metadata_->Compact({.stop = options.stop}));
    return report;
  }

  Result<MaintenancePlan> Plan(Service service, const MaintenanceOptions& options) override {
    return rows_->Plan(service, options);
  }
  Result<std::string> Execute(std::string_view task) override { return rows_->Execute(task); }
  Result<ServiceReport> Commit(std::string_view plan_id,
                               std::span<const std::string> results) override {
    return rows_->Commit(plan_id, results);
  }
  Status Cancel(std::string_view plan_id) override { return rows_->Cancel(plan_id); }
  Result<std::vector<PendingPlan>> PendingPlans() override { return rows_->PendingPlans(); }

 private:
  void FinishRound(const MaintenanceOptions& options, std::span<ServiceReport> reports) const {
    for (ServiceReport& report : reports) {
      if (options.stop.stop_requested()) return;
      if (report.service == Service::kCompact) {
        report.error &= PurgeDropped(options, report);
      } else if (report.service == Service::kClean) {
        report.error &= ApplyRetention(*physical_, options.dry_run, options.stop, report);
      } else {
        continue;
      }
      const auto of_metadata = metadata_->Run({.only = {report.service},
                                               .full = options.full,
                                               .dry_run = options.dry_run,
                                               .stop = options.stop});
      report.error &= of_metadata.status();
      for (const ServiceReport& part : of_metadata.ValueOr({})) report.error &= part.error;
    }
  }

  Status PurgeDropped(const MaintenanceOptions& options, ServiceReport& report) const {
    ARROW_ASSIGN_OR_RAISE(const DroppedTables dropped, DroppedTables::Load(*physical_));
    if (dropped.tables() == 0) return Status::OK();
    report.explanation.push_back(
        Format("remove the rows of {} dropped logical tables", dropped.tables()));
    if (options.dry_run) {
      ++report.tasks;
      return Status::OK();
    }
    const Result<ServiceReport> done = CompactWithout(dropped, {.stop = options.stop});
    if (Is(done.status(), ErrorKind::kCancelled)) return Status::OK();
    ARROW_RETURN_NOT_OK(done);
    for (const auto count : {&ServiceReport::tasks, &ServiceReport::tasks_committed,
                             &ServiceReport::input_files, &ServiceReport::input_bytes}) {
      report.*count += (*done).*count;
    }
    return Status::OK();
  }

  Result<ServiceReport> CompactWithout(const DroppedTables& dropped, CompactOptions options) const {
    ARROW_RETURN_NOT_OK(dropped.LeaveOutOf(options));
    ARROW_ASSIGN_OR_RAISE(ServiceReport report, rows_->Compact(options));
    ARROW_RETURN_NOT_OK(dropped.Forget());
    return report;
  }

  const std::shared_ptr<Physical> physical_;
  const std::shared_ptr<Maintenance> rows_;
  const std::shared_ptr<Maintenance> metadata_;
};

}  // namespace

std::shared_ptr<Maintenance> PhysicalMaintenanceOf(std::shared_ptr<Physical> physical) {
  return std::make_shared<PhysicalMaintenance>(std::move(physical));
}

}  // namespace tarn::logical
