// A table's history as files in its folder.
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

#include "table/metadata/boundary.h"
#include "table/metadata/history.h"
#include "table/metadata/table_folder.h"
#include "tarn/runtime.h"
#include "util/mutex.h"
#include "util/process_local.h"

namespace tarn {

/// Hints only save time: a stale, missing or damaged one gives the same answers.
class FileHistory : public History {
 public:
  /// `root` is the folder that holds snapshot/ and tag/: a table's or a branch's.
  FileHistory(std::string root, Runtime runtime);

  const std::string& root() const override { return root_; }
  Result<SnapshotPtr> Latest() const override;
  Result<SnapshotPtr> Earliest() const override;
  Result<SnapshotPtr> LastSeen() const override;
  Result<bool> SeemsLatest(const SnapshotPtr& snapshot) const override;
  Result<SnapshotPtr> Find(int64_t id) const override;
  Result<std::vector<SnapshotPtr>> GetRange(int64_t first, int64_t last) const override;
  Result<std::vector<int64_t>> ListIds() const override;
  std::unique_ptr<DirectoryWatch> Watch() const override;
  Result<bool> Publish(const Snapshot& snapshot) const override;
  void HintLatest(int64_t id) const override;
  Status Expire(std::span<const SnapshotPtr> snapshots) const override;
  Status DeleteExpiredFiles() const override;
  Result<int64_t> LatestSchemaId() const override;
  Result<bool> HasSchema(int64_t id) const override;
  Result<std::string> ReadSchema(int64_t id) const override;
  Result<bool> AddSchema(int64_t id, std::string_view json) const override;
  Result<std::vector<Tag>> Tags() const override;
  Result<SnapshotPtr> FindTag(std::string_view name) const override;
  Status AddTag(std::string_view name, const Snapshot& snapshot) const override;
  Result<SnapshotPtr> RemoveTag(std::string_view name) const override;
  Result<std::vector<std::shared_ptr<const History>>> Branches() const override;

  std::string SnapshotPath(int64_t id) const { return kSnapshotFiles.Path(root_, id); }

  /// Whether this is the commit that has or had its id. kNotFound if none is known to.
  Result<bool> HasLanded(const Snapshot& snapshot) const;

 protected:
  SnapshotPtr Remembered() const;
  void Remember(SnapshotPtr latest, const SnapshotPtr& replaced) const;

 private:
  // What became of an attempt to create a snapshot's file.
  enum class Creation : uint8_t { kOurs, kAnothers, kRefused, kInDoubt };

  struct Memory {
    Mutex mutex;
    SnapshotPtr last_seen TARN_GUARDED_BY(mutex);
  };

  std::string SnapshotDirectory() const { return kSnapshotFiles.Directory(root_); }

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

  std::string root_;
  Runtime runtime_;
  std::shared_ptr<Executor> requests_;
  ProcessLocal<Memory> memory_;
};

}  // namespace tarn
