// A small table in memory for tests of maintenance, with a plain map of what it must hold.
#pragma once

#include <arrow/type.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "support/memory_storage.h"
#include "support/testing.h"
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
  void Sleep(std::chrono::milliseconds duration) const { clock_->Sleep(duration); }

  /// Forgets every cache, count, hook and fault.
  void Restart() {
    spy_->Reset();
    table_ = Must(Table::Open(kRoot, RuntimeOn(spy_)));
  }

  /// As another process would see it: the spy does not watch.
  std::shared_ptr<Table> Other() const { return Must(Table::Open(kRoot, RuntimeOn(memory_))); }

  /// A row with a new value for each of `count` partitions, noted as if it were committed.
  BatchPtr NewRows(int part, int id, int count = 1) {
    std::string json;
    for (int i = part; i < part + count; ++i) {
      rows_[{i, id}] = ++last_value_;
      json += Format("{}[{},{},{}]", json.empty() ? "" : ",", i, id, last_value_);
    }
    return BatchOf(schema_, '[' + json + ']');
  }

  /// One commit by another process. In an append table `id` must be new.
  void Write(int part, int id, int count = 1) { Must(Other()->Upsert(NewRows(part, id, count))); }

  /// As many commits as make `count` partitions due for compaction.
  void MakeDue(int part, int count = 1) {
    for (int i = 0; i < kTrigger; ++i) Write(part, ++last_id_, count);
  }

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
    const std::vector<std::string> left = Scan();
    rows_.clear();
    for (const std::string& line : left) {
      rows_[{std::stoi(line), std::stoi(line.substr(line.find('|') + 1))}] =
          std::stoi(line.substr(line.rfind('|') + 1));
    }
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
    const auto reports =
        Other()->maintenance()->Run({.only = {service}, .full = true, .dry_run = true});
    Must(Must(reports).at(0).error);
    return reports->at(0).tasks;
  }

  int64_t FilesIn(int part) const {
    return std::ranges::count(Must(Other()->Files("")), Format("part={}", part),
                              &DataFileInfo::partition);
  }

  int64_t Earliest() const { return Must(Other()->Log()).front().id; }
  int64_t Latest() const { return Must(Other()->Log()).back().id; }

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

  Runtime RuntimeOn(std::shared_ptr<Storage> storage) const {
    return {std::move(storage), clock_, random_, Executor::Inline(), cache_.path()};
  }

 private:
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
