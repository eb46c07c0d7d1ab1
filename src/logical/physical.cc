#include "logical/physical.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "logical/dropped.h"
#include "logical/metadata_keys.h"
#include "logical/rows.h"
#include "logical/slots.h"
#include "logical/tables.h"
#include "storage/path.h"
#include "table/schema/schema_change.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn {
namespace logical {
namespace {

Result<TableDefinition> PhysicalDefinition(OptionMap options) {
  for (const auto& [name, value] : options) ARROW_RETURN_NOT_OK(CheckPhysicalOption(name, value));
  options[kRoleOption] = "physical";
  options["bucket-key"] = kIdColumn;
  return TableDefinition{
      .schema = arrow::schema({arrow::field(kIdColumn, arrow::int64(), false),
                               arrow::field(kKeyColumn, arrow::binary(), false),
                               arrow::field(kTimeColumn, arrow::int64(), false)}),
      .key = {kIdColumn, kKeyColumn, kTimeColumn},
      .options = std::move(options)};
}

Result<std::shared_ptr<TableStore>> CreateOrOpen(const std::string& root,
                                                 const TableDefinition& definition,
                                                 const Runtime& runtime) {
  Result<std::shared_ptr<TableStore>> store = CreateStore(root, definition, runtime);
  return Is(store.status(), ErrorKind::kAlreadyExists) ? TableStore::Open(root, runtime) : store;
}

Status InTable(std::string_view name, const Status& status) {
  return status.ok() ? status : At("logical table " + Quote(name), status);
}

// `current` with the columns of `schema` that it lacks; nothing if there are none.
Result<std::optional<Descriptor>> WithColumns(const Descriptor& current,
                                              const arrow::Schema& schema,
                                              std::span<const std::string> key) {
  std::optional<Descriptor> next;
  for (const auto& given : schema.fields()) {
    if ((next ? *next : current).Find(given->name()) >= 0) continue;
    ARROW_ASSIGN_OR_RAISE(Type type, At("column " + Quote(given->name()), FromArrow(*given)));
    const bool in_key = std::ranges::count(key, given->name()) > 0;
    if (!next) next = current;
    ARROW_RETURN_NOT_OK(next->Add({.name = given->name(), .type = std::move(type)},
                                  in_key ? SemanticType::kTag : SemanticType::kField));
  }
  return next;
}

// `current`, which is null for a new table, with all that `wanted` asks for; nothing if it has
// that.
Result<std::optional<Descriptor>> WithDefinition(const LogicalDefinition& wanted,
                                                 const Descriptor* current) {
  const TableDefinition& definition = wanted.definition;
  if (current == nullptr) return Descriptor::Define(wanted.name, definition);
  if (!definition.schema) return Invalid("a table needs a schema");
  if (!definition.partition_by.empty()) return Unsupported("a logical table cannot be partitioned");
  ARROW_ASSIGN_OR_RAISE(auto next, WithColumns(*current, *definition.schema, definition.key));
  const Descriptor& table = next ? *next : *current;
  if (!definition.key.empty()) ARROW_RETURN_NOT_OK(At("the key", table.Resolve(definition.key)));
  for (const auto& given : definition.schema->fields()) {
    const int column = table.Find(given->name());
    const Type& stored = table.fields[column].type;
    ARROW_ASSIGN_OR_RAISE(Type type, FromArrow(*given));
    type.nullable = stored.nullable;
    if (ToString(type) != ToString(stored)) {
      return Invalid("column {} is {}, not {}", Quote(given->name()), ToString(stored),
                     ToString(type));
    }
    if (table.InKey(column) != (std::ranges::count(definition.key, given->name()) > 0)) {
      const char* role = table.IsTag(column) ? "a label" : "a field";
      return Invalid("column {} is {}, and that cannot change", Quote(given->name()),
                     column == table.time ? "the time" : role);
    }
  }
  if (std::ranges::includes(table.options, definition.options)) return next;
  if (!next) next = *current;
  ARROW_RETURN_NOT_OK(next->Alter({.set_options = definition.options}));
  return next;
}

// The same for the columns of `given`. It sets `checked` to the rows as that table takes them.
Result<std::optional<Descriptor>> WithColumnsFor(const LogicalRows& given,
                                                 const Descriptor* current, CheckedRows& checked) {
  if (!given.rows) return Invalid("the rows are a null pointer");
  std::optional<Descriptor> next;
  if (current == nullptr) {
    ARROW_ASSIGN_OR_RAISE(next, Descriptor::Define(given.table, {given.rows->schema(), given.key}));
  } else {
    ARROW_ASSIGN_OR_RAISE(next, WithColumns(*current, *given.rows->schema(), given.key));
  }
  ARROW_ASSIGN_OR_RAISE(checked,
                        CheckedRows::Make(next ? *next : *current, given.rows, given.kinds));
  return next;
}

}  // namespace

std::string MetadataRoot(std::string_view root) { return Format("{}/logical", root); }

Result<std::string> RoleOf(TableStore& store) {
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, store.LatestLayout());
  return layout->options.Has(kRoleOption) ? layout->options.Text(kRoleOption) : "";
}

Status CheckPhysicalOption(std::string_view name, std::string_view value) {
  // The metadata's maintenance would remove the rows' files as its own orphans.
  if (name == "data-file.path-directory" &&
      (std::filesystem::path(value).lexically_normal() / "").native().starts_with("logical/")) {
    return Invalid("option {} is {}, but that folder holds the logical tables' metadata", name,
                   Quote(value));
  }
  constexpr std::array kRefused{"merge-engine", "sequence.", "rowkind.",      "ignore-",
                                "bucket-key",   "fields.",   "record-level.", kRoleOption};
  if (std::ranges::none_of(kRefused, [&](const char* start) { return name.starts_with(start); })) {
    return Status::OK();
  }
  return Unsupported("a table that holds logical tables cannot take option {}", Quote(name));
}

Result<std::shared_ptr<Physical>> Physical::On(std::shared_ptr<TableStore> store) {
  ARROW_ASSIGN_OR_RAISE(const std::string role, RoleOf(*store));
  if (role != "physical") {
    return Invalid("{} is a plain table, which holds no logical tables", store->root());
  }
  if (!store->history().branch().empty()) {
    return Unsupported("{}: Tarn reads no branch of a table that holds logical tables",
                       store->root());
  }
  auto metadata = TableStore::Open(MetadataRoot(store->root()), store->location().runtime);
  if (Is(metadata.status(), ErrorKind::kNotFound)) {
    return Corrupt("{} is missing; restore it or, if a drop was interrupted, run `tarn drop` again",
                   MetadataRoot(store->root()));
  }
  ARROW_RETURN_NOT_OK(metadata);
  return std::make_shared<Physical>(std::move(store), *std::move(metadata));
}

Result<std::shared_ptr<Physical>> Physical::Open(std::string_view uri, const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(auto store, TableStore::Open(uri, runtime));
  return On(std::move(store));
}

Result<std::shared_ptr<Physical>> Physical::OpenOrCreate(std::string_view uri, OptionMap options,
                                                         const Runtime& runtime) {
  auto existing = Open(uri, runtime);
  if (!Is(existing.status(), ErrorKind::kNotFound)) return existing;

  ARROW_ASSIGN_OR_RAISE(const std::string root, NormalizeLocation(uri));
  const OptionMap defaults = TakeRetention(options);
  ARROW_RETURN_NOT_OK(RetentionOf(defaults));
  ARROW_ASSIGN_OR_RAISE(const TableDefinition definition, PhysicalDefinition(std::move(options)));
  ARROW_RETURN_NOT_OK(DefineTable(root, definition));  // Before anything is stored.

  TableDefinition of_metadata = MetadataStore::Definition();
  of_metadata.options[kRoleOption] = "metadata";
  ARROW_ASSIGN_OR_RAISE(const auto stored, CreateOrOpen(MetadataRoot(root), of_metadata, runtime));
  ARROW_ASSIGN_OR_RAISE(const std::string role, RoleOf(*stored));
  if (role != "metadata") return Invalid("the table {} is in the way", stored->root());
  MetadataStore metadata(stored, MetadataCache::Shared());
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, metadata.Latest());
  ARROW_ASSIGN_OR_RAISE(const int64_t next_id, metadata.NextId(snapshot));
  if (next_id > 1) {  // Another process was faster, or the physical table alone was deleted.
    existing = Open(root, runtime);
    if (!Is(existing.status(), ErrorKind::kNotFound)) return existing;
    return Invalid("{} is left from an earlier table; remove it with `tarn drop {}`",
                   stored->root(), root);
  }
  if (!defaults.empty()) ARROW_RETURN_NOT_OK(metadata.SetDefaults(defaults));
  ARROW_ASSIGN_OR_RAISE(auto store, CreateOrOpen(root, definition, runtime));
  return On(std::move(store));
}

Physical::Physical(std::shared_ptr<TableStore> store, std::shared_ptr<TableStore> metadata)
    : rows_(std::move(store), Access::kOwner),
      metadata_(std::move(metadata), MetadataCache::Shared()) {}

Result<std::vector<LogicalTableInfo>> Physical::List() {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, metadata_.Latest());
  return metadata_.List(snapshot);
}

Result<DescriptorPtr> Physical::FindLatest(std::string_view name) {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, metadata_.Latest());
  ARROW_ASSIGN_OR_RAISE(const auto found, metadata_.Find(snapshot, {&name, 1}));
  return found[0];
}

Result<DescriptorPtr> Physical::GetLatest(std::string_view name) {
  ARROW_ASSIGN_OR_RAISE(DescriptorPtr found, FindLatest(name));
  if (found) return found;
  return NotFound("{} has no logical table {}; `tarn logical list` shows those that it has",
                  store()->root(), Quote(name));
}

Status Physical::DroppedError(std::string_view name) const {
  return NotFound("logical table {} of {} was dropped", Quote(name), store()->root());
}

Result<DescriptorPtr> Physical::Current(const LogicalTableInfo& table) {
  const auto guard = metadata_.locks().Lock({table.id}, TableLocks::Mode::kShared);
  if (!guard.ok()) return DroppedError(table.name);
  ARROW_ASSIGN_OR_RAISE(DescriptorPtr found, FindLatest(table.name));
  if (found && found->id == table.id) return found;
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, metadata_.Latest());
  ARROW_ASSIGN_OR_RAISE(
      const auto region,
      metadata_.Read(snapshot, {MetadataStore::Exactly(IdKey(kRegionPrefix, table.id))},
                     MetadataStore::Values::kWithout));
  if (!region.empty()) {
    return NotFound("logical table {} of {} was renamed", Quote(table.name), store()->root());
  }
  metadata_.locks().Remove(table.id);  // Another process has dropped it.
  return DroppedError(table.name);
}

Result<std::shared_ptr<Table>> Physical::OpenLogical(std::string_view name) {
  ARROW_ASSIGN_OR_RAISE(const DescriptorPtr table, GetLatest(name));
  return LogicalTableOf(shared_from_this(), {table->name, table->id});
}

Result<std::shared_ptr<Table>> Physical::Create(std::string_view name,
                                                const TableDefinition& definition) {
  const auto create = [&](size_t, const Descriptor* current) -> Result<std::optional<Descriptor>> {
    if (current == nullptr) return Descriptor::Define(name, definition);
    return AlreadyExists("{} already has a logical table {}", store()->root(), Quote(name));
  };
  ARROW_ASSIGN_OR_RAISE(const auto tables, CommitDefinitions({&name, 1}, create));
  return LogicalTableOf(shared_from_this(), {tables[0]->name, tables[0]->id});
}

Status Physical::Define(std::span<const LogicalDefinition> tables) {
  std::vector<std::string_view> names;
  for (const LogicalDefinition& table : tables) names.push_back(table.name);
  const auto define = [&](size_t i, const Descriptor* current) {
    auto next = WithDefinition(tables[i], current);
    return next.ok() ? std::move(next) : InTable(names[i], next.status());
  };
  return RedefineIfNeeded(names, define).status();
}

Status Physical::Alter(const LogicalTableInfo& table, const SchemaChange& change) {
  const std::string_view name = table.name;
  const auto alter = [&](size_t, const Descriptor* current) -> Result<std::optional<Descriptor>> {
    if (current == nullptr || current->id != table.id) return DroppedError(name);
    Descriptor next = *current;
    ARROW_RETURN_NOT_OK(next.Alter(change));
    if (next.SameColumns(*current) && next.options == current->options) return std::nullopt;
    return next;
  };
  return CommitDefinitions({&name, 1}, alter).status();
}

Status Physical::Rename(std::string_view name, std::string_view new_name, bool dry_run) {
  ARROW_RETURN_NOT_OK(CheckName("a logical table", new_name));
  return ChangeTables([&](MetadataStore::Transaction& transaction) -> Status {
    ARROW_ASSIGN_OR_RAISE(const auto found,
                          metadata_.Find(transaction.snapshot(), std::array{name, new_name}));
    if (!found[0]) return NotFound("{} has no logical table {}", store()->root(), Quote(name));
    if (found[1]) {
      return AlreadyExists("{} already has a logical table {}", store()->root(), Quote(new_name));
    }
    Descriptor renamed = *found[0];
    renamed.name = new_name;
    return dry_run ? Status::OK() : transaction.Put(found[0], std::move(renamed)).status();
  });
}

Result<std::vector<LogicalColumnInfo>> Physical::Describe(std::string_view name) {
  ARROW_ASSIGN_OR_RAISE(const DescriptorPtr table, GetLatest(name));
  std::vector<LogicalColumnInfo> columns;
  for (int i = 0; i < std::ssize(table->fields); ++i) {
    columns.push_back({table->fields[i].name, ToString(table->fields[i].type),
                       table->places[i].semantic_type, std::string(table->StoredIn(i))});
  }
  return columns;
}

Result<bool> Physical::Drop(std::string_view name) {
  bool existed = false;
  ARROW_RETURN_NOT_OK(ChangeTables([&](MetadataStore::Transaction& transaction) {
    ARROW_ASSIGN_OR_RAISE(const auto found, metadata_.Find(transaction.snapshot(), {&name, 1}));
    existed = found[0] != nullptr;
    if (existed) transaction.Remove(*found[0]);
    return Status::OK();
  }));
  // The drop has landed. Compaction and purge try this again.
  const Status removed = existed ? RemoveConsumersOfDropped(*this) : Status::OK();
  if (!removed.ok()) LogWarning(removed.message());
  return existed;
}

Result<int64_t> Physical::Write(std::span<const LogicalRows> rows) {
  std::vector<std::string_view> names;
  for (const LogicalRows& given : rows) names.push_back(given.table);
  std::vector<CheckedRows> checked(rows.size());
  const auto fit = [&](size_t i, const Descriptor* current) {
    auto next = WithColumnsFor(rows[i], current, checked[i]);
    return next.ok() ? std::move(next) : InTable(names[i], next.status());
  };
  ARROW_ASSIGN_OR_RAISE(const auto tables, RedefineIfNeeded(names, fit));
  if (rows.empty()) return rows_.LatestSnapshot();

  std::vector<RowKind> kinds;
  for (const LogicalRows& given : rows) {
    const size_t end = kinds.size() + given.rows->num_rows();
    kinds.insert(kinds.end(), given.kinds.begin(), given.kinds.end());
    kinds.resize(end, RowKind::kInsert);
  }
  ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, ToPhysical(tables, checked));
  return rows_.Write(batch, kinds);
}

Result<std::vector<DescriptorPtr>> Physical::RedefineIfNeeded(
    std::span<const std::string_view> names, Redefine redefine) {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, metadata_.Latest());
  ARROW_ASSIGN_OR_RAISE(std::vector<DescriptorPtr> tables, metadata_.Find(snapshot, names));
  const auto needs_no_change = [&]() -> Result<bool> {
    std::vector<int64_t> ids;
    for (const DescriptorPtr& table : tables) {
      if (!table) return false;
      ids.push_back(table->id);
    }
    const auto guard = metadata_.locks().Lock(std::move(ids), TableLocks::Mode::kShared);
    if (!guard.ok()) return false;  // One was dropped just now.
    for (size_t i = 0; i < tables.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(const std::optional<Descriptor> next, redefine(i, tables[i].get()));
      if (next) return false;
    }
    return true;
  };
  ARROW_ASSIGN_OR_RAISE(const bool unchanged, needs_no_change());
  return unchanged ? tables : CommitDefinitions(names, redefine);
}

Result<std::vector<DescriptorPtr>> Physical::CommitDefinitions(
    std::span<const std::string_view> names, Redefine redefine) {
  std::vector<DescriptorPtr> tables;
  ARROW_RETURN_NOT_OK(ChangeTables([&](MetadataStore::Transaction& transaction) {
    ARROW_ASSIGN_OR_RAISE(tables, metadata_.Find(transaction.snapshot(), names));
    // A name that comes several times collects its changes where it first came.
    absl::flat_hash_map<std::string_view, size_t> first_of;
    std::vector<std::optional<Descriptor>> changed(names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      std::optional<Descriptor>& so_far = changed[first_of.try_emplace(names[i], i).first->second];
      ARROW_ASSIGN_OR_RAISE(auto next, redefine(i, so_far ? &*so_far : tables[i].get()));
      if (next) so_far = std::move(next);
    }
    ARROW_ASSIGN_OR_RAISE(TableView view, CurrentView(store()));
    SlotAssigner slots(std::move(view));
    for (size_t i = 0; i < names.size(); ++i) {
      if (std::optional<Descriptor>& next = changed[i]) {
        ARROW_RETURN_NOT_OK(slots.Assign(*next));
        ARROW_ASSIGN_OR_RAISE(tables[i], transaction.Put(tables[i], *std::move(next)));
      } else {
        tables[i] = tables[first_of[names[i]]];
      }
    }
    return slots.Store();
  }));
  return tables;
}

Status Physical::ChangeTables(absl::FunctionRef<Status(MetadataStore::Transaction&)> work) {
  Status status = metadata_.Change(work);
  // So that this process's lookups refresh before they answer. A failed change may have landed too.
  store()->commit_signal().Count();
  return status;
}

Predicate RowsOf(std::span<const int64_t> ids) {
  return Predicate::In(kIdColumn, {ids.begin(), ids.end()});
}

}  // namespace logical

Result<std::shared_ptr<LogicalTables>> LogicalTables::Open(std::string_view uri,
                                                           const Runtime& runtime) {
  return logical::Physical::Open(uri, runtime);
}

Result<std::shared_ptr<LogicalTables>> LogicalTables::OpenOrCreate(std::string_view uri,
                                                                   const OptionMap& options,
                                                                   const Runtime& runtime) {
  return logical::Physical::OpenOrCreate(uri, options, runtime);
}

}  // namespace tarn
