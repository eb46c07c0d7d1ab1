#include "table/write/prepared_write.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "table/metadata/lineage.h"
#include "table/read/scan.h"
#include "table/read/sections.h"
#include "table/schema/schema_change.h"
#include "table/write/file_writer.h"
#include "util/packed.h"
#include "util/parallel.h"

namespace tarn {
namespace {

constexpr RecordFormat kPreparedFormat{"tarn prepared write", 1};

// Several writers' parts as one write, which began when the first of them did.
Result<PreparedWrite> JoinParts(const TableView& view, std::span<const std::string> prepared) {
  PreparedWrite all{.snapshot = INT64_MAX};
  absl::flat_hash_map<BucketId, size_t> writer_of;
  for (size_t i = 0; i < prepared.size(); ++i) {
    ARROW_ASSIGN_OR_RAISE(PreparedWrite part, PreparedWrite::Parse(prepared[i]));
    all.snapshot = std::min(all.snapshot, part.snapshot);
    for (const std::string& path : part.changes.created) {
      if (!path.starts_with(view.store->root() + '/') && !view.layout->IsInDataPaths(path)) {
        return Invalid("{} was not prepared for {}", path, view.store->root());
      }
    }
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr written, view.store->LayoutOf(part.schema_id));
    ARROW_RETURN_NOT_OK(CheckRowsStillFit(*written, *view.layout));
    for (const ManifestEntry& entry : part.changes.entries) {
      if (view.layout->keyed() && writer_of.try_emplace(entry.bucket, i).first->second != i) {
        return Invalid("two writers have prepared rows for bucket {} of one partition",
                       entry.bucket.bucket);
      }
    }
    all.changes.Append(std::move(part.changes));
  }
  return all;
}

class PreparedCommit {
 public:
  PreparedCommit(const TableView& view, PreparedWrite write)
      : view_(view),
        history_(view.store->history()),
        began_at_(write.snapshot),
        searched_through_(write.snapshot),
        changes_(std::move(write.changes)),
        race_(view, CommitKind::kAppend) {
    for (const ManifestEntry& entry : changes_.entries) {
      names_.insert(entry.file->name);
      checksum_ += Checksum(entry.file->name);  // In whatever order the parts come.
      rows_ += entry.file->rows;
    }
  }

  Result<Written> Run() {
    Result<SnapshotPtr> snapshot = Race();
    if (snapshot.ok()) {
      race_.DeleteLater(std::move(superseded_));
    } else if (!may_have_landed_) {
      race_.DeleteLater(std::move(copies_));  // The parts' own files may be live.
    }
    ARROW_RETURN_NOT_OK(snapshot);
    return Written::Of(std::move(changes_), *snapshot, {.rows_in = rows_, .rows_written = rows_});
  }

 private:
  Result<SnapshotPtr> Race() {
    for (int attempts = 1;; ++attempts) {
      if (attempts > 2) race_.AwaitTurn();
      ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, history_.Latest());
      ARROW_RETURN_NOT_OK(CheckNeverCommitted(latest));
      Result<SnapshotPtr> committed = Attempt(latest, /*first=*/attempts == 1);
      const Status status = committed.status();
      if (!IsLostRace(status) && !Is(status, ErrorKind::kNotFound)) return committed;
      ARROW_ASSIGN_OR_RAISE(const bool is_final, IsStillLatest(history_, latest));
      if (is_final && Is(status, ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(CheckNotCleaned());
      if (is_final) return status;
      ARROW_RETURN_NOT_OK(race_.Lose(status));
    }
  }

  Status CheckNotCleaned() const {
    Status found = CheckFilesAreThere(view_, changes_);
    if (!Is(found, ErrorKind::kNotFound)) return found;
    return Conflict("prepared files are gone: they waited past tarn.orphans.grace: {}",
                    found.message());
  }

  Result<SnapshotPtr> Attempt(const SnapshotPtr& latest, bool first) {
    if (first) ARROW_RETURN_NOT_OK(CheckNotCleaned());
    ARROW_RETURN_NOT_OK(OutrankLiveFiles(latest));
    Status refusal;
    const auto precondition = [&](const SnapshotPtr& previous) {
      return refusal = CheckNeverCommitted(previous);
    };
    Result<SnapshotPtr> committed = Commit(view_, changes_,
                                           {.properties = {PreparedWriteProperty(checksum_)},
                                            .began_at = began_at_,
                                            .precondition = precondition},
                                           race_);
    may_have_landed_ = refusal.ok() && Is(committed.status(), ErrorKind::kOutcomeUnknown);
    return committed;
  }

  Status CheckNoneAmong(std::span<const ManifestEntry> entries) const {
    for (const ManifestEntry& entry : entries) {
      if (!names_.contains(entry.file->name)) continue;
      return AlreadyCommitted("{} has already been committed", entry.file->name);
    }
    return Status::OK();
  }

  // Live files do not tell, since a compaction may have replaced these. The snapshots' lists of
  // prepared writes do, even past expiry. Their deltas also tell of a part that went with others.
  Status CheckNeverCommitted(const SnapshotPtr& latest) {
    int64_t unknown_through = IdOf(latest);
    for (int64_t id = IdOf(latest); id > searched_through_; --id) {
      ARROW_ASSIGN_OR_RAISE(const auto snapshot, id == latest->id ? latest : history_.Find(id));
      if (!snapshot) break;
      const PreparedHistory history = FindPreparedWrite(*snapshot, checksum_);
      if (history.has_write) return AlreadyCommitted("this write has already been committed");
      unknown_through = std::min(unknown_through, history.unknown_through);
      if (snapshot->kind != CommitKind::kAppend) continue;
      const auto delta = view_.store->manifests().ReadEntries(snapshot->delta);
      if (Is(BlameExpiry(view_, snapshot, delta.status()), ErrorKind::kExpired)) break;
      ARROW_RETURN_NOT_OK(delta);
      ARROW_RETURN_NOT_OK(CheckNoneAmong(*delta));
    }
    if (unknown_through > searched_through_) {
      return OutcomeUnknown(
          "cannot tell whether this write was committed before: snapshots {} to {} have expired "
          "since it was prepared",
          searched_through_ + 1, unknown_through);
    }
    searched_through_ = std::max(searched_through_, IdOf(latest));
    return Status::OK();
  }

  Status OutrankLiveFiles(const SnapshotPtr& latest) {
    if (!latest) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto own, GroupIntoBuckets(*view_.layout, changes_.entries));
    std::vector<std::string> partitions;
    for (const Bucket& bucket : own) partitions.push_back(bucket.id.partition);
    ARROW_ASSIGN_OR_RAISE(const auto live, view_.store->manifests().LiveFiles(*latest, partitions));
    ARROW_RETURN_NOT_OK(CheckNoneAmong(live));
    if (!view_.layout->keyed() || view_.layout->orders_by_snapshot) return Status::OK();
    absl::flat_hash_map<BucketId, int64_t> next_sequence;
    for (const ManifestEntry& entry : live) {
      int64_t& next = next_sequence[entry.bucket];
      next = std::max(next, entry.file->max_sequence + 1);
    }
    std::vector<std::pair<const Bucket*, int64_t>> outranked;
    for (const Bucket& bucket : own) {
      const int64_t next = next_sequence[bucket.id];
      if (bucket.files.back()->min_sequence >= next) continue;
      outranked.emplace_back(&bucket, next + HeadStart(rows_, latest));
    }
    std::vector<Changes> copies(outranked.size());
    const Status copied = ParallelFor(*view_.runtime().executor, copies.size(), [&](size_t i) {
      return CopyWithSequence(*outranked[i].first, outranked[i].second, copies[i]);
    });
    for (const Changes& copy : copies) {
      copies_.insert(copies_.end(), copy.created.begin(), copy.created.end());
    }
    ARROW_RETURN_NOT_OK(copied);

    absl::flat_hash_set<std::string> replaced;  // Names and paths.
    for (const auto& [bucket, sequence] : outranked) {
      for (const FilePtr& file : bucket->files) {
        ARROW_ASSIGN_OR_RAISE(superseded_.emplace_back(), view_.layout->PathOf(bucket->id, *file));
        replaced.insert({file->name, superseded_.back()});
      }
    }
    std::erase_if(changes_.entries,
                  [&](const auto& own) { return replaced.contains(own.file->name); });
    std::erase_if(changes_.created, [&](const auto& path) { return replaced.contains(path); });
    for (Changes& copy : copies) changes_.Append(std::move(copy));
    return Status::OK();
  }

  // One writer's files in a bucket do not overlap, so a copy of each will do.
  Status CopyWithSequence(const Bucket& bucket, int64_t sequence, Changes& copy) const {
    const FileScan scan{view_, bucket.id, {}, view_.layout->all_columns};
    for (const FilePtr& file : bucket.files) {
      ARROW_ASSIGN_OR_RAISE(BatchStream rows, scan.Read(file, {}));
      ARROW_RETURN_NOT_OK(WriteFiles(view_, {bucket.id, bucket.total_buckets},
                                     Numbered(*view_.layout, std::move(rows), sequence), copy));
    }
    return Status::OK();
  }

  const TableView& view_;
  const History& history_;
  const int64_t began_at_;
  int64_t searched_through_;  // No snapshot up to this one holds the write.
  Changes changes_;
  absl::flat_hash_set<std::string> names_;  // Of the parts' own data files.
  uint64_t checksum_ = 0;
  int64_t rows_ = 0;
  std::vector<std::string> copies_;      // Paths of the files made here.
  std::vector<std::string> superseded_;  // Paths of the files that were copied.
  bool may_have_landed_ = false;
  CommitRace race_;
};

}  // namespace

Result<std::string> PreparedWrite::Seal(const TableView& view) const {
  ARROW_ASSIGN_OR_RAISE(const std::string sealed, SealChanges(view, changes));
  std::string body;
  PackInt(snapshot, body);
  PackInt(schema_id, body);
  PackBytes(sealed, body);
  return kPreparedFormat.Wrap(body);
}

Result<PreparedWrite> PreparedWrite::Parse(std::string_view bytes) {
  ARROW_ASSIGN_OR_RAISE(const std::string_view body, kPreparedFormat.Unwrap(bytes));
  Unpacker input(body);
  PreparedWrite write{.snapshot = input.Int(), .schema_id = input.Int()};
  ARROW_ASSIGN_OR_RAISE(write.changes, ParseChanges(input.Bytes()));
  return write;
}

Result<Written> CommitPrepared(const TableView& view, std::span<const std::string> prepared) {
  ARROW_ASSIGN_OR_RAISE(PreparedWrite write, JoinParts(view, prepared));
  if (!write.changes.empty()) return PreparedCommit(view, std::move(write)).Run();
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view.store->history().Latest());
  return Written::Of({}, latest, {});
}

}  // namespace tarn
