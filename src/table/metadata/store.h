// An open table: where it is, its history, and its schemas.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "table/metadata/commit_signal.h"
#include "table/metadata/consumer_files.h"
#include "table/metadata/history.h"
#include "table/metadata/manifest_store.h"
#include "table/schema/layout.h"
#include "tarn/runtime.h"
#include "tarn/storage.h"
#include "util/mutex.h"

namespace tarn {

/// `runtime` with its empty members set to their defaults.
Runtime WithDefaults(Runtime runtime);

/// All that it takes to reach a table. A catalog gives one out, with the storage and credentials
/// that this table needs.
struct TableLocation {
  /// A table that keeps its history in its own folder, or a branch of one; see branch.h.
  static Result<TableLocation> OfFolder(std::string_view uri, const Runtime& runtime);

  std::shared_ptr<const History> history;
  Runtime runtime;      ///< With no empty members.
  std::string address;  ///< What opens the table, if that is not its folder.

  const std::string& root() const { return history->root(); }
};

struct KnownAncestry;

/// What the commits through one TableStore share.
struct CommitterState {
  Mutex publishing;  ///< Held while an attempt is built and published, so that they do not race.
  std::atomic<int64_t> turn_ends_ms = 0;  ///< Until then they need not ask who is waiting.
  std::atomic<bool> has_warned = false;   ///< See WarnOfOverwrites().
  Mutex ancestry_mutex;
  /// What AncestryOf() last read from other engines' commits.
  std::shared_ptr<const KnownAncestry> ancestry TARN_GUARDED_BY(ancestry_mutex);
};

/// Thread-safe. It holds caches only.
class TableStore {
 public:
  /// `schema` is stored as it is, as schema 0.
  static Result<std::shared_ptr<TableStore>> Create(TableLocation location, TableSchema schema);
  static Result<std::shared_ptr<TableStore>> Open(TableLocation location);
  /// Open() for TableLocation::OfFolder().
  static Result<std::shared_ptr<TableStore>> Open(std::string_view uri, const Runtime& runtime);

  TableStore(TableLocation location, LayoutPtr layout);

  const TableLocation& location() const { return location_; }
  const std::string& root() const { return location_.root(); }
  const Runtime& runtime() const { return runtime_; }
  Storage& storage() const { return *runtime_.storage; }
  const History& history() const { return *location_.history; }
  ConsumerFiles consumers() const { return {storage(), root()}; }
  CommitSignal& commit_signal() const { return *commit_signal_; }
  ManifestStore& manifests() { return manifests_; }
  CommitterState& committer() const { return *committer_; }
  /// For small requests to the table's storage that may go side by side.
  std::shared_ptr<Executor> requests() const;

  Result<LayoutPtr> LayoutOf(int64_t schema_id) TARN_EXCLUDES(mutex_);

  /// The newest that this object has read, which may be out of date.
  LayoutPtr LastSeenLayout() TARN_EXCLUDES(mutex_);

  /// kNotFound once the table that has this layout was dropped, even if another has taken its
  /// place.
  Status CheckIsSameTable(const Layout& known);

  /// Checks that too, and asks storage whether a newer schema has appeared.
  Result<LayoutPtr> LatestLayout() TARN_EXCLUDES(mutex_);

  /// Stores a new schema version, or fails with kConflict if its id is taken.
  Status AddSchema(TableSchema schema);

 private:
  const TableLocation location_;
  const Runtime runtime_;  // The location's, but small uploads to an object store go side by side.
  ManifestStore manifests_;
  ProcessLocal<CommitterState> committer_;
  const std::shared_ptr<CommitSignal> commit_signal_;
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
