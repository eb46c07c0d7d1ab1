// A table's snapshots, schemas and tags, wherever they are kept.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/snapshot.h"
#include "tarn/storage.h"

namespace tarn {

struct Tag {
  std::string name;
  SnapshotPtr snapshot;
};

/// Thread-safe. Every call but LastSeen() asks afresh, since others commit, expire and roll back at
/// any time. FileHistory keeps it in the table's folder.
class History {
 public:
  virtual ~History() = default;

  /// The folder of the table, or of the branch.
  virtual const std::string& root() const = 0;
  /// The folder of the table, which also holds the manifests and data of its branches.
  virtual const std::string& table_root() const { return root(); }
  /// Empty for the main branch.
  virtual std::string branch() const { return {}; }

  // Reading snapshots

  /// Null before the first commit.
  virtual Result<SnapshotPtr> Latest() const = 0;
  virtual Result<SnapshotPtr> Earliest() const = 0;

  /// The latest that this object has found or published, which may be long out of date; or
  /// Latest() if there is none.
  virtual Result<SnapshotPtr> LastSeen() const = 0;

  /// Whether `snapshot` still seems to be the latest. It only spares a writer a vain Publish().
  virtual Result<bool> SeemsLatest(const SnapshotPtr& snapshot) const = 0;

  /// Null if there is no such snapshot, for whatever reason.
  virtual Result<SnapshotPtr> Find(int64_t id) const = 0;

  /// kExpired, naming the oldest snapshot there is, or kNotFound past the latest.
  Result<SnapshotPtr> Get(int64_t id) const;

  /// Get() for each id from `first` to `last`, in fewer requests.
  virtual Result<std::vector<SnapshotPtr>> GetRange(int64_t first, int64_t last) const = 0;

  /// The ids of the snapshots, rising.
  virtual Result<std::vector<int64_t>> ListIds() const = 0;

  /// A snapshot id, a tag, or a time (the last snapshot at or before it); empty for Latest().
  Result<SnapshotPtr> Resolve(std::string_view when) const;

  /// Its Wait() returns once there may be a new snapshot.
  virtual std::unique_ptr<DirectoryWatch> Watch() const = 0;

  // Adding and ending snapshots

  /// Makes `snapshot`, whose parent came from this object, part of history, durably. False if
  /// another commit has or had its id. After any error but kOutcomeUnknown it has not landed.
  virtual Result<bool> Publish(const Snapshot& snapshot) const = 0;

  /// Tells other processes where to start looking for the latest. Call it after Publish().
  virtual void HintLatest(int64_t id) const = 0;

  /// Ends all but the last of these neighbouring snapshots, durably. kConflict if another process
  /// is in the middle of doing the same.
  virtual Status Expire(std::span<const SnapshotPtr> snapshots) const = 0;

  /// Deletes what an interrupted Expire(), or a request that landed late, has left behind.
  virtual Status DeleteExpiredFiles() const = 0;

  // Schemas, as Paimon's JSON

  /// -1 if there is none. kNotFound if the table is partly dropped.
  virtual Result<int64_t> LatestSchemaId() const = 0;
  virtual Result<bool> HasSchema(int64_t id) const = 0;
  virtual Result<std::string> ReadSchema(int64_t id) const = 0;
  /// False if another schema has the id.
  virtual Result<bool> AddSchema(int64_t id, std::string_view json) const = 0;

  // Tags and branches

  virtual Result<std::vector<Tag>> Tags() const = 0;  ///< By snapshot id.
  /// Null if there is no such tag.
  virtual Result<SnapshotPtr> FindTag(std::string_view name) const = 0;
  virtual Status AddTag(std::string_view name, const Snapshot& snapshot) const = 0;
  /// Removes the tag itself, durably, and returns what it named.
  virtual Result<SnapshotPtr> RemoveTag(std::string_view name) const = 0;

  virtual Result<std::vector<std::shared_ptr<const History>>> Branches() const = 0;

 private:
  Result<SnapshotPtr> AtTime(int64_t time_ms) const;
};

}  // namespace tarn
