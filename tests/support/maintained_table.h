// A small table in memory for tests of maintenance, with a plain map of what it must hold.
#pragma once

#include <arrow/type.h>

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "support/memory_storage.h"
#include "support/testing.h"
#include "table/metadata/store.h"
#include "tarn/maintenance.h"
#include "tarn/table.h"

namespace tarn {

/// Columns `part`, `id` and `value`, partitioned by `part`. It is write-only with one bucket
/// unless the options say otherwise, so that only the test runs maintenance.
class MaintainedTable {
 public:
  using Settings = std::map<std::string, std::string>;
  static constexpr const char* kRoot = "/lake/t";
  static constexpr int kTrigger = 5;

  explicit MaintainedTable(Settings options = {}, bool keyed = true) {
    options.emplace("write-only", "true");
    TableDefinition definition{.schema = schema_, .partition_by = {"part"}};
    if (keyed) {
      options.emplace("bucket", "1");
      definition.key = {"part", "id"};
    }
    definition.options = std::move(options);
    table_ = Must(Table::Create(kRoot, definition, RuntimeOn(spy_)));
  }

  Table* operator->() const { return table_.get(); }
  SpyStorage& spy() const { return *spy_; }
  MemoryStorage& memory() const { return *memory_; }
  std::shared_ptr<Storage> SharedMemory() const { return memory_; }
  int64_t NowMs() const { return clock_->NowMs(); }
  void Sleep(std::chrono::milliseconds duration) const { clock_->Sleep(duration); }

  /// Forgets every cache, count, hook and fault.
  void Restart() {
    spy_->Reset();
    table_ = Must(Table::Open(kRoot, RuntimeOn(spy_)));
  }

  /// As another process would see it: the spy does not watch.
  std::shared_ptr<Table> Other() const { return Must(Table::Open(kRoot, RuntimeOn(memory_))); }

  /// For a look under the public interface. The spy does not watch.
  std::shared_ptr<TableStore> Store() const {
    return Must(TableStore::Open(kRoot, RuntimeOn(memory_)));
  }

  /// Goes back to a copy of `files`, and to that time.
  void Restore(const MemoryStorage& files, int64_t now_ms) {
    memory_ = files.Clone();
    spy_ = SpyStorage::Make(memory_);
    Sleep(std::chrono::milliseconds(now_ms - NowMs()));
    Restart();
  }

  /// A row with a new value for each of `count` partitions.
  BatchPtr NewRows(int part, int id, int count = 1) {
    std::string json;
    for (int i = part; i < part + count; ++i) {
      json += Format("{}[{},{},{}]", json.empty() ? "" : ",", i, id, ++last_value_);
    }
    return RowsOf(json);
  }

  /// `json` is like `[1,2,3],[1,3,4]`.
  BatchPtr RowsOf(const std::string& json) const { return BatchOf(schema_, '[' + json + ']'); }

  int NewId() { return ++last_id_; }

  /// Notes that the table now holds these rows.
  void Expect(const BatchPtr& rows) { Note(Lines(rows)); }

  /// One commit by another process. In an append table the ids must be new.
  void Write(const BatchPtr& rows) {
    Must(Other()->Upsert(rows));
    Expect(rows);
  }
  void Write(int part, int id, int count = 1) { Write(NewRows(part, id, count)); }

  /// A sorted run for each of `runs` commits, in each of `count` partitions.
  void AddRuns(int part, int runs, int count = 1) {
    for (int i = 0; i < runs; ++i) Write(part, NewId(), count);
  }

  /// As many commits as make `count` partitions due for compaction.
  void MakeDue(int part, int count = 1) { AddRuns(part, kTrigger, count); }

  void Delete(int part, int id) {
    rows_.erase({part, id});
    const auto keys = arrow::schema({schema_->field(0), schema_->field(1)});
    Must(Other()->Delete(BatchOf(keys, Format("[[{},{}]]", part, id))));
  }

  /// Removes the snapshots below `kept` as another engine would, but leaves their files.
  void ExpireBelow(int64_t kept) const {
    for (int64_t id = 1; id < kept; ++id) Must(memory_->Delete(SnapshotPath(id)));
  }

  /// Removes the snapshots above `kept` as another engine would, and accepts the rows left.
  void RollBackTo(int64_t kept) {
    for (int64_t id = Latest(); id > kept; --id) Must(memory_->Delete(SnapshotPath(id)));
    rows_.clear();
    Note(Scan());
  }

  /// One service's round in a fresh process; the report may hold an error.
  ServiceReport TryRound(Service service, MaintenanceOptions options = {}) const {
    options.only = {service};
    return Must(Must(Table::Open(kRoot, RuntimeOn(spy_)))->maintenance()->Run(options)).at(0);
  }

  ServiceReport Round(Service service, MaintenanceOptions options = {}) const {
    ServiceReport report = TryRound(service, std::move(options));
    Must(report.error);
    return report;
  }

  /// How many tasks a look at every partition finds.
  int64_t OwedTasks(Service service = Service::kCompact) const {
    return Must(Other()->maintenance()->Plan(service, {.full = true, .dry_run = true}))
        .report.tasks;
  }

  /// Each task in a process of its own.
  std::vector<std::string> Execute(const MaintenancePlan& plan) const {
    std::vector<std::string> results;
    for (const auto& task : plan.tasks)
      results.push_back(Must(Other()->maintenance()->Execute(task)));
    return results;
  }

  int64_t FilesIn(int part) const {
    return std::ranges::count(Must(Other()->Files("")), Format("part={}", part),
                              &DataFileInfo::partition);
  }

  int64_t Earliest() const { return IdOf(Must(Store()->history().Earliest())); }
  int64_t Latest() const { return IdOf(Must(Store()->history().Latest())); }

  /// The stored files that nothing retained needs. It fails if a needed one is missing.
  std::vector<std::string> Strays() const {
    const auto store = Store();
    std::set<std::string> needed;
    for (const int64_t id : Must(store->history().ListIds())) {
      AddNeeded(*store, *Must(store->history().Get(id)), /*with_changelog=*/true, needed);
      needed.insert(SnapshotPath(id));
    }
    for (const Tag& tag : Must(store->history().Tags())) {
      AddNeeded(*store, *tag.snapshot, /*with_changelog=*/false, needed);
    }
    std::vector<std::string> strays;
    for (const auto& [path, bytes] : memory_->Files()) {
      const auto is_in = [&](std::string_view part) { return path.find(part) != path.npos; };
      const auto own = {"/schema/schema-", "/tag/tag-",       "/consumer/consumer-", "/LATEST",
                        "/EARLIEST",       "/tarn/services/", "/tarn/boundary"};
      if (is_in("/manifest-index/")) {
        if (memory_->Stat(store->manifests().PathOf(path.substr(path.rfind('/') + 1))).ok())
          continue;
      }
      if (needed.erase(path) == 0 && std::ranges::none_of(own, is_in)) strays.push_back(path);
    }
    EXPECT_THAT(needed, testing::IsEmpty()) << "needed, and gone";
    return strays;
  }

  /// The paths of the stored files that contain `part`.
  std::vector<std::string> Stored(std::string_view part) const {
    std::vector<std::string> paths;
    for (const auto& [path, bytes] : memory_->Files()) {
      if (path.find(part) != std::string::npos) paths.push_back(path);
    }
    return paths;
  }

  void Put(const std::string& relative, std::string_view bytes) const {
    Must(memory_->Put(Format("{}/{}", kRoot, relative), bytes, Storage::Durability::kDurable));
  }

  static std::string SnapshotPath(int64_t id) {
    return Format("{}/snapshot/snapshot-{}", kRoot, id);
  }

  /// Sorted, like the next.
  std::vector<std::string> Scan(const std::string& at = "") const {
    std::vector<std::string> lines = Lines(Must(Other()->Scan({.at = at})));
    std::ranges::sort(lines);
    return lines;
  }

  std::vector<std::string> Expected() const {
    std::vector<std::string> lines;
    lines.reserve(rows_.size());
    for (const auto& [key, value] : rows_) {
      lines.push_back(Format("{}|{}|{}", key.first, key.second, value));
    }
    std::ranges::sort(lines);
    return lines;
  }

  Runtime WatchedRuntime() const { return RuntimeOn(spy_); }
  Runtime RuntimeOn(std::shared_ptr<Storage> storage) const {
    return {std::move(storage), clock_,        random_,
            Executor::Inline(), cache_.path(), Executor::Inline()};
  }

 private:
  void Note(const std::vector<std::string>& lines) {
    for (const std::string& line : lines) {
      rows_[{std::stoi(line), std::stoi(line.substr(line.find('|') + 1))}] =
          std::stoi(line.substr(line.rfind('|') + 1));
    }
  }

  static void AddNeeded(TableStore& store, const Snapshot& snapshot, bool with_changelog,
                        std::set<std::string>& needed) {
    ManifestStore& manifests = store.manifests();
    const LayoutPtr layout = Must(store.LatestLayout());
    const auto add_files = [&](const std::vector<ManifestEntry>& entries) {
      for (const auto& entry : entries)
        needed.insert(Must(layout->PathOf(entry.bucket, *entry.file)));
      return Status::OK();
    };
    std::vector<ManifestListRef> lists = {snapshot.base, snapshot.delta};
    if (with_changelog && snapshot.changelog) {
      Must(add_files(Must(manifests.ReadEntries(lists.emplace_back(*snapshot.changelog)))));
    }
    for (const ManifestListRef& list : lists) {
      needed.insert(manifests.PathOf(list.name));
      for (const auto& one : Must(manifests.ReadList(list)))
        needed.insert(manifests.PathOf(one.name));
    }
    Must(manifests.VisitLiveFiles(snapshot, nullptr, add_files));
    if (snapshot.index_manifest) needed.insert(manifests.PathOf(*snapshot.index_manifest));
    const auto indexes = Must(manifests.IndexFiles(snapshot));
    for (const IndexFilePtr& index : *indexes) needed.insert(Must(layout->PathOf(*index)));
  }

  TempDir cache_;
  SchemaPtr schema_ =
      arrow::schema({arrow::field("part", arrow::int32()), arrow::field("id", arrow::int32()),
                     arrow::field("value", arrow::int32())});
  std::shared_ptr<FakeClock> clock_ = std::make_shared<FakeClock>();
  std::shared_ptr<Random> random_ = Random::Seeded(1);
  std::shared_ptr<MemoryStorage> memory_ = MemoryStorage::Make(clock_);
  std::shared_ptr<SpyStorage> spy_ = SpyStorage::Make(memory_);
  std::shared_ptr<Table> table_;
  std::map<std::pair<int, int>, int> rows_;
  int last_value_ = 0;
  int last_id_ = 1000;
};

/// A hook that fails every call of kind `op` on a path that contains `part`.
inline SpyStorage::Hook Failing(StorageOp op, std::string part) {
  return [op, part = std::move(part)](const StorageCall& call) {
    const bool fails = call.op == op && call.path.find(part) != std::string::npos;
    return fails ? IoError("{}: out of order", call.path) : Status::OK();
  };
}

/// A hook that runs `action` before the first call of kind `op` on a path that contains `part`.
inline SpyStorage::Hook Once(StorageOp op, std::string part, std::function<void()> action) {
  return [op, part = std::move(part), action = std::move(action),
          done = std::make_shared<bool>(false)](const StorageCall& call) {
    if (call.op == op && call.path.find(part) != std::string::npos && !std::exchange(*done, true)) {
      action();
    }
    return Status::OK();
  };
}

}  // namespace tarn
