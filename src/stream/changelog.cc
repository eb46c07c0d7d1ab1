// The stream that Paimon's Java reader gives.
#include <map>

#include "stream/moved_rows.h"
#include "stream/snapshot_changes.h"
#include "table/metadata/lineage.h"
#include "table/read/sections.h"

namespace tarn {
namespace {

// A list's files of one kind, by bucket. Java does not apply deletion vectors to them.
Result<std::vector<Bucket>> BucketsInList(const TableView& view, const ManifestListRef& list,
                                          EntryKind kind) {
  ARROW_ASSIGN_OR_RAISE(auto entries, view.store->manifests().ReadEntries(list));
  std::erase_if(entries, [&](const ManifestEntry& entry) { return entry.kind != kind; });
  return GroupIntoBuckets(*view.layout, std::move(entries));
}

Status AddMergedRows(const HistoryStep& step, EntryKind entries, RowKind kind, ChangeParts& parts) {
  ARROW_ASSIGN_OR_RAISE(auto buckets, BucketsInList(step.view, step.snapshot->delta, entries));
  for (Bucket& bucket : buckets) AddBucketRows(step.view, std::move(bucket), kind, parts);
  return Status::OK();
}

// A keyed table's files as they are stored, unmerged and in the order written.
Result<ChangeParts> PlanStoredRows(const TableView& view, const ManifestListRef& list) {
  ARROW_ASSIGN_OR_RAISE(auto entries, view.store->manifests().ReadEntries(list));
  ChangeParts parts;
  std::map<BucketId, int32_t> numbers;
  std::vector<int32_t> buckets;
  for (ManifestEntry& entry : entries) {
    if (entry.kind != EntryKind::kAdd || entry.bucket.bucket == kPostponedBucket) continue;
    buckets.push_back(numbers.try_emplace(entry.bucket, numbers.size()).first->second);
    parts.emplace_back([view, entry = std::move(entry)] {
      return FileScan{view, entry.bucket, {}, view.layout->all_columns}.Read(entry.file, {});
    });
  }
  return InOrderOfMoves(view, std::move(parts), std::move(buckets));
}

// Without a producer, Java's stream is the postponed files themselves, which are Avro.
Status CheckHasChangelog(const Layout& layout) {
  if (!layout.postpones_buckets() || layout.producer != ChangelogProducer::kNone) {
    return Status::OK();
  }
  return Unsupported(
      "with postponed buckets (bucket=-2), Tarn can give Java's changelog only if the table has a "
      "changelog-producer; follow it without --changelog");
}

bool StreamsOverwrites(const Layout& layout) {
  return layout.options.Flag(layout.keyed() ? "streaming-read-overwrite"
                                            : "streaming-read-append-overwrite");
}

}  // namespace

Result<ChangeParts> PlanChangelogStart(const HistoryStep& step) {
  const Layout& layout = *step.view.layout;
  ARROW_RETURN_NOT_OK(CheckHasChangelog(layout));
  ChangeParts parts;
  ARROW_RETURN_NOT_OK(VisitBuckets(step.view, step.snapshot, {}, [&](std::vector<Bucket> buckets) {
    for (Bucket& bucket : buckets) {
      std::erase_if(bucket.files,
                    [&](const FilePtr& file) { return file->level < layout.published_level(); });
      AddBucketRows(step.view, std::move(bucket), RowKind::kInsert, parts);
    }
    return Status::OK();
  }));
  return parts;
}

Result<ChangeParts> PlanChangelog(const HistoryStep& step) {
  const Layout& layout = *step.view.layout;
  const Snapshot& snapshot = *step.snapshot;
  ARROW_RETURN_NOT_OK(CheckHasChangelog(layout));
  // Java would skip a rollback, and leave its reader with the rows that were undone.
  if (LastReplacement(step.snapshot) == snapshot.id) {
    return PlanChanges(step, ChangeMode::kChangelog);
  }
  ChangeParts parts;
  if (snapshot.kind == CommitKind::kOverwrite && StreamsOverwrites(layout)) {
    if (layout.keyed()) {
      ARROW_RETURN_NOT_OK(step.NeedPrevious());
      ARROW_RETURN_NOT_OK(AddMergedRows(step, EntryKind::kDelete, RowKind::kDelete, parts));
    }
    ARROW_RETURN_NOT_OK(AddMergedRows(step, EntryKind::kAdd, RowKind::kInsert, parts));
  } else if (layout.producer != ChangelogProducer::kNone) {
    if (snapshot.changelog) return PlanStoredRows(step.view, *snapshot.changelog);
  } else if (snapshot.kind == CommitKind::kAppend) {
    if (layout.keyed()) return PlanStoredRows(step.view, snapshot.delta);
    ARROW_RETURN_NOT_OK(AddMergedRows(step, EntryKind::kAdd, RowKind::kInsert, parts));
  }
  return parts;
}

}  // namespace tarn
