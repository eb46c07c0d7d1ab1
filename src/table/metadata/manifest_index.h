// The partition index of one large manifest: a copy of its entries, sorted by partition and cut
// into small pages. Being a copy, it costs the same to search whether the manifest is sorted or
// not, and whatever the size of its blocks.
//
//   file       root size (4 bytes, little-endian), root, chunks
//   root       a versioned, checksummed record: the manifest's name and size, then for each chunk
//              its first key, its entry count, and the sizes and checksum that locate it
//   chunk      directory, pages
//   directory  for each page its first key, sizes, checksum, and 2 hash bytes per partition
//   page       zstd of, for each partition: its key, its BinaryRow, its entries in Avro
#pragma once

#include <arrow/io/type_fwd.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "table/metadata/manifest_order.h"
#include "tarn/runtime.h"
#include "util/mutex.h"

namespace tarn {

/// Takes a manifest's entries in their order, and gives the bytes of its index.
class ManifestIndexBuilder {
 public:
  explicit ManifestIndexBuilder(std::span<const Type> partition_types) : types_(partition_types) {}

  Status Add(const ManifestEntry& entry);
  Result<std::string> Finish(const ManifestMeta& manifest);

 private:
  /// Neighbouring entries of one partition.
  struct Run {
    std::string key;
    std::string partition;
    std::string entries;
    int64_t count = 0;
  };

  std::span<const Type> types_;
  std::vector<Run> runs_;
};

/// From `begin` up to but without `end`. An empty `end` is no bound.
struct PartitionRange {
  std::string_view begin;
  std::string_view end;
};

/// Thread-safe. Damage of any kind is an error, never a wrong answer. It keeps no file open.
class ManifestIndex {
 public:
  using File = std::shared_ptr<arrow::io::RandomAccessFile>;
  using PartitionFilter = std::function<Result<bool>(std::string_view partition)>;

  struct Chunk {
    std::string first_key;
    int64_t entries = 0;
    int64_t offset = 0;
    int64_t directory_size = 0;
    int64_t size = 0;
    uint64_t directory_checksum = 0;
  };

  /// From a file, which must be the index of `manifest`.
  static Result<std::shared_ptr<const ManifestIndex>> Open(const Runtime& runtime, std::string path,
                                                           const ManifestMeta& manifest);
  /// From bytes that it keeps.
  static Result<std::shared_ptr<const ManifestIndex>> InMemory(std::string bytes,
                                                               const ManifestMeta& manifest);

  /// One item for each of the rising `keys`; without entries if the manifest lacks it.
  Result<std::vector<PartitionEntries>> Find(std::span<const std::string> keys) const;

  /// The partitions in `range` that `wanted` accepts (all, if it is empty), in order.
  Result<std::vector<PartitionEntries>> Read(PartitionRange range,
                                             const PartitionFilter& wanted) const;

  std::span<const Chunk> chunks() const { return chunks_; }
  bool in_memory() const { return memory_ != nullptr; }

  /// The most that it will hold.
  int64_t memory_bytes() const;

 private:
  using Directory = std::shared_ptr<const std::string>;

  Status ReadRoot(arrow::io::RandomAccessFile& file, const ManifestMeta& manifest);
  Result<File> OpenFile() const;
  Result<Directory> DirectoryOf(size_t chunk, arrow::io::RandomAccessFile& file) const
      TARN_EXCLUDES(mutex_);
  Status FindInChunk(size_t chunk, arrow::io::RandomAccessFile& file,
                     std::span<PartitionEntries> wanted) const;
  size_t ChunkOf(std::string_view key) const;

  Runtime runtime_;
  std::string path_;
  File memory_;
  int64_t file_size_ = 0;
  std::vector<Chunk> chunks_;
  mutable Mutex mutex_;
  mutable std::vector<Directory> directories_ TARN_GUARDED_BY(mutex_);  // Null until first needed.
};

}  // namespace tarn
