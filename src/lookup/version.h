// A table at one snapshot, as lookups see it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lookup/lookup_plan.h"
#include "lookup/partition_index.h"
#include "lookup/probe_set.h"
#include "util/mutex.h"

namespace tarn {

class SecondaryIndex;

/// Thread-safe. What it holds never changes, but it loads a partition only when asked for it, and
/// with a partial cache may forget one again.
class Version {
 public:
  Version(PlanPtr plan, SnapshotPtr snapshot);

  /// Shares the partitions that `earlier` has loaded. Put() those that differ before any use.
  Version(const Version& earlier, SnapshotPtr snapshot);

  const LookupPlan& plan() const { return *plan_; }
  const PlanPtr& shared_plan() const { return plan_; }
  const SnapshotPtr& snapshot() const { return snapshot_; }
  int64_t snapshot_id() const { return snapshot_id_; }

  // Null if it is not loaded. The results are valid while the caller's ReadPin lives.
  const Partition* Find(std::string_view partition) const;
  const Partition* unpartitioned() const { return unpartitioned_.load(std::memory_order_acquire); }

  /// Find() for many. If `loaded` is given, the missing ones are loaded, and kept alive there.
  Result<std::vector<const Partition*>> FindAll(std::span<const std::string> partitions,
                                                std::vector<PartitionPtr>* loaded) const;

  /// Reads these partitions' files from the manifests. One that has none is empty.
  Result<std::vector<PartitionPtr>> Load(std::span<const std::string> partitions) const;

  /// Loads all that the plan's filter may match, and passes them on some at a time.
  Status LoadAll(const std::function<Status(std::span<const NamedPartition>)>& visit) const;

  std::vector<NamedPartition> Loaded() const TARN_EXCLUDES(mutex_);

  /// For a plan with `all_partitions`. It is made on first need, and Put() must not follow.
  const PartitionIndex& partition_index() const TARN_EXCLUDES(mutex_);

  // For the thread that makes the version, before it shares it.
  void Put(std::span<NamedPartition> partitions) { Insert(partitions, true); }
  std::shared_ptr<const SecondaryIndex> index;
  std::vector<std::string> partitions_with_stand_ins;

 private:
  // Many small maps, each replaced by a copy when it changes, so that loading a partition and
  // making the next version both cost little.
  using Map = absl::flat_hash_map<std::string, PartitionPtr>;
  static constexpr size_t kMaps = 256;
  static constexpr size_t kAlwaysKeptPerMap = 32;  // More are while the memory budget allows.

  // Unless `replace` is set, a partition that is known already replaces the one given.
  void Insert(std::span<NamedPartition> partitions, bool replace) const TARN_EXCLUDES(mutex_);
  Result<std::vector<NamedPartition>> Adopt(std::vector<Bucket> buckets) const;

  const PlanPtr plan_;
  const SnapshotPtr snapshot_;
  const int64_t snapshot_id_;
  mutable std::atomic<const Partition*> unpartitioned_{nullptr};
  mutable std::array<std::atomic<const Map*>, kMaps> maps_{};
  mutable Mutex mutex_;
  mutable std::array<std::shared_ptr<const Map>, kMaps> owners_ TARN_GUARDED_BY(mutex_);
  mutable std::once_flag indexed_;
  mutable std::optional<PartitionIndex> partition_index_;
  mutable std::shared_ptr<PartitionHints> hints_ TARN_GUARDED_BY(mutex_);  // For the next version.
};

}  // namespace tarn
