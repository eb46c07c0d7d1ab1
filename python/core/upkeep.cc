// Maintenance, tags, and what a table reports about itself.

#include "bridge.h"
#include "tarn/iceberg.h"
#include "tarn/maintenance.h"

namespace tarn::python {
namespace {

// A service's failure raises.
nb::dict DescribeReport(const ServiceReport& report) {
  Checked(At(NameOf(report.service), report.error));
  return DictOf("service", NameOf(report.service), "enabled", report.enabled, "mode",
                report.full ? "full" : "incremental", "reason", report.reason,
                "partitions_examined", report.partitions_examined, "partitions_planned",
                report.partitions_planned, "partitions_deferred", report.partitions_deferred,
                "plan_ms", report.plan_ms, "tasks", report.tasks, "input_files", report.input_files,
                "input_bytes", report.input_bytes, "tasks_committed", report.tasks_committed,
                "tasks_conflicted", report.tasks_conflicted, "snapshots_expired",
                report.snapshots_expired, "manifests_merged", report.manifests_merged,
                "files_deleted", report.files_deleted, "orphans_deleted", report.orphans_deleted,
                "explanation", report.explanation, "stands_back", report.stands_back);
}

nb::dict DescribeSnapshot(const SnapshotInfo& one) {
  return DictOf("snapshot", one.id, "kind", one.kind, "time_ms", one.time_ms, "schema",
                one.schema_id, "stored_rows", one.stored_rows, "delta_rows", one.delta_rows, "user",
                one.user);
}

nb::dict DescribeTag(const TagInfo& tag) {
  return DictOf("name", tag.name, "snapshot", tag.snapshot.id, "time_ms", tag.snapshot.time_ms);
}

nb::dict DescribeFile(const DataFileInfo& file) {
  return DictOf("partition", file.partition, "bucket", file.bucket, "level", file.level, "name",
                file.name, "rows", file.rows, "bytes", file.bytes, "tier",
                file.cold ? "cold" : "hot", "path", file.path);
}

nb::dict DescribeJob(const JobInfo& job) {
  return DictOf("user", job.user, "last_snapshot", job.last_snapshot, "last_commit_ms",
                job.last_commit_ms, "at_work", job.at_work, "writes", job.writes, "maintains",
                job.maintains, "through_catalog", job.through_catalog, "restorable_until_ms",
                job.restorable_until_ms);
}

nb::dict DescribeSummary(const TableSummary& sum) {
  return DictOf("earliest_snapshot", sum.earliest_snapshot, "latest_snapshot", sum.latest_snapshot,
                "partitions", sum.partitions, "buckets", sum.buckets, "max_sorted_runs",
                sum.max_sorted_runs, "stored_rows", sum.stored_rows, "hot_files", sum.hot_files,
                "hot_bytes", sum.hot_bytes, "cold_files", sum.cold_files, "cold_bytes",
                sum.cold_bytes, "other_jobs", ListOf(sum.other_jobs, DescribeJob));
}

void BindMaintenance(nb::class_<TableHandle>& table) {
  table
      .def("maintain",
           [](const TableHandle& self, const std::vector<std::string>& only, bool full,
              bool dry_run, const std::stop_source& stop) {
             MaintenanceOptions options{.full = full, .dry_run = dry_run, .stop = stop.get_token()};
             for (const std::string& name : only)
               options.only.push_back(Checked(ParseService(name)));
             return ListOf(Released([&] { return self->maintenance()->Run(options); }),
                           DescribeReport);
           })
      .def("compact",
           [](const TableHandle& self, const std::stop_source& stop) {
             return DescribeReport(Released(
                 [&] { return self->maintenance()->Compact({.stop = stop.get_token()}); }));
           })
      .def("wait_for_upkeep",
           [](const TableHandle& self) {
             Released([&] {
               self->WaitForUpkeep();
               return Status::OK();
             });
           })
      .def("plan",
           [](const TableHandle& self, const std::string& name, bool full) {
             const Service service = Checked(ParseService(name));
             const MaintenancePlan plan =
                 Released([&] { return self->maintenance()->Plan(service, {.full = full}); });
             return nb::make_tuple(plan.id, ListOf(plan.tasks, BytesOf),
                                   DescribeReport(plan.report));
           })
      .def("execute",
           [](const TableHandle& self, const nb::bytes& task) {
             const std::string_view bytes(task.c_str(), task.size());
             return BytesOf(Released([&] { return self->maintenance()->Execute(bytes); }));
           })
      .def("commit_plan",
           [](const TableHandle& self, const std::string& id,
              const std::vector<nb::bytes>& results) {
             const std::vector<std::string> all = StringsOf(results);
             return DescribeReport(Released([&] { return self->maintenance()->Commit(id, all); }));
           })
      .def("cancel_plan", [](const TableHandle& self, const std::string& id) {
        Released([&] { return self->maintenance()->Cancel(id); });
      });
}

}  // namespace

void BindUpkeep(nb::class_<TableHandle>& table) {
  BindMaintenance(table);
  table
      .def("add_tag",
           [](const TableHandle& self, const std::string& name, const std::string& at) {
             return DescribeTag(Released([&] { return self->AddTag(name, at); }));
           })
      .def("remove_tag",
           [](const TableHandle& self, const std::string& name) {
             Released([&] { return self->RemoveTag(name); });
           })
      .def("mark_job_stopped",
           [](const TableHandle& self, const std::string& user) {
             Released([&] { return self->MarkJobStopped(user); });
           })
      .def("tags",
           [](const TableHandle& self) {
             return ListOf(Released([&] { return self->Tags(); }), DescribeTag);
           })
      .def("log",
           [](const TableHandle& self) {
             return ListOf(Released([&] { return self->Log(); }), DescribeSnapshot);
           })
      .def("files",
           [](const TableHandle& self, const std::string& at) {
             return ListOf(Released([&] { return self->Files(at); }), DescribeFile);
           })
      .def(
          "info",
          [](const TableHandle& self) {
            nb::dict facts = DescribeSummary(Released([&] { return self->Summarize(); }));
            if (const auto shown = Released([&] { return DescribeIceberg(*self.shared()); })) {
              facts.update(DictOf("iceberg_metadata", shown->metadata_path, "iceberg_lag_snapshots",
                                  shown->lag_snapshots, "iceberg_lag_ms", shown->lag_ms));
            }
            return facts;
          })
      .def("check", [](const TableHandle& self) {
        return ListOf(Released([&] { return self->Check(); }).damage,
                      [](const CheckReport::Damage& damage) {
                        return DictOf("path", damage.path, "problem", damage.problem);
                      });
      });
}

}  // namespace tarn::python
