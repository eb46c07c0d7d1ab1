// Keeps a Version up with the table, for one Lookup or for all the scopes of a table.
//
// Nothing is scheduled, so an idle Lookup costs nothing. Each call reads the time instead. Half way
// through the refresh interval it starts a refresh in the background; past the end, or after a
// commit by this process, it refreshes before it answers. While it is in use, though, such a commit
// does that work itself before it is acknowledged, and the call finds nothing left to do.
//
// Where storage may hang, a call waits for a refresh only until a deadline. The refresh is then
// *overdue*: the old version serves on, and only a miss must wait longer.
//
// For a lookup that stays at one snapshot, a refresh only checks that the table is still there.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "lookup/advance.h"
#include "lookup/background.h"
#include "lookup/epoch.h"
#include "lookup/file_loader.h"
#include "table/metadata/commit_signal.h"
#include "util/mutex.h"

namespace tarn {

/// Thread-safe.
class Refresher {
 public:
  /// Loads the first version. `metadata` is as in LookupScope, or null. `earlier` is as in
  /// FirstView().
  static Result<std::shared_ptr<Refresher>> Open(std::shared_ptr<TableStore> store,
                                                 const LookupOptions& options,
                                                 std::shared_ptr<TableStore> metadata,
                                                 const Refresher* earlier);

  /// ViewAt(), unless a refresher for `at` takes the place of an `earlier` one, which may be a
  /// parent process's. It then keeps that one's snapshot, since a tag may have moved.
  static Result<PinnedView> FirstView(std::shared_ptr<TableStore> store, std::string_view at,
                                      const Refresher* earlier);

  /// Refreshes and returns the process's refresher for all rows and columns of this table, under
  /// this runtime and the cache and interval in `options`. It is opened if there is none.
  static Result<std::shared_ptr<Refresher>> OpenShared(const std::shared_ptr<TableStore>& store,
                                                       const LookupOptions& options,
                                                       const std::shared_ptr<TableStore>& metadata);

  ~Refresher();

  /// Valid while the pin lives.
  const Version& Current(const ReadPin&) const { return *current_.load(std::memory_order_acquire); }

  /// Current() for long work, since a pin would keep evicted files on the disk meanwhile.
  std::shared_ptr<const Version> SharedVersion() TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    return owner_;
  }

  FileLoader& loader() { return loader_; }

  /// If not, call CatchUp() before Current().
  bool IsFresh() const {
    return !MissesOwnCommit() && NowNs() < early_ns_.load(std::memory_order_acquire);
  }

  /// Whether Current() may be used now; never false with Wait::kYes.
  Result<bool> CatchUp(Lookup::Wait wait) TARN_EXCLUDES(mutex_);

  Status Refresh() TARN_EXCLUDES(mutex_);

  /// Tells apart the metadata table's snapshots. Each refresh sets it, after it has moved the rows.
  uint64_t metadata_stamp() const { return metadata_stamp_.load(std::memory_order_acquire); }

  /// Whether a miss cannot be trusted, since the last refresh failed or this one is overdue.
  bool doubts_misses() const {
    return (failing_.load(std::memory_order_acquire) || overdue_.load(std::memory_order_acquire)) &&
           follows_;  // A miss in a fixed snapshot stays true.
  }

  /// For a caller that has such a miss: the last refresh's failure, else waits for the overdue one
  /// if it may. Returns whether that has ended, so that the keys can be asked for again.
  Result<bool> SettleDoubt(Lookup::Wait wait) TARN_EXCLUDES(status_mutex_);

  /// Why the last refresh failed, if it did.
  Status failure() const TARN_EXCLUDES(status_mutex_);

  void AddTo(LookupStats& stats) const TARN_EXCLUDES(status_mutex_);

 private:
  Refresher(std::shared_ptr<TableStore> store, const LookupOptions& options,
            std::shared_ptr<TableStore> metadata);

  // Every key reads the time, so the usual timer is spared a virtual call.
  int64_t NowNs() const { return own_timer_ == nullptr ? SystemNowNs() : own_timer_->NowNs(); }

  // Acquire: whoever sees the count also sees the version that was published before it.
  bool MissesOwnCommit() const {
    return commits_.load(std::memory_order_acquire) !=
           seen_commits_.load(std::memory_order_acquire);
  }

  Status Start(const Refresher* earlier) TARN_EXCLUDES(mutex_);
  void StartInBackground() TARN_EXCLUDES(status_mutex_);
  bool AwaitBackground(int64_t most_ns) TARN_REQUIRES(status_mutex_);
  Status CheckMetadata();
  Status CheckIsSameTable() TARN_REQUIRES(mutex_);
  Status RefreshLocked() TARN_REQUIRES(mutex_);
  Status MoveToLatest(int64_t bytes_to_build) TARN_REQUIRES(mutex_);
  Result<bool> ContinuesHistory(const SnapshotPtr& latest) const TARN_REQUIRES(mutex_);
  Result<Advanced> Reload() TARN_REQUIRES(mutex_);
  Status Serve(Advanced advanced) TARN_REQUIRES(mutex_);
  void Publish(std::shared_ptr<const Version> version) TARN_REQUIRES(mutex_);
  void RecordRefresh(int64_t started_ns, const Status& outcome) TARN_REQUIRES(mutex_)
      TARN_EXCLUDES(status_mutex_);
  void PrepareForCommit() TARN_EXCLUDES(mutex_);
  void EndFinishedStandIns() TARN_EXCLUDES(mutex_);

  // Read by every call, and written once per refresh.
  const bool follows_;
  std::atomic<bool> failing_{false};
  std::atomic<bool> overdue_{false};
  std::atomic<bool> in_background_{false};  // Written under status_mutex_, like the last.
  const std::atomic<uint64_t>& commits_;
  Timer* const own_timer_;  // Null for the system's.
  std::atomic<uint64_t> seen_commits_{0};
  std::atomic<int64_t> early_ns_{0};  // When a call starts a refresh in the background.
  std::atomic<int64_t> due_ns_{0};    // When a call waits for one.
  std::atomic<uint64_t> metadata_stamp_{0};
  std::atomic<const Version*> current_{nullptr};

  const std::shared_ptr<TableStore> store_;  // The owner of commits_.
  const std::shared_ptr<TableStore> metadata_;
  const LookupOptions options_;
  std::atomic<int64_t> deadline_ns_{0};  // 0 for none.

  Mutex mutex_;  // One refresh at a time. Readers take it only to wait for one.
  std::shared_ptr<const Version> owner_ TARN_GUARDED_BY(mutex_);  // Of current_.

  mutable Mutex status_mutex_;
  Condition background_ended_;
  int64_t background_since_ns_ TARN_GUARDED_BY(status_mutex_) = 0;
  Status failure_ TARN_GUARDED_BY(status_mutex_);
  int64_t confirmed_ns_ TARN_GUARDED_BY(status_mutex_) = 0;
  int64_t failures_ TARN_GUARDED_BY(status_mutex_) = 0;
  std::atomic<int64_t> in_use_until_ns_{0};
  // Set once the table is gone or no longer suits the lookup, as when a column that it returns was
  // dropped. Until a refresh succeeds the old version must not serve, even in an outage.
  std::atomic<bool> is_void_{false};
  std::atomic<int64_t> refreshes_{0};
  std::atomic<int64_t> latest_known_{0};
  std::atomic<int64_t> earlier_evictions_{0};  // Under plans that have been replaced.

  FileLoader loader_;
  TaskGroup tasks_;
  std::optional<CommitObserver> observer_;
};

}  // namespace tarn
