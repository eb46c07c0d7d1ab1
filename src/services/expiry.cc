#include "services/expiry.h"

#include <algorithm>
#include <vector>

#include "services/garbage.h"
#include "services/iceberg.h"
#include "services/planner.h"
#include "services/rollback.h"
#include "services/upkeep.h"
#include "storage/path.h"
#include "table/metadata/half_expired.h"
#include "table/metadata/lineage.h"
#include "table/schema/foreign_options.h"
#include "table/write/sharing.h"
#include "text/print.h"
#include "util/packed.h"
#include "util/random.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr RecordFormat kNoteFormat{"tarn expiry note", 1};
constexpr int64_t kSnapshotsPerStep = 512;

std::string NoteDirectory(const TableView& view) { return view.store->root() + "/tarn/expiring"; }

// The oldest snapshot that a consumer needs, once those that have been idle too long are removed.
// Those that have passed `last_change` need none.
Result<int64_t> OldestConsumed(const TableView& view, bool dry_run, ServiceReport& report,
                               int64_t last_change = INT64_MAX) {
  const History& history = view.store->history();
  ARROW_ASSIGN_OR_RAISE(const auto consumers, view.store->consumers().List());
  int64_t oldest = INT64_MAX;
  for (const ConsumerPosition& consumer : consumers) {
    if (consumer.next_snapshot > last_change) continue;
    if (!view.options().Has("consumer.expiration-time") ||
        view.runtime().clock->NowMs() <=
            TimeAfter(consumer.modified_ms, view.options().Duration("consumer.expiration-time"))) {
      oldest = std::min(oldest, consumer.next_snapshot);
      continue;
    }
    report.explanation.push_back(Format("remove the idle consumer {}", Quote(consumer.name)));
    const Status removed = dry_run ? Status::OK() : view.store->consumers().Remove(consumer.name);
    if (!Is(removed, ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(removed);
  }
  if (oldest < 1 || oldest == INT64_MAX) return std::max<int64_t>(oldest, 1);
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr next, history.Find(oldest));
  return next && next->kind != CommitKind::kAppend ? oldest - 1 : oldest;
}

// The oldest snapshot that the options keep. One stays as long as its successor is young, since
// until then it was the latest and readers may have started on it.
Result<int64_t> OldestRetained(const TableView& view, int64_t earliest, int64_t latest) {
  const Options& options = view.options();
  const int64_t min_count = options.Number("snapshot.num-retained.min");
  const int64_t max_count = options.Number("snapshot.num-retained.max");
  int64_t low = std::max(earliest, latest - max_count + 1);
  int64_t high = latest - std::min(min_count, max_count) + 1;
  const int64_t now_ms = view.runtime().clock->NowMs();
  for (bool first = true; low < high; first = false) {
    const int64_t id = first ? low + 1 : low + ((high - low + 1) / 2);  // Most often none is due.
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, view.store->history().Get(id));
    if (TimeAfter(snapshot->time_ms, options.Duration("snapshot.time-retained")) <= now_ms) {
      low = id;
    } else {
      high = id - 1;
    }
  }
  return low;
}

// `snapshots` are neighbours, of which all but the last expire.
Result<Garbage> GarbageOf(const TableView& view, std::span<const SnapshotPtr> snapshots) {
  Garbage garbage(view);
  for (size_t i = 0; i + 1 < snapshots.size(); ++i) {
    ARROW_RETURN_NOT_OK(garbage.AddMetadata(*snapshots[i]));
    ARROW_RETURN_NOT_OK(garbage.AddChangelog(*snapshots[i]));
    ARROW_RETURN_NOT_OK(garbage.AddRemovedFiles(*snapshots[i + 1]));
  }
  return garbage;
}

// Rules 3 and 6. `oldest` was the oldest snapshot, and has been spared.
Status SpareTagsAndOldest(const TableView& view, int64_t oldest, Garbage& garbage) {
  constexpr int kMostReadings = 16;
  for (int reading = 0; reading < kMostReadings; ++reading) {
    ARROW_RETURN_NOT_OK(garbage.SpareTagsAndBranches());
    if (!garbage.has_data_files()) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, view.store->history().Earliest());
    if (!earliest) return NotFound("{} has no snapshots", view.store->root());
    if (std::exchange(oldest, earliest->id) == earliest->id) return Status::OK();
    ARROW_RETURN_NOT_OK(garbage.Spare(*earliest));
  }
  return Conflict("another process keeps expiring snapshots");
}

// For garbage of snapshots that are gone already.
Result<int64_t> DeleteUnlessRetained(const TableView& view, Garbage& garbage) {
  const History& history = view.store->history();
  ARROW_RETURN_NOT_OK(PublishIceberg(view.store, {.fence = true}));  // It may list a removed tag.
  ARROW_RETURN_NOT_OK(RetryPastExpiry(*view.store, [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, history.Earliest());
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, history.Latest());
    if (!earliest || !latest) return NotFound("{} has no snapshots", view.store->root());
    ARROW_RETURN_NOT_OK(garbage.Spare(*earliest));
    ARROW_RETURN_NOT_OK(garbage.Spare(*latest));
    return SpareTagsAndOldest(view, earliest->id, garbage);
  }));
  return garbage.Delete();
}

Result<std::string> WriteNote(const TableView& view, std::span<const SnapshotPtr> snapshots) {
  std::string body;
  for (const SnapshotPtr& snapshot : snapshots) PackBytes(ToJson(*snapshot), body);
  std::string path = Format("{}/{}", NoteDirectory(view), NewUuid(*view.runtime().random));
  ARROW_RETURN_NOT_OK(
      view.store->storage().Put(path, kNoteFormat.Wrap(body), Storage::Durability::kHint));
  return path;
}

Result<std::vector<SnapshotPtr>> ParseNote(std::string_view record) {
  ARROW_ASSIGN_OR_RAISE(const std::string_view body, kNoteFormat.Unwrap(record));
  std::vector<SnapshotPtr> snapshots;
  for (Unpacker in(body); in.more();) {
    ARROW_ASSIGN_OR_RAISE(Snapshot snapshot, ParseSnapshot(in.Bytes()));
    snapshots.push_back(std::make_shared<const Snapshot>(std::move(snapshot)));
  }
  return snapshots;
}

// Expires the snapshots from `first` up to but without `kept`.
Status ExpireRange(const TableView& view, int64_t first, int64_t kept, const Snapshot& latest,
                   ServiceReport& report, int64_t last_change = INT64_MAX) {
  const History& history = view.store->history();
  Storage& storage = view.store->storage();
  ARROW_ASSIGN_OR_RAISE(const std::vector<SnapshotPtr> snapshots, history.GetRange(first, kept));
  ARROW_ASSIGN_OR_RAISE(Garbage garbage, GarbageOf(view, snapshots));
  ARROW_RETURN_NOT_OK(garbage.Spare(*snapshots.back()));
  ARROW_RETURN_NOT_OK(garbage.Spare(latest));
  ARROW_RETURN_NOT_OK(garbage.SpareTagsAndBranches());

  ARROW_RETURN_NOT_OK(FoldIntoLeftovers(*view.store, kept, latest.id));
  std::string note;
  if (garbage.has_data_files()) {
    ARROW_ASSIGN_OR_RAISE(note, WriteNote(view, snapshots));
  }
  ARROW_ASSIGN_OR_RAISE(const int64_t consumed,
                        OldestConsumed(view, /*dry_run=*/false, report, last_change));
  if (consumed < kept) return Expired("a consumer has just come to need snapshot {}", consumed);
  ARROW_RETURN_NOT_OK(PublishIceberg(view.store, {.oldest_snapshot = kept}));
  ARROW_RETURN_NOT_OK(history.Expire(snapshots));
  report.snapshots_expired += kept - first;

  ARROW_RETURN_NOT_OK(SpareTagsAndOldest(view, kept, garbage));
  ARROW_ASSIGN_OR_RAISE(const int64_t deleted, garbage.Delete());
  report.files_deleted += deleted;
  if (!note.empty()) ARROW_RETURN_NOT_OK(storage.Delete(note));
  ARROW_ASSIGN_OR_RAISE(const int64_t metadata_deleted, ExpireIcebergFiles(view.store, kept));
  report.files_deleted += metadata_deleted;
  return LastReplacement(snapshots.back()) > first ? RemoveSpentRollbackTags(view) : Status::OK();
}

Status ExpireOnce(const TableView& view, int64_t limit, bool dry_run, ServiceReport& report) {
  const History& history = view.store->history();
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, history.Latest());
  if (IdOf(latest) <= 1) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, history.Earliest());
  if (!earliest) return Status::OK();
  const int64_t first = earliest->id;
  ARROW_ASSIGN_OR_RAISE(int64_t retained, OldestRetained(view, first, latest->id));
  if (retained <= first) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const Ancestry ancestry, AncestryOf(view, latest));
  if (!CheckMayMaintain(view, ancestry).ok()) return Status::OK();
  for (const OtherJob& job : RestorableJobs(view, ancestry)) {
    if (job.snapshot < first || job.snapshot >= retained) continue;
    retained = job.snapshot;
    report.explanation.push_back(
        Format("keep snapshots from {} until {}, so that the job {} can be restored", retained,
               FormatTimeMs(RestorableUntilMs(view, job)), Quote(job.user)));
  }
  if (ancestry.positions_snapshot >= first && ancestry.positions_snapshot < retained) {
    retained = ancestry.positions_snapshot;
    report.explanation.push_back(
        Format("keep snapshots from {}, the last that stores a source's position", retained));
  }
  ARROW_RETURN_NOT_OK(CheckOptionsAllow(*view.layout, Operation::kExpireSnapshots));

  ARROW_ASSIGN_OR_RAISE(const int64_t consumed, OldestConsumed(view, dry_run, report));
  if (consumed < retained) {
    report.explanation.push_back(
        Format("keep snapshots from {} for a consumer", std::max(consumed, first)));
  }
  const int64_t needed = std::min(retained, consumed);
  int64_t kept = first + std::min(needed - first, limit);
  if (kept <= first) return Status::OK();
  if (dry_run) report.snapshots_expired = kept - first;
  for (int64_t from = first, to = 0; from < kept && !dry_run; from = to) {
    to = std::min(from + kSnapshotsPerStep, kept);
    Status status = ExpireRange(view, from, to, *latest, report);
    if (Is(status, ErrorKind::kNotFound)) {
      ARROW_ASSIGN_OR_RAISE(const HalfExpired half, FindHalfExpired(*view.store));
      if (half.first != from || half.end <= to) return status & RemoveSpentRollbackTags(view);
      if (half.end > needed) return WaitIfHalfExpired(view, status, "expiry", report);
      to = half.end;
      kept = std::max(kept, to);
      status = ExpireRange(view, from, to, *latest, report);
    }
    if (Is(status, ErrorKind::kConflict)) {
      report.explanation.emplace_back("leave expiry to another process that is at it");
      return Status::OK();
    }
    ARROW_RETURN_NOT_OK(status);
  }
  report.explanation.push_back(Format("expire snapshots {} to {}", first, kept - 1));
  return Status::OK();
}

}  // namespace

Status ExpireSnapshots(const TableView& view, int64_t limit, bool dry_run, ServiceReport& report) {
  return RetryPastExpiry(*view.store, [&] { return ExpireOnce(view, limit, dry_run, report); });
}

Status ExpireAllBefore(const TableView& view, const Snapshot& kept, ServiceReport& report) {
  constexpr int kMostLosses = 10;
  const int64_t last_change = RowsUnchangedSince(kept).value_or(kept.id);
  for (int losses = 0;;) {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, view.store->history().Earliest());
    if (!earliest || earliest->id >= kept.id) return Status::OK();
    // No step ends between the two: only `kept` tells a follower there that it has missed nothing.
    const int64_t step_end = earliest->id + kSnapshotsPerStep;
    Status status = ExpireRange(view, earliest->id, step_end < last_change ? step_end : kept.id,
                                kept, report, last_change);
    if (status.ok()) continue;
    const bool has_rival = IsLostRace(status) || Is(status, ErrorKind::kNotFound);
    if (!has_rival || ++losses > kMostLosses) return status;
    BackOff(view.runtime(), losses);
  }
}

Status WaitIfHalfExpired(const TableView& view, const Status& failure, std::string_view work,
                         ServiceReport& report) {
  if (!Is(failure, ErrorKind::kNotFound)) return failure;
  const HalfExpired half = FindHalfExpired(*view.store).ValueOr(HalfExpired());
  if (half.empty()) return failure;
  report.explanation.push_back(
      Format("{}; put off {} until they are past retention", half.ToString(), work));
  return Status::OK();
}

Status FinishExpiries(const TableView& view, ServiceReport& report) {
  Storage& storage = view.store->storage();
  ARROW_RETURN_NOT_OK(RemoveSpentRollbackTags(view));
  ARROW_ASSIGN_OR_RAISE(const auto notes, storage.List(NoteDirectory(view)));
  for (const FileInfo& note : notes) {
    if (note.is_directory || BaseName(note.path).starts_with('.')) continue;
    const Result<std::string> record = storage.Read(note.path);
    if (Is(record.status(), ErrorKind::kNotFound)) continue;
    ARROW_RETURN_NOT_OK(record);
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, view.store->history().Earliest());
    auto snapshots = ParseNote(*record).ValueOr(std::vector<SnapshotPtr>());
    std::erase_if(snapshots, [&](const SnapshotPtr& noted) { return noted->id > IdOf(earliest); });
    if (snapshots.size() > 1) {
      ARROW_RETURN_NOT_OK(view.store->history().DeleteExpiredFiles());
      ARROW_ASSIGN_OR_RAISE(Garbage garbage, GarbageOf(view, snapshots));
      ARROW_ASSIGN_OR_RAISE(const int64_t deleted, DeleteUnlessRetained(view, garbage));
      report.files_deleted += deleted;
      report.explanation.emplace_back("finish an interrupted expiry");
    }
    ARROW_RETURN_NOT_OK(storage.Delete(note.path));
  }
  return Status::OK();
}

Status DeleteUntagged(const TableView& view, const Snapshot& snapshot) {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, view.store->history().Earliest());
  if (snapshot.id >= IdOf(earliest)) return Status::OK();  // Expiry will see to it.
  if (!CheckOptionsAllow(*view.layout, Operation::kExpireSnapshots).ok()) {
    return Status::OK();  // Changelogs may still use the files.
  }
  Garbage garbage(view);
  ARROW_RETURN_NOT_OK(garbage.AddMetadata(snapshot));
  ARROW_RETURN_NOT_OK(garbage.AddLiveFiles(snapshot));
  ServiceReport unread;  // What is put off is found as orphans.
  return WaitIfHalfExpired(view, DeleteUnlessRetained(view, garbage).status(), "", unread);
}

}  // namespace tarn
