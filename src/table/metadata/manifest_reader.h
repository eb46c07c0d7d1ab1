// The cached reading of single files under manifest/, on which ManifestStore is built.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "table/metadata/manifest_index.h"
#include "table/metadata/manifest_store.h"
#include "util/lru.h"

namespace tarn {

/// Thread-safe.
class ManifestReader {
 public:
  using Groups = std::vector<PartitionEntries>;
  using IndexPtr = std::shared_ptr<const ManifestIndex>;

  /// One manifest, ready to be read by partition: whole if it is small, else through its index.
  struct Source {
    const ManifestMeta* manifest = nullptr;
    std::shared_ptr<const Groups> groups;
    IndexPtr index;
  };

  ManifestReader(std::string root, std::vector<Type> partition_types, Runtime runtime);

  const Runtime& runtime() const { return runtime_; }
  std::span<const Type> types() const { return types_; }
  std::string PathOf(std::string_view name) const;
  std::string IndexDirectory() const;
  std::string IndexPathOf(const ManifestMeta& manifest) const;
  ManifestReads reads() const { return {manifests_read_, entries_decoded_}; }

  /// Whether a manifest is large enough to have an index.
  bool NeedsIndex(const ManifestMeta& manifest) const;

  /// Unknown where they cannot be decoded.
  std::vector<ColumnStats> StatsOf(const ManifestMeta& manifest) const;

  Result<std::shared_ptr<const std::vector<ManifestMeta>>> List(const ManifestListRef& list);
  Result<std::shared_ptr<const std::vector<IndexFilePtr>>> IndexFiles(const std::string& name);
  Status Visit(const ManifestMeta& manifest, const std::function<Status(ManifestEntry)>& visit);

  Result<Source> Open(const ManifestMeta& manifest);

  /// Appends the entries of the partitions with these rising keys.
  Status Find(const ManifestMeta& manifest, std::span<const std::string> keys,
              std::vector<ManifestEntry>& entries);

  /// Appends the entries of the partitions in `range` that `wanted` accepts.
  Status Read(Source& source, PartitionRange range, const ManifestIndex::PartitionFilter& wanted,
              Groups& groups);

  /// Whether it had to.
  Result<bool> StoreIndex(const ManifestMeta& manifest);

  // For files just written.
  std::shared_ptr<const std::vector<ManifestMeta>> Remember(const std::string& name,
                                                            std::vector<ManifestMeta> list);
  std::shared_ptr<const std::vector<IndexFilePtr>> Remember(const std::string& name,
                                                            std::vector<IndexFilePtr> files);
  std::shared_ptr<const Groups> Remember(const ManifestMeta& manifest, Groups groups);

  void Forget(const ManifestMeta& manifest);

 private:
  Result<std::string> ReadFile(const std::string& name) const;
  Result<std::string> BuildIndex(const ManifestMeta& manifest);
  Result<IndexPtr> IndexInMemory(const ManifestMeta& manifest, const Status& why);
  Result<IndexPtr> ExistingIndex(const ManifestMeta& manifest);
  Status CheckCount(const ManifestMeta& manifest, int64_t count) const;
  Result<Groups> Sift(const ManifestMeta& manifest, std::span<const std::string> keys);
  Result<Groups> SearchLarge(const ManifestMeta& manifest, std::span<const std::string> keys);
  Status FindInLarge(const ManifestMeta& manifest, std::span<const std::string> keys,
                     std::vector<ManifestEntry>& entries);
  void CountDecoded(const Groups& groups);

  const std::string root_;
  const std::vector<Type> types_;
  const Runtime runtime_;
  BoundedCache<std::vector<ManifestMeta>> lists_{2 << 20};
  BoundedCache<std::vector<IndexFilePtr>> index_files_{16 << 20};
  BoundedCache<Groups> manifests_{32 << 20};
  BoundedCache<ManifestIndex> indexes_{128 << 20};
  BoundedCache<std::vector<ManifestEntry>> found_{16 << 20};  // By manifest name and key.
  BoundedCache<bool> sifted_{1 << 20};  // The manifests that had their one Sift().
  std::atomic<int64_t> manifests_read_ = 0;
  std::atomic<int64_t> entries_decoded_ = 0;
};

}  // namespace tarn
