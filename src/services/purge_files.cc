#include "services/purge_files.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <set>

#include "format/binary_row.h"
#include "format/index_file.h"
#include "services/restate.h"
#include "services/strategy.h"
#include "services/upkeep.h"
#include "table/merge/versions.h"
#include "table/read/bucket_reader.h"
#include "table/read/diff.h"
#include "table/read/sections.h"
#include "table/write/compaction.h"
#include "table/write/file_writer.h"
#include "util/parallel.h"

namespace tarn {
namespace {

using BucketIds = std::set<BucketId>;

// The buckets of one commit are few, so that a lost race wastes little.
std::vector<BucketIds> CutIntoCommits(const std::map<BucketId, int64_t>& bytes_by_bucket) {
  constexpr int64_t kMostBytes = int64_t{256} << 20;
  constexpr size_t kMostBuckets = 1024;
  std::vector<BucketIds> commits;
  int64_t total = 0;
  for (const auto& [id, bytes] : bytes_by_bucket) {
    if (commits.empty() || total + bytes > kMostBytes || commits.back().size() == kMostBuckets) {
      commits.emplace_back();
      total = 0;
    }
    commits.back().insert(id);
    total += bytes;
  }
  return commits;
}

Result<std::vector<Bucket>> LoadChosenBuckets(const PinnedView& head, const BucketIds& ids) {
  std::vector<std::string> partitions;
  for (const BucketId& id : ids) partitions.push_back(id.partition);
  ARROW_ASSIGN_OR_RAISE(auto buckets, LoadBuckets(head.view, head.snapshot, partitions));
  std::erase_if(buckets, [&](const Bucket& bucket) { return !ids.contains(bucket.id); });
  return buckets;
}

// Whether `now` lacks one of the columns or members in `then`.
bool LacksAnyOf(std::span<const Field> now, std::span<const Field> then) {
  for (size_t i = 0; i < then.size(); ++i) {
    // Elements, keys and values have no ids.
    const auto same = then[i].id < 0 ? now.begin() + static_cast<ptrdiff_t>(std::min(i, now.size()))
                                     : std::ranges::find(now, then[i].id, &Field::id);
    if (same == now.end() || LacksAnyOf(same->type.children, then[i].type.children)) return true;
  }
  return false;
}

Result<bool> HoldsDroppedColumns(const TableView& view, const BucketId& /*bucket*/,
                                 const DataFileMeta& file) {
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr written_as, view.store->LayoutOf(file.schema_id));
  return LacksAnyOf(view.layout->schema.fields, written_as->schema.fields);
}

bool HoldsDeadRows(const TableView& view, const Bucket& bucket) {
  return !bucket.deletion_indexes.empty() ||
         (view.layout->keyed() &&
          (SortedRuns(bucket.files).size() > 1 || std::ranges::any_of(bucket.files, MayRetract)));
}

Result<bool> AnyFile(const TableView& view, const Bucket& bucket, FileTest test) {
  for (const FilePtr& file : bucket.files) {
    ARROW_ASSIGN_OR_RAISE(const bool passes, test(view, bucket.id, *file));
    if (passes) return true;
  }
  return false;
}

// File by file, so that the rows keep their order.
Status RewriteAppendBucket(const TableView& view, const Bucket& bucket, FileTest is_outdated,
                           Changes& changes) {
  ARROW_ASSIGN_OR_RAISE(const DeletionVectors vectors, LoadDeletionVectors(view, bucket));
  for (const FilePtr& file : bucket.files) {
    ARROW_ASSIGN_OR_RAISE(const bool outdated, is_outdated(view, bucket.id, *file));
    if (!outdated && DeletedIn(vectors, *file) == nullptr) continue;
    const Bucket one = PartOf(bucket, {file});
    ARROW_ASSIGN_OR_RAISE(BatchStream rows, ReadBucket(view, one, view.layout->all_columns));
    changes.entries.push_back({EntryKind::kDelete, bucket.id, bucket.total_buckets, file});
    ARROW_RETURN_NOT_OK(WriteFiles(view,
                                   {.bucket = bucket.id,
                                    .total_buckets = bucket.total_buckets,
                                    .level = file->level,
                                    .source = FileSource::kCompact,
                                    .min_sequence = file->min_sequence,
                                    .max_sequence = file->max_sequence},
                                   std::move(rows), changes));
  }
  if (view.layout->deletion_vectors) {
    changes.indexes.push_back({bucket.id, kDeletionIndex, bucket.deletion_indexes});
  }
  return Status::OK();
}

Status RewriteKeyedBucket(const TableView& view, const Bucket& bucket, FileTest is_outdated,
                          decltype(CompactionChoice::keep) keep, Changes& changes) {
  const std::vector<SortedRun> runs = SortedRuns(bucket.files);
  if (runs.empty()) return Status::OK();
  CompactionChoice choice = ChooseNewest(*view.layout, runs, runs.size());
  ARROW_ASSIGN_OR_RAISE(choice.rewrite_all, AnyFile(view, bucket, is_outdated));
  choice.keep = std::move(keep);
  return Compact(view, bucket, choice).Value(&changes);
}

Result<bool> DraftRewrite(const PinnedView& head, const BucketIds& ids, FileTest is_outdated,
                          const RowEraser& erase, Changes& changes, CommitRequest& request) {
  const TableView& view = head.view;
  ARROW_ASSIGN_OR_RAISE(const std::vector<Bucket> buckets, LoadChosenBuckets(head, ids));
  std::atomic<bool> has_erased = false;
  decltype(CompactionChoice::keep) keep;
  if (erase) {
    keep = [&](const BatchPtr& rows) -> Result<BatchPtr> {
      ARROW_ASSIGN_OR_RAISE(BatchPtr left, erase(*view.layout, rows));
      if (left != rows) has_erased = true;
      return left;
    };
  }
  Mutex mutex;
  ARROW_RETURN_NOT_OK(ParallelFor(*view.runtime().executor, buckets.size(), [&](size_t i) {
    Changes own;
    // What level 0 hides was written after the purge began.
    Status status = view.layout->keyed()
                        ? RewriteKeyedBucket(view, VisiblePart(*view.layout, buckets[i]),
                                             is_outdated, keep, own)
                        : RewriteAppendBucket(view, buckets[i], is_outdated, own);
    const MutexLock lock(mutex);
    changes.Append(std::move(own));
    return status;
  }));
  if (has_erased) request.properties[kChangesRowsProperty] = "true";
  return !changes.empty();
}

// Those of rows that are dead but still stored count too: their keys must come back to this bucket.
Result<std::vector<int32_t>> StoredHashes(const TableView& view, const Bucket& bucket) {
  const Columns& key = view.layout->bucket_key;
  std::vector<int32_t> hashes;
  for (const FilePtr& file : bucket.files) {
    ARROW_ASSIGN_OR_RAISE(BatchStream rows, (FileScan{view, bucket.id, {}, key}.Read(file, {})));
    ARROW_RETURN_NOT_OK(ForEachBatch(rows, [&](const BatchPtr& batch) {
      hashes.resize(hashes.size() + batch->num_rows());
      HashRows(view.layout->TypesOf(key), ColumnsAt(*batch, PositionsIn(key, key)),
               std::span(hashes).last(batch->num_rows()));
      return Status::OK();
    }));
  }
  std::ranges::sort(hashes);
  hashes.erase(std::ranges::unique(hashes).begin(), hashes.end());
  return hashes;
}

Result<bool> DraftIndexes(const PinnedView& head, const BucketIds& ids, Changes& changes,
                          CommitRequest& request) {
  RequireHead(head.snapshot, request);  // A write of a key whose hash is there changes no index.
  ARROW_ASSIGN_OR_RAISE(const std::vector<Bucket> buckets, LoadChosenBuckets(head, ids));
  ARROW_ASSIGN_OR_RAISE(const auto indexes,
                        head.view.store->manifests().IndexFiles(*head.snapshot));
  IndexFileSet chosen = *indexes;
  std::erase_if(chosen, [&](const IndexFilePtr& index) { return !ids.contains(index->bucket); });
  ARROW_ASSIGN_OR_RAISE(std::vector<IndexChange> removals, IndexChangesBetween(chosen, {}));
  for (IndexChange& change : removals) {
    if (const Bucket* bucket = FindBucket(buckets, change.bucket)) {
      if (change.type != kHashIndex) continue;
      ARROW_ASSIGN_OR_RAISE(const std::vector<int32_t> hashes, StoredHashes(head.view, *bucket));
      if (std::ssize(hashes) == change.before.front()->rows) continue;
      IndexFileMeta meta{.bucket = change.bucket, .type = kHashIndex, .rows = std::ssize(hashes)};
      ARROW_ASSIGN_OR_RAISE(
          change.after.emplace_back(),
          WriteIndexFile(head.view, std::move(meta), EncodeHashIndex(hashes), changes));
    }
    changes.indexes.push_back(std::move(change));
  }
  return !changes.indexes.empty();
}

Status RewriteChosen(const TableView& view, BucketTest needs_merging, FileTest is_outdated,
                     const PurgeOptions& options, const RowEraser& erase, PurgeSummary& summary) {
  std::map<BucketId, int64_t> chosen;
  ARROW_RETURN_NOT_OK(RetryPastExpiry(*view.store, [&]() -> Status {
    chosen.clear();
    summary.input_files = summary.input_bytes = 0;
    ARROW_ASSIGN_OR_RAISE(const PinnedView head, ViewAt(view.store, ""));
    return VisitBuckets(head.view, head.snapshot, {}, [&](const std::vector<Bucket>& buckets) {
      for (const Bucket& bucket : buckets) {
        ARROW_ASSIGN_OR_RAISE(const bool has_outdated, AnyFile(head.view, bucket, is_outdated));
        if (!has_outdated && !needs_merging(head.view, bucket) && !erase) continue;
        summary.input_files += std::ssize(bucket.files);
        summary.input_bytes += chosen[bucket.id] = TotalBytes(bucket.files);
      }
      return Status::OK();
    });
  }));
  if (options.dry_run) return Status::OK();
  for (const BucketIds& ids : CutIntoCommits(chosen)) {
    ARROW_RETURN_NOT_OK(CommitDraft(
        view,
        [&](const PinnedView& head, Changes& changes, CommitRequest& request) -> Result<bool> {
          ARROW_RETURN_NOT_OK(CheckNotStopped(options.stop));
          return DraftRewrite(head, ids, is_outdated, erase, changes, request);
        }));
  }
  return Status::OK();
}

}  // namespace

Status RewriteWithoutDeadRows(const TableView& view, const PurgeOptions& options,
                              const RowEraser& erase, PurgeSummary& summary) {
  return RewriteChosen(view, HoldsDeadRows, HoldsDroppedColumns, options, erase, summary);
}

Status RewriteBuckets(const TableView& view, BucketTest needs_merging, FileTest is_outdated) {
  PurgeSummary unused;
  return RewriteChosen(view, needs_merging, is_outdated, {}, nullptr, unused);
}

Status RewriteIndexesWithoutDeadKeys(const TableView& view, const std::stop_token& stop) {
  std::map<BucketId, int64_t> indexed;
  ARROW_RETURN_NOT_OK(RetryPastExpiry(*view.store, [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view.store->history().Latest());
    ARROW_ASSIGN_OR_RAISE(const auto indexes, view.store->manifests().IndexFiles(*latest));
    for (const IndexFilePtr& index : *indexes) indexed[index->bucket] += index->size;
    return Status::OK();
  }));
  for (const BucketIds& ids : CutIntoCommits(indexed)) {
    ARROW_RETURN_NOT_OK(CommitDraft(
        view,
        [&](const PinnedView& head, Changes& changes, CommitRequest& request) -> Result<bool> {
          ARROW_RETURN_NOT_OK(CheckNotStopped(stop));
          return DraftIndexes(head, ids, changes, request);
        }));
  }
  return Status::OK();
}

}  // namespace tarn
