#include "lookup/probe_set.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <limits>
#include <ranges>

#include "format/index_file.h"
#include "lookup/epoch.h"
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

class ShardMaker {
 public:
  ShardMaker(const LookupPlan& plan, const ProbeSet* earlier) : plan_(plan), earlier_(earlier) {
    if (earlier == nullptr) return;
    for (const ServedFile* file : earlier->Files()) known_[file->meta.get()] = file;
  }

  Status AddRuns(const Bucket& bucket, ProbeSet& set) {
    ARROW_ASSIGN_OR_RAISE(const DeletionVectors deletions, DeletionsOf(bucket));
    const auto id = std::make_shared<const BucketId>(bucket.id);
    const size_t first = set.runs.size();
    for (const SortedRun& sorted : SortedRuns(VisiblePart(plan_.layout(), bucket).files)) {
      for (const FilePtr& meta : sorted.files) {
        ARROW_ASSIGN_OR_RAISE(ServedFile file, Serve(id, meta));
        const auto deleted = deletions.find(meta->name);
        file.deleted = deleted == deletions.end() ? nullptr : deleted->second;
        set.max_prefixes.push_back(PrefixOf(file.range.max));
        set.files.push_back(std::move(file));
      }
      set.runs.push_back({.max_prefixes = std::span(set.max_prefixes).last(sorted.files.size()),
                          .files = std::span(set.files).last(sorted.files.size()),
                          .level = sorted.level});
    }
    if (set.runs.size() > first) SetEnds(std::span(set.runs).subspan(first));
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
    file.reader = std::make_shared<MemoryBudget::ReaderPlace>(plan_.memory);
    return file;
  }

  Result<DeletionVectors> DeletionsOf(const Bucket& bucket) const {
    if (bucket.deletion_indexes.empty()) return DeletionVectors();
    if (!plan_.layout().deletion_vectors) {
      return Unsupported("{} has deletion vectors, but deletion-vectors.enabled is not set",
                         plan_.layout().root);
    }
    const auto unchanged = [&](const BucketPtr& old) {
      return SameIndexFiles(old->deletion_indexes, bucket.deletion_indexes);
    };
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

void AddHints(const LookupPlan& plan, const ProbeSet* earlier, ProbeSet& set) {
  if (set.buckets.size() < 2 || set.buckets.front()->id.bucket < 0 || plan.by_prefix ||
      plan.layout().cross_partition) {
    return;
  }
  int64_t rows = 0;
  for (const ServedFile& file : set.files) rows += file.meta->rows;
  const int32_t last = set.buckets.back()->id.bucket;
  const bool inherits = earlier != nullptr && earlier->hints && earlier->hints->Suits(rows, last);
  set.hints = inherits ? earlier->hints : BucketHints::Make(rows, last, plan.memory);
  if (set.hints == nullptr) return;
  set.hinted_runs = set.runs;
  set.hinted_starts.assign(set.hints->numbers(), set.first_run());
  for (ProbeRun& run : std::views::reverse(set.hinted_runs)) {
    run.next_bucket = set.first_run();
    set.hinted_starts[run.files.front().bucket->bucket] = &run;
  }
  for (ProbeRun& run : set.runs) run.unhinted_in = &set;
}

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

void ServedFile::VisitHashes(const RowFormat& format,
                             absl::FunctionRef<void(uint64_t)> visit) const {
  const ReadPin pin;
  if (const LookupFile* rows = cached->Use(/*may_wait=*/true)) rows->VisitHashes(format, visit);
}

const ServedFile* ProbeRun::FileAmongTies(std::string_view key, size_t first) const {
  const auto rest = files.subspan(first);
  const auto file = std::ranges::partition_point(
      rest, [&](const ServedFile& candidate) { return candidate.range.max < key; });
  return file == rest.end() || key < file->range.min ? nullptr : &*file;
}

std::span<const ServedFile> ProbeRun::FilesFor(const SoughtKey& key) const {
  const auto first = std::ranges::partition_point(
      files, [&](const ServedFile& file) { return file.range.max < key.bytes; });
  return {first, std::find_if(first, files.end(), [&](const ServedFile& file) {
            return file.range.min > key.bytes && !key.Matches(file.range.min);
          })};
}

Result<std::shared_ptr<ProbeSet>> ProbeSet::Make(const LookupPlan& plan,
                                                 std::vector<BucketPtr> buckets,
                                                 const ProbeSet* earlier) {
  auto probe_set = std::make_shared<ProbeSet>();
  probe_set->buckets = std::move(buckets);
  size_t most_files = 0;  // Room for all, so that the runs' views stay valid.
  for (const BucketPtr& bucket : probe_set->buckets) most_files += bucket->files.size();
  probe_set->files.reserve(most_files);
  probe_set->max_prefixes.reserve(most_files);
  ShardMaker maker(plan, earlier);
  for (const BucketPtr& bucket : probe_set->buckets) {
    ARROW_RETURN_NOT_OK(maker.AddRuns(*bucket, *probe_set));
  }
  std::vector<ProbeRun>& runs = probe_set->runs;
  for (size_t run = 1; run < runs.size(); ++run) runs[run - 1].next_bucket = &runs[run];
  AddHints(plan, earlier, *probe_set);
  return probe_set;
}

std::vector<const ServedFile*> ProbeSet::Files() const {
  std::vector<const ServedFile*> all;
  all.reserve(files.size());
  for (const ServedFile& file : files) all.push_back(&file);
  return all;
}

void ProbeSet::LearnAllHints(const LookupPlan& plan) const {
  if (hints == nullptr) return;
  for (const ServedFile& file : files) {
    file.VisitHashes(plan.format, [&](uint64_t hash) { hints->Learn(hash, file.bucket->bucket); });
  }
}

Result<std::shared_ptr<Partition>> Partition::Make(const LookupPlan& plan,
                                                   std::span<const BucketPtr> buckets,
                                                   const Partition* earlier) {
  const size_t count = ShardCount(plan.layout(), buckets);
  if (earlier != nullptr && earlier->probe_sets.size() != count) earlier = nullptr;
  auto partition = std::make_shared<Partition>();
  partition->probe_sets.assign(count, std::make_shared<const ProbeSet>());
  constexpr int64_t kBytesPerPartition = 512;
  constexpr int64_t kBytesPerFile = 1536;
  int64_t bytes = kBytesPerPartition;
  for (const BucketPtr& bucket : buckets) bytes += kBytesPerFile * std::ssize(bucket->files);
  partition->lease = plan.memory.LeaseAnyway(bytes);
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

// Each step is a cache miss that depends on the one before, so all partitions take it together.
void PrefetchPartitions(std::span<const Partition* const> partitions) {
  constexpr size_t kFewEnoughToStayCached = 16;
  if (partitions.size() <= kFewEnoughToStayCached) return;
  std::vector<const Partition*> known;
  for (const Partition* partition : partitions) {
    if (partition != nullptr) __builtin_prefetch(known.emplace_back(partition));
  }
  for (const Partition* partition : known) __builtin_prefetch(partition->probe_sets.data());
  std::vector<const ProbeSet*> sets;
  for (const Partition* partition : known) {
    if (partition->probe_sets.size() > 1) continue;
    const ProbeSet* set = sets.emplace_back(partition->probe_sets[0].get());
    __builtin_prefetch(set);
    __builtin_prefetch(&set->max_prefixes);
  }
  for (const ProbeSet* set : sets) {
    __builtin_prefetch(set->runs.data());
    __builtin_prefetch(set->files.data());
    __builtin_prefetch(set->max_prefixes.data());
  }
  std::erase_if(sets, [](const ProbeSet* set) { return set->files.empty(); });
  for (const ProbeSet* set : sets) __builtin_prefetch(set->files[0].cached.get());
  for (const ProbeSet* set : sets) set->files[0].cached->Prefetch();
}

}  // namespace tarn
