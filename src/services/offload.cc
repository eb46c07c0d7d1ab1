#include "services/offload.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "services/append_files.h"
#include "services/cluster.h"
#include "services/cold_tier.h"
#include "services/offload_attempts.h"
#include "services/offload_copy.h"
#include "services/upkeep.h"
#include "storage/path.h"
#include "table/metadata/cold_name.h"
#include "table/write/compaction.h"
#include "util/text.h"

namespace tarn {
namespace {

using std::chrono::milliseconds;

constexpr const char* kPathOption = "tarn.offload.path";
constexpr const char* kAfterOption = "tarn.offload.after";
constexpr std::string_view kCompactFirst = "compact";

// How long a bucket must be idle where the table does not say. Were it 0, every trickle of writes
// would bring the cold files back to be rewritten.
constexpr milliseconds kDefaultIdleTime = std::chrono::hours(1);
// The most that one task copies, and so the most that a conflict wastes.
constexpr int64_t kMostTaskBytes = int64_t{1} << 30;

bool HasColdTier(const Options& options) {
  return options.Has(kPathOption) && !options.Text(kPathOption).empty();
}

bool IsPending(std::span<const PendingPlan> pending, std::string_view attempt) {
  return std::ranges::find(pending, attempt, &PendingPlan::id) != pending.end();
}

// Whether `wait` has passed since the files were written. If not, notes when it will have.
bool HasWaited(const TableView& view, const BucketId& bucket, std::span<const FilePtr> files,
               milliseconds wait, int64_t now_ms, Verdict& verdict) {
  if (wait.count() == 0) return true;
  // If storage cannot say, the next round asks again.
  const int64_t due_ms = DueAfterWrite(view, bucket, files, wait, now_ms).ValueOr(now_ms + 1);
  if (due_ms > now_ms) verdict.DueAt(due_ms);
  return due_ms <= now_ms;
}

class OffloadStrategy final : public Strategy {
 public:
  OffloadStrategy(const TableView& view, OffloadScope scope, ColdTier tier, std::string cold_root)
      : Strategy(view),
        scope_(scope),
        tier_(std::move(tier)),
        cold_root_(std::move(cold_root)),
        after_(view.options().Duration(kAfterOption)),
        idle_time_(view.options().Has(kAfterOption) ? after_ : kDefaultIdleTime) {}

  std::string Fingerprint() const override {
    return FingerprintOf(view().options(), {kPathOption, kAfterOption, "clustering.columns"}) +
           Format("top level {}", view().layout->top_level);
  }

  Result<Verdict> Examine(std::span<const Bucket> partition, int64_t now_ms) const override {
    Verdict verdict;
    for (const Bucket& whole : partition) {
      const Bucket bucket = VisiblePart(*view().layout, whole);  // Only a lift takes the rest.
      if (bucket.files.empty()) continue;
      if (NeedsCompaction(bucket) &&
          HasWaited(view(), bucket.id, bucket.files, idle_time_, now_ms, verdict)) {
        verdict.work.push_back({.buckets = {bucket},
                                .detail = std::string(kCompactFirst),
                                .files = std::ssize(bucket.files),
                                .bytes = TotalBytes(bucket.files),
                                .reason = "compact an idle bucket and move it to the cold tier"});
      } else {
        PlanMoves(bucket, now_ms, verdict);
      }
    }
    return verdict;
  }

  Status Begin(const Attempt& attempt) const override {
    // During an outage this fails once, where every task would fail after doing its work.
    ARROW_RETURN_NOT_OK(view().store->storage().List(cold_root_ + '/' + attempt.id));
    return tier_.Note(cold_root_);
  }

  Result<Changes> Execute(const Attempt& attempt, const Work& work) const override {
    const Bucket& bucket = work.buckets.front();
    Changes compaction;
    if (work.detail == kCompactFirst) {
      const std::vector<SortedRun> runs = SortedRuns(bucket.files);
      CompactionChoice choice = ChooseNewest(*view().layout, runs, runs.size());
      choice.rewrite_all = !bucket.deletion_indexes.empty();
      ARROW_ASSIGN_OR_RAISE(compaction, Compact(view(), bucket, choice));
    }
    return CopyToColdTier(view(), attempt, cold_root_, bucket, std::move(compaction));
  }

  bool IsLight(const Work& work) const override {
    return !IsLocal(cold_root_) && work.bytes <= kSmallCopyBytes;
  }

  // Vectors are moved here and not in Execute(), since on a busy table they would have changed by
  // the end of every upload.
  Status Commit(const Attempt& attempt, const Changes& changes) const override {
    constexpr int kMostTries = 4;
    for (int tries = 1;; ++tries) {
      ARROW_ASSIGN_OR_RAISE(const Changes vectors, RetryPastExpiry(*view().store, [&] {
                              return MoveDeletionVectors(view(), changes);
                            }));
      Changes all = changes;
      all.Append(vectors);
      const Status status = tarn::Commit(view(), all, CommitRequestFor(view(), attempt)).status();
      if (!Is(status, ErrorKind::kConflict)) return status;
      Discard(view(), vectors);
      if (vectors.indexes.empty() || tries == kMostTries) return status;
    }
  }

  Status End(const Attempt& attempt) const override {
    ARROW_ASSIGN_OR_RAISE(const auto records, ReadAttemptRecords(view().store->storage(),
                                                                 view().store->root(), attempt.id));
    return EndAttempts(view(), records).status();
  }

 private:
  bool IsCompacted(const DataFileMeta& file) const {
    const Layout& layout = *view().layout;
    return layout.keyed() ? file.level >= layout.top_level : file.source == FileSource::kCompact;
  }

  bool NeedsCompaction(const Bucket& bucket) const {
    return scope_ == OffloadScope::kAll && view().layout->keyed() &&
           !std::ranges::all_of(bucket.files,
                                [&](const FilePtr& file) { return IsCompacted(*file); });
  }

  void PlanMoves(const Bucket& bucket, int64_t now_ms, Verdict& verdict) const {
    // In an append table, a file that nothing has merged in all that time is as good as compacted.
    const bool takes_any = scope_ == OffloadScope::kAll && !view().layout->keyed();
    const bool clustered = IsClustered(*view().layout);
    Work* work = nullptr;
    for (const FilePtr& file : bucket.files) {
      // Clustering leaves cold files alone, so it must come first.
      if (clustered && file->level == 0 && CanRewrite(bucket, *file)) continue;
      const bool compacted = IsCompacted(*file);
      if (IsCold(*file) || (!compacted && !takes_any) ||
          !HasWaited(view(), bucket.id, {&file, 1}, compacted ? after_ : idle_time_, now_ms,
                     verdict)) {
        continue;
      }
      if (work == nullptr || work->bytes >= kMostTaskBytes) {
        work = &verdict.work.emplace_back();
        work->buckets = {{.id = bucket.id, .total_buckets = bucket.total_buckets}};
        work->reason = "move to the cold tier";
      }
      work->buckets.front().files.push_back(file);
      ++work->files;
      work->bytes += file->size;
    }
  }

  const OffloadScope scope_;
  const ColdTier tier_;
  const std::string cold_root_;
  const milliseconds after_;
  const milliseconds idle_time_;
};

}  // namespace

Result<std::unique_ptr<Strategy>> MakeOffloadStrategy(const TableView& view, OffloadScope scope) {
  if (!HasColdTier(view.options())) return nullptr;
  ARROW_ASSIGN_OR_RAISE(ColdTier tier, ColdTier::Load(view.store->storage(), view.store->root()));
  ARROW_ASSIGN_OR_RAISE(std::string root, tier.RootUnder(view.options().Text(kPathOption)));
  return std::make_unique<OffloadStrategy>(view, scope, std::move(tier), std::move(root));
}

Status CleanOffloadAttempts(const TableView& view, std::span<const PendingPlan> pending,
                            bool dry_run, ServiceReport& report) {
  ARROW_ASSIGN_OR_RAISE(auto records,
                        ReadAttemptRecords(view.store->storage(), view.store->root(), ""));
  // A writer's attempt has no plan, and nor has one that began just now. Ending one does no harm,
  // but wastes its work.
  const milliseconds respite = std::min<milliseconds>(
      std::chrono::minutes(5), view.options().Duration("tarn.orphans.grace"));
  const int64_t now_ms = view.runtime().clock->NowMs();
  std::erase_if(records, [&](const AttemptRecord& record) {
    return IsPending(pending, record.attempt.id) || TimeAfter(record.modified_ms, respite) > now_ms;
  });
  if (records.empty()) return Status::OK();
  report.explanation.push_back(
      Format("settle {} of offloads that died", Counted(std::ssize(records), "task")));
  if (dry_run) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const int64_t deleted, EndAttempts(view, records));
  report.orphans_deleted += deleted;
  return Status::OK();
}

Result<std::vector<std::string>> ColdRootsOf(const TableView& view) {
  ARROW_ASSIGN_OR_RAISE(const ColdTier tier,
                        ColdTier::Load(view.store->storage(), view.store->root()));
  std::set<std::string> roots = tier.noted_roots();
  if (HasColdTier(view.options())) {
    ARROW_ASSIGN_OR_RAISE(std::string root, tier.RootUnder(view.options().Text(kPathOption)));
    roots.insert(std::move(root));
  }
  return std::vector(roots.begin(), roots.end());
}

Result<int64_t> DeleteColdOrphans(const TableView& view, int64_t scanned,
                                  std::span<const PendingPlan> pending,
                                  std::vector<std::string> paths) {
  std::erase_if(paths, [&](const std::string& path) {
    return IsPending(pending, AttemptOf(BaseName(path)));
  });
  return AbandonAndDelete(view, scanned, std::move(paths));
}

}  // namespace tarn
