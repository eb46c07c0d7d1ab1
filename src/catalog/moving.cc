// Copying, renaming and listing tables by their addresses.
#include <arrow/record_batch.h>

#include <array>

#include "catalog/address.h"
#include "catalog/folder_catalog.h"
#include "catalog/rename_folder.h"
#include "catalog/rest_catalog.h"
#include "logical/physical.h"
#include "services/copy.h"
#include "services/iceberg.h"
#include "services/restate.h"
#include "storage/path.h"
#include "tarn/restore.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn {
namespace {

void DropFailedCopy(std::string_view address, const Runtime& runtime) {
  const Status dropped = DropTable(address, runtime);
  if (!dropped.ok()) {
    LogWarning(Format("{} is left unfinished; drop it: {}", address, dropped.message()));
  }
}

// In the order of rule 3 in logical/physical.h, so that all that the rows need is there.
Result<CopySummary> CopyWithMetadata(const std::shared_ptr<TableStore>& source,
                                     const std::string& root, const CopyOptions& options) {
  ARROW_ASSIGN_OR_RAISE(const CopySummary summary, CopySnapshot(source, root, options));
  ARROW_ASSIGN_OR_RAISE(const std::string role, logical::RoleOf(*source));
  if (role != "physical") return summary;
  if (!options.at.empty()) {
    LogWarning("the copy has today's logical tables and columns; only its rows are from the past");
  }
  ARROW_ASSIGN_OR_RAISE(const auto physical, logical::Physical::On(source));
  ARROW_RETURN_NOT_OK(CopySnapshot(physical->metadata().store(), logical::MetadataRoot(root),
                                   {.stop = options.stop}));
  ARROW_RETURN_NOT_OK(CopyLaterSchemas(*source, root));
  return summary;
}

// Until the marker goes, the new table can only be dropped.
Result<CopySummary> CopyFolder(const std::string& from, const std::string& to,
                               const CopyOptions& options, const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const auto source, TableStore::Open(from, runtime));
  ARROW_ASSIGN_OR_RAISE(const std::string role, logical::RoleOf(*source));
  if (role == "metadata") return Invalid("{} is part of the table {}", from, ParentOf(from));
  ARROW_ASSIGN_OR_RAISE(const std::string root, NormalizeLocation(to));
  Storage& storage = *source->location().runtime.storage;
  ARROW_RETURN_NOT_OK(CheckRoomForTable(storage, root));
  if (options.dry_run) return CopySnapshot(source, root, options);

  const std::string marker = CopyMarkerPath(root);
  ARROW_RETURN_NOT_OK(storage.PutIfAbsent(marker, ""));
  Result<CopySummary> summary = CopyWithMetadata(source, root, options);
  if (summary.ok() && !storage.Stat(marker).ok()) {
    summary = IoError("{} was dropped or went out of reach while it was being made", root);
  }
  if (!summary.ok() && !Is(summary.status(), ErrorKind::kAlreadyExists)) {
    DropFailedCopy(root, runtime);
    // Nothing of it is in use, whatever became of its commit.
    const bool is_in_doubt = Is(summary.status(), ErrorKind::kOutcomeUnknown);
    return is_in_doubt ? IoError("{}", summary.status().message()) : summary.status();
  }
  ARROW_RETURN_NOT_OK(storage.Delete(marker));
  ARROW_RETURN_NOT_OK(storage.Sync(std::array{kSchemaFiles.Directory(root)}));
  ShowMovedInIceberg(*source, root);
  return summary;
}

Status CheckRoomAt(const TableAddress& address, const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const TableLocation location,
                        TableLocation::OfFolder(address.table, runtime));
  if (!address.logical) return CheckRoomForTable(*location.runtime.storage, location.root());
  const Status opened = OpenTableAt(location, address.logical).status();
  if (opened.ok()) {
    return AlreadyExists("{} already has a logical table {}", address.table,
                         Quote(*address.logical));
  }
  return Is(opened, ErrorKind::kNotFound) ? Status::OK() : opened;
}

Result<CopySummary> CopyRows(const TableAddress& from, std::string_view to,
                             const CopyOptions& options, const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const auto physical, logical::Physical::Open(from.table, runtime));
  ARROW_ASSIGN_OR_RAISE(const auto source, physical->OpenLogical(from.logical.value_or("")));
  ARROW_ASSIGN_OR_RAISE(const TableAddress target, ResolveAddress(to, runtime));
  ARROW_RETURN_NOT_OK(CheckRoomAt(target, runtime));
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot,
                        physical->store()->history().Resolve(options.at));
  const ScanOptions scan{.at = options.at.empty() && snapshot ? std::to_string(snapshot->id)
                                                              : options.at};
  CopySummary summary{.snapshot = IdOf(snapshot)};
  if (options.dry_run) {
    ARROW_ASSIGN_OR_RAISE(summary.stored_rows, source->Count(scan));
    return summary;
  }
  ARROW_ASSIGN_OR_RAISE(const auto rows, source->Scan(scan));
  ARROW_ASSIGN_OR_RAISE(TableDefinition definition, source->Definition());
  if (!target.logical && !definition.options.empty()) {
    return Unsupported(
        "{} has the option {}, which only a logical table takes; copy it to TABLE#NAME",
        source->uri(), kRetentionOption);
  }
  ARROW_ASSIGN_OR_RAISE(auto copy, CreateTable(to, definition, runtime));
  const Status filled = [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const auto writer, copy->NewWriter({}));
    for (const Result<BatchPtr>& batch : *rows) {
      ARROW_RETURN_NOT_OK(batch.status() & CheckNotStopped(options.stop));
      ARROW_RETURN_NOT_OK(writer->Write(*batch, {}));
      summary.stored_rows += (*batch)->num_rows();
    }
    return writer->Commit().status();
  }();
  if (filled.ok()) return summary;
  copy.reset();
  DropFailedCopy(to, runtime);
  return filled;
}

Status RenameInCatalog(std::string_view from, std::string_view to, bool dry_run,
                       const Runtime& runtime) {
  Status apart = Unsupported("a table in a REST catalog can be renamed only within it");
  if (!IsCatalogAddress(from) || !IsCatalogAddress(to)) return apart;
  ARROW_ASSIGN_OR_RAISE(const auto source, RestCatalog::ConnectForTable(from, runtime));
  ARROW_ASSIGN_OR_RAISE(const auto target, RestCatalog::ConnectForTable(to, runtime));
  if (source.catalog->AddressOf(target.name) != to) return apart;
  if (!dry_run) return source.catalog->Rename(source.name, target.name);
  ARROW_RETURN_NOT_OK(source.catalog->Get(source.name));
  ARROW_ASSIGN_OR_RAISE(const auto existing, target.catalog->Find(target.name));
  return existing ? AlreadyExists("{} is already a table", to) : Status::OK();
}

Result<std::vector<ListedTable>> ListInCatalog(std::string_view address, const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const auto catalog, RestCatalog::Connect(address, runtime));
  ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> names, catalog->List());
  std::vector<ListedTable> tables;
  tables.reserve(names.size());
  for (const std::string& name : names) tables.push_back({name, catalog->AddressOf(name)});
  return tables;
}

}  // namespace

Result<CopySummary> CopyTable(std::string_view from, std::string_view to,
                              const CopyOptions& options, const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const TableAddress source, ResolveAddress(from, runtime));
  if (source.logical) return CopyRows(source, to, options, runtime);
  ARROW_ASSIGN_OR_RAISE(const TableAddress target, ResolveAddress(to, runtime));
  if (target.logical) {
    return Unsupported(
        "only a logical table can be copied to {}; use `tarn scan` and `tarn import`", to);
  }
  return CopyFolder(source.table, target.table, options, runtime);
}

Status RenameTable(std::string_view from, std::string_view to, const RenameOptions& options,
                   const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const TableAddress source, ResolveAddress(from, runtime));
  ARROW_ASSIGN_OR_RAISE(const TableAddress target, ResolveAddress(to, runtime));
  if (IsCatalogAddress(from) || IsCatalogAddress(to)) {
    return RenameInCatalog(from, to, options.dry_run, runtime);
  }
  ARROW_ASSIGN_OR_RAISE(const std::string old_root, NormalizeLocation(source.table));
  ARROW_ASSIGN_OR_RAISE(const std::string new_root, NormalizeLocation(target.table));
  if (!source.logical && !target.logical) {
    return RenameTableFolder(old_root, new_root, runtime, options.dry_run);
  }
  if (!source.logical || !target.logical || old_root != new_root) {
    return Unsupported(
        "a logical table can be renamed only within its physical table, as from TABLE#OLD to "
        "TABLE#NEW; use `tarn copy` and `tarn drop` instead");
  }
  ARROW_ASSIGN_OR_RAISE(const auto physical, logical::Physical::Open(old_root, runtime));
  return physical->Rename(*source.logical, *target.logical, options.dry_run);
}

Result<std::vector<ListedTable>> ListTables(std::string_view warehouse, const Runtime& runtime) {
  if (IsCatalogAddress(warehouse)) return ListInCatalog(warehouse, runtime);
  ARROW_ASSIGN_OR_RAISE(const std::string root, NormalizeLocation(warehouse));
  ARROW_ASSIGN_OR_RAISE(const auto folder,
                        TableFolder::Examine(*WithDefaults(runtime).storage, root));
  if (folder.holds_table()) {
    return Invalid("{} is a table, not a folder of tables; `tarn logical list` shows logical ones",
                   root);
  }
  const FolderCatalog catalog(root, runtime);
  ARROW_RETURN_NOT_OK(catalog.Prepare(/*create=*/false));
  ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> names, catalog.List());
  std::vector<ListedTable> tables;
  for (const std::string& name : names) {
    tables.push_back({name, Format("{}/{}", root == "/" ? "" : root, name)});
  }
  return tables;
}

}  // namespace tarn
