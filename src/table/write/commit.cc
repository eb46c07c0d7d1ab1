#include "table/write/commit.h"

#include <algorithm>
#include <limits>

#include "table/metadata/lineage.h"
#include "table/metadata/manifest_merge.h"
#include "table/read/diff.h"
#include "table/schema/foreign_options.h"
#include "table/schema/iceberg_rules.h"
#include "table/schema/schema_change.h"
#include "table/write/conflicts.h"
#include "table/write/sharing.h"
#include "table/write/snapshot_order.h"
#include "util/parallel.h"
#include "util/random.h"

namespace tarn {
namespace {

// Java takes a compaction for a full one if its identifier is the highest there is, or a multiple
// of `full-compaction.delta-commits`. So the others get the highest prime.
constexpr int64_t kBatchIdentifier = std::numeric_limits<int64_t>::max();
constexpr int64_t kPartialCompactionIdentifier = kBatchIdentifier - 24;

int64_t NetRows(std::span<const ManifestEntry> entries) {
  int64_t rows = 0;
  for (const ManifestEntry& entry : entries) {
    rows += entry.kind == EntryKind::kAdd ? entry.file->rows : -entry.file->rows;
  }
  return rows;
}

// The live index files after `changes`, or nothing if they stay as they are.
Result<std::optional<std::vector<IndexFilePtr>>> ApplyIndexChanges(
    std::span<const IndexFilePtr> live, std::span<const IndexChange> changes) {
  struct Pending {
    const IndexChange* change = nullptr;
    IndexFileSet live;
  };
  std::map<std::pair<BucketId, std::string>, Pending> pending;
  bool alters = false;
  for (const IndexChange& change : changes) {
    pending[{change.bucket, change.type}].change = &change;
    alters |= !SameIndexFiles(change.before, change.after);
  }
  std::vector<IndexFilePtr> result;
  for (const IndexFilePtr& file : live) {
    if (alters && file->is_global) return Unsupported("Tarn cannot update a global index");
    const auto changed = pending.find({file->bucket, file->type});
    (changed == pending.end() ? result : changed->second.live).push_back(file);
  }
  for (const auto& [place, files] : pending) {
    const IndexChange& change = *files.change;
    if (!SameIndexFiles(change.before, files.live)) {
      return Conflict("another commit has since changed a bucket's {} index", change.type);
    }
    result.insert(result.end(), change.after.begin(), change.after.end());
  }
  if (!alters) return std::nullopt;
  return result;
}

Status SwapManifests(const CommitRequest& request, std::vector<ManifestMeta>& base) {
  if (request.replaced_manifests.empty()) return Status::OK();
  const auto found = std::ranges::search(base, request.replaced_manifests, {}, &ManifestMeta::name);
  if (found.empty()) return Conflict("another commit has since merged these manifests");
  base.insert(base.erase(found.begin(), found.end()), request.merged_manifests.begin(),
              request.merged_manifests.end());
  return Status::OK();
}

// Whether syncing the files would keep this process's other commits waiting for long.
bool IsSlowToSync(const Changes& changes) {
  constexpr int64_t kManyBytes = 1 << 20;
  int64_t bytes = changes.spilled.bytes;
  for (const ManifestEntry& entry : changes.entries) {
    if (entry.kind == EntryKind::kAdd) bytes += entry.file->size;
  }
  return bytes > kManyBytes;
}

class Committer {
 public:
  Committer(const TableView& view, const Changes& changes, const CommitRequest& request,
            CommitRace& race)
      : view_(view),
        changes_(changes),
        request_(request),
        race_(race),
        history_(view.store->history()),
        manifests_(view.store->manifests()),
        conflicts_(view, changes, request.kind),
        unsynced_(changes.created) {}

  Result<SnapshotPtr> Run() {
    Result<SnapshotPtr> snapshot = Race();
    const bool is_in_doubt = Is(snapshot.status(), ErrorKind::kOutcomeUnknown);
    if (snapshot.ok()) {
      history_.HintLatest(IdOf(*snapshot));
      view_.store->commit_signal().CallObservers();
      WarnOfOverwrites(view_, ancestry_);
      if (IsNumberedBySnapshot()) race_.DeleteLater(SpilledManifestPaths());
    } else if (!is_in_doubt) {
      race_.DeleteLater(std::move(own_.created));
      race_.DeleteLater(std::move(attempt_.created));
    }
    if (snapshot.ok() || is_in_doubt) view_.store->commit_signal().Count();
    return snapshot;
  }

 private:
  Result<SnapshotPtr> Race() {
    if (!request_.began_at) race_.MarkHeadStale();
    if (IsSlowToSync(changes_)) {
      // A missing file may have been cleaned as an orphan, which an attempt finds out.
      const Status synced = Sync();
      if (!Is(synced, ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(synced);
    }
    ARROW_ASSIGN_OR_RAISE(own_began_at_, history_.LastSeen().Map(IdOf));
    ARROW_RETURN_NOT_OK(WriteDelta());
    while (true) {
      race_.AwaitTurn();
      ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, Attempt());
      if (snapshot) return snapshot;
      race_.DeleteLater(std::exchange(attempt_.created, {}));
      race_.MarkHeadStale();
      ARROW_RETURN_NOT_OK(race_.Lose(Conflict("another commit came first")));
    }
  }

  // Then the delta depends on the snapshot's id, and each attempt writes its own. A copy's files,
  // which start a history at a later id, keep the numbers that they have.
  bool IsNumberedBySnapshot() const {
    return view_.layout->orders_by_snapshot && request_.kind != CommitKind::kCompact &&
           request_.first_id == 1;
  }

  std::vector<std::string> SpilledManifestPaths() const {
    std::vector<std::string> paths;
    for (const ManifestMeta& manifest : changes_.spilled.manifests) {
      manifests_.AddPathsToDelete(manifest, paths);
    }
    return paths;
  }

  Status ReadAncestry(const SnapshotPtr& previous) {
    ARROW_ASSIGN_OR_RAISE(ancestry_, AncestryOf(view_, previous));
    for (OtherJob& job : ancestry_.jobs) job.is_stopped |= job.user == request_.stopped_job;
    return CheckMayCommit(view_, ancestry_, changes_, request_.kind);
  }

  // Rule 8. Returns the snapshot to follow, which is read again after a pause, and before a
  // refusal.
  Result<SnapshotPtr> GiveWayToJobs(SnapshotPtr previous) {
    if (ReadAncestry(previous).ok()) {
      const int64_t pause_ms = PauseBeforeCommitMs(view_, ancestry_);
      if (pause_ms == 0) return previous;
      view_.runtime().clock->Sleep(std::chrono::milliseconds(pause_ms));
    }
    ARROW_ASSIGN_OR_RAISE(previous, history_.Latest());
    ARROW_RETURN_NOT_OK(ReadAncestry(previous));
    return previous;
  }

  // Null if another commit came first.
  Result<SnapshotPtr> Attempt() {
    const MutexLock lock(view_.store->committer().publishing);
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr previous, race_.Head());
    if (IdOf(previous) < request_.began_at.value_or(0)) {  // Another process began the work.
      ARROW_ASSIGN_OR_RAISE(previous, history_.Latest());
    }
    ARROW_ASSIGN_OR_RAISE(previous, GiveWayToJobs(previous));
    Result<Snapshot> next = Follow(previous);
    if (!next.ok()) return UnlessOvertaken(previous, next.status());

    // On an object store these and the uploads share one round trip.
    bool is_latest = false;
    ARROW_RETURN_NOT_OK(RunTogether(
        *view_.store->requests(), [&] { return CheckSchema(); },
        [&] { return history_.SeemsLatest(previous).Value(&is_latest); }));
    if (!is_latest) return SnapshotPtr();
    if (const Status synced = Sync(); !synced.ok()) return UnlessOvertaken(previous, synced);

    ARROW_ASSIGN_OR_RAISE(const bool won, history_.Publish(*next));
    return won ? std::make_shared<const Snapshot>(*std::move(next)) : nullptr;
  }

  // A missing file is a lost race if the table has moved on: it has expired, or been cleaned.
  Result<SnapshotPtr> UnlessOvertaken(const SnapshotPtr& previous, const Status& failure) const {
    if (!Is(failure, ErrorKind::kNotFound)) return failure;
    ARROW_ASSIGN_OR_RAISE(const bool is_latest, IsStillLatest(history_, previous));
    if (is_latest) return failure;
    return SnapshotPtr();
  }

  Status CheckSchema() const {
    // Rewritten files keep their own schema, so a newer one does not matter.
    if (request_.kind == CommitKind::kCompact) return view_.store->CheckIsSameTable(*view_.layout);
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, view_.store->LatestLayout());
    if (request_.needs_latest_schema && layout->schema.id != view_.layout->schema.id) {
      return Invalid("{} has been altered", view_.store->root());
    }
    return CheckRowsStillFit(*view_.layout, *layout);
  }

  // Rule 10.
  Status CheckSameWayOfMerging(const SnapshotPtr& previous) const {
    const Layout& own = *view_.layout;
    if (request_.kind == CommitKind::kAppend || !own.keyed() || own.deletion_vectors || !previous ||
        previous->schema_id <= own.schema.id) {
      return Status::OK();
    }
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr later, view_.store->LayoutOf(previous->schema_id));
    if (later->deletion_vectors || (AwaitsDeletionVectors(*later) && !AwaitsDeletionVectors(own))) {
      return Invalid("{} has been altered: it is getting deletion vectors", view_.store->root());
    }
    return Status::OK();
  }

  Status CheckNoFileWasCleaned() const {
    const OrphanFence& fence = ancestry_.orphan_fence;
    if (fence.id <= request_.began_at.value_or(0)) return Status::OK();
    const auto check = [&](const std::string& path) -> Status {
      ARROW_ASSIGN_OR_RAISE(const FileInfo file, view_.store->storage().Stat(path));
      return file.modified_ms > fence.modified_ms ? Status::OK() : NotFound("{} is old", path);
    };
    Status status = VisitCreated(view_, changes_, check);
    if (status.ok() && fence.id > own_began_at_) status = VisitCreated(view_, own_, check);
    if (!Is(status, ErrorKind::kNotFound)) return status;
    return Conflict("its files have waited past tarn.orphans.grace, and are taken for orphans");
  }

  // Rule 7 where there may be no fence: another engine's cleaning sets none, and Tarn's may have
  // expired behind that engine's commits.
  Status CheckOldFilesAreThere(const SnapshotPtr& previous) const {
    if (!HasOtherWriter(previous)) return Status::OK();
    Storage& storage = view_.store->storage();
    int64_t oldest_ms = began_ms_;
    for (const ManifestEntry& entry : changes_.entries) {
      if (entry.kind != EntryKind::kAdd) continue;
      oldest_ms = std::min(oldest_ms, entry.file->creation_time_ms.value_or(oldest_ms));
    }
    if (!changes_.spilled.manifests.empty()) {
      ARROW_ASSIGN_OR_RAISE(const FileInfo first,
                            storage.Stat(manifests_.PathOf(changes_.spilled.manifests[0].name)));
      oldest_ms = std::min(oldest_ms, first.modified_ms);
    }
    const int64_t grace_ms = view_.options().Number("tarn.orphans.grace");
    if (oldest_ms > view_.runtime().clock->NowMs() - grace_ms) return Status::OK();
    const auto check = [&](const std::string& path) { return storage.Stat(path).status(); };
    return At("its files have waited past tarn.orphans.grace",
              VisitCreated(view_, changes_, check) & VisitCreated(view_, own_, check));
  }

  Result<ManifestListRef> WriteEntries(const std::vector<ManifestEntry>& entries,
                                       const SpilledFiles& spilled) {
    ARROW_ASSIGN_OR_RAISE(std::vector<ManifestMeta> written,
                          manifests_.WriteManifests(
                              entries, view_.layout->schema.id,
                              view_.options().Number("manifest.target-file-size"), own_.created));
    written.insert(written.end(), spilled.manifests.begin(), spilled.manifests.end());
    return manifests_.WriteList(written, own_.created);
  }

  // What is the same whichever snapshot this one follows.
  Status WriteDelta() {
    if (!IsNumberedBySnapshot()) {
      ARROW_ASSIGN_OR_RAISE(draft_.delta, WriteEntries(changes_.entries, changes_.spilled));
    }
    draft_.delta_records = NetRows(changes_.entries) + changes_.spilled.rows;
    if (!changes_.changelog.empty() || changes_.spilled_changelog.files > 0) {
      ARROW_ASSIGN_OR_RAISE(draft_.changelog,
                            WriteEntries(changes_.changelog, changes_.spilled_changelog));
      draft_.changelog_records = NetRows(changes_.changelog) + changes_.spilled_changelog.rows;
    }
    draft_.schema_id = view_.layout->schema.id;
    draft_.commit_user = NewUuid(*view_.runtime().random);
    const bool is_partial = request_.kind == CommitKind::kCompact && !request_.ends_full_compaction;
    draft_.commit_identifier = is_partial ? kPartialCompactionIdentifier : kBatchIdentifier;
    draft_.kind = request_.kind;
    draft_.uuid = NewUuid(*view_.runtime().random);
    draft_.properties = request_.properties;
    unsynced_.insert(unsynced_.end(), own_.created.begin(), own_.created.end());
    return Status::OK();
  }

  Result<Snapshot> Follow(const SnapshotPtr& previous) {
    if (request_.precondition) ARROW_RETURN_NOT_OK(request_.precondition(previous));
    if (request_.kind == CommitKind::kCompact && request_.began_at &&
        LastReplacement(previous) > *request_.began_at) {
      return Conflict("the table has since been rolled back or rescaled");
    }
    ARROW_RETURN_NOT_OK(CheckSameWayOfMerging(previous));
    ARROW_RETURN_NOT_OK(CheckNoFileWasCleaned());
    ARROW_RETURN_NOT_OK(CheckOldFilesAreThere(previous));
    // Such changes are not to `previous` but to their own base; their precondition checks them.
    if (!request_.properties.contains(kChangesBaseProperty)) {
      ARROW_RETURN_NOT_OK(conflicts_.Against(previous, NeedsHighestSequence(view_, ancestry_)));
    }

    Snapshot next = draft_;
    if (conflicts_.may_change_rows()) next.properties[kChangesRowsProperty] = "true";
    next.id = previous ? previous->id + 1 : request_.first_id;
    if (IsNumberedBySnapshot()) {
      ARROW_ASSIGN_OR_RAISE(const auto delta,
                            WriteManifestsForSnapshot(view_, changes_, next.id, attempt_.created));
      ARROW_ASSIGN_OR_RAISE(next.delta, manifests_.WriteList(delta, attempt_.created));
    }
    Inherit(previous, next);
    ExtendBurst(view_, ancestry_);
    ancestry_.WriteTo(next);
    next.time_ms = view_.runtime().clock->NowMs();
    next.total_records = next.delta_records;
    std::vector<ManifestMeta> base;
    if (previous) {
      ARROW_ASSIGN_OR_RAISE(base, manifests_.ManifestsOf(*previous));
      next.schema_id = std::max(next.schema_id, previous->schema_id);
      next.time_ms = std::max(next.time_ms, previous->time_ms);
      next.total_records += previous->total_records;
      next.index_manifest = previous->index_manifest;
      next.watermark = previous->watermark;
      next.next_row_id = previous->next_row_id;
      if (next.schema_id == previous->schema_id && !request_.drops_statistics) {
        next.statistics = previous->statistics;
      }
    }
    ARROW_RETURN_NOT_OK(UpdateIndexes(previous, next));
    ARROW_RETURN_NOT_OK(SwapManifests(request_, base));
    ARROW_ASSIGN_OR_RAISE(base, MergeNewestManifests(view_, std::move(base), attempt_.created));
    ARROW_ASSIGN_OR_RAISE(next.base, manifests_.WriteList(base, attempt_.created));
    return next;
  }

  Status UpdateIndexes(const SnapshotPtr& previous, Snapshot& next) {
    if (changes_.indexes.empty()) return Status::OK();
    auto live = std::make_shared<const std::vector<IndexFilePtr>>();
    if (previous) {
      ARROW_ASSIGN_OR_RAISE(live, manifests_.IndexFiles(*previous));
    }
    ARROW_ASSIGN_OR_RAISE(auto files, ApplyIndexChanges(*live, changes_.indexes));
    if (!files) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(next.index_manifest,
                          manifests_.WriteIndexManifest(*std::move(files), attempt_.created));
    return Status::OK();
  }

  Status Sync() {
    std::vector<std::string> paths = unsynced_;
    paths.insert(paths.end(), attempt_.created.begin(), attempt_.created.end());
    ARROW_RETURN_NOT_OK(view_.store->storage().Sync(paths));
    unsynced_.clear();
    return Status::OK();
  }

  const TableView& view_;
  const Changes& changes_;
  const CommitRequest& request_;
  CommitRace& race_;
  const History& history_;
  ManifestStore& manifests_;
  ConflictCheck conflicts_;
  const int64_t began_ms_ = view_.runtime().clock->NowMs();
  Snapshot draft_;
  Ancestry ancestry_;                  // As of the snapshot that the current attempt follows.
  Changes own_;                        // The files that all attempts share.
  int64_t own_began_at_ = 0;           // A snapshot from before those were written.
  Changes attempt_;                    // The files of the current attempt.
  std::vector<std::string> unsynced_;  // Of the caller's and own_.
};

}  // namespace

Result<SnapshotPtr> Commit(const TableView& view, const Changes& changes,
                           const CommitRequest& request, CommitRace& race) {
  ARROW_RETURN_NOT_OK(view.layout->writable);
  if (request.kind != CommitKind::kCompact) {
    ARROW_RETURN_NOT_OK(CheckOptionsAllow(*view.layout, Operation::kChangeRows));
  }
  return Committer(view, changes, request, race).Run();
}

Result<SnapshotPtr> Commit(const TableView& view, const Changes& changes,
                           const CommitRequest& request) {
  CommitRace race(view, request.kind);
  return Commit(view, changes, request, race);
}

}  // namespace tarn
