// Rules 3 to 5 of commit.h: whether changes may follow a snapshot.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <vector>

#include "table/write/commit.h"

namespace tarn {

/// Checks one commit against snapshot after snapshot. After the first it looks only at partitions
/// that changed in between, so a commit of any size can win a race with small ones.
class ConflictCheck {
 public:
  /// `changes` must outlive it.
  ConflictCheck(TableView view, const Changes& changes, CommitKind kind);

  /// OK or kConflict, unless storage fails. Rule 4 applies only with `needs_highest_sequence`.
  Status Against(const SnapshotPtr& snapshot, bool needs_highest_sequence);

  /// Whether a compaction may change what a scan shows, given the writes that have overtaken it.
  bool may_change_rows() const { return may_change_rows_; }

 private:
  struct Partition {
    std::vector<const ManifestEntry*> entries;
    std::vector<const ManifestEntry*> relied_on;
  };

  Result<std::vector<std::string>> PartitionsToCheck(const Snapshot& snapshot) const;
  Status CheckSome(const Snapshot& snapshot, std::span<const std::string> names);
  Status Check(const Partition& partition, std::span<const ManifestEntry> live);

  TableView view_;
  CommitKind kind_;
  const SpilledFiles& spilled_;
  absl::flat_hash_map<std::string_view, Partition> partitions_;
  int64_t next_id_ = 0;
  bool needs_highest_sequence_ = true;
  bool checked_ = false;
  bool may_change_rows_ = false;
  SnapshotPtr passed_;
};

}  // namespace tarn
