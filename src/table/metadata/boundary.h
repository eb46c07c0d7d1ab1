// The record of how far a table's history has expired; see file_history.h for what rests on it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "format/snapshot.h"
#include "tarn/storage.h"

namespace tarn {

/// Tells a commit from every other, even from one with the same id.
uint64_t FingerprintOf(const Snapshot& snapshot);

/// The file's contents at one moment.
class Boundary {
 public:
  /// A missing file is a boundary below which there is nothing.
  static Result<Boundary> Read(Storage& storage, std::string path);

  /// Snapshots with lower ids have expired, whatever files there are.
  int64_t oldest_id() const { return oldest_id_; }

  /// Whether this is the commit that has or had its id. Known for the last 2,048 ids up to
  /// oldest_id().
  std::optional<bool> Recorded(const Snapshot& snapshot) const;

  /// The same file, taken to say nothing.
  Boundary Disregarded() &&;

  /// Stores a boundary at the last of `snapshots`, which are neighbours. kConflict if the file has
  /// changed since it was read.
  Status RaiseOver(Storage& storage, std::span<const SnapshotPtr> snapshots) const;

  bool operator==(const Boundary&) const = default;

 private:
  std::string path_;
  std::string stored_;  // Empty if there is no file.
  int64_t oldest_id_ = 0;
  std::string fingerprints_;  // Eight bytes each, least significant first; oldest_id_'s is last.
};

}  // namespace tarn
