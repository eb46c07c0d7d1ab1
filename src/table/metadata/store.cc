#include "table/metadata/store.h"

#include <unistd.h>

#include <cstdlib>

#include "storage/request_pool.h"
#include "storage/write_behind.h"
#include "table/metadata/branch.h"
#include "table/metadata/file_history.h"
#include "util/packed.h"
#include "util/text.h"

namespace tarn {
namespace {

std::string DefaultCacheDirectory() {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value != nullptr ? value : "");
  };
  if (std::string own = setting("TARN_CACHE_DIR"); !own.empty()) return own;
  if (const std::string xdg = setting("XDG_CACHE_HOME"); !xdg.empty()) return xdg + "/tarn";
  if (const std::string home = setting("HOME"); !home.empty()) return home + "/.cache/tarn";
  return Format("/var/tmp/tarn-{}", getuid());
}

Runtime RuntimeOfTable(const std::string& root, Runtime runtime) {
  if (!IsLocal(root)) runtime.storage = WriteBehind(runtime.storage, runtime.io_executor, root);
  return runtime;
}

Result<LayoutPtr> ReadLayout(const History& history, int64_t id) {
  const std::string& root = history.root();
  const std::string path = kSchemaFiles.Path(root, id);
  ARROW_ASSIGN_OR_RAISE(const std::string json, history.ReadSchema(id));
  ARROW_ASSIGN_OR_RAISE(TableSchema schema, At(path, ParseSchema(json)));
  if (schema.id != id) return Corrupt("{}: the file calls itself schema {}", path, schema.id);
  return At(root, Layout::Make(history.table_root(), std::move(schema), history.branch()));
}

}  // namespace

Runtime WithDefaults(Runtime runtime) {
  if (!runtime.storage) runtime.storage = Storage::Default();
  if (!runtime.clock) runtime.clock = Clock::System();
  if (!runtime.random) runtime.random = Random::System();
  if (!runtime.executor) runtime.executor = Executor::Default();
  if (!runtime.io_executor) runtime.io_executor = Executor::DefaultIo();
  if (!runtime.timer) runtime.timer = Timer::System();
  if (runtime.cache_directory.empty()) runtime.cache_directory = DefaultCacheDirectory();
  return runtime;
}

Result<TableLocation> TableLocation::OfFolder(std::string_view uri, const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(std::string root, NormalizeLocation(uri));
  const Runtime whole = WithDefaults(runtime);
  ARROW_ASSIGN_OR_RAISE(const std::optional<BranchName> name, BranchAt(*whole.storage, root));
  if (name) root = name->table;
  TableLocation table{std::make_shared<FileHistory>(std::move(root), whole), whole};
  return name ? LocateBranch(std::move(table), name->branch) : table;
}

Result<std::shared_ptr<TableStore>> TableStore::Create(TableLocation location, TableSchema schema) {
  const History& history = *location.history;
  const std::string& root = history.root();
  schema.id = 0;
  schema.time_ms = location.runtime.clock->NowMs();
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout, Layout::Make(root, std::move(schema), history.branch()));
  ARROW_RETURN_NOT_OK(layout->writable);
  const Result<int64_t> existing = history.LatestSchemaId();
  if (Is(existing.status(), ErrorKind::kNotFound)) {
    return AlreadyExists("{}", existing.status().message());
  }
  ARROW_RETURN_NOT_OK(existing);
  const Status taken = AlreadyExists("{} is already a table", root);
  if (*existing >= 0) return taken;
  ARROW_ASSIGN_OR_RAISE(const auto snapshots, history.ListIds());
  if (!snapshots.empty()) {
    ARROW_ASSIGN_OR_RAISE(const int64_t raced, history.LatestSchemaId());
    if (raced >= 0) return taken;
    return Corrupt("{} has snapshots but no schema; restore its schema folder or remove it", root);
  }
  ARROW_ASSIGN_OR_RAISE(const bool added, history.AddSchema(0, ToJson(layout->schema)));
  if (!added) return taken;
  return std::make_shared<TableStore>(std::move(location), std::move(layout));
}

Result<std::shared_ptr<TableStore>> TableStore::Open(TableLocation location) {
  ARROW_ASSIGN_OR_RAISE(const int64_t id, location.history->LatestSchemaId());
  if (const std::string branch = location.history->branch(); id < 0 && !branch.empty()) {
    return NotFound("{} has no branch {}", location.history->table_root(), Quote(branch));
  }
  if (id < 0) {
    const std::string& root = location.root();
    const bool exists = !IsLocal(root) || location.runtime.storage->Stat(root).ok();
    return NotFound("{} is not a table: {}", root,
                    exists ? "it has no schema/schema-0" : "there is no such folder");
  }
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout, ReadLayout(*location.history, id));
  return std::make_shared<TableStore>(std::move(location), std::move(layout));
}

Result<std::shared_ptr<TableStore>> TableStore::Open(std::string_view uri, const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(TableLocation location, TableLocation::OfFolder(uri, runtime));
  return Open(std::move(location));
}

TableStore::TableStore(TableLocation location, LayoutPtr layout)
    : location_(std::move(location)),
      runtime_(RuntimeOfTable(root(), location_.runtime)),
      manifests_(history().table_root(), layout->TypesOf(layout->partition_key), runtime_,
                 layout->options.Text("manifest.format") == "orc"),
      commit_signal_(CommitSignal::Of(root())) {
  const int64_t id = layout->schema.id;
  layouts_.emplace(id, std::move(layout));
}

Result<LayoutPtr> TableStore::LayoutOf(int64_t schema_id) {
  {
    const MutexLock lock(mutex_);
    if (const auto known = layouts_.find(schema_id); known != layouts_.end()) return known->second;
  }
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout, ReadLayout(history(), schema_id));
  const MutexLock lock(mutex_);
  return layouts_.try_emplace(schema_id, std::move(layout)).first->second;
}

std::shared_ptr<Executor> TableStore::requests() const { return RequestPool(runtime_, root()); }

LayoutPtr TableStore::LastSeenLayout() {
  const MutexLock lock(mutex_);
  return layouts_.rbegin()->second;
}

Status TableStore::CheckIsSameTable(const Layout& known) {
  const Result<std::string> json = history().ReadSchema(known.schema.id);
  if (!Is(json.status(), ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(json);
  if (json.ok() && Checksum(*json) == confirmed_schema_) return Status::OK();
  const Result<TableSchema> stored = ParseSchema(json.ValueOr(""));
  if (json.ok())
    ARROW_RETURN_NOT_OK(At(kSchemaFiles.Path(root(), known.schema.id), stored.status()));
  if (!stored.ok() || ToJson(*stored) != ToJson(known.schema)) {
    return NotFound("{} has been dropped since it was opened", root());
  }
  confirmed_schema_ = Checksum(*json);
  return Status::OK();
}

Result<LayoutPtr> TableStore::LatestLayout() {
  LayoutPtr latest = LastSeenLayout();
  bool has_next = false;
  ARROW_RETURN_NOT_OK(RunTogether(
      *requests(), [&] { return CheckIsSameTable(*latest); },
      [&] { return history().HasSchema(latest->schema.id + 1).Value(&has_next); }));
  if (!has_next) return latest;
  while (true) {
    Result<LayoutPtr> next = LayoutOf(latest->schema.id + 1);
    if (Is(next.status(), ErrorKind::kNotFound)) return latest;
    ARROW_ASSIGN_OR_RAISE(latest, std::move(next));
  }
}

Status TableStore::AddSchema(TableSchema schema) {
  schema.time_ms = runtime_.clock->NowMs();
  ARROW_ASSIGN_OR_RAISE(const bool added, history().AddSchema(schema.id, ToJson(schema)));
  if (!added)
    return Conflict("{} was created by someone else", kSchemaFiles.Path(root(), schema.id));
  commit_signal_->Count();
  return Status::OK();
}

Result<TableView> CurrentView(std::shared_ptr<TableStore> store) {
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout, store->LatestLayout());
  return TableView{std::move(store), std::move(layout)};
}

Result<PinnedView> ViewAt(std::shared_ptr<TableStore> store, std::string_view when) {
  // The snapshot first, so that the schema is at least as new as any of its files.
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, store->history().Resolve(when));
  const bool is_past = !when.empty() && snapshot;
  // The snapshot may be of a table that has taken this one's place, with other schemas.
  if (is_past) ARROW_RETURN_NOT_OK(store->CheckIsSameTable(*store->LastSeenLayout()));
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout,
                        is_past ? store->LayoutOf(snapshot->schema_id) : store->LatestLayout());
  return PinnedView{{std::move(store), std::move(layout)}, std::move(snapshot)};
}

}  // namespace tarn
