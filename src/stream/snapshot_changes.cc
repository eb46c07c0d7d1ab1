#include "stream/snapshot_changes.h"

#include <absl/container/flat_hash_set.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <iterator>
#include <set>

#include "format/index_file.h"
#include "stream/moved_rows.h"
#include "table/merge/versions.h"
#include "table/metadata/lineage.h"
#include "table/read/bucket_reader.h"
#include "table/read/diff.h"
#include "table/read/rewritten_rows.h"
#include "table/read/scan.h"
#include "table/read/sections.h"

namespace tarn {
namespace {

using Buckets = std::vector<Bucket>;

BatchStream WithKind(BatchStream rows, RowKind kind) {
  return MapStream(std::move(rows), [kind](const BatchPtr& batch) {
    return batch->AddColumn(batch->num_columns(), KindField().name,
                            KindArray(std::vector(batch->num_rows(), kind)));
  });
}

// The rows of some buckets of one partition, in key order.
Result<BatchStream> MergeBuckets(const TableView& view, const Buckets& buckets) {
  ARROW_ASSIGN_OR_RAISE(const Merger merger, Merger::Make(view.layout, view.layout->all_columns));
  std::vector<SortedInput> inputs(buckets.size());
  for (size_t i = 0; i < buckets.size(); ++i) {
    ARROW_ASSIGN_OR_RAISE(BatchStream rows,
                          MergeBucket(view, buckets[i], merger, Merger::Retractions::kDrop));
    if (buckets.size() == 1) return rows;
    inputs[i] = {std::move(rows)};
  }
  return MapGroups(
      MergeRuns(std::move(inputs), view.layout->sort_key),
      [](const VersionGroups& groups) { return GatherRows(groups.sources, groups.versions); });
}

// Each key's newest version in `added`, which is then its row or its deletion.
Result<BatchStream> NewestVersions(const TableView& view, const Bucket& added) {
  ARROW_ASSIGN_OR_RAISE(const Merger merger, Merger::Make(view.layout, view.layout->all_columns));
  ARROW_ASSIGN_OR_RAISE(BatchStream versions,
                        MergeBucket(view, added, merger, Merger::Retractions::kKeep));
  return MapStream(std::move(versions), [](const BatchPtr& batch) {
    std::vector<RowKind> kinds(batch->num_rows());
    std::ranges::replace_copy(KindsOf(*batch), kinds.begin(), RowKind::kUpdateBefore,
                              RowKind::kDelete);
    return WithKinds(batch, std::move(kinds));
  });
}

// `bucket` without the files that `other` has.
Bucket FilesOnlyIn(Bucket bucket, const Bucket& other) {
  absl::flat_hash_set<std::string_view> names;
  for (const FilePtr& file : other.files) names.insert(file->name);
  std::erase_if(bucket.files, [&](const FilePtr& file) { return names.contains(file->name); });
  return bucket;
}

// The live rows of an append table's bucket that `other` does not have live.
Result<BatchStream> RowsOnlyIn(const TableView& view, const Bucket& side, const Bucket& other) {
  ARROW_ASSIGN_OR_RAISE(OwnRows own, OwnRowsOf(view, side, other));
  const size_t count = own.files.size();
  return ConcatStreams(
      count, [scan = FileScan{view, side.id, std::move(own.skipped), view.layout->all_columns},
              files = std::move(own.files)](size_t i) { return scan.Read(files[i], {}); });
}

class ChangePlanner {
 public:
  ChangePlanner(const HistoryStep& step, ChangeMode mode)
      : step_(step),
        view_(step.view),
        layout_(*step.view.layout),
        snapshot_(*step.snapshot),
        diff_{.with_old_rows = mode != ChangeMode::kUpserts},
        lowest_level_(mode == ChangeMode::kChangelog ? layout_.published_level() : 0) {}

  Result<ChangeParts> Plan() {
    if (RowsUnchangedSince(snapshot_)) return parts_;
    const bool rewrite =
        snapshot_.kind == CommitKind::kCompact && !MayChangeRows(layout_, snapshot_);
    if (snapshot_.kind == CommitKind::kAnalyze || (rewrite && !layout_.hides_level0)) return parts_;
    ARROW_ASSIGN_OR_RAISE(delta_, view_.store->manifests().ReadEntries(snapshot_.delta));
    if (rewrite) {
      KeepBucketsWithLifts();
      if (delta_.empty()) return parts_;
    } else if (snapshot_.kind == CommitKind::kAppend && OnlyAddsFiles()) {
      ARROW_RETURN_NOT_OK(PlanAppend());
      return std::move(parts_);
    } else {
      ARROW_RETURN_NOT_OK(step_.NeedPrevious());
      ARROW_RETURN_NOT_OK(NoteChangesOutsideDelta());
    }
    ARROW_RETURN_NOT_OK(step_.NeedPrevious());
    ARROW_ASSIGN_OR_RAISE(const Buckets before, Load(step_.previous));
    ARROW_ASSIGN_OR_RAISE(const Buckets after, Load(step_.snapshot));
    ComparePartitions(before, after);
    return std::move(parts_);
  }

 private:
  bool OnlyAddsFiles() const {
    const bool same_vectors = !layout_.deletion_vectors || !step_.previous ||
                              step_.previous->index_manifest == snapshot_.index_manifest;
    return (layout_.keyed() || same_vectors) && std::ranges::all_of(delta_, [](const auto& entry) {
             return entry.kind == EntryKind::kAdd;
           });
  }

  // Where level 0 is hidden, a compaction shows new rows only by taking files from it.
  void KeepBucketsWithLifts() {
    std::erase_if(delta_, [](const ManifestEntry& entry) { return entry.file->level > 0; });
    for (const ManifestEntry& entry : delta_) lifted_[entry.bucket].push_back(entry.file);
  }

  // Deletion vectors change without an entry, and other engines can swap a snapshot's whole base.
  Status NoteChangesOutsideDelta() {
    if (!step_.previous) return Status::OK();
    const Snapshot& previous = *step_.previous;
    everywhere_ = MayHideChanges(snapshot_, previous.total_records, delta_.empty());
    if (!layout_.deletion_vectors || previous.index_manifest == snapshot_.index_manifest) {
      return Status::OK();
    }
    std::set<std::pair<std::string, std::string>> on_one_side;
    for (const Snapshot* side : {&previous, &snapshot_}) {
      ARROW_ASSIGN_OR_RAISE(const auto files, view_.store->manifests().IndexFiles(*side));
      for (const IndexFilePtr& file : *files) {
        const auto [place, is_new] = on_one_side.emplace(file->bucket.partition, file->name);
        if (!is_new) on_one_side.erase(place);
      }
    }
    for (const auto& [partition, name] : on_one_side) partitions_.insert(partition);
    return Status::OK();
  }

  // What a scan of the snapshot sees in the partitions that may have changed, sorted by id.
  Result<Buckets> Load(const SnapshotPtr& snapshot) {
    Buckets buckets;
    if (everywhere_) {
      ARROW_RETURN_NOT_OK(VisitBuckets(view_, snapshot, {}, [&](Buckets some) {
        std::ranges::move(some, std::back_inserter(buckets));
        return Status::OK();
      }));
      std::ranges::sort(buckets, {}, &Bucket::id);
    } else {
      for (const ManifestEntry& entry : delta_) partitions_.insert(entry.bucket.partition);
      const std::vector<std::string> partitions(partitions_.begin(), partitions_.end());
      ARROW_ASSIGN_OR_RAISE(buckets, LoadBuckets(view_, snapshot, partitions));
    }
    for (Bucket& bucket : buckets) {
      bucket = VisiblePart(layout_, std::move(bucket));
      std::erase_if(bucket.files, [&](const FilePtr& file) { return file->level < lowest_level_; });
    }
    std::erase_if(buckets, [&](const Bucket& bucket) {
      return bucket.files.empty() || (!lifted_.empty() && !lifted_.contains(bucket.id));
    });
    return buckets;
  }

  // The state before an append is its own without the new files, so its predecessor may be gone.
  Status PlanAppend() {
    if (layout_.hides_level0) {
      std::erase_if(delta_, [](const ManifestEntry& entry) { return entry.file->level == 0; });
    }
    if (delta_.empty()) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const Buckets all_added, GroupIntoBuckets(layout_, delta_));
    if (!layout_.keyed()) {
      for (const Bucket& added : all_added) AddBucketRows(view_, added, RowKind::kInsert, parts_);
      return Status::OK();
    }
    ARROW_ASSIGN_OR_RAISE(const Buckets buckets, Load(step_.snapshot));
    for (const Bucket& added : all_added) {
      const Bucket* after = FindBucket(buckets, added.id);
      if (after == nullptr) {
        return Corrupt("{}: it lacks files that its own delta adds",
                       kSnapshotFiles.Path(view_.store->root(), snapshot_.id));
      }
      const Bucket before = FilesOnlyIn(*after, added);
      if (!diff_.with_old_rows && Supersedes(added, before)) {
        parts_.emplace_back([view = view_, added] { return NewestVersions(view, added); });
      } else {
        CompareBuckets(before, *after);
      }
    }
    return Status::OK();
  }

  // Tarn's commits always have higher sequence numbers than their buckets; other writers' may not.
  bool Supersedes(const Bucket& added, const Bucket& before) const {
    int64_t lowest = INT64_MAX;
    for (const FilePtr& file : added.files) lowest = std::min(lowest, file->min_sequence);
    return layout_.newest_version_wins && std::ranges::all_of(before.files, [&](const auto& file) {
             return file->max_sequence < lowest;
           });
  }

  void ComparePartitions(const Buckets& before, const Buckets& after) {
    std::map<std::string_view, std::pair<Buckets, Buckets>> partitions;
    for (const Bucket& bucket : before) partitions[bucket.id.partition].first.push_back(bucket);
    for (const Bucket& bucket : after) partitions[bucket.id.partition].second.push_back(bucket);
    for (const auto& [partition, sides] : partitions) {
      const auto& [old_side, new_side] = sides;
      if (KeysMayHaveMoved(old_side, new_side)) {
        CompareAcrossBuckets(old_side, new_side);
        continue;
      }
      for (const Bucket& bucket : old_side) {
        if (FindBucket(new_side, bucket.id) == nullptr) CompareBuckets(bucket, {.id = bucket.id});
      }
      for (const Bucket& bucket : new_side) {
        const Bucket* old = FindBucket(old_side, bucket.id);
        CompareBuckets(old != nullptr ? *old : Bucket{.id = bucket.id}, bucket);
      }
    }
  }

  bool KeysMayHaveMoved(const Buckets& before, const Buckets& after) const {
    return layout_.keyed() && snapshot_.kind == CommitKind::kOverwrite && !before.empty() &&
           !after.empty() &&
           (before[0].total_buckets != after[0].total_buckets || layout_.dynamic_buckets());
  }

  void CompareAcrossBuckets(const Buckets& before, const Buckets& after) {
    parts_.emplace_back([view = view_, before, after, diff = diff_]() -> Result<BatchStream> {
      ARROW_ASSIGN_OR_RAISE(BatchStream old_rows, MergeBuckets(view, before));
      ARROW_ASSIGN_OR_RAISE(BatchStream new_rows, MergeBuckets(view, after));
      return DiffStreams(view.layout, view.layout->all_columns, std::move(old_rows),
                         std::move(new_rows), diff);
    });
  }

  void CompareBuckets(const Bucket& before, const Bucket& after) {
    if (before.files.empty()) {
      AddBucketRows(view_, after, RowKind::kInsert, parts_);
    } else if (after.files.empty()) {
      AddBucketRows(view_, before, RowKind::kDelete, parts_);
    } else if (layout_.keyed()) {
      const auto found = lifted_.find(after.id);
      parts_.emplace_back(
          [view = view_, before, after, diff = diff_,
           written = found != lifted_.end() ? found->second : std::vector<FilePtr>()] {
            return DiffBuckets(view, before, after, diff, written);
          });
    } else if (snapshot_.properties.contains(kRewriteProperty)) {
      AddRewrittenRows(before, after);
    } else {
      AddRowsOnlyIn(before, after, RowKind::kDelete);
      AddRowsOnlyIn(after, before, RowKind::kInsert);
    }
  }

  void AddRewrittenRows(const Bucket& before, const Bucket& after) {
    const bool in_place = snapshot_.properties.at(kRewriteProperty) == kRewriteUpdates;
    parts_.emplace_back([view = view_, before, after, in_place]() -> Result<BatchStream> {
      ARROW_ASSIGN_OR_RAISE(BatchStream old_rows, RowsOnlyIn(view, before, after));
      ARROW_ASSIGN_OR_RAISE(BatchStream new_rows, RowsOnlyIn(view, after, before));
      return DiffRewrittenRows(std::move(old_rows), std::move(new_rows), in_place);
    });
  }

  void AddRowsOnlyIn(const Bucket& side, const Bucket& other, RowKind kind) {
    parts_.emplace_back([view = view_, side, other, kind]() -> Result<BatchStream> {
      ARROW_ASSIGN_OR_RAISE(BatchStream rows, RowsOnlyIn(view, side, other));
      return WithKind(std::move(rows), kind);
    });
  }

  const HistoryStep& step_;
  const TableView& view_;
  const Layout& layout_;
  const Snapshot& snapshot_;
  const DiffOptions diff_;
  const int32_t lowest_level_;  // The reader has not been given the rows below it.
  std::vector<ManifestEntry> delta_;
  std::set<std::string> partitions_;
  bool everywhere_ = false;
  std::map<BucketId, std::vector<FilePtr>> lifted_;  // If any, only their keys have changed.
  ChangeParts parts_;
};

}  // namespace

Status HistoryStep::NeedPrevious() const {
  if (previous || snapshot->id == 1) return Status::OK();
  return Expired(
      "the rows that snapshot {} replaced have expired: the oldest available changes are those of "
      "snapshot {}",
      snapshot->id, snapshot->id + 1);
}

Result<ChangeParts> PlanAllRows(const HistoryStep& step, const Filter& scope) {
  constexpr int64_t kPieceBytes = int64_t{32} << 20;
  ARROW_ASSIGN_OR_RAISE(Buckets pieces, PlanScan(step.view, step.snapshot, scope, kPieceBytes));
  return ChangeParts{
      [view = step.view, pieces = std::move(pieces), scope]() -> Result<BatchStream> {
        return WithKind(ReadPieces(view, pieces, view.layout->all_columns, scope, std::nullopt),
                        RowKind::kInsert);
      }};
}

Result<ChangeParts> PlanChanges(const HistoryStep& step, ChangeMode mode) {
  ARROW_ASSIGN_OR_RAISE(ChangeParts parts, ChangePlanner(step, mode).Plan());
  return InOrderOfMoves(step.view, std::move(parts));
}

void AddBucketRows(const TableView& view, Bucket bucket, RowKind kind, ChangeParts& parts) {
  parts.emplace_back([view, bucket = std::move(bucket), kind]() -> Result<BatchStream> {
    ARROW_ASSIGN_OR_RAISE(BatchStream rows, ReadBucket(view, bucket, view.layout->all_columns));
    return WithKind(std::move(rows), kind);
  });
}

}  // namespace tarn
