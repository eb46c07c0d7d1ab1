#include "ingest/import_rows.h"

#include <arrow/type.h>

#include <algorithm>

#include "catalog/address.h"
#include "ingest/destination.h"
#include "logical/descriptor.h"

namespace tarn::ingest {
namespace {

// As in a plain table, a file's key has no nulls.
TableDefinition WithRequiredKey(TableDefinition definition) {
  arrow::FieldVector fields = definition.schema->fields();
  for (auto& field : fields) {
    if (std::ranges::count(definition.key, field->name()) > 0) field = field->WithNullable(false);
  }
  definition.schema = arrow::schema(std::move(fields));
  return definition;
}

Result<ImportSummary> ImportLogical(const std::string& uri, const std::string& name,
                                    std::span<const std::string> files, ImportOptions options,
                                    const Runtime& runtime) {
  if (!options.partition_by.empty()) return Unsupported("a logical table cannot be partitioned");
  const OptionMap all_options = options.table_options;
  OptionMap physical_options = std::exchange(options.table_options, {});
  const OptionMap own_options = logical::TakeRetention(physical_options);
  ARROW_RETURN_NOT_OK(logical::RetentionOf(own_options));
  const Destination destination{
      .open = [&]() -> Result<std::shared_ptr<Table>> {
        auto tables = LogicalTables::Open(uri, runtime);
        if (tables.ok())
          ARROW_RETURN_NOT_OK(CheckHasOptions(*(*tables)->physical(), physical_options));
        auto table = tables.ok() ? (*tables)->OpenLogical(name) : tables.status();
        if (table.ok()) ARROW_RETURN_NOT_OK(CheckHasOptions(**table, own_options));
        if (!Is(table.status(), ErrorKind::kNotFound) || !options.key.empty()) return table;
        return Invalid("a new logical table needs a key; name its columns with --key");
      },
      .create =
          [&](const TableDefinition& definition) {
            TableDefinition whole = WithRequiredKey(definition);
            whole.options = all_options;
            return CreateLogical(uri, name, std::move(whole), runtime);
          },
      .drop = [&] { return DropTable(Format("{}#{}", uri, name), runtime); }};
  return ImportTo(destination, files, options, runtime);
}

}  // namespace

Result<ImportSummary> ImportRows(const TableAddress& address, std::span<const std::string> files,
                                 const ImportOptions& options, const Runtime& runtime) {
  const auto& [table, name] = address;
  if (name) return ImportLogical(table, *name, files, options, runtime);
  if (LogicalTables::Open(table, runtime).ok()) {
    return Invalid("{} holds logical tables; name the one to import into, as TABLE#NAME", table);
  }
  return Import(table, files, options, runtime);
}

}  // namespace tarn::ingest
