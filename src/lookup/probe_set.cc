#include "lookup/probe_set.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <limits>

#include "format/index_file.h"
#include "table/merge/keys.h"
#include "table/metadata/cold_name.h"

namespace tarn {
namespace {

// Everything that decides a lookup file's bytes. Names are random, but the rest guards against a
// table that was made again by a writer whose names are not.
std::string DescriptionOf(const LookupPlan& plan, const BucketId& bucket,
                          const DataFileMeta& file) {
  return Format("{} {} {} {} {} {} {} {} {} {} {} {} {}", plan.format.fingerprint(),
                HotNameOf(file.name), bucket.partition, bucket.bucket, file.size, file.rows,
                file.schema_id, file.min_sequence, file.max_sequence, file.min_key, file.max_key,
                file.value_stats.min_values, file.value_stats.max_values);
}

bool SameDeletions(const Bucket& left, const Bucket& right) {
  if (left.deletion_index == nullptr || right.deletion_index == nullptr) {
    return left.deletion_index == right.deletion_index;
  }
  return left.deletion_index->name == right.deletion_index->name;
}

class ShardMaker {
 public:
  ShardMaker(const LookupPlan& plan, const ProbeSet* earlier) : plan_(plan), earlier_(earlier) {
    if (earlier == nullptr) return;
    for (const ServedFile* file : earlier->Files()) known_[file->meta.get()] = file;
  }

  Status AddRuns(const Bucket& bucket, std::vector<ProbeRun>& runs) {
    ARROW_ASSIGN_OR_RAISE(const DeletionVectors deletions, DeletionsOf(bucket));
    const auto id = std::make_shared<const BucketId>(bucket.id);
    const size_t first = runs.size();
    for (const SortedRun& sorted : SortedRuns(VisiblePart(plan_.layout(), bucket).files)) {
      ProbeRun& run = runs.emplace_back(ProbeRun{.level = sorted.level});
      for (const FilePtr& meta : sorted.files) {
        ARROW_ASSIGN_OR_RAISE(ServedFile file, Serve(id, meta));
        const auto deleted = deletions.find(meta->name);
        file.deleted = deleted == deletions.end() ? nullptr : deleted->second;
        run.max_prefixes.push_back(PrefixOf(file.range.max));
        run.files.push_back(std::move(file));
      }
    }
    if (runs.size() > first) SetEnds(std::span(runs).subspan(first));
    return Status::OK();
  }

 private:
  Result<ServedFile> Serve(const std::shared_ptr<const BucketId>& bucket, const FilePtr& meta) {
    if (const auto known = known_.find(meta.get()); known != known_.end()) return *known->second;
    ServedFile file{.meta = meta, .bucket = bucket};
    ARROW_ASSIGN_OR_RAISE(file.range, KeyRangeOf(plan_.layout(), *meta));
    file.min_prefix = PrefixOf(file.range.min);
    file.cached = CachedFile::Acquire(plan_.directory, DescriptionOf(plan_, *bucket, *meta),
                                      plan_.full_cache);
    return file;
  }

  Result<DeletionVectors> DeletionsOf(const Bucket& bucket) const {
    if (bucket.deletion_index == nullptr) return DeletionVectors();
    if (!plan_.layout().deletion_vectors) {
      return Unsupported("{} has deletion vectors, but deletion-vectors.enabled is not set",
                         plan_.layout().root);
    }
    const auto unchanged = [&](const BucketPtr& old) { return SameDeletions(*old, bucket); };
    if (earlier_ == nullptr || std::ranges::none_of(earlier_->buckets, unchanged)) {
      return LoadDeletionVectors(plan_.view, bucket);
    }
    DeletionVectors vectors;
    for (const auto& [meta, file] : known_) {
      if (file->deleted != nullptr) vectors[meta->name] = file->deleted;
    }
    return vectors;
  }

  void SetEnds(std::span<ProbeRun> runs) const {
    constexpr int64_t kAlways = std::numeric_limits<int64_t>::min();
    constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
    const Layout& layout = plan_.layout();
    runs.back().ends_bucket = true;
    int64_t older = kAlways;
    for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
      const bool whole = layout.hides_level0 || (layout.lifts_level0 && run->level > 0);
      run->final_above = plan_.folds ? kNever : older;
      if (whole) run->final_above = kAlways;
      for (const ServedFile& file : run->files) older = std::max(older, file.meta->max_sequence);
    }
  }

  const LookupPlan& plan_;
  const ProbeSet* earlier_;
  absl::flat_hash_map<const DataFileMeta*, const ServedFile*> known_;
};

// Probing every bucket is always right, so it serves where the count is dynamic or in doubt.
size_t ShardCount(const Layout& layout, std::span<const BucketPtr> buckets) {
  if (buckets.empty() || layout.dynamic_buckets()) return 1;
  const int32_t total = buckets.front()->total_buckets;
  const bool agreed = std::ranges::all_of(buckets, [&](const BucketPtr& bucket) {
    return bucket->total_buckets == total && bucket->id.bucket >= 0 && bucket->id.bucket < total;
  });
  return agreed ? total : 1;
}

}  // namespace

bool ServedFile::IsDeleted(uint32_t position) const {
  return deleted->rows.contains(uint64_t{position});
}

const ServedFile* ProbeRun::FileAmongTies(std::string_view key, size_t first) const {
  const auto rest = std::span(files).subspan(first);
  const auto file = std::ranges::partition_point(
      rest, [&](const ServedFile& candidate) { return candidate.range.max < key; });
  return file == rest.end() || key < file->range.min ? nullptr : &*file;
}

Result<std::shared_ptr<ProbeSet>> ProbeSet::Make(const LookupPlan& plan,
                                                 std::vector<BucketPtr> buckets,
                                                 const ProbeSet* earlier) {
  auto probe_set = std::make_shared<ProbeSet>();
  probe_set->buckets = std::move(buckets);
  ShardMaker maker(plan, earlier);
  for (const BucketPtr& bucket : probe_set->buckets) {
    ARROW_RETURN_NOT_OK(maker.AddRuns(*bucket, probe_set->runs));
  }
  if (!probe_set->runs.empty()) probe_set->runs.back().ends_set = true;
  return probe_set;
}

std::vector<const ServedFile*> ProbeSet::Files() const {
  std::vector<const ServedFile*> files;
  for (const ProbeRun& run : runs) {
    for (const ServedFile& file : run.files) files.push_back(&file);
  }
  return files;
}

Result<std::shared_ptr<Partition>> Partition::Make(const LookupPlan& plan,
                                                   std::span<const BucketPtr> buckets,
                                                   const Partition* earlier) {
  const size_t count = ShardCount(plan.layout(), buckets);
  if (earlier != nullptr && earlier->probe_sets.size() != count) earlier = nullptr;
  auto partition = std::make_shared<Partition>();
  partition->probe_sets.assign(count, std::make_shared<const ProbeSet>());
  while (!buckets.empty()) {
    const auto members = count == 1 ? buckets : buckets.first(1);
    const size_t index = count == 1 ? 0 : members.front()->id.bucket;
    buckets = buckets.subspan(members.size());
    const ProbeSet* before = earlier == nullptr ? nullptr : &earlier->probe_sets[index]->Actual();
    if (before != nullptr && std::ranges::equal(before->buckets, members)) {
      partition->probe_sets[index] = earlier->probe_sets[index];
      continue;
    }
    ARROW_ASSIGN_OR_RAISE(partition->probe_sets[index],
                          ProbeSet::Make(plan, {members.begin(), members.end()}, before));
  }
  return partition;
}

std::vector<BucketPtr> Partition::Buckets() const {
  std::vector<BucketPtr> buckets;
  for (const ProbeSetPtr& probe_set : probe_sets) {
    std::ranges::copy(probe_set->Actual().buckets, std::back_inserter(buckets));
  }
  return buckets;
}

std::vector<const ServedFile*> Partition::Files() const {
  std::vector<const ServedFile*> files;
  for (const ProbeSetPtr& probe_set : probe_sets) {
    std::ranges::copy(probe_set->Actual().Files(), std::back_inserter(files));
  }
  return files;
}

}  // namespace tarn
