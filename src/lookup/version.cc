#include "lookup/version.h"

#include <algorithm>

#include "lookup/epoch.h"

namespace tarn {

Version::Version(PlanPtr plan, SnapshotPtr snapshot)
    : plan_(std::move(plan)), snapshot_(std::move(snapshot)), snapshot_id_(IdOf(snapshot_)) {}

Version::Version(const Version& earlier, SnapshotPtr snapshot)
    : Version(earlier.plan_, std::move(snapshot)) {
  index = earlier.index;
  partitions_with_stand_ins = earlier.partitions_with_stand_ins;
  const MutexLock lock(earlier.mutex_);
  owners_ = earlier.owners_;
  hints_ = earlier.hints_;
  for (size_t map = 0; map < kMaps; ++map) {
    maps_[map].store(owners_[map].get(), std::memory_order_relaxed);
  }
  unpartitioned_ = earlier.unpartitioned();
}

const Partition* Version::Find(std::string_view partition) const {
  const Map* map = maps_[HashLongKey(partition) % kMaps].load(std::memory_order_acquire);
  if (map == nullptr) return nullptr;
  const auto found = map->find(partition);
  return found == map->end() ? nullptr : found->second.get();
}

Result<std::vector<const Partition*>> Version::FindAll(std::span<const std::string> partitions,
                                                       std::vector<PartitionPtr>* loaded) const {
  std::vector<const Map*> maps;
  maps.reserve(partitions.size());
  for (const std::string& name : partitions) {
    maps.push_back(maps_[HashLongKey(name) % kMaps].load(std::memory_order_acquire));
    if (maps.back() != nullptr) maps.back()->prefetch(name);
  }
  std::vector<const Partition*> found(partitions.size());
  std::vector<std::string> missing;
  for (size_t index = 0; index < found.size(); ++index) {
    if (const Map* map = maps[index]) {
      if (const auto at = map->find(partitions[index]); at != map->end())
        found[index] = at->second.get();
    }
    if (found[index] == nullptr && loaded != nullptr) missing.push_back(partitions[index]);
  }
  if (!missing.empty()) {
    ARROW_ASSIGN_OR_RAISE(*loaded, Load(missing));
    for (auto next = loaded->begin(); const Partition*& partition : found) {
      if (partition == nullptr) partition = (next++)->get();
    }
  }
  PrefetchPartitions(found);
  return found;
}

void Version::Insert(std::span<NamedPartition> partitions, bool replace) const {
  absl::flat_hash_map<size_t, std::shared_ptr<Map>> copies;
  const MutexLock lock(mutex_);
  for (auto& [name, partition] : partitions) {
    const size_t which = HashLongKey(name) % kMaps;
    std::shared_ptr<Map>& map = copies[which];
    if (map == nullptr) map = std::make_shared<Map>(owners_[which] ? *owners_[which] : Map());
    if (map->size() >= kAlwaysKeptPerMap && !plan_->all_partitions && plan_->memory.IsCrowded()) {
      absl::erase_if(*map, [odd = false](const auto&) mutable { return odd = !odd; });
    }
    PartitionPtr& known = (*map)[name];
    if (replace || known == nullptr) known = partition;
    partition = known;
    if (plan_->layout().partition_key.empty()) unpartitioned_ = partition.get();
  }
  for (auto& [which, map] : copies) {
    maps_[which].store(map.get());
    Retire(std::exchange(owners_[which], std::move(map)), plan_->view.runtime());
  }
}

Result<std::vector<NamedPartition>> Version::Adopt(std::vector<Bucket> buckets) const {
  std::vector<NamedPartition> partitions;
  std::vector<BucketPtr> members;
  for (size_t next = 0; next < buckets.size();) {
    const std::string name = buckets[next].id.partition;
    for (members.clear(); next < buckets.size() && buckets[next].id.partition == name; ++next) {
      members.push_back(std::make_shared<const Bucket>(std::move(buckets[next])));
    }
    ARROW_ASSIGN_OR_RAISE(PartitionPtr partition, Partition::Make(*plan_, members, nullptr));
    partitions.emplace_back(name, std::move(partition));
  }
  return partitions;
}

Result<std::vector<PartitionPtr>> Version::Load(std::span<const std::string> partitions) const {
  if (partitions.empty()) return std::vector<PartitionPtr>();
  ARROW_ASSIGN_OR_RAISE(auto buckets, LoadBuckets(plan_->view, snapshot_, partitions));
  ARROW_ASSIGN_OR_RAISE(const auto adopted, Adopt(std::move(buckets)));
  ARROW_ASSIGN_OR_RAISE(const PartitionPtr empty, Partition::Make(*plan_, {}, nullptr));
  const Map with_files(adopted.begin(), adopted.end());

  std::vector<NamedPartition> named;
  for (const std::string& name : partitions) {
    const auto found = with_files.find(name);
    named.emplace_back(name, found == with_files.end() ? empty : found->second);
  }
  Insert(named, false);
  std::vector<PartitionPtr> loaded;
  loaded.reserve(named.size());
  for (auto& [name, partition] : named) loaded.push_back(std::move(partition));
  return loaded;
}

Status Version::LoadAll(const std::function<Status(std::span<const NamedPartition>)>& visit) const {
  const auto test = [&](std::span<const ColumnStats> stats) {
    return plan_->MayMatchPartition(stats);
  };
  return VisitBuckets(plan_->view, snapshot_, test, [&](std::vector<Bucket> buckets) -> Status {
    ARROW_ASSIGN_OR_RAISE(auto partitions, Adopt(std::move(buckets)));
    Insert(partitions, false);
    return visit(partitions);
  });
}

const PartitionIndex& Version::partition_index() const {
  std::call_once(indexed_, [this] {
    std::vector<NamedPartition> all = Loaded();
    const MutexLock lock(mutex_);
    hints_ = partition_index_.emplace(*plan_, std::move(all), std::move(hints_)).hints();
  });
  return *partition_index_;  // NOLINT(bugprone-unchecked-optional-access): set just above.
}

std::vector<NamedPartition> Version::Loaded() const {
  std::vector<NamedPartition> partitions;
  const MutexLock lock(mutex_);
  for (const auto& map : owners_) {
    if (map != nullptr) partitions.insert(partitions.end(), map->begin(), map->end());
  }
  return partitions;
}

}  // namespace tarn
