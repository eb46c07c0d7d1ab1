// An open table: where it is, its history, and its schemas.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "table/layout.h"
#include "table/manifest_store.h"
#include "table/timeline.h"
#include "tarn/runtime.h"
#include "tarn/storage.h"
#include "util/mutex.h"

namespace tarn {

/// `runtime` with its empty members set to their defaults.
Runtime WithDefaults(Runtime runtime);

/// What the commits through one TableStore share.
struct CommitterState {
  Mutex publishing;  ///< Held while an attempt is built and published, so that they do not race.
  std::atomic<int64_t> turn_ends_ms = 0;  ///< Until then they need not ask who is waiting.
};

/// Thread-safe. It holds caches only.
class TableStore {
 public:
  /// `schema` is stored as it is, as schema 0.
  static Result<std::shared_ptr<TableStore>> Create(std::string_view uri, TableSchema schema,
                                                    const Runtime& runtime);
  static Result<std::shared_ptr<TableStore>> Open(std::string_view uri, const Runtime& runtime);

  TableStore(LayoutPtr layout, Runtime runtime);

  const std::string& root() const { return root_; }
  const Runtime& runtime() const { return runtime_; }
  Storage& storage() const { return *runtime_.storage; }
  const Timeline& timeline() const { return timeline_; }
  ManifestStore& manifests() { return manifests_; }
  CommitterState& committer() const { return *committer_; }
  /// For small requests to the table's storage that may go side by side.
  std::shared_ptr<Executor> requests() const;

  /// Rises after each commit or schema change that this process makes to the table, through any
  /// handle, before it is acknowledged. One load tells a reader whether it must refresh.
  const std::atomic<uint64_t>& commit_count() const { return *commit_count_; }
  void CountCommit() { ++*commit_count_; }

  Result<LayoutPtr> LayoutOf(int64_t schema_id) TARN_EXCLUDES(mutex_);

  /// The newest that this object has read, which may be out of date.
  LayoutPtr LastSeenLayout() TARN_EXCLUDES(mutex_);

  /// Asks storage whether a newer schema has appeared. kNotFound once the table was dropped, even
  /// if another has taken its place.
  Result<LayoutPtr> LatestLayout() TARN_EXCLUDES(mutex_);

  /// Stores a new schema version, or fails with kConflict if its id is taken.
  Status AddSchema(TableSchema schema);

 private:
  const std::string root_;
  const Runtime runtime_;
  const Timeline timeline_;
  ManifestStore manifests_;
  ProcessLocal<CommitterState> committer_;
  const std::shared_ptr<std::atomic<uint64_t>> commit_count_;
  std::atomic<uint64_t> confirmed_schema_ = 0;  // The checksum of a file that is this table's.
  Mutex mutex_;
  std::map<int64_t, LayoutPtr> layouts_ TARN_GUARDED_BY(mutex_);  // Never empty.
};

/// A table under one schema version: what reading and writing start from. Cheap to copy.
struct TableView {
  std::shared_ptr<TableStore> store;
  LayoutPtr layout;

  const Runtime& runtime() const { return store->runtime(); }
  const Options& options() const { return layout->options; }
};

/// Under the latest schema.
Result<TableView> CurrentView(std::shared_ptr<TableStore> store);

struct PinnedView {
  TableView view;
  SnapshotPtr snapshot;
};

/// The latest snapshot under the latest schema, or the one that `when` names under its own.
Result<PinnedView> ViewAt(std::shared_ptr<TableStore> store, std::string_view when);

}  // namespace tarn
