// Finding a snapshot's files at a cost that follows what is asked for, and writing manifests.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "format/file_meta.h"
#include "format/snapshot.h"
#include "format/value.h"
#include "tarn/runtime.h"

namespace tarn {

/// Whether some of the partitions with these statistics, one per partition column, are wanted.
using PartitionTest = std::function<bool(std::span<const ColumnStats>)>;

/// Thread-safe. Manifests never change, so what was read or written is cached, within a bound.
class ManifestStore {
 public:
  ManifestStore(std::string root, std::vector<Type> partition_types, Runtime runtime);
  ~ManifestStore();

  Result<std::vector<ManifestMeta>> ReadList(const ManifestListRef& list);

  /// The base list, then the delta list.
  Result<std::vector<ManifestMeta>> ManifestsOf(const Snapshot& snapshot);

  /// Every entry of a list's manifests, DELETEs too, in order: for deltas and changelogs.
  Result<std::vector<ManifestEntry>> ReadEntries(const ManifestListRef& list);

  /// The live files of these partitions, oldest entry first within a bucket. Other partitions'
  /// entries are not decoded.
  Result<std::vector<ManifestEntry>> LiveFiles(const Snapshot& snapshot,
                                               std::span<const std::string> partitions);

  /// Calls `visit` with the live files of all partitions that pass `test` (all if it is empty),
  /// some whole partitions at a time, so that memory stays bounded.
  Status VisitLiveFiles(const Snapshot& snapshot, const PartitionTest& test,
                        const std::function<Status(std::vector<ManifestEntry>)>& visit);

  /// The snapshot's index files, sorted by bucket; none without an index manifest.
  Result<std::shared_ptr<const std::vector<IndexFilePtr>>> IndexFiles(const Snapshot& snapshot);

  // Each of these adds the paths that it creates to `created`, even if it fails. They are durable
  // once the caller syncs them.

  /// Sorted by partition; entries of one partition keep their order.
  Result<std::vector<ManifestMeta>> WriteManifests(std::vector<ManifestEntry> entries,
                                                   int64_t schema_id, int64_t target_bytes,
                                                   std::vector<std::string>& created);
  Result<ManifestListRef> WriteList(std::span<const ManifestMeta> manifests,
                                    std::vector<std::string>& created);
  Result<std::string> WriteIndexManifest(std::vector<IndexFilePtr> files,
                                         std::vector<std::string>& created);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tarn
