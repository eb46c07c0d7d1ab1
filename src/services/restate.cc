#include "services/restate.h"

#include <algorithm>
#include <iterator>
#include <map>

#include "table/metadata/lineage.h"

namespace tarn {

Result<SnapshotPtr> CommitDraft(const TableView& view, DraftCommit draft) {
  CommitRace race(view, CommitKind::kOverwrite);
  while (true) {
    race.AwaitTurn();
    ARROW_ASSIGN_OR_RAISE(const PinnedView head, ViewAt(view.store, ""));
    if (!head.snapshot) return NotFound("{} has no snapshots", view.store->root());
    Changes changes;
    CommitRequest request{.kind = CommitKind::kCompact, .began_at = head.snapshot->id};
    const Result<bool> drafted = draft(head, changes, request);
    Status status = drafted.status();
    if (drafted.ValueOr(false)) {
      race.MarkHeadStale();
      Result<SnapshotPtr> committed = Commit(head.view, changes, request, race);
      if (committed.ok() || Is(committed.status(), ErrorKind::kOutcomeUnknown)) return committed;
      status = committed.status();
    }
    Discard(head.view, changes);
    if (status.ok()) return SnapshotPtr();
    if (Is(status, ErrorKind::kNotFound)) {  // Its files may have expired under the draft.
      ARROW_ASSIGN_OR_RAISE(const bool is_latest,
                            IsStillLatest(view.store->history(), head.snapshot));
      if (is_latest) return status;
    } else if (!drafted.ok() || !IsLostRace(status)) {
      return status;
    }
    ARROW_RETURN_NOT_OK(race.Lose(status));
  }
}

void RequireHead(const SnapshotPtr& head, CommitRequest& request) {
  request.precondition = [head](const SnapshotPtr& previous) {
    if (previous && previous->delta.name == head->delta.name) return Status::OK();
    return Conflict("another commit came first");
  };
}

Status ReplaceAllManifests(const PinnedView& head, std::vector<ManifestMeta> manifests,
                           CommitRequest& request) {
  RequireHead(head.snapshot, request);
  ARROW_ASSIGN_OR_RAISE(const auto all, head.view.store->manifests().ManifestsOf(*head.snapshot));
  for (const ManifestMeta& manifest : all) request.replaced_manifests.push_back(manifest.name);
  request.merged_manifests = std::move(manifests);
  return Status::OK();
}

Result<std::vector<IndexChange>> IndexChangesBetween(std::span<const IndexFilePtr> before,
                                                     std::span<const IndexFilePtr> after) {
  std::map<std::pair<BucketId, std::string>, IndexChange> by_place;
  for (const auto& [files, side] :
       {std::pair(before, &IndexChange::before), std::pair(after, &IndexChange::after)}) {
    for (const IndexFilePtr& file : files) {
      IndexChange& change = by_place[{file->bucket, file->type}];
      if (file->is_global) {
        return Unsupported("Tarn cannot carry over the global {} index {}", file->type, file->name);
      }
      change.bucket = file->bucket;
      change.type = file->type;
      (change.*side).push_back(file);
    }
  }
  std::vector<IndexChange> changes;
  for (auto& [place, change] : by_place) {
    if (SameIndexFiles(change.before, change.after)) continue;
    changes.push_back(std::move(change));
  }
  return changes;
}

Result<std::vector<ManifestEntry>> AllLiveFiles(TableStore& store, const Snapshot& snapshot) {
  std::vector<ManifestEntry> files;
  ARROW_RETURN_NOT_OK(
      store.manifests().VisitLiveFiles(snapshot, nullptr, [&](std::vector<ManifestEntry> some) {
        std::ranges::move(some, std::back_inserter(files));
        return Status::OK();
      }));
  return files;
}

Status CheckNotAltered(const TableView& view) {
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr latest, view.store->LatestLayout());
  if (latest->schema.id == view.layout->schema.id) return Status::OK();
  return Conflict("{} has been altered", view.store->root());
}

Status CheckNotStopped(const std::stop_token& stop) {
  return stop.stop_requested() ? Cancelled("stopped before it was finished") : Status::OK();
}

}  // namespace tarn
