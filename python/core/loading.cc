// Imports of files, and the calls that concern many logical tables.

#include <nanobind/stl/tuple.h>

#include "bridge.h"
#include "ingest/rejects_file.h"
#include "tarn/logical.h"

namespace tarn::python {
namespace {

using LogicalHandle = Handle<LogicalTables>;

void BindImport(nb::module_& module) {
  // The members are named as the keywords of tarn.import_files().
  nb::class_<ReadOptions>(module, "ReadOptions")
      .def(nb::init<>())
      .def_rw("format", &ReadOptions::format)
      .def_rw("compression", &ReadOptions::compression)
      .def_rw("encoding", &ReadOptions::encoding)
      .def_rw("separator", &ReadOptions::separator)
      .def_rw("quote", &ReadOptions::quote)
      .def_rw("line_end", &ReadOptions::line_end)
      .def_rw("skip_lines", &ReadOptions::skip_lines)
      .def_rw("header", &ReadOptions::header)
      .def_rw("keep_blank_rows", &ReadOptions::keep_blank_rows)
      .def_rw("keep_empty_columns", &ReadOptions::keep_empty_columns)
      .def_rw("trim", &ReadOptions::trim)
      .def_rw("nulls", &ReadOptions::nulls)
      .def_rw("decimal", &ReadOptions::decimal)
      .def_rw("date_order", &ReadOptions::date_order)
      .def_rw("types", &ReadOptions::types)
      .def_rw("source_table", &ReadOptions::source_table);

  using Names = std::vector<std::string>;
  module.def(
      "import_files",
      [](const std::string& address, const Names& files, const ReadOptions& read, const Names& key,
         const Names& partition_by, const std::map<std::string, std::string>& settings,
         const WriteOptions& write, bool add_columns, const std::string& commit_every,
         const std::optional<std::string>& rejects_path, const std::stop_source& stop) {
        ImportOptions options{read,       key,           partition_by, settings,
                              write.sync, write.dry_run, add_columns};
        options.where = write.where;
        options.overwrite = write.overwrite;
        options.patch = write.patch;
        if (!commit_every.empty()) {
          options.commit_every = Released([&] { return CommitEvery::Parse(commit_every); });
        }
        options.stop = stop.get_token();
        Names notices;
        options.read.on_notice = [&](std::string_view line) { notices.emplace_back(line); };
        ingest::RejectsFile rejects;
        if (rejects_path) Released([&] { return rejects.Attach(*rejects_path, files, options); });
        const ImportSummary summary = Released([&] { return ImportInto(address, files, options); });
        nb::dict facts = Describe(summary.written);
        facts.update(DictOf("created", summary.created, "added_columns", summary.added_columns,
                            "rejected", rejects.count(), "notices", notices));
        return facts;
      });
}

void BindLogical(nb::module_& module) {
  using Given = std::tuple<std::string, nb::object, std::vector<std::string>>;
  nb::class_<LogicalHandle>(module, "LogicalTables")
      .def("physical", [](const LogicalHandle& self) { return HandleOf(self->physical()); })
      .def("open",
           [](const LogicalHandle& self, const std::string& name) {
             return HandleOf(Released([&] { return self->OpenLogical(name); }));
           })
      .def("names",
           [](const LogicalHandle& self) {
             return ListOf(Released([&] { return self->List(); }),
                           [](const LogicalTableInfo& one) { return one.name; });
           })
      .def("describe",
           [](const LogicalHandle& self, const std::string& name) {
             return ListOf(Released([&] { return self->Describe(name); }),
                           [](const LogicalColumnInfo& column) {
                             return DictOf("name", column.name, "type", column.type,
                                           "semantic_type", NameOf(column.semantic_type),
                                           "stored_in", column.stored_in);
                           });
           })
      .def("drop",
           [](const LogicalHandle& self, const std::string& name) {
             return Released([&] { return self->Drop(name); });
           })
      .def("write", [](const LogicalHandle& self, const std::vector<Given>& given) {
        std::vector<LogicalRows> rows;
        for (const auto& [name, batch, key] : given) rows.push_back({name, BatchFrom(batch), key});
        return Released([&] { return self->Write(rows); });
      });
  module.def("logical_tables", [](const std::string& uri, bool create) {
    auto tables = Released(
        [&] { return create ? LogicalTables::OpenOrCreate(uri) : LogicalTables::Open(uri); });
    auto reopen = [absolute = tables->physical()->uri()] { return LogicalTables::Open(absolute); };
    return LogicalHandle(std::move(tables), std::move(reopen));
  });
}

}  // namespace

void BindLoading(nb::module_& module) {
  BindImport(module);
  BindLogical(module);
}

}  // namespace tarn::python
