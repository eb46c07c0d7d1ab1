#include "lookup/advance.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <map>

#include "format/binary_row.h"
#include "lookup/epoch.h"
#include "table/read/diff.h"
#include "table/write/routing.h"

namespace tarn {
namespace {

// What one snapshot did to one bucket.
struct Step {
  int64_t snapshot = 0;
  bool compaction = false;
  std::vector<ManifestEntry> entries;
};

struct BucketChange {
  std::vector<Step> steps;
  bool deletions_changed = false;
};

using PartitionChange = std::map<int32_t, BucketChange>;

absl::flat_hash_set<const CachedFile*> CachedFilesOf(std::span<const ServedFile* const> files) {
  absl::flat_hash_set<const CachedFile*> cached;
  for (const ServedFile* file : files) cached.insert(file->cached.get());
  return cached;
}

// Marks the files of `before` that are not in `after` as obsolete. Adds to `worth_building` the new
// files that take the place of warm ones.
void ReplaceServedFiles(const LookupPlan& plan, std::span<const ServedFile* const> before,
                        std::span<const ServedFile* const> after,
                        std::vector<ServedFile>& worth_building) {
  const auto old = CachedFilesOf(before);
  const auto live = CachedFilesOf(after);
  std::vector<const ServedFile*> warm;
  for (const ServedFile* file : before) {
    if (file->cached->is_mapped()) warm.push_back(file);
    if (!live.contains(file->cached.get())) file->cached->set_obsolete(true);
  }
  for (const ServedFile* file : after) {
    if (old.contains(file->cached.get())) continue;
    file->cached->set_obsolete(false);  // A rollback brings files back.
    const auto overlaps = [&](const ServedFile* other) {
      return other->range.Overlaps(file->range);
    };
    if (plan.full_cache || std::ranges::any_of(warm, overlaps)) worth_building.push_back(*file);
  }
}

// Null if no file is left.
Result<BucketPtr> Apply(const Layout& layout, const Bucket* bucket, std::span<const Step> steps,
                        IndexFileSet deletion_indexes) {
  absl::flat_hash_map<std::string, ManifestEntry> live;
  if (bucket != nullptr) {
    for (const FilePtr& file : bucket->files) {
      live[IdentityOf(bucket->id, *file)] = {EntryKind::kAdd, bucket->id, bucket->total_buckets,
                                             file};
    }
  }
  for (const Step& step : steps) {
    for (const ManifestEntry& entry : step.entries) {
      const std::string identity = IdentityOf(entry.bucket, *entry.file);
      if (entry.kind == EntryKind::kAdd) {
        live[identity] = entry;
      } else {
        live.erase(identity);
      }
    }
  }
  std::vector<ManifestEntry> entries;
  for (auto& [identity, entry] : live) entries.push_back(std::move(entry));
  ARROW_ASSIGN_OR_RAISE(auto grouped, GroupIntoBuckets(layout, std::move(entries)));
  if (grouped.empty()) return BucketPtr();
  grouped.front().deletion_indexes = std::move(deletion_indexes);
  return std::make_shared<const Bucket>(std::move(grouped.front()));
}

// Whether reading `files` gives exactly what reading them with this compaction applied would.
bool KeepsRows(const Layout& layout, const Step& compaction) {
  const auto all = [&](auto test) { return std::ranges::all_of(compaction.entries, test); };
  if (layout.hides_level0) {
    return all([](const ManifestEntry& entry) { return entry.file->level > 0; });
  }
  if (layout.deletion_vectors) return false;
  if (layout.newest_version_wins) return true;
  // A dropped retraction no longer shadows late rows, and a fold depends on its order.
  if (!all([](const ManifestEntry& entry) { return !MayRetract(entry.file); })) return false;
  if (layout.engine == MergeEngine::kDeduplicate) return true;
  return layout.sequence_fields.empty() && all([&](const ManifestEntry& entry) {
           return entry.kind == EntryKind::kDelete || entry.file->level == layout.top_level;
         });
}

// Once a compaction has dropped a bucket's newest rows, their numbers may be given out again.
bool IsNewerThanAll(const Step& append, const Bucket& bucket) {
  int64_t newest = -1;
  for (const FilePtr& file : bucket.files) newest = std::max(newest, file->max_sequence);
  return std::ranges::all_of(append.entries, [&](const ManifestEntry& entry) {
    return entry.file->level == 0 && entry.file->min_sequence > newest;
  });
}

// `bucket` with the appends and without the compactions, or null if that may hold other rows.
Result<BucketPtr> WithoutCompactions(const Layout& layout, BucketPtr bucket,
                                     const BucketChange& change) {
  bool compacted = false;
  for (const Step& step : change.steps) {
    if (step.compaction ? !KeepsRows(layout, step) : !IsNewerThanAll(step, *bucket)) {
      return BucketPtr();
    }
    compacted |= step.compaction;
    if (step.compaction) continue;
    ARROW_ASSIGN_OR_RAISE(bucket,
                          Apply(layout, bucket.get(), {&step, 1}, bucket->deletion_indexes));
  }
  return change.deletions_changed && !compacted ? nullptr : bucket;
}

class Advancer {
 public:
  Advancer(const Version& current, SnapshotPtr snapshot)
      : current_(current),
        plan_(current.plan()),
        store_(*plan_.view.store),
        result_{.version = std::make_shared<Version>(current, std::move(snapshot)),
                .incremental = true} {}

  // False if the snapshots between cannot be taken as plain changes.
  Result<bool> ReadChanges() {
    constexpr int64_t kMostSnapshots = 1000;
    const SnapshotPtr& target = result_.version->snapshot();
    if (target->id - current_.snapshot_id() > kMostSnapshots) return false;
    for (int64_t id = current_.snapshot_id() + 1; id <= target->id; ++id) {
      SnapshotPtr snapshot = target;
      if (id < target->id) {
        ARROW_ASSIGN_OR_RAISE(snapshot, store_.history().Get(id));
      }
      if (snapshot->kind == CommitKind::kOverwrite) return false;
      ARROW_ASSIGN_OR_RAISE(auto entries, store_.manifests().ReadEntries(snapshot->delta));
      const bool compaction = snapshot->kind == CommitKind::kCompact;
      if (compaction && MayChangeRows(plan_.layout(), *snapshot)) return false;
      for (ManifestEntry& entry : entries) {
        if (entry.bucket.bucket == kPostponedBucket) continue;
        if (!compaction && entry.kind == EntryKind::kDelete) return false;
        Note(id, compaction, std::move(entry));
      }
    }
    if (target->index_manifest == current_.snapshot()->index_manifest) return true;
    ARROW_RETURN_NOT_OK(NoteDeletionChanges());
    return plan_.layout().keyed();
  }

  Result<Advanced> Finish() {
    if (!plan_.layout().keyed()) return std::move(result_);
    Version& version = *result_.version;
    const ReadPin pin;
    std::vector<NamedPartition> changed;
    std::vector<std::string> to_load;
    for (const auto& [name, change] : changes_) {
      if (const Partition* before = version.Find(name)) {
        ARROW_ASSIGN_OR_RAISE(PartitionPtr after, Change(name, *before, change));
        changed.emplace_back(name, std::move(after));
      } else if (plan_.all_partitions) {
        ARROW_ASSIGN_OR_RAISE(const bool wanted, IsWanted(name));
        if (wanted) to_load.push_back(name);
      }
    }
    version.Put(changed);
    ARROW_ASSIGN_OR_RAISE(const auto loaded, version.Load(to_load));
    for (const auto& partition : loaded) {
      ReplaceServedFiles(plan_, {}, partition->Files(), result_.worth_building);
    }
    return std::move(result_);
  }

 private:
  void Note(int64_t snapshot, bool compaction, ManifestEntry entry) {
    const bool hidden = plan_.layout().hides_level0 && entry.file->level == 0;
    if (hidden ? entry.kind == EntryKind::kDelete : !compaction) {
      result_.changed_files.push_back(entry);
    }
    std::vector<Step>& steps = changes_[entry.bucket.partition][entry.bucket.bucket].steps;
    if (steps.empty() || steps.back().snapshot != snapshot) steps.push_back({snapshot, compaction});
    steps.back().entries.push_back(std::move(entry));
  }

  Result<std::map<BucketId, IndexFileSet>> DeletionIndexesOf(const Snapshot& snapshot) const {
    std::map<BucketId, IndexFileSet> indexes;
    ARROW_ASSIGN_OR_RAISE(const auto files, store_.manifests().IndexFiles(snapshot));
    for (const IndexFilePtr& file : *files) {
      if (file->type == kDeletionIndex) indexes[file->bucket].push_back(file);
    }
    return indexes;
  }

  Status NoteDeletionChanges() {
    ARROW_ASSIGN_OR_RAISE(auto before, DeletionIndexesOf(*current_.snapshot()));
    ARROW_ASSIGN_OR_RAISE(deletion_indexes_, DeletionIndexesOf(*result_.version->snapshot()));
    for (const auto& [id, index] : deletion_indexes_) {
      const auto old = before.extract(id);
      if (old.empty() || !SameIndexFiles(old.mapped(), index)) {
        changes_[id.partition][id.bucket].deletions_changed = true;
      }
    }
    for (const auto& [id, index] : before) {
      changes_[id.partition][id.bucket].deletions_changed = true;
    }
    return Status::OK();
  }

  Result<bool> IsWanted(const std::string& partition) const {
    ARROW_ASSIGN_OR_RAISE(const Row values, DecodeRow(plan_.partition_key.types, partition));
    std::vector<ColumnStats> stats;
    for (const Value& value : values) stats.push_back({value, value, IsNull(value) ? -1 : 0});
    return plan_.MayMatchPartition(stats);
  }

  Result<PartitionPtr> Change(const std::string& name, const Partition& before,
                              const PartitionChange& change) {
    std::map<int32_t, BucketPtr> by_number;
    for (BucketPtr& bucket : before.Buckets()) by_number[bucket->id.bucket] = std::move(bucket);
    for (const auto& [number, bucket_change] : change) {
      BucketPtr& bucket = by_number[number];
      IndexFileSet deletions = bucket != nullptr ? bucket->deletion_indexes : IndexFileSet();
      if (bucket_change.deletions_changed) deletions = deletion_indexes_[{name, number}];
      ARROW_ASSIGN_OR_RAISE(bucket,
                            Apply(plan_.layout(), bucket.get(), bucket_change.steps, deletions));
    }
    std::vector<BucketPtr> buckets;
    for (auto& [number, bucket] : by_number) {
      if (bucket != nullptr) buckets.push_back(std::move(bucket));
    }
    ARROW_ASSIGN_OR_RAISE(auto after, Partition::Make(plan_, buckets, &before));
    if (after->probe_sets.size() != before.probe_sets.size()) {
      ReplaceServedFiles(plan_, before.Files(), after->Files(), result_.worth_building);
      return after;
    }
    for (size_t index = 0; index < after->probe_sets.size(); ++index) {
      ProbeSetPtr& probe_set = after->probe_sets[index];
      if (probe_set == before.probe_sets[index]) continue;
      ARROW_ASSIGN_OR_RAISE(probe_set, Replace(*before.probe_sets[index], probe_set, change));
      if (probe_set->actual != nullptr) result_.version->partitions_with_stand_ins.push_back(name);
    }
    return after;
  }

  // What is to serve in place of `serving`: `actual`, or a stand-in for it.
  Result<ProbeSetPtr> Replace(const ProbeSet& serving, const ProbeSetPtr& actual,
                              const PartitionChange& change) {
    const std::vector<const ServedFile*> live = actual->Files();
    ReplaceServedFiles(plan_, serving.Files(), live, result_.worth_building);
    if (serving.actual != nullptr) {
      std::vector<ServedFile> repeats;
      ReplaceServedFiles(plan_, serving.actual->Files(), live, repeats);
    }
    ARROW_ASSIGN_OR_RAISE(auto stand_in, StandIn(serving, *actual, change));
    if (stand_in == nullptr) return actual;

    const auto kept = CachedFilesOf(stand_in->Files());
    for (const ServedFile* file : live) {
      if (!kept.contains(file->cached.get())) stand_in->awaited.push_back(file->cached.get());
    }
    if (stand_in->awaited.empty()) return actual;
    std::vector<ServedFile> repeats;
    ReplaceServedFiles(plan_, stand_in->Files(), live, repeats);
    stand_in->actual = actual;
    return stand_in;
  }

  Result<std::shared_ptr<ProbeSet>> StandIn(const ProbeSet& serving, const ProbeSet& actual,
                                            const PartitionChange& change) const {
    std::vector<BucketPtr> buckets = serving.buckets;
    const auto number = [](const BucketPtr& bucket) { return bucket->id.bucket; };
    if (!std::ranges::equal(buckets, actual.buckets, {}, number, number)) return nullptr;
    for (BucketPtr& bucket : buckets) {
      const auto found = change.find(bucket->id.bucket);
      if (found == change.end()) continue;
      ARROW_ASSIGN_OR_RAISE(bucket, WithoutCompactions(plan_.layout(), bucket, found->second));
      if (bucket == nullptr) return nullptr;
    }
    return ProbeSet::Make(plan_, std::move(buckets), &serving);
  }

  const Version& current_;
  const LookupPlan& plan_;
  TableStore& store_;
  Advanced result_;
  std::map<std::string, PartitionChange> changes_;
  std::map<BucketId, IndexFileSet> deletion_indexes_;
};

}  // namespace

Result<Advanced> StartAt(PlanPtr plan, SnapshotPtr snapshot) {
  Advanced result{.version = std::make_shared<Version>(plan, std::move(snapshot))};
  if (!plan->layout().keyed()) return result;
  if (plan->all_partitions) {
    ARROW_RETURN_NOT_OK(result.version->LoadAll([&](std::span<const NamedPartition> partitions) {
      for (const auto& [name, partition] : partitions) {
        ReplaceServedFiles(*plan, {}, partition->Files(), result.worth_building);
      }
      return Status::OK();
    }));
  }
  if (plan->layout().partition_key.empty() && result.version->unpartitioned() == nullptr) {
    ARROW_RETURN_NOT_OK(result.version->Load({&NoPartition(), 1}));
  }
  return result;
}

Result<Advanced> AdvanceTo(const Version& current, SnapshotPtr snapshot) {
  Advancer advancer(current, snapshot);
  const Result<bool> plain = advancer.ReadChanges();
  if (plain.ValueOr(false)) return advancer.Finish();
  // Snapshots between may have expired meanwhile. Any other trouble will show again.
  return ReloadAt(current, current.shared_plan(), std::move(snapshot));
}

Result<Advanced> ReloadAt(const Version& current, PlanPtr plan, SnapshotPtr snapshot) {
  ARROW_ASSIGN_OR_RAISE(Advanced result, StartAt(plan, std::move(snapshot)));
  const auto partition_types = [](const LookupPlan& of) { return of.partition_key.types; };
  if (!plan->layout().keyed() || partition_types(*plan) != partition_types(current.plan())) {
    return result;
  }
  const std::vector<NamedPartition> before = current.Loaded();
  std::vector<std::string> names;
  names.reserve(before.size());
  for (const auto& [name, partition] : before) names.push_back(name);
  ARROW_ASSIGN_OR_RAISE(const auto after, result.version->Load(names));
  std::vector<ServedFile> repeats;
  for (size_t index = 0; index < before.size(); ++index) {
    ReplaceServedFiles(*plan, before[index].second->Files(), after[index]->Files(),
                       plan->full_cache ? repeats : result.worth_building);
  }
  return result;
}

bool EndStandIns(Version& version, absl::FunctionRef<bool(const CachedFile*)> is_being_built) {
  std::vector<std::string> names = std::exchange(version.partitions_with_stand_ins, {});
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  const ReadPin pin;
  std::vector<NamedPartition> changed;
  for (const std::string& name : names) {
    const Partition* before = version.Find(name);
    if (before == nullptr) continue;
    auto after = std::make_shared<Partition>(*before);
    for (ProbeSetPtr& probe_set : after->probe_sets) {
      if (probe_set->actual == nullptr) continue;
      if (std::ranges::any_of(probe_set->awaited, is_being_built)) {
        version.partitions_with_stand_ins.push_back(name);
      } else {
        probe_set = ProbeSetPtr(probe_set->actual);
      }
    }
    if (after->probe_sets != before->probe_sets) changed.emplace_back(name, std::move(after));
  }
  version.Put(changed);
  return !changed.empty();
}

}  // namespace tarn
