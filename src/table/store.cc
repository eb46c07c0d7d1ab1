#include "table/store.h"

#include <absl/strings/strip.h>
#include <unistd.h>

#include <cstdlib>

#include "storage/request_pool.h"
#include "storage/write_behind.h"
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

std::shared_ptr<std::atomic<uint64_t>> SharedCommitCount(const std::string& root) {
  struct Registry {
    Mutex mutex;
    std::map<std::string, std::weak_ptr<std::atomic<uint64_t>>> counts TARN_GUARDED_BY(mutex);
    size_t sweep_at TARN_GUARDED_BY(mutex) = 0;
  };
  static auto* const kRegistry = new Registry;
  const MutexLock lock(kRegistry->mutex);
  if (kRegistry->counts.size() > kRegistry->sweep_at) {
    std::erase_if(kRegistry->counts, [](const auto& entry) { return entry.second.expired(); });
    kRegistry->sweep_at = 2 * kRegistry->counts.size();
  }
  auto count = kRegistry->counts[root].lock();
  if (!count) kRegistry->counts[root] = count = std::make_shared<std::atomic<uint64_t>>(0);
  return count;
}

Runtime RuntimeOfTable(const std::string& root, Runtime runtime) {
  if (!IsLocal(root)) runtime.storage = WriteBehind(runtime.storage, runtime.io_executor, root);
  return runtime;
}

std::string SchemaPath(const std::string& root, int64_t id) {
  return Format("{}/schema/schema-{}", root, id);
}

Result<LayoutPtr> ReadLayout(Storage& storage, const std::string& root, int64_t id) {
  const std::string path = SchemaPath(root, id);
  ARROW_ASSIGN_OR_RAISE(const std::string json, storage.Read(path));
  ARROW_ASSIGN_OR_RAISE(TableSchema schema, At(path, ParseSchema(json)));
  if (schema.id != id) return Corrupt("{}: the file calls itself schema {}", path, schema.id);
  return At(root, Layout::Make(root, std::move(schema)));
}

// -1 if there is none.
Result<int64_t> HighestSchemaId(Storage& storage, const std::string& root) {
  ARROW_ASSIGN_OR_RAISE(const std::vector<FileInfo> files, storage.List(root + "/schema"));
  int64_t highest = -1;
  for (const FileInfo& file : files) {
    std::string_view name = BaseName(file.path);
    if (name == "dropping") {
      return NotFound("{} is partly dropped; run `tarn drop` again to finish", root);
    }
    if (absl::ConsumePrefix(&name, "schema-")) {
      highest = std::max(highest, ParseInt(name).value_or(-1));
    }
  }
  return highest;
}

}  // namespace

Runtime WithDefaults(Runtime runtime) {
  if (!runtime.storage) runtime.storage = Storage::Default();
  if (!runtime.clock) runtime.clock = Clock::System();
  if (!runtime.random) runtime.random = Random::System();
  if (!runtime.io_executor) {
    const bool one_at_a_time = runtime.executor && runtime.executor->threads() == 1;
    runtime.io_executor = one_at_a_time ? runtime.executor : Executor::DefaultIo();
  }
  if (!runtime.executor) runtime.executor = Executor::Default();
  if (runtime.cache_directory.empty()) runtime.cache_directory = DefaultCacheDirectory();
  return runtime;
}

Result<std::shared_ptr<TableStore>> TableStore::Create(std::string_view uri, TableSchema schema,
                                                       const Runtime& runtime) {
  Runtime whole = WithDefaults(runtime);
  ARROW_ASSIGN_OR_RAISE(const std::string root, NormalizeLocation(uri));
  schema.id = 0;
  schema.time_ms = whole.clock->NowMs();
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout, Layout::Make(root, std::move(schema)));
  ARROW_RETURN_NOT_OK(layout->writable);
  const Result<int64_t> existing = HighestSchemaId(*whole.storage, root);
  if (Is(existing.status(), ErrorKind::kNotFound)) {
    return AlreadyExists("{}", existing.status().message());
  }
  ARROW_RETURN_NOT_OK(existing);
  const Status taken = AlreadyExists("{} is already a table", root);
  if (*existing >= 0) return taken;
  ARROW_ASSIGN_OR_RAISE(const auto snapshots, Timeline(root, whole).ListIds());
  if (!snapshots.empty()) {
    ARROW_ASSIGN_OR_RAISE(const int64_t raced, HighestSchemaId(*whole.storage, root));
    if (raced >= 0) return taken;
    return Corrupt("{} has snapshots but no schema; restore its schema folder or remove it", root);
  }
  const Status put = whole.storage->PutIfAbsent(SchemaPath(root, 0), ToJson(layout->schema));
  if (!put.ok()) return Is(put, ErrorKind::kAlreadyExists) ? taken : put;
  return std::make_shared<TableStore>(std::move(layout), std::move(whole));
}

Result<std::shared_ptr<TableStore>> TableStore::Open(std::string_view uri, const Runtime& runtime) {
  Runtime whole = WithDefaults(runtime);
  ARROW_ASSIGN_OR_RAISE(const std::string root, NormalizeLocation(uri));
  ARROW_ASSIGN_OR_RAISE(const int64_t id, HighestSchemaId(*whole.storage, root));
  if (id < 0) {
    const bool exists = !IsLocal(root) || whole.storage->Stat(root).ok();
    return NotFound("{} is not a table: {}", root,
                    exists ? "it has no schema/schema-0" : "there is no such folder");
  }
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout, ReadLayout(*whole.storage, root, id));
  return std::make_shared<TableStore>(std::move(layout), std::move(whole));
}

TableStore::TableStore(LayoutPtr layout, Runtime runtime)
    : root_(layout->root),
      runtime_(RuntimeOfTable(root_, WithDefaults(std::move(runtime)))),
      timeline_(root_, runtime_),
      manifests_(root_, layout->TypesOf(layout->partition_key), runtime_,
                 layout->options.Text("manifest.format") == "orc"),
      commit_count_(SharedCommitCount(root_)) {
  const int64_t id = layout->schema.id;
  layouts_.emplace(id, std::move(layout));
}

Result<LayoutPtr> TableStore::LayoutOf(int64_t schema_id) {
  {
    const MutexLock lock(mutex_);
    if (const auto known = layouts_.find(schema_id); known != layouts_.end()) return known->second;
  }
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout, ReadLayout(storage(), root_, schema_id));
  const MutexLock lock(mutex_);
  return layouts_.try_emplace(schema_id, std::move(layout)).first->second;
}

std::shared_ptr<Executor> TableStore::requests() const { return RequestPool(runtime_, root_); }

LayoutPtr TableStore::LastSeenLayout() {
  const MutexLock lock(mutex_);
  return layouts_.rbegin()->second;
}

Result<LayoutPtr> TableStore::LatestLayout() {
  LayoutPtr latest = LastSeenLayout();
  Result<std::string> json;
  Status has_next;
  const auto read_latest = [&] {
    json = storage().Read(SchemaPath(root_, latest->schema.id));
    return Status::OK();
  };
  const auto look_for_next = [&] {
    has_next = storage().Stat(SchemaPath(root_, latest->schema.id + 1)).status();
    return Is(has_next, ErrorKind::kNotFound) ? Status::OK() : has_next;
  };
  ARROW_RETURN_NOT_OK(RunTogether(*requests(), read_latest, look_for_next));
  if (!Is(json.status(), ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(json);
  if (!json.ok() || Checksum(*json) != confirmed_schema_) {
    const Result<TableSchema> stored = ParseSchema(json.ValueOr(""));
    if (json.ok()) ARROW_RETURN_NOT_OK(At(SchemaPath(root_, latest->schema.id), stored.status()));
    if (!stored.ok() || ToJson(*stored) != ToJson(latest->schema)) {
      return NotFound("{} has been dropped since it was opened", root_);
    }
    confirmed_schema_ = Checksum(*json);
  }
  if (!has_next.ok()) return latest;
  while (true) {
    Result<LayoutPtr> next = LayoutOf(latest->schema.id + 1);
    if (Is(next.status(), ErrorKind::kNotFound)) return latest;
    ARROW_ASSIGN_OR_RAISE(latest, std::move(next));
  }
}

Status TableStore::AddSchema(TableSchema schema) {
  schema.time_ms = runtime_.clock->NowMs();
  const std::string path = SchemaPath(root_, schema.id);
  const std::string json = ToJson(schema);
  Status put = storage().PutIfAbsent(path, json);
  if (!put.ok()) {  // The reply may have been lost.
    const Result<std::string> stored = storage().Read(path);
    if (!stored.ok()) return put;
    if (*stored != json) return Conflict("{} was created by someone else", path);
  }
  CountCommit();
  return Status::OK();
}

Result<TableView> CurrentView(std::shared_ptr<TableStore> store) {
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout, store->LatestLayout());
  return TableView{std::move(store), std::move(layout)};
}

Result<PinnedView> ViewAt(std::shared_ptr<TableStore> store, std::string_view when) {
  // The snapshot first, so that the schema is at least as new as any of its files.
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, store->timeline().Resolve(when));
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout, when.empty() || !snapshot
                                              ? store->LatestLayout()
                                              : store->LayoutOf(snapshot->schema_id));
  return PinnedView{{std::move(store), std::move(layout)}, std::move(snapshot)};
}

}  // namespace tarn
