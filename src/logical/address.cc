#include "logical/address.h"

#include <absl/strings/match.h>
#include <arrow/type.h>

#include <algorithm>

#include "ingest/destination.h"
#include "logical/physical.h"
#include "storage/path.h"
#include "util/text.h"

namespace tarn {
namespace logical {
namespace {

// Whether a table is there, even one that is damaged or partly dropped.
Result<bool> IsTableAt(Storage& storage, std::string_view uri) {
  const Result<std::string> root = NormalizeLocation(uri);
  if (!root.ok()) return false;
  ARROW_ASSIGN_OR_RAISE(const std::vector<FileInfo> files, storage.List(*root + "/schema"));
  return !files.empty();
}

Result<std::shared_ptr<Table>> CreateLogical(const std::string& uri, const std::string& name,
                                             TableDefinition definition, const Runtime& runtime) {
  OptionMap options = definition.options;  // Those of the physical table.
  definition.options = TakeRetention(options);
  ARROW_RETURN_NOT_OK(Descriptor::Define(name, definition));  // Before anything is stored.
  ARROW_ASSIGN_OR_RAISE(const auto tables, LogicalTables::OpenOrCreate(uri, options, runtime));
  ARROW_RETURN_NOT_OK(CheckHasOptions(*tables->physical(), options));
  return tables->Create(name, definition);
}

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
  const OptionMap own_options = TakeRetention(physical_options);
  ARROW_RETURN_NOT_OK(RetentionOf(own_options));
  const ingest::Destination destination{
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
  return ingest::ImportTo(destination, files, options, runtime);
}

}  // namespace

Status CheckHasOptions(const Table& table, const OptionMap& given) {
  if (given.empty()) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const TableDefinition definition, table.Definition());
  for (const auto& [name, value] : given) {
    const auto actual = definition.options.find(name);
    if (actual != definition.options.end() && absl::EqualsIgnoreCase(actual->second, value))
      continue;
    return Invalid(
        "{} exists, without option {} set to {}; leave the option out, or change it with "
        "tarn alter -o",
        table.uri(), Quote(name), Quote(value));
  }
  return Status::OK();
}

Result<ImportSummary> ImportRows(const TableAddress& address, std::span<const std::string> files,
                                 const ImportOptions& options, const Runtime& runtime) {
  const auto& [table, name] = address;
  if (name) return ImportLogical(table, *name, files, options, runtime);
  if (LogicalTables::Open(table, runtime).ok()) {
    return Invalid("{} holds logical tables; name the one to import into, as TABLE#NAME", table);
  }
  return Import(table, files, options, runtime);
}

}  // namespace logical

Result<TableAddress> ResolveAddress(std::string_view address, const Runtime& runtime) {
  const auto split_at = [&](size_t mark) {
    if (mark == std::string_view::npos) return TableAddress{std::string(address)};
    return TableAddress{std::string(address.substr(0, mark)),
                        std::string(address.substr(mark + 1))};
  };
  constexpr size_t kNowhere = std::string_view::npos;
  if (address.find('#') == kNowhere) return split_at(kNowhere);
  const std::shared_ptr<Storage> storage = WithDefaults(runtime).storage;
  // A name need not be fit for a path, so a failure here is told only if nothing else is found.
  const Result<bool> is_plain = logical::IsTableAt(*storage, address);
  if (is_plain.ValueOr(false)) return split_at(kNowhere);
  for (size_t mark = address.find('#', 1); mark != kNowhere; mark = address.find('#', mark + 1)) {
    ARROW_ASSIGN_OR_RAISE(const bool is_table,
                          logical::IsTableAt(*storage, address.substr(0, mark)));
    if (is_table) return split_at(mark);
  }
  const size_t last_part = address.rfind('/') + 1;
  return split_at(address.find('#', last_part + 1));
}

Result<std::shared_ptr<Table>> OpenTable(std::string_view address, const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const TableAddress parts, ResolveAddress(address, runtime));
  ARROW_ASSIGN_OR_RAISE(auto store, TableStore::Open(parts.table, runtime));
  ARROW_ASSIGN_OR_RAISE(const std::string role, logical::RoleOf(*store));
  if (!parts.logical && role != "physical") return std::make_shared<StoredTable>(std::move(store), Access::kUser);
  ARROW_ASSIGN_OR_RAISE(const auto physical, logical::Physical::On(std::move(store)));
  return parts.logical ? physical->OpenLogical(*parts.logical) : physical->physical();
}

Result<std::shared_ptr<Table>> CreateTable(std::string_view address,
                                           const TableDefinition& definition,
                                           const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const TableAddress parts, ResolveAddress(address, runtime));
  if (!parts.logical) return Table::Create(parts.table, definition, runtime);
  return logical::CreateLogical(parts.table, *parts.logical, definition, runtime);
}

Status DropTable(std::string_view address, const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const TableAddress parts, ResolveAddress(address, runtime));
  if (parts.logical) {
    ARROW_ASSIGN_OR_RAISE(const auto tables, LogicalTables::Open(parts.table, runtime));
    ARROW_ASSIGN_OR_RAISE(const bool existed, tables->Drop(*parts.logical));
    if (existed) return Status::OK();
    return NotFound("{} has no logical table {}", parts.table, Quote(*parts.logical));
  }
  // A table that cannot be opened can still be dropped, and so has no role here.
  const auto role_at = [&](const std::string& uri) -> Result<std::string> {
    const auto store = TableStore::Open(uri, runtime);
    if (Is(store.status(), ErrorKind::kIo)) return store.status();
    return store.ok() ? logical::RoleOf(**store) : "";
  };
  ARROW_ASSIGN_OR_RAISE(const std::string root, NormalizeLocation(parts.table));
  const std::string metadata = logical::MetadataRoot(root);
  ARROW_ASSIGN_OR_RAISE(const std::string role, role_at(root));
  ARROW_ASSIGN_OR_RAISE(const std::string role_within, role_at(metadata));
  if (role == "metadata") {
    return Invalid("{} says what the rows of {} mean; drop that table instead", root,
                   ParentOf(root));
  }
  if (role != "physical" && role_within != "metadata") return Table::Drop(root, runtime);
  for (const std::string& part : {metadata, root}) {
    const Status dropped = Table::Drop(part, runtime);
    if (!Is(dropped, ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(dropped);
  }
  return Status::OK();
}

}  // namespace tarn
