// A table's snapshots, and the tags and consumers that point at them.
//
// Creating snapshot/snapshot-N only if it is absent lets one commit have each id. But expiry frees
// the names again, and a request may land at any time, or twice. So a file proves nothing alone:
//
//  1. The boundary (boundary.h) names the oldest snapshot that counts. It only rises, and it rises
//     past a snapshot before that snapshot's file is deleted.
//  2. So a file at or above the boundary is the only one that its name has ever had. Whoever reads
//     or creates a snapshot's file reads the boundary afterwards, and only then believes it.
//  3. The boundary keeps the fingerprints of the snapshots that it has last passed. A writer that
//     finds its id below it learns there whether its commit counted before it expired.
//
// model/ checks these rules. Other engines expire without the boundary, oldest snapshot first;
// what that leaves in doubt is reported as unknown.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/snapshot.h"
#include "table/boundary.h"
#include "tarn/runtime.h"
#include "util/mutex.h"
#include "util/process_local.h"

namespace tarn {

struct Tag {
  std::string name;
  SnapshotPtr snapshot;
};

struct ConsumerPosition {
  std::string name;
  int64_t next_snapshot = 0;
  int64_t modified_ms = 0;
  std::string json;  ///< The whole file.
};

/// Thread-safe. Every call but LastSeen() asks storage, since others commit, expire and roll back
/// at any time. Hints only save time: a stale, missing or damaged one gives the same answers.
class Timeline {
 public:
  /// `root` is the folder that holds snapshot/, tag/ and consumer/: a table's or a branch's.
  Timeline(std::string root, Runtime runtime);

  std::string SnapshotDirectory() const;
  std::string SnapshotPath(int64_t id) const;

  /// Null before the first commit.
  Result<SnapshotPtr> Latest() const;
  Result<SnapshotPtr> Earliest() const;

  /// The latest that this object has found or published, which may be long out of date; or
  /// Latest() if there is none.
  Result<SnapshotPtr> LastSeen() const;

  /// Whether `snapshot` still seems to be the latest. It only spares a writer a vain Publish().
  Result<bool> SeemsLatest(const SnapshotPtr& snapshot) const;

  /// kExpired, naming the oldest snapshot there is, or kNotFound past the latest.
  Result<SnapshotPtr> Get(int64_t id) const;

  /// Null if there is no such snapshot, for whatever reason.
  Result<SnapshotPtr> Find(int64_t id) const;

  /// Get() for each id from `first` to `last`, in fewer requests.
  Result<std::vector<SnapshotPtr>> GetRange(int64_t first, int64_t last) const;

  /// The ids of the snapshots, rising, from a listing.
  Result<std::vector<int64_t>> ListIds() const;

  /// A snapshot id, a tag, or a time (the last snapshot at or before it); empty for Latest().
  Result<SnapshotPtr> Resolve(std::string_view when) const;

  /// Makes `snapshot`, whose parent came from this object, part of history, durably. False if
  /// another commit has or had its id. After any error but kOutcomeUnknown it has not landed.
  Result<bool> Publish(const Snapshot& snapshot) const;

  /// Tells other processes where to start looking for the latest. Call it after Publish().
  void HintLatest(int64_t id) const;

  /// Ends all but the last of these neighbouring snapshots, durably. kConflict if another process
  /// is in the middle of doing the same.
  Status Expire(std::span<const SnapshotPtr> snapshots) const;

  /// Deletes the snapshot files below the boundary: those that an interrupted Expire() left, and
  /// those of requests that landed late.
  Status DeleteExpiredFiles() const;

  Result<std::vector<Tag>> Tags() const;  ///< By snapshot id.
  Status AddTag(std::string_view name, const Snapshot& snapshot) const;
  /// Removes the tag's own file, durably, and returns what it named.
  Result<SnapshotPtr> RemoveTag(std::string_view name) const;

  std::string ConsumerPath(std::string_view name) const;
  Result<std::vector<ConsumerPosition>> Consumers() const;  ///< By name.
  Result<ConsumerPosition> Consumer(std::string_view name) const;
  Status RemoveConsumer(std::string_view name) const;

 private:
  // What became of an attempt to create a snapshot's file.
  enum class Creation : uint8_t { kOurs, kAnothers, kRefused, kInDoubt };

  struct Memory {
    Mutex mutex;
    SnapshotPtr last_seen TARN_GUARDED_BY(mutex);
  };

  std::string TagPath(std::string_view name) const;
  SnapshotPtr Remembered() const;
  void Remember(SnapshotPtr latest, const SnapshotPtr& replaced) const;
  Result<SnapshotPtr> AtTime(int64_t time_ms) const;

  // These see files, whether or not they count.
  Result<bool> HasFile(int64_t id) const;
  Result<SnapshotPtr> ReadFile(int64_t id) const;
  Result<std::vector<int64_t>> ListFiles() const;
  Result<int64_t> GuessLatestId(const SnapshotPtr& known) const;
  Result<int64_t> LastFileFrom(int64_t id) const;
  Status DeleteFiles(std::span<const int64_t> ids) const;
  void DeleteStray(int64_t id) const;

  Result<Boundary> ReadBoundary() const;
  Result<Boundary> BoundaryFor(int64_t id) const;
  Creation CreateFile(const Snapshot& snapshot, Status& failure) const;
  Result<bool> Counts(const Snapshot& snapshot, Creation creation, const Status& failure) const;
  Result<bool> CountsWithoutParent(const Snapshot& snapshot) const;
  Result<FileInfo> StatConsumer(std::string_view name) const;
  Result<ConsumerPosition> ReadConsumer(std::string name, const FileInfo& file) const;

  std::string root_;
  Runtime runtime_;
  std::shared_ptr<Executor> requests_;
  ProcessLocal<Memory> memory_;
};

}  // namespace tarn
