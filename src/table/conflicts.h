// Rules 3 to 5 of commit.h: whether changes may follow a snapshot.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <vector>

#include "table/commit.h"

namespace tarn {

/// Checks one commit against snapshot after snapshot. After the first it looks only at partitions
/// that changed in between, so a commit of any size can win a race with small ones.
class ConflictCheck {
 public:
  /// `changes` must outlive it.
  ConflictCheck(TableView view, const Changes& changes, CommitKind kind);

  /// OK or kConflict, unless storage fails.
  Status Against(const SnapshotPtr& snapshot);

 private:
  struct Partition {
    std::vector<const ManifestEntry*> entries;
    std::vector<const ManifestEntry*> relied_on;
  };

  Result<std::vector<std::string>> PartitionsToCheck(const Snapshot& snapshot) const;
  Status CheckSome(const Snapshot& snapshot, std::span<const std::string> names) const;
  Status Check(const Partition& partition, std::span<const ManifestEntry> live) const;

  TableView view_;
  CommitKind kind_;
  const SpilledFiles& spilled_;
  absl::flat_hash_map<std::string_view, Partition> partitions_;
  bool checked_ = false;
  SnapshotPtr passed_;
};

/// kConflict if a snapshot after `since`, up to `latest`, may have changed rows.
Status CheckRowsUnchanged(const Timeline& timeline, int64_t since, const SnapshotPtr& latest);

}  // namespace tarn
