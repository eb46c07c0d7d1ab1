// Making a table that has data fit for Iceberg, beside its writers.
//
// A keyed table that merges on reading gets deletion vectors in three schemas. Each is a table that
// reads rightly, so the switch may stop anywhere:
//
//  1. With `tarn.iceberg` alone, every compaction takes the whole bucket. Once the others have been
//     compacted, each bucket has one run at most above level 0, and keeps that shape.
//  2. That is a table with deletion vectors and merge-on-read, whose writers lift their rows.
//  3. Once level 0 is empty, reads can skip it.
//
// Each stage starts with a commit under its schema, which shuts out the compactions of the last.

#include <algorithm>

#include "services/iceberg.h"
#include "services/iceberg_snapshot.h"
#include "services/purge_files.h"
#include "table/read/bucket.h"
#include "table/schema/iceberg_rules.h"
#include "table/write/commit.h"
#include "table/write/lift_all.h"
#include "table/write/sharing.h"

namespace tarn {
namespace {

Result<bool> IsUnfitForIceberg(const TableView& view, const BucketId& bucket,
                               const DataFileMeta& file) {
  const Status fits = iceberg::CheckFileFits(view, bucket, file);
  if (!Is(fits, ErrorKind::kUnsupported)) ARROW_RETURN_NOT_OK(fits);
  return !fits.ok();
}

// Whether the rows above level 0 would be misread if they were not merged.
bool NeedsMerging(const TableView& view, const Bucket& bucket) {
  if (!view.layout->keyed()) return false;
  std::vector<FilePtr> lifted = bucket.files;
  std::erase_if(lifted, [](const FilePtr& file) { return file->level == 0; });
  if (std::ranges::any_of(lifted, [](const FilePtr& file) { return file->delete_rows > 0; }))
    return true;
  return AwaitsDeletionVectors(*view.layout) &&
         (SortedRuns(lifted).size() > 1 || std::ranges::any_of(lifted, MayRetract));
}

Status RewriteForIceberg(const TableView& view) {
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr latest, view.store->history().Latest());
  if (!latest) return Status::OK();
  if (latest->schema_id < view.layout->schema.id) {
    ARROW_ASSIGN_OR_RAISE(latest, Commit(view, {}, {.kind = CommitKind::kCompact}));
  }
  if (view.layout->keyed() && !AwaitsDeletionVectors(*view.layout)) {
    ARROW_RETURN_NOT_OK(LiftLevel0(view, latest->id));
  }
  return RewriteBuckets(view, NeedsMerging, IsUnfitForIceberg);
}

Status AddNextStage(const TableView& view) {
  TableSchema schema = view.layout->schema;
  ++schema.id;
  if (AwaitsDeletionVectors(*view.layout)) {
    schema.options["deletion-vectors.enabled"] = "true";
    schema.options["deletion-vectors.merge-on-read"] = "true";
  } else {
    schema.options.erase("deletion-vectors.merge-on-read");
  }
  const Status added = view.store->AddSchema(std::move(schema));
  return Is(added, ErrorKind::kConflict) ? Status::OK() : added;  // The caller looks again.
}

}  // namespace

Status CheckMayApplyIcebergOption(const TableView& view, const Layout& next) {
  if (HasIceberg(*view.layout) || !HasIceberg(next)) return Status::OK();
  ARROW_RETURN_NOT_OK(iceberg::Folder(view.store).ReadHead());
  if (!MergesOnRead(next)) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view.store->history().Latest());
  ARROW_ASSIGN_OR_RAISE(const Ancestry ancestry, AncestryOf(view, latest));
  return CheckMayGainDeletionVectors(view, ancestry);
}

Status SwitchOnIceberg(const std::shared_ptr<TableStore>& store) {
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const PinnedView head, ViewAt(store, ""));
    const TableView& view = head.view;
    if (!HasIceberg(*view.layout)) return Status::OK();
    ARROW_RETURN_NOT_OK(CheckIcebergTable(*view.layout));
    if (MergesOnRead(*view.layout)) {
      ARROW_ASSIGN_OR_RAISE(const Ancestry ancestry, AncestryOf(view, head.snapshot));
      ARROW_RETURN_NOT_OK(CheckMayGainDeletionVectors(view, ancestry));
    }
    ARROW_RETURN_NOT_OK(RewriteForIceberg(view));
    if (!MergesOnRead(*view.layout)) return PublishIceberg(store);
    ARROW_RETURN_NOT_OK(AddNextStage(view));
  }
}

Status ApplyIcebergOption(const std::shared_ptr<TableStore>& store, const Layout& before,
                          const Layout& next) {
  if (!HasIceberg(next))
    return HasIceberg(before) ? SweepIcebergFiles(store).status() : Status::OK();
  if (HasIceberg(before) && !MergesOnRead(next)) {
    ShowInIceberg(store);
    return Status::OK();
  }
  return At(
      "tarn.iceberg is set, but the table is not yet shown; `tarn maintain` goes on with that",
      SwitchOnIceberg(store));
}

Status CatchUpIceberg(const std::shared_ptr<TableStore>& store) {
  const LayoutPtr layout = store->LastSeenLayout();
  if (!HasIceberg(*layout)) return Status::OK();
  Status published = PublishIceberg(store);
  const bool owes_work = MergesOnRead(*layout) || Is(published, ErrorKind::kUnsupported);
  return owes_work ? SwitchOnIceberg(store) : published;
}

}  // namespace tarn
