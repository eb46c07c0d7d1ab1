// The files that may hold a key, arranged for probing. All of it is immutable.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "lookup/cached_file.h"
#include "lookup/hints.h"
#include "lookup/lookup_plan.h"
#include "table/read/bucket.h"

namespace tarn {

using BucketPtr = std::shared_ptr<const Bucket>;

struct ServedFile {
  uint64_t min_prefix = 0;  ///< Of the first key, as in ProbeKey.
  std::shared_ptr<CachedFile> cached;
  std::shared_ptr<const DeletionVector> deleted;  ///< Null if no row is.
  KeyRange range;
  FilePtr meta;
  std::shared_ptr<const BucketId> bucket;
  std::shared_ptr<MemoryBudget::ReaderPlace> reader;

  /// Whether a row of this file is in its deletion vector.
  bool Hides(const RowFormat& format, const char* row) const {
    return deleted != nullptr && IsDeleted(format.PositionOf(row));
  }
  bool IsDeleted(uint32_t position) const;

  /// Calls `visit` with each key's hash, if the lookup file is in memory.
  void VisitHashes(const RowFormat& format, absl::FunctionRef<void(uint64_t)> visit) const;
};

struct ProbeSet;

/// A sorted run. Runs lie in an array, newest first, and a probe steps from one to the next.
struct ProbeRun {
  std::span<const uint64_t> max_prefixes;  ///< Of each file's last key.
  std::span<const ServedFile> files;
  /// A key's search ends at a hit in this run once it has a version with a higher number.
  int64_t final_above = 0;
  int32_t level = 0;
  bool ends_bucket = false;
  const ProbeRun* next_bucket = nullptr;  ///< If it does, where to search on for a key not found.
  /// Its set, if that has hints and the search came here without a right one.
  const ProbeSet* unhinted_in = nullptr;

  /// The one file that may hold `key`, or null.
  const ServedFile* FileFor(const ProbeKey& key, bool short_key) const {
    size_t index = 0;
    for (size_t count = max_prefixes.size(); count > 1; count -= count / 2) {
      index += max_prefixes[index + count / 2 - 1] < key.prefix ? count / 2 : 0;
    }
    const uint64_t max_prefix = max_prefixes[index];
    const ServedFile* file = &files[index];
    if (key.prefix < file->min_prefix || key.prefix > max_prefix) return nullptr;
    if (short_key || key.prefix < max_prefix || file == &files.back()) return file;
    return FileAmongTies(key.bytes, index);
  }

  /// Where the search goes on after a miss in this run, or null if it is over. A key is in one
  /// bucket only.
  const ProbeRun* AfterMiss(bool found_earlier) const {
    if (!ends_bucket) return this + 1;
    return found_earlier ? nullptr : next_bucket;
  }

  /// The same after a hit, given the highest sequence number found.
  const ProbeRun* AfterHit(int64_t sequence) const {
    return ends_bucket || sequence > final_above ? nullptr : this + 1;
  }

  const ServedFile* FileAmongTies(std::string_view key, size_t first) const;

  /// The files that may hold keys that match.
  std::span<const ServedFile> FilesFor(const SoughtKey& key) const;
};

using ProbeSetPtr = std::shared_ptr<const ProbeSet>;

/// One bucket; or all those of a partition, where a key does not tell its bucket.
struct ProbeSet {
  /// Reuses what it can of `earlier`, which has the same plan and may be null.
  static Result<std::shared_ptr<ProbeSet>> Make(const LookupPlan& plan,
                                                std::vector<BucketPtr> buckets,
                                                const ProbeSet* earlier);

  ProbeSet() = default;
  ProbeSet(const ProbeSet&) = delete;

  std::vector<ProbeRun> runs;
  std::shared_ptr<BucketHints> hints;  ///< Null unless there are several buckets.
  std::vector<BucketPtr> buckets;

  // What the runs view.
  std::vector<ServedFile> files;
  std::vector<uint64_t> max_prefixes;

  /// The runs again, but from each bucket's end they lead back to first_run(); and for each result
  /// of BucketHints::Find(), where to start.
  std::vector<ProbeRun> hinted_runs;
  std::vector<const ProbeRun*> hinted_starts;

  /// Set in a *stand-in*: the files from before a compaction, which hold the same rows as these
  /// true ones and serve in their place while `awaited` are being built.
  ProbeSetPtr actual;
  std::vector<const CachedFile*> awaited;

  const ProbeSet& Actual() const { return actual != nullptr ? *actual : *this; }
  const ProbeRun* first_run() const { return runs.empty() ? nullptr : runs.data(); }
  const ProbeRun* FirstRunFor(uint64_t hash) const {
    return hints == nullptr ? first_run() : hinted_starts[hints->Find(hash)];
  }
  std::vector<const ServedFile*> Files() const;

  /// Gives every key in the lookup files that are in memory its hint.
  void LearnAllHints(const LookupPlan& plan) const;
};

struct Partition;
using PartitionPtr = std::shared_ptr<const Partition>;

struct Partition {
  /// `buckets` are sorted by id. probe sets of `earlier` whose buckets are the same objects are
  /// kept.
  static Result<std::shared_ptr<Partition>> Make(const LookupPlan& plan,
                                                 std::span<const BucketPtr> buckets,
                                                 const Partition* earlier);

  /// By bucket number if there are several. Never empty, and none is null.
  std::vector<ProbeSetPtr> probe_sets;
  MemoryBudget::Lease lease;

  std::vector<BucketPtr> Buckets() const;        ///< The actual ones, by id.
  std::vector<const ServedFile*> Files() const;  ///< Of the actual probe sets.
};

/// Starts fetching what a probe of each of these partitions reads before it reaches a lookup file.
void PrefetchPartitions(std::span<const Partition* const> partitions);

}  // namespace tarn
