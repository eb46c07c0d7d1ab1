// Where a service's last plan stood, as stored under tarn/services/.
//
// What holds: every partition that had work at the position's snapshot, or gets some as time
// passes, is among the leftovers. That is true of any position ever saved, so it does no harm when
// one replaces a newer one.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "table/metadata/store.h"

namespace tarn {

/// Periodic full compaction has a position of its own.
inline constexpr std::string_view kFullCompactionPosition = "full";

inline constexpr std::string_view kRowExpiryPosition = "rows";

/// Those, and the name of each service.
std::vector<std::string_view> PositionNames();

/// For one thread.
class ServicePosition {
 public:
  static std::string Directory(const TableStore& store);

  /// Before the first snapshot, with no leftovers.
  ServicePosition(const TableStore& store, std::string_view name);

  /// kNotFound if none is stored.
  Status Load();

  /// Does nothing if nothing has changed. A power loss may undo it.
  Status Save();

  const std::string& fingerprint() const { return fingerprint_; }
  int64_t snapshot_id() const { return snapshot_id_; }

  /// Whether this is the very snapshot, and not one that reuses its id after a rollback.
  bool IsAt(const Snapshot& snapshot) const { return snapshot.delta.name == snapshot_delta_; }
  void MoveTo(const SnapshotPtr& snapshot);

  /// Drops all leftovers, for a full scan.
  void Restart(std::string fingerprint);

  /// Removes the leftovers that are due. It reads only the files that hold some.
  Result<std::vector<std::string>> TakeDue(int64_t now_ms);

  /// For a partition that is being examined anew. A copy in a file stays, and costs one look.
  void Forget(const std::string& partition) { leftovers_.erase(partition); }
  void Leave(const std::string& partition, int64_t due_ms);

  /// The paths of the files that it uses.
  std::vector<std::string> Paths() const;

 private:
  using Leftover = std::pair<int64_t, std::string>;  // When it is due, and the partition.

  // An immutable file of leftovers, sorted by due time.
  struct LeftoverFile {
    std::string name;
    int64_t next_due_ms = 0;  // Those due earlier have been taken.
    int64_t count = 0;        // Of the rest.
  };

  std::string PathOf(const LeftoverFile& file) const;
  Result<std::vector<Leftover>> Read(const LeftoverFile& file) const;
  void GatherSmallFiles();
  Status MoveLeftoversToFiles();

  const TableStore* store_;
  std::string path_;
  std::string stored_;  // The record as it was loaded or saved.
  std::string fingerprint_;
  int64_t snapshot_id_ = 0;
  std::string snapshot_delta_;
  std::map<std::string, int64_t> leftovers_;  // Those not in a file, with their due times.
  std::vector<LeftoverFile> files_;
  std::vector<LeftoverFile> emptied_;  // To delete once the record no longer names them.
};

}  // namespace tarn
