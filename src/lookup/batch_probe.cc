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
#include "lookup/prefix_probe.h"
#include "table/write/routing.h"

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
        found_(plan_, keys, context.memory) {}

  Result<LookupResult> Run(const LookupPlan::Projection& projection) {
    ARROW_RETURN_NOT_OK(Route());
    ARROW_RETURN_NOT_OK(found_.StartOutput(projection));
    std::array<uint32_t, kGroup> group;
    for (size_t first = 0; first < size_; first += kGroup) {
      const size_t count = std::min(kGroup, size_ - first);
      std::iota(group.begin(), group.end(), first);
      if (hinted_) FollowHints(first, count);
      ProbeGroup({group.data(), count});
      if (deferred_.empty()) ARROW_RETURN_NOT_OK(found_.UnpackEarly(first + count));
    }
    if (!deferred_.empty()) ARROW_RETURN_NOT_OK(ResolveDeferred());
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

  using Question = FileProbe::Question;

  const ProbeRun* FirstRun(const ProbeSet& serving) {
    const ProbeSet& probe_set = context_.use_stand_ins ? serving : serving.Actual();
    hinted_ |= probe_set.hints != nullptr;
    return probe_set.first_run();
  }

  void FollowHints(size_t first, size_t count) {
    std::array<uint64_t, kGroup> hashes;
    const auto runs = std::span(runs_).subspan(first, count);
    for (size_t index = 0; index < count; ++index) {
      if (runs[index] == nullptr || runs[index]->unhinted_in == nullptr) continue;
      hashes[index] = HashKeyAt(keys_, first + index);
      runs[index]->unhinted_in->hints->Prefetch(hashes[index]);
    }
    for (size_t index = 0; index < count; ++index) {
      if (runs[index] == nullptr || runs[index]->unhinted_in == nullptr) continue;
      runs[index] = runs[index]->unhinted_in->FirstRunFor(hashes[index]);
    }
  }

  // Sets each key's first run.
  Status Route() {
    RowPartitions of_keys;
    std::vector<const Partition*> partitions = {context_.version.unpartitioned()};
    if (!plan_.partition_key.positions.empty()) {
      of_keys = PartitionsOf(plan_.layout(), plan_.partition_key.Of(columns_));
      ARROW_ASSIGN_OR_RAISE(
          partitions, context_.version.FindAll(of_keys.distinct, may_wait_ ? &loaded_ : nullptr));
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
      const LookupFile* mapped = file->cached->Use(may_wait_);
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
    if (run->unhinted_in != nullptr) [[unlikely]] {
      LearnHint(key, file);
    }
    return run->AfterHit(found_.Add(key, row, run->level));
  }

  [[gnu::noinline]] void LearnHint(uint32_t key, const ServedFile& file) const {
    runs_[key]->unhinted_in->hints->Learn(HashKeyAt(keys_, key), file.bucket->bucket);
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
    Defer(attempt.key, attempt.file);
    return nullptr;
  }

  // Storage is asked only when no key can go on without it, so that its reads are made together.
  Status ResolveDeferred() {
    FileProbe& probe =
        file_probe_.emplace(context_, SoughtKeys(format_, plan_.sort_key.Of(columns_), keys_));
    std::vector<Question> waiting;
    std::vector<uint32_t> resumed;
    while (!deferred_.empty() || (may_wait_ && !waiting.empty())) {
      std::vector<Question> asked = std::exchange(deferred_, {});
      probe.AnswerAtOnce(asked);
      if (asked.empty()) {
        asked = std::exchange(waiting, {});
        ARROW_RETURN_NOT_OK(probe.AnswerTheRest(asked));
      }
      resumed.clear();
      for (const auto& [key, file, answer] : asked) {
        if (!answer) {
          waiting.push_back({key, file});
          continue;
        }
        runs_[key] = Accept(key, *file, answer->empty() ? nullptr : answer->data());
        if (runs_[key] != nullptr) resumed.push_back(key);
      }
      for (size_t first = 0; first < resumed.size(); first += kGroup) {
        ProbeGroup(std::span(resumed).subspan(first, std::min(kGroup, resumed.size() - first)));
      }
    }
    for (const Question& question : waiting) pending_.push_back(question.key);
    return Status::OK();
  }

  const ReadPin pin_;
  const ProbeContext& context_;
  const bool may_wait_ = context_.may_wait();
  const LookupPlan& plan_;
  const RowFormat& format_;
  const arrow::ArrayVector& columns_;
  const size_t size_;
  const EncodedKeys keys_;

  std::vector<const ProbeRun*> runs_;  // Where each key's search stands.
  FoundRows found_;
  bool hinted_ = false;
  std::vector<Question> deferred_;
  std::optional<FileProbe> file_probe_;
  std::vector<uint32_t> pending_;
  std::vector<PartitionPtr> loaded_;
};

}  // namespace

Result<LookupResult> ProbeBatch(const ProbeContext& context, const arrow::ArrayVector& keys,
                                const LookupPlan::Projection& projection) {
  if (context.version.plan().layout().cross_partition) {
    return ProbeEveryPartition(context, keys, projection);
  }
  return BatchProbe(context, keys).Run(projection);
}

}  // namespace tarn
