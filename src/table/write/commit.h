// Publishing changes as a snapshot. These rules keep data safe:
//
//  1. Everything that a snapshot names is durable before its file appears, and the file appears
//     whole or not at all.
//  2. A commit is checked against the very snapshot that it follows. If another commit takes its
//     id, it is checked again.
//  3. It lands only if the files that it removes or relies on are live, the files that it adds
//     are not, no level above 0 comes to overlap, and a partition keeps one bucket count.
//  4. New rows of a keyed table land only if their sequence numbers exceed all in their bucket.
//     So the later commit wins, whatever compaction does afterwards. sharing.h has the exceptions.
//  5. A check reads the entries of the partitions that the commit touches, and no others.
//  6. New rows land only if they mean under the latest schema what they meant to their writer.
//  7. It lands only if no cleaning of orphans since it began can have taken its files.
//  8. It lands only if it does no harm to another engine's streaming job; see sharing.h.
//  9. A compaction lands only if no rollback has come since it began. One that took its missing
//     inputs for merged by others (rebase.h) would bring their rows back.
// 10. Files that were merged for a table without deletion vectors do not land once it is getting
//     them (services/iceberg_switch.cc).
//
// file_history.h has the rules by which a snapshot's file becomes part of history.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "table/read/bucket.h"
#include "table/write/commit_race.h"

namespace tarn {

/// Replaces a bucket's index files of one type. With `after == before` it only insists on them.
struct IndexChange {
  BucketId bucket;
  std::string type;
  IndexFileSet before;  ///< Must be exactly the live ones.
  IndexFileSet after;
  /// What a deletion index held `before`, if that is at hand: the file may expire.
  std::shared_ptr<const DeletionVectors> vectors_before;
};

/// New files that are too many to keep in memory: synced, and listed in manifests.
struct SpilledFiles {
  std::vector<ManifestMeta> manifests;
  std::vector<BucketId> buckets;  ///< Those that have files, sorted.
  int64_t files = 0;
  int64_t rows = 0;
  int64_t bytes = 0;
};

/// Work that is written and waits to be committed.
struct Changes {
  /// In order; a file's DELETE comes before the ADD that moves it to another level.
  std::vector<ManifestEntry> entries;
  std::vector<ManifestEntry> changelog;
  std::vector<IndexChange> indexes;
  std::vector<ManifestEntry> relied_on;  ///< Files that must still be live.
  /// The paths of the files written for this, which need not be synced yet.
  std::vector<std::string> created;
  /// In place of `entries` and `changelog`; see Spill().
  SpilledFiles spilled;
  SpilledFiles spilled_changelog;

  bool empty() const { return entries.empty() && changelog.empty() && spilled.files == 0; }
  /// `more` has spilled nothing.
  void Append(Changes more);
};

/// Moves `more`, which only adds files, into the spilled part of `changes`. Whether or not it
/// fails, Discard() then covers those files. Spilled changes cannot be sealed.
Status Spill(const TableView& view, Changes more, Changes& changes);

/// As opaque bytes, for a commit by another process. Syncs `created` first.
Result<std::string> SealChanges(const TableView& view, const Changes& changes);
Result<Changes> ParseChanges(std::string_view bytes);

/// kNotFound, naming one, if files that the changes add are gone: as when they were sealed, and
/// have waited for longer than orphans are spared.
Status CheckFilesAreThere(const TableView& view, const Changes& changes);

/// Calls `visit` with the path of every file written for the changes.
Status VisitCreated(const TableView& view, const Changes& changes,
                    const std::function<Status(const std::string&)>& visit);

/// Deletes the files of changes that will never be committed. What it misses is an orphan.
void Discard(const TableView& view, const Changes& changes);

struct CommitRequest {
  CommitKind kind = CommitKind::kAppend;
  std::map<std::string, std::string> properties;

  /// A snapshot that was the latest before any of the files was written. With it, the first attempt
  /// follows the last snapshot seen, and storage is asked only while the files upload.
  std::optional<int64_t> began_at;
  /// Fail with kInvalid if the table has a newer schema than the view's.
  bool needs_latest_schema = false;

  /// Called before each attempt with the snapshot that it would follow. An error ends the commit.
  std::function<Status(const SnapshotPtr& previous)> precondition;

  /// Swaps manifests of the base for others that mean the same; kConflict if one is gone.
  std::vector<std::string> replaced_manifests;
  std::vector<ManifestMeta> merged_manifests;

  int64_t first_id = 1;  ///< Its id if the table has no snapshot yet.

  /// It ends a full compaction of the table, so Java's `compacted-full` scans may choose it.
  bool ends_full_compaction = false;
  std::optional<std::string> stopped_job;  ///< The commit user of a job to note as stopped.

  /// Leave behind what another engine's ANALYZE found, which includes least and greatest values.
  bool drops_statistics = false;
};

/// Thread-safe. After kOutcomeUnknown the commit's files must stay. After any other error nothing
/// was committed, and the caller may Discard() them.
Result<SnapshotPtr> Commit(const TableView& view, const Changes& changes,
                           const CommitRequest& request);

/// The same for a caller that, after kConflict, makes its changes again and goes on in one race.
Result<SnapshotPtr> Commit(const TableView& view, const Changes& changes,
                           const CommitRequest& request, CommitRace& race);

/// Whether an attempt that failed so may succeed from a later snapshot.
inline bool IsLostRace(const Status& status) {
  return Is(status, ErrorKind::kConflict) || Is(status, ErrorKind::kExpired);
}

}  // namespace tarn
