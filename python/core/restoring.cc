// Rolling back, rescaling, purging, copying, renaming and listing tables.

#include "bridge.h"
#include "tarn/restore.h"

namespace tarn::python {

void BindRestoring(nb::module_& module, nb::class_<TableHandle>& table) {
  table
      .def("rollback",
           [](const TableHandle& self, const std::string& to, bool dry_run) {
             const RollbackSummary done = Released([&] { return self->Rollback(to, {dry_run}); });
             return DictOf("snapshot", done.snapshot, "committed", done.committed,
                           "restored_snapshot", done.restored_snapshot, "previous_snapshot",
                           done.previous_snapshot, "files_restored", done.files_restored,
                           "files_removed", done.files_removed, "rows_changed", done.rows_changed);
           })
      .def(
          "rescale",
          [](const TableHandle& self, int64_t buckets, bool dry_run, const std::stop_source& stop) {
            const RescaleOptions options{dry_run, stop.get_token()};
            const RescaleSummary done = Released([&] { return self->Rescale(buckets, options); });
            return DictOf("snapshot", done.snapshot, "committed", done.committed, "partitions",
                          done.partitions, "input_files", done.input_files, "input_bytes",
                          done.input_bytes);
          })
      .def("purge", [](const TableHandle& self, int64_t wait_ms, bool dry_run,
                       const std::stop_source& stop) {
        const PurgeOptions options{dry_run, stop.get_token(), std::chrono::milliseconds(wait_ms)};
        const PurgeSummary done = Released([&] { return self->Purge(options); });
        return DictOf("snapshot", done.snapshot, "input_files", done.input_files, "input_bytes",
                      done.input_bytes, "snapshots_expired", done.snapshots_expired,
                      "files_deleted", done.files_deleted, "cache_files_deleted",
                      done.cache_files_deleted, "borrowed_folders", done.borrowed_folders);
      });

  module.def("copy", [](const std::string& from, const std::string& to, const std::string& at,
                        bool dry_run, const std::stop_source& stop) {
    const CopyOptions options{at, dry_run, stop.get_token()};
    const CopySummary done = Released([&] { return CopyTable(from, to, options); });
    return DictOf("snapshot", done.snapshot, "stored_rows", done.stored_rows, "files", done.files,
                  "bytes", done.bytes);
  });
  module.def("rename", [](const std::string& from, const std::string& to, bool dry_run) {
    Released([&] { return RenameTable(from, to, {dry_run}); });
  });
  module.def("list_tables", [](const std::string& warehouse) {
    return ListOf(Released([&] { return ListTables(warehouse); }),
                  [](const ListedTable& one) { return one.name; });
  });
}

}  // namespace tarn::python
