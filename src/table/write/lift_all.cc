#include "table/write/lift_all.h"

#include <algorithm>
#include <optional>
#include <set>

#include "table/metadata/lineage.h"
#include "table/read/scan.h"
#include "table/write/compaction.h"
#include "table/write/routing.h"
#include "util/parallel.h"

namespace tarn {
namespace {

// The partitions written since the last lift; nothing if history does not reach back to it.
Result<std::optional<std::set<std::string>>> WrittenSinceLift(const TableView& view,
                                                              SnapshotPtr snapshot) {
  constexpr int kMostSnapshots = 1000;
  std::set<std::string> partitions;
  if (view.layout->partition_key.empty()) return std::set{NoPartition()};
  int64_t lifted = 0;
  for (int read = 0; snapshot && read < kMostSnapshots; ++read) {
    lifted = std::max(lifted, LiftedThrough(*snapshot).value_or(0));
    if (snapshot->id <= lifted) return partitions;
    if (snapshot->kind == CommitKind::kOverwrite) break;  // It may have swapped the base.
    const auto delta = view.store->manifests().ReadEntries(snapshot->delta);
    if (Is(delta.status(), ErrorKind::kNotFound)) break;
    ARROW_RETURN_NOT_OK(delta);
    for (const ManifestEntry& entry : *delta) {
      if (entry.kind == EntryKind::kAdd && entry.file->level == 0) {
        partitions.insert(entry.bucket.partition);
      }
    }
    if (snapshot->id == lifted + 1) return partitions;
    ARROW_ASSIGN_OR_RAISE(snapshot, view.store->history().Find(snapshot->id - 1));
  }
  return std::nullopt;
}

Status LiftBuckets(const TableView& view, std::vector<Bucket> buckets, Changes& changes) {
  // Rows in a negative bucket wait for another engine to choose theirs.
  std::erase_if(buckets, [](const Bucket& bucket) {
    return bucket.id.bucket < 0 || bucket.files.front()->level > 0;
  });
  Mutex mutex;
  return ParallelFor(*view.runtime().executor, buckets.size(), [&](size_t i) -> Status {
    const CompactionChoice choice = ChooseNewest(*view.layout, SortedRuns(buckets[i].files), 1);
    ARROW_ASSIGN_OR_RAISE(Changes lifted, Compact(view, buckets[i], choice));
    const MutexLock lock(mutex);
    changes.Append(std::move(lifted));
    return Status::OK();
  });
}

Status LiftEveryBucket(const TableView& view, const SnapshotPtr& snapshot, Changes& changes) {
  const auto lift = [&](std::vector<Bucket> buckets) {
    return LiftBuckets(view, std::move(buckets), changes);
  };
  ARROW_ASSIGN_OR_RAISE(const auto written, WrittenSinceLift(view, snapshot));
  if (!written) return VisitBuckets(view, snapshot, {}, lift);
  ARROW_ASSIGN_OR_RAISE(auto buckets,
                        LoadBuckets(view, snapshot, std::vector(written->begin(), written->end())));
  return lift(std::move(buckets));
}

}  // namespace

Result<int64_t> LiftLevel0(const TableView& view, int64_t through) {
  CommitRace race(view, CommitKind::kCompact);
  while (true) {
    race.AwaitTurn();
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, race.Head());
    if (IdOf(snapshot) < through) {
      ARROW_ASSIGN_OR_RAISE(snapshot, view.store->history().Latest());
    }
    if (!snapshot || LiftedThrough(*snapshot) >= through) return IdOf(snapshot);
    Changes changes;
    Result<SnapshotPtr> lifted = snapshot;
    const Status planned = BlameExpiry(view, snapshot, LiftEveryBucket(view, snapshot, changes));
    if (!planned.ok()) {
      lifted = planned;
    } else if (!changes.empty()) {
      lifted = Commit(view, changes,
                      {.kind = CommitKind::kCompact,
                       .properties = {LiftedThroughProperty(snapshot->id)},
                       .began_at = snapshot->id},
                      race);
    }
    if (lifted.ok()) return IdOf(*lifted);
    const Status& failure = lifted.status();
    if (!Is(failure, ErrorKind::kOutcomeUnknown)) race.DeleteLater(std::move(changes.created));
    if (!IsLostRace(failure)) return failure;
    ARROW_RETURN_NOT_OK(race.Lose(failure));
  }
}

}  // namespace tarn
