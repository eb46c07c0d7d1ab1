// A probe is two dependent cache misses: the key's line of the index, then its row. So keys go
// through in groups, a stage at a time, and each stage prefetches for the next. A group's rows are
// unpacked while they are still in cache. Keys that meet a cold file wait until all others are
// done.
#include "lookup/batch_probe.h"

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <numeric>

#include "format/binary_row.h"
#include "lookup/epoch.h"
#include "lookup/found_rows.h"
#include "table/write/routing.h"
#include "util/parallel.h"

namespace tarn {
namespace {

constexpr size_t kGroup = 128;

class BatchProbe {
 public:
  BatchProbe(const ProbeContext& context, const arrow::ArrayVector& keys)
      : context_(context),
        plan_(context.version.plan()),
        format_(plan_.format),
        columns_(keys),
        size_(keys.front()->length()),
        keys_(EncodedKeys::Of(plan_.sort_key.Of(keys))),
        runs_(size_),
        found_(plan_, keys) {}

  Result<LookupResult> Run(const LookupPlan::Projection& projection) {
    ARROW_RETURN_NOT_OK(Route());
    ARROW_RETURN_NOT_OK(found_.StartOutput(projection));
    std::array<uint32_t, kGroup> group;
    for (size_t first = 0; first < size_; first += kGroup) {
      const size_t count = std::min(kGroup, size_ - first);
      std::iota(group.begin(), group.end(), first);
      ProbeGroup({group.data(), count});
      if (deferred_.empty()) ARROW_RETURN_NOT_OK(found_.UnpackEarly(first + count));
    }
    while (context_.wait == Lookup::Wait::kYes && !deferred_.empty()) {
      ARROW_ASSIGN_OR_RAISE(const std::vector<uint32_t> resumed, ResolveDeferred());
      for (size_t first = 0; first < resumed.size(); first += kGroup) {
        ProbeGroup(std::span(resumed).subspan(first, std::min(kGroup, resumed.size() - first)));
      }
    }
    for (const Deferred& deferred : deferred_) pending_.push_back(deferred.key);
    std::ranges::sort(pending_);
    ARROW_ASSIGN_OR_RAISE(LookupResult result, found_.Finish(std::move(pending_)));
    result.snapshot = context_.version.snapshot_id();
    return result;
  }

 private:
  // A key on its way through one file.
  struct Attempt {
    uint32_t key;
    uint64_t hash;
    const ServedFile* file;
    const LookupFile* mapped;
    const char* at;  // A line, and then its row.
  };

  struct Deferred {
    uint32_t key;
    const ServedFile* file;
  };

  struct ColdFile {
    const ServedFile* file;
    std::vector<uint32_t> keys;
    bool may_map;
    std::vector<const char*> rows;  // For each key, if the data file was read.
    RowBuffer storage;
  };

  Result<std::vector<const Partition*>> FindPartitions(std::span<const std::string> names) {
    std::vector<const Partition*> partitions;
    std::vector<std::string> missing;
    for (const std::string& name : names) {
      partitions.push_back(context_.version.Find(name));
      if (partitions.back() == nullptr) missing.push_back(name);
    }
    if (missing.empty() || context_.wait != Lookup::Wait::kYes) return partitions;
    ARROW_ASSIGN_OR_RAISE(loaded_, context_.version.Load(missing));
    auto next = loaded_.begin();
    for (const Partition*& partition : partitions) {
      if (partition == nullptr) partition = (next++)->get();
    }
    return partitions;
  }

  const ProbeRun* FirstRun(const ProbeSet& probe_set) const {
    return (context_.use_stand_ins ? probe_set : probe_set.Actual()).first_run();
  }

  // Sets each key's first run.
  Status Route() {
    RowPartitions of_keys;
    std::vector<const Partition*> partitions = {context_.version.unpartitioned()};
    if (!plan_.partition_key.positions.empty()) {
      of_keys = PartitionsOf(plan_.layout(), plan_.partition_key.Of(columns_));
      ARROW_ASSIGN_OR_RAISE(partitions, FindPartitions(of_keys.distinct));
    }
    std::vector<int32_t> hashes;
    if (std::ranges::any_of(partitions,
                            [](auto* one) { return one && one->probe_sets.size() > 1; })) {
      hashes.resize(size_);
      HashRows(plan_.bucket_key.types, plan_.bucket_key.Of(columns_), hashes);
    }
    if (hashes.empty() && partitions.size() == 1 && partitions[0] != nullptr) {
      std::ranges::fill(runs_, FirstRun(*partitions[0]->probe_sets[0]));
    } else {
      for (uint32_t key = 0; key < size_; ++key) {
        const Partition* partition = partitions[of_keys.of_row.empty() ? 0 : of_keys.of_row[key]];
        if (partition == nullptr) {
          pending_.push_back(key);
          continue;
        }
        const auto count = static_cast<int32_t>(partition->probe_sets.size());
        runs_[key] =
            FirstRun(*partition->probe_sets[count == 1 ? 0 : BucketOfHash(hashes[key], count)]);
      }
    }
    for (const ArrayPtr& column : columns_) {
      if (column->null_count() == 0) continue;
      for (uint32_t key = 0; key < size_; ++key) {
        if (column->IsNull(key)) runs_[key] = nullptr;
      }
    }
    return Status::OK();
  }

  // Takes each key from its current run to the end of its search, or to a cold file.
  void ProbeGroup(std::span<const uint32_t> keys) {
    WithKernel([&]<typename Kernel>(Kernel) {
      if (format_.short_key()) return ProbeGroupWith<Kernel, true>(keys);
      return ProbeGroupWith<Kernel, false>(keys);
    });
  }

  template <bool kShort>
  ProbeKey Key(uint32_t key) const {
    return {keys_.prefixes()[key], kShort ? std::string_view() : keys_.bytes(key)};
  }

  template <typename Kernel, bool kShort>
  [[gnu::always_inline]] void ProbeGroupWith(std::span<const uint32_t> keys) {
    std::array<Attempt, kGroup> at_line;
    std::array<Attempt, kGroup> at_row;
    size_t lines = 0;
    // Never overtakes the attempt being read, since each adds at most one.
    const auto go_on = [&](uint32_t key, uint64_t hash, const ProbeRun* run)
                           __attribute__((always_inline)) {
                             lines += Aim<kShort>(key, hash, run, at_line[lines]) ? 1 : 0;
                           };
    for (const uint32_t key : keys) {
      const ProbeKey probe = Key<kShort>(key);
      go_on(key, kShort ? HashShortKey(probe.prefix) : HashLongKey(probe.bytes), runs_[key]);
    }
    while (lines > 0) {
      size_t rows = 0;
      for (const Attempt& attempt : std::span(at_line).first(std::exchange(lines, 0))) {
        const uint16_t tag = LookupFile::TagOf(attempt.hash);
        const LookupFile& mapped = *attempt.mapped;
        if (const uint32_t matches = Kernel::MatchTags(attempt.at + LookupFile::kTagsAt, tag)) {
          at_row[rows] = attempt;
          mapped.PrefetchRow(at_row[rows++].at = mapped.RowOf(attempt.at, matches));
        } else if (!mapped.IsIntactLine<Kernel>(attempt.at)) {
          go_on(attempt.key, attempt.hash, ProbeSlowly(attempt));
        } else if (!LookupFile::Overflowed(attempt.at, tag)) {
          go_on(attempt.key, attempt.hash, Accept(attempt.key, *attempt.file, nullptr));
        } else if (const char* next = mapped.LineAfter(attempt.at)) {
          __builtin_prefetch(next);
          (at_line[lines++] = attempt).at = next;
        } else {
          go_on(attempt.key, attempt.hash, ProbeSlowly(attempt));
        }
      }
      for (const Attempt& attempt : std::span(at_row).first(rows)) {
        const bool hit = attempt.mapped->IsIntactRow<Kernel>(attempt.at) &&
                         LookupFile::HasKey(format_, attempt.at, Key<kShort>(attempt.key));
        go_on(attempt.key, attempt.hash,
              hit ? Accept(attempt.key, *attempt.file, attempt.at) : ProbeSlowly(attempt));
      }
    }
  }

  // Starts an attempt at the first file, from `run` on, that may hold the key.
  template <bool kShort>
  [[gnu::always_inline]] bool Aim(uint32_t key, uint64_t hash, const ProbeRun* run,
                                  Attempt& attempt) {
    for (; run != nullptr; run = run->AfterMiss(found_.Has(key))) {
      const ServedFile* file = run->FileFor(Key<kShort>(key), kShort);
      if (file == nullptr) continue;
      runs_[key] = run;
      const LookupFile* mapped = file->cached->Use();
      if (mapped == nullptr) [[unlikely]] {
        Defer(key, file);
        return false;
      }
      attempt = {key, hash, file, mapped, mapped->HomeLine(hash)};
      __builtin_prefetch(attempt.at);
      return true;
    }
    return false;
  }

  // Takes the outcome of the key's current run, and returns the next to try.
  [[gnu::always_inline]] const ProbeRun* Accept(uint32_t key, const ServedFile& file,
                                                const char* row) {
    const ProbeRun* run = runs_[key];
    if (row == nullptr || file.Hides(format_, row)) return run->AfterMiss(found_.Has(key));
    return run->AfterHit(found_.Add(key, row, run->level));
  }

  [[gnu::noinline]] void Defer(uint32_t key, const ServedFile* file) {
    deferred_.push_back({key, file});
  }

  // For a tag that two keys share, or damage.
  [[gnu::noinline]] const ProbeRun* ProbeSlowly(const Attempt& attempt) {
    const LookupFile::Answer answer = WithKernel([&]<typename Kernel>(Kernel) {
      return attempt.mapped->Find<Kernel>(format_, KeyAt(keys_, attempt.key), attempt.hash);
    });
    if (!answer.damaged) return Accept(attempt.key, *attempt.file, answer.row);
    if (context_.wait == Lookup::Wait::kYes) context_.loader.Discard(*attempt.file, attempt.mapped);
    Defer(attempt.key, attempt.file);
    return nullptr;
  }

  // Gets each deferred key past its cold file, or makes that warm. Returns the keys.
  Result<std::vector<uint32_t>> ResolveDeferred() {
    // A file that keeps vanishing or failing is read directly, so that the batch ends.
    constexpr int kMostMappings = 2;
    std::vector<ColdFile> files;
    absl::flat_hash_map<const ServedFile*, size_t> index_of;
    std::vector<uint32_t> keys;
    for (const auto [key, file] : std::exchange(deferred_, {})) {
      const auto [index, added] = index_of.try_emplace(file, files.size());
      if (added) files.push_back({.file = file, .may_map = mappings_[file] < kMostMappings});
      files[index->second].keys.push_back(key);
      keys.push_back(key);
    }
    // This thread's pin covers the others, which end first.
    ARROW_RETURN_NOT_OK(ParallelFor(*plan_.view.runtime().executor, files.size(),
                                    [&](size_t index) { return Resolve(files[index]); }));
    for (ColdFile& cold : files) {
      mappings_[cold.file] += cold.rows.empty() ? 1 : 0;
      for (size_t index = 0; index < cold.rows.size(); ++index) {
        runs_[cold.keys[index]] = Accept(cold.keys[index], *cold.file, cold.rows[index]);
      }
      found_.Keep(std::move(cold.storage));
    }
    return keys;
  }

  Status Resolve(ColdFile& cold) const {
    FileLoader& loader = context_.loader;
    if (cold.may_map &&
        loader.TryMap(context_.version.shared_plan(), *cold.file, cold.keys.size())) {
      return Status::OK();
    }
    const auto compare = [&](uint32_t left, uint32_t right) {
      return keys_.Compare(left, keys_, right);
    };
    std::ranges::sort(cold.keys, [&](auto left, auto right) { return compare(left, right) < 0; });
    std::vector<RowRef> distinct;
    std::vector<size_t> distinct_of;
    for (const uint32_t key : cold.keys) {
      if (distinct.empty() || compare(distinct.back().row, key) != 0) distinct.push_back({0, key});
      distinct_of.push_back(distinct.size() - 1);
    }
    const BatchPtr all =
        arrow::RecordBatch::Make(plan_.layout().SchemaOf(plan_.layout().sort_key),
                                 static_cast<int64_t>(size_), plan_.sort_key.Of(columns_));
    ARROW_ASSIGN_OR_RAISE(const BatchPtr sorted, GatherRows({&all, 1}, distinct));
    ARROW_ASSIGN_OR_RAISE(const auto rows,
                          loader.ReadCold(plan_, *cold.file, *sorted, cold.storage));
    for (const size_t index : distinct_of) cold.rows.push_back(rows[index]);
    return Status::OK();
  }

  const ReadPin pin_;
  const ProbeContext& context_;
  const LookupPlan& plan_;
  const RowFormat& format_;
  const arrow::ArrayVector& columns_;
  const size_t size_;
  const EncodedKeys keys_;

  std::vector<const ProbeRun*> runs_;  // Where each key's search stands.
  FoundRows found_;
  std::vector<Deferred> deferred_;
  std::vector<uint32_t> pending_;
  std::vector<PartitionPtr> loaded_;
  absl::flat_hash_map<const ServedFile*, int> mappings_;
};

}  // namespace

Result<LookupResult> ProbeBatch(const ProbeContext& context, const arrow::ArrayVector& keys,
                                const LookupPlan::Projection& projection) {
  return BatchProbe(context, keys).Run(projection);
}

}  // namespace tarn
