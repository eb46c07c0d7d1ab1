// Finding a snapshot's files at a cost that follows what is asked for, and writing manifests.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/file_meta.h"
#include "format/snapshot.h"
#include "format/value.h"
#include "tarn/runtime.h"

namespace tarn {

class ManifestReader;

/// Whether some of the partitions with these statistics, one per partition column, are wanted.
/// It is asked about manifests and about single partitions, whose NULLs have no bounds.
using PartitionTest = std::function<bool(std::span<const ColumnStats>)>;

/// What a ManifestStore has fetched from storage, as opposed to its cache.
struct ManifestReads {
  int64_t manifests = 0;  ///< Read whole.
  int64_t entries = 0;    ///< Decoded, from manifests or from their indexes.
};

inline int64_t EntryCount(const ManifestMeta& manifest) {
  return manifest.added_files + manifest.deleted_files;
}

/// Thread-safe. Manifests never change, so what was read or written is cached, within a bound.
/// A large one is searched through its partition index (manifest_index.h). Where that is missing
/// or damaged, reads build one in memory; they never write to the table.
class ManifestStore {
 public:
  /// Either format is read; `orc_manifests` says which is written.
  ManifestStore(std::string root, std::vector<Type> partition_types, Runtime runtime,
                bool orc_manifests = false);
  ~ManifestStore();

  Result<std::vector<ManifestMeta>> ReadList(const ManifestListRef& list);

  /// The base list, then the delta list.
  Result<std::vector<ManifestMeta>> ManifestsOf(const Snapshot& snapshot);

  /// Every entry of a list's manifests, DELETEs too, in order within each partition: for deltas
  /// and changelogs.
  Result<std::vector<ManifestEntry>> ReadEntries(const ManifestListRef& list);

  /// One manifest's entries in its own order, from the file itself, a block at a time.
  Status VisitManifest(const ManifestMeta& manifest,
                       const std::function<Status(ManifestEntry)>& visit);

  /// The same for a caller that needs no order across partitions and may be served from the cache.
  Status VisitEntries(const ManifestMeta& manifest,
                      const std::function<Status(const ManifestEntry&)>& visit);

  /// The live files of these partitions, oldest entry first within a bucket. Other partitions'
  /// entries are not decoded.
  Result<std::vector<ManifestEntry>> LiveFiles(const Snapshot& snapshot,
                                               std::span<const std::string> partitions);
  /// The same for the files that these manifests add and do not remove.
  Result<std::vector<ManifestEntry>> LiveFiles(std::span<const ManifestMeta> manifests,
                                               std::span<const std::string> partitions);

  /// Calls `visit` with the live files of all partitions that pass `test` (all if it is empty),
  /// some whole partitions at a time, so that memory stays bounded.
  Status VisitLiveFiles(const Snapshot& snapshot, const PartitionTest& test,
                        const std::function<Status(std::vector<ManifestEntry>)>& visit);

  /// Like VisitLiveFiles(), for some neighbouring manifests of a list, and in partition order. A
  /// DELETE whose ADD lies in none of them is kept.
  Status VisitMerged(std::span<const ManifestMeta> manifests, const PartitionTest& test,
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

  /// Stores the partition indexes that these manifests lack, and returns how many.
  Result<int64_t> StoreIndexes(std::span<const ManifestMeta> manifests);

  /// The path of a manifest, a list or an index manifest.
  std::string PathOf(std::string_view name) const;
  /// The folder of the partition indexes, each of which has its manifest's name.
  std::string IndexDirectory() const;
  /// Drops a manifest from the cache, and adds its path and that of its partition index.
  void AddPathsToDelete(const ManifestMeta& manifest, std::vector<std::string>& paths);

  ManifestReads reads() const;

  /// A written manifest holds no more, so that merging needs little memory.
  static constexpr int64_t kMaxEntries = 65536;

 private:
  std::unique_ptr<ManifestReader> reader_;
  bool orc_manifests_;
};

}  // namespace tarn
