// Manifests, manifest lists and index manifests, as whole files in memory. Decoding takes Avro or
// ORC, whichever the bytes are, and fails with kCorrupt; encoding gives Avro.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/file_meta.h"
#include "util/status.h"

namespace tarn {

Result<std::vector<ManifestEntry>> DecodeManifest(std::string_view bytes);
Result<std::string> EncodeManifest(std::span<const ManifestEntry> entries);

/// A run of a manifest's entries that can be decoded without the others.
struct ManifestBlock {
  int64_t offset = 0;  ///< In the file. The first block starts where the header ends.
  int64_t length = 0;
  int64_t entries = 0;
  std::vector<std::string> partitions;  ///< Those of its entries, sorted, each once.
};

struct BlockedManifest {
  std::string bytes;
  std::vector<ManifestBlock> blocks;
};

/// Ends a block at the first change of partition after `block_bytes` of uncompressed entries (or
/// within a partition at 1 MiB). The header is the same in every file, but for its last 16 bytes.
Result<BlockedManifest> EncodeManifestBlocks(std::span<const ManifestEntry> entries,
                                             int64_t block_bytes = 16 << 10);

/// The blocks of any engine's manifest. Of each entry only the partition is decoded. An ORC
/// manifest has none and is kUnsupported.
Result<std::vector<ManifestBlock>> ListManifestBlocks(std::string_view bytes);

/// Asked once for each run of entries with one partition. If empty, all are wanted.
using PartitionWanted = std::function<bool(std::string_view partition)>;

/// DecodeManifest() that steps over the entries of other partitions without allocating.
Result<std::vector<ManifestEntry>> DecodeManifest(std::string_view bytes,
                                                  const PartitionWanted& wanted);

/// What an Avro manifest's first bytes say about its blocks. Immutable and cheap to copy.
class ManifestHeader {
 public:
  /// `prefix` is the start of the file, at least up to its first block.
  static Result<ManifestHeader> Parse(std::string_view prefix);

  /// Appends the wanted entries of `blocks`, the bytes of one block or of several in a row.
  /// kCorrupt if they are anything else, another file's blocks included.
  Status DecodeBlocks(std::string_view blocks, const PartitionWanted& wanted,
                      std::vector<ManifestEntry>& entries) const;

 private:
  struct State;
  explicit ManifestHeader(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

Result<std::vector<ManifestMeta>> DecodeManifestList(std::string_view bytes);
Result<std::string> EncodeManifestList(std::span<const ManifestMeta> manifests);

Result<std::vector<IndexFilePtr>> DecodeIndexManifest(std::string_view bytes);
Result<std::string> EncodeIndexManifest(std::span<const IndexFilePtr> files);

}  // namespace tarn
