#include "services/planner.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "services/claims.h"
#include "services/service_position.h"
#include "services/upkeep.h"
#include "storage/path.h"
#include "table/metadata/manifest_order.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn {
namespace {

using PartitionSet = absl::flat_hash_set<std::string>;

constexpr size_t kPartitionsPerLoad = 1024;

// A fold goes this far beyond what must be folded, so that most expiries need none.
constexpr int64_t kFoldAhead = 64;

Status ExamineBuckets(const Strategy& strategy, std::span<const Bucket> buckets,
                      const VerdictVisitor& visit) {
  const int64_t now_ms = strategy.view().runtime().clock->NowMs();
  while (!buckets.empty()) {
    const std::string& partition = buckets.front().id.partition;
    size_t count = 1;
    while (count < buckets.size() && buckets[count].id.partition == partition) ++count;
    ARROW_ASSIGN_OR_RAISE(Verdict verdict, strategy.Examine(buckets.first(count), now_ms));
    ARROW_RETURN_NOT_OK(visit(partition, std::move(verdict)));
    buckets = buckets.subspan(count);
  }
  return Status::OK();
}

// The partitions touched after `position`, up to `last`. kExpired says why they cannot be known.
Result<PartitionSet> TouchedSince(TableStore& store, const ServicePosition& position,
                                  const SnapshotPtr& last) {
  const auto find = [&](int64_t id) -> Result<SnapshotPtr> {
    if (id == IdOf(last)) return last;
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, store.history().Find(id));
    if (snapshot) return snapshot;
    return Expired("snapshot {} expired before the planner read it", id);
  };
  const int64_t start = position.snapshot_id();
  SnapshotPtr before;
  if (start > 0 && start <= IdOf(last)) {
    ARROW_ASSIGN_OR_RAISE(before, find(start));
  }
  if (start > 0 && (!before || !position.IsAt(*before))) {
    return Expired("the table was rolled back past the last plan, at snapshot {}", start);
  }

  PartitionSet touched;
  for (int64_t id = start + 1; id <= IdOf(last); ++id) {
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, find(id));
    bool touches_any = false;
    const Status read = AddTouchedPartitions(store, *snapshot, [&](const std::string& partition) {
      touched.insert(partition);
      touches_any = true;
    });
    if (Is(read, ErrorKind::kNotFound)) {  // Java's expiry deletes the snapshot's own file last.
      return Expired("snapshot {} expired before the planner read it", id);
    }
    ARROW_RETURN_NOT_OK(read);
    if (MayHideChanges(*snapshot, before ? before->total_records : 0, !touches_any)) {
      return Expired("snapshot {} may have replaced files without listing them", id);
    }
    before = std::move(snapshot);
  }
  return touched;
}

// One look at the table.
class TaskChooser {
 public:
  TaskChooser(const Strategy& strategy, std::string_view position, const PlanOptions& options)
      : strategy_(strategy),
        store_(*strategy.view().store),
        options_(options),
        position_(store_, position) {}

  Result<std::vector<Choice>> Run(ServiceReport& report) {
    // In this order, so that another maintainer's position is never ahead of the snapshot.
    const Status loaded = position_.Load();
    ARROW_ASSIGN_OR_RAISE(latest_, store_.history().Latest());
    ARROW_ASSIGN_OR_RAISE(claims_, Claims::Load(store_, /*prune=*/!options_.dry_run));
    if (!options_.dry_run) StoreManifestIndexes(store_, latest_);

    const auto note = [&](const std::string& partition, const Verdict& verdict) {
      Note(partition, verdict);
      if (report.full) ++report.partitions_examined;
      return Status::OK();
    };
    Result<std::vector<std::string>> candidates = Candidates(loaded, report.reason);
    report.full = Is(candidates.status(), ErrorKind::kExpired);
    report.partitions_examined = 0;
    if (report.full) {
      report.reason = candidates.status().message();
      position_.Restart(strategy_.Fingerprint());
      ARROW_RETURN_NOT_OK(ExamineAll(strategy_, latest_, note));
    } else {
      ARROW_RETURN_NOT_OK(candidates);
      for (const std::string& partition : *candidates) position_.Forget(partition);
      report.partitions_examined = std::ssize(*candidates);
      ARROW_RETURN_NOT_OK(Examine(strategy_, latest_, *candidates, note));
    }

    position_.MoveTo(latest_);
    if (!options_.dry_run) {
      ARROW_RETURN_NOT_OK(position_.Save());
      StoreManifestIndexes(store_, latest_);  // Replaces any that turned out to be damaged.
    }
    ARROW_RETURN_NOT_OK(SortChoices());
    return CutToBudget(report);
  }

 private:
  // kExpired, with the reason, where only a full scan will do.
  Result<std::vector<std::string>> Candidates(const Status& loaded, std::string& reason) {
    if (options_.full) return Expired("a full scan was asked for");
    if (Is(loaded, ErrorKind::kNotFound)) return Expired("there is no record of an earlier plan");
    if (!loaded.ok()) return Expired("the last plan's record is unreadable: {}", loaded.message());
    if (position_.fingerprint() != strategy_.Fingerprint()) {
      return Expired("the service's options changed since the last plan");
    }
    ARROW_ASSIGN_OR_RAISE(PartitionSet partitions, TouchedSince(store_, position_, latest_));
    const auto due = position_.TakeDue(store_.runtime().clock->NowMs());
    if (!due.ok()) return Expired("the last plan's leftovers are lost: {}", due.status().message());

    const size_t changed = partitions.size();
    partitions.insert(due->begin(), due->end());
    reason = Format("{} changed since snapshot {}, {} left over",
                    Counted(static_cast<int64_t>(changed), "partition"), position_.snapshot_id(),
                    partitions.size() - changed);
    std::vector<std::string> sorted(partitions.begin(), partitions.end());
    std::ranges::sort(sorted);
    return sorted;
  }

  void Note(const std::string& partition, const Verdict& verdict) {
    if (verdict.due_ms) position_.Leave(partition, *verdict.due_ms);
    if (!verdict.work.empty()) position_.Leave(partition, 0);
    for (const Work& work : verdict.work) {
      if (claims_.Holds(work)) {
        held_.insert(partition);
      } else {
        choices_.push_back(Choice::Of(work));
      }
    }
  }

  Status SortChoices() {
    const Layout& layout = *strategy_.view().layout;
    const std::vector<Type> types = layout.TypesOf(layout.partition_key);
    std::vector<std::string> keys;
    for (const Choice& choice : choices_) {
      ARROW_ASSIGN_OR_RAISE(keys.emplace_back(), PartitionOrderKey(types, choice.bucket.partition));
    }
    order_.resize(choices_.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater<>(),
                             [&](size_t i) { return std::tie(choices_[i].priority, keys[i]); });
    return Status::OK();
  }

  std::vector<Choice> CutToBudget(ServiceReport& report) {
    std::vector<Choice> chosen;
    absl::flat_hash_set<std::string_view> planned;
    PartitionSet deferred = held_;
    int64_t bytes = 0;
    for (const size_t i : order_) {
      const Choice& choice = choices_[i];
      if (!chosen.empty() && choice.bytes > options_.budget_bytes.value_or(INT64_MAX) - bytes) {
        deferred.insert(choice.bucket.partition);
        continue;
      }
      bytes += choice.bytes;
      planned.insert(choice.bucket.partition);
      chosen.push_back(choice);
    }
    report.partitions_planned = std::ssize(planned);
    report.partitions_deferred = std::ssize(deferred);
    if (!held_.empty()) {
      report.explanation.push_back(
          Format("leave {} to pending plans", Counted(std::ssize(held_), "partition")));
    }
    if (const int64_t cut = std::ssize(choices_) - std::ssize(chosen); cut > 0) {
      report.explanation.push_back(Format("carry over {} beyond the budget", Counted(cut, "task")));
    }
    return chosen;
  }

  const Strategy& strategy_;
  TableStore& store_;
  const PlanOptions options_;
  ServicePosition position_;
  SnapshotPtr latest_;
  Claims claims_;
  std::vector<Choice> choices_;
  std::vector<size_t> order_;  // Of the above, best first.
  PartitionSet held_;
};

Status Fold(TableStore& store, std::string_view name, int64_t earliest_kept, int64_t latest) {
  ServicePosition position(store, name);
  if (!position.Load().ok() || position.snapshot_id() >= earliest_kept) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr last,
                        store.history().Get(std::min(latest, earliest_kept + kFoldAhead)));
  ARROW_ASSIGN_OR_RAISE(const PartitionSet touched, TouchedSince(store, position, last));
  for (const std::string& partition : touched) position.Leave(partition, 0);
  position.MoveTo(last);
  return position.Save();
}

}  // namespace

Status AddTouchedPartitions(TableStore& store, const Snapshot& snapshot,
                            const std::function<void(const std::string&)>& add) {
  ARROW_ASSIGN_OR_RAISE(const auto manifests, store.manifests().ReadList(snapshot.delta));
  for (const ManifestMeta& manifest : manifests) {
    ARROW_RETURN_NOT_OK(store.manifests().VisitEntries(manifest, [&](const ManifestEntry& entry) {
      add(entry.bucket.partition);
      return Status::OK();
    }));
  }
  return Status::OK();
}

Status Examine(const Strategy& strategy, const SnapshotPtr& snapshot,
               std::span<const std::string> partitions, const VerdictVisitor& visit) {
  while (snapshot && !partitions.empty()) {
    const auto some = partitions.first(std::min(partitions.size(), kPartitionsPerLoad));
    ARROW_ASSIGN_OR_RAISE(const auto buckets, LoadBuckets(strategy.view(), snapshot, some));
    ARROW_RETURN_NOT_OK(ExamineBuckets(strategy, buckets, visit));
    partitions = partitions.subspan(some.size());
  }
  return Status::OK();
}

Status ExamineAll(const Strategy& strategy, const SnapshotPtr& snapshot,
                  const VerdictVisitor& visit) {
  if (!snapshot) return Status::OK();
  return VisitBuckets(strategy.view(), snapshot, nullptr, [&](const std::vector<Bucket>& buckets) {
    return ExamineBuckets(strategy, buckets, visit);
  });
}

Result<std::vector<Choice>> ChooseTasks(const Strategy& strategy, std::string_view position,
                                        const PlanOptions& options, ServiceReport& report) {
  return RetryPastExpiry(*strategy.view().store,
                         [&] { return TaskChooser(strategy, position, options).Run(report); });
}

Status FoldIntoLeftovers(TableStore& store, int64_t earliest_kept, int64_t latest) {
  ARROW_ASSIGN_OR_RAISE(const auto files, store.storage().List(ServicePosition::Directory(store)));
  for (const std::string_view name : PositionNames()) {
    const auto is_its = [&](const FileInfo& file) { return BaseName(file.path) == name; };
    if (std::ranges::none_of(files, is_its)) continue;
    const Status folded = Fold(store, name, earliest_kept, latest);
    if (!Is(folded, ErrorKind::kExpired)) ARROW_RETURN_NOT_OK(folded);  // Else it will scan.
  }
  return Status::OK();
}

}  // namespace tarn
