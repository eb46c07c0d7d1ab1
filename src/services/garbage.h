// The files that some snapshots are about to stop needing, less those that others still need.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "table/metadata/store.h"

namespace tarn {

/// For one thread. Adding passes over files that are already gone, which at worst leaves orphans.
/// Sparing fails on anything that it cannot read, and then nothing may be deleted.
class Garbage {
 public:
  explicit Garbage(TableView view) : view_(std::move(view)) {}

  /// Its lists, manifests, index files and statistics.
  Status AddMetadata(const Snapshot& snapshot);
  Status AddChangelog(const Snapshot& snapshot);
  /// The data files that its commit removed.
  Status AddRemovedFiles(const Snapshot& snapshot);
  Status AddLiveFiles(const Snapshot& snapshot);

  /// After all adding: takes out whatever a retained snapshot needs.
  Status Spare(const Snapshot& snapshot);
  /// The same for every tag, and every snapshot of another branch. It may be called again.
  Status SpareTagsAndBranches();

  bool has_data_files() const { return !files_.empty(); }

  /// Data first and lists last, so that after a crash the rest can be found again. Returns how
  /// many files it deleted.
  Result<int64_t> Delete();

 private:
  Status AddList(const ManifestListRef& list);
  Status AddFile(const ManifestEntry& entry);
  Status SpareList(const ManifestListRef& list);
  Status SpareChangelog(const Snapshot& snapshot);
  Status SpareTagged(const Snapshot& snapshot);
  Status SpareBorrowed();
  Status DeleteEmptyDirectories() const;
  Result<std::vector<std::string>> PathsOf(const ManifestEntry& entry) const;
  Result<std::vector<std::string>> IndexPathsOf(const Snapshot& snapshot) const;

  TableView view_;
  absl::flat_hash_set<std::string> files_;       // Paths outside manifest/.
  absl::flat_hash_set<std::string> partitions_;  // Of the data files among them.
  absl::flat_hash_map<std::string, ManifestMeta> manifests_;
  absl::flat_hash_set<std::string> lists_;   // And index manifests, by name.
  absl::flat_hash_set<std::string> spared_;  // Snapshots, by the name of their delta list.
};

}  // namespace tarn
