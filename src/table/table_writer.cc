#include "table/table_writer.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "table/compaction.h"
#include "table/conflicts.h"
#include "table/scan.h"
#include "table/schema_change.h"
#include "util/packed.h"
#include "util/parallel.h"
#include "util/random.h"

namespace tarn {
namespace {

// While a long writer works, short ones cannot count this far.
constexpr int kLongHeadStartBits = 32;
constexpr int64_t kRowsOfALongWriter = 64 << 10;

constexpr RecordFormat kPreparedFormat{"tarn prepared write", 1};

// Grows with each lost race, so that a loser comes to outrank newcomers.
int64_t HeadStart(int64_t rows, int lost) {
  if (rows >= kRowsOfALongWriter) return (int64_t{1} << kLongHeadStartBits) * (lost + 1);
  return lost == 0 ? 0 : int64_t{1} << std::min(8 + (2 * lost), kLongHeadStartBits - 4);
}

Written Describe(Changes changes, const SnapshotPtr& snapshot, CommitSummary summary) {
  Written written{summary};
  written.summary.snapshot = IdOf(snapshot);
  written.summary.committed = !changes.empty();
  written.summary.files += changes.spilled.files;
  written.summary.bytes += changes.spilled.bytes;
  written.buckets = std::move(changes.spilled.buckets);
  for (const ManifestEntry& entry : changes.entries) {
    ++written.summary.files;
    written.summary.bytes += entry.file->size;
    written.buckets.push_back(entry.bucket);
  }
  std::ranges::sort(written.buckets);
  written.buckets.erase(std::ranges::unique(written.buckets).begin(), written.buckets.end());
  return written;
}

// The check of a commit sees only live files, and a compaction may have replaced these since.
Status CheckNeverCommitted(const TableView& view, const Changes& changes, int64_t since) {
  absl::flat_hash_set<std::string_view> names;
  for (const ManifestEntry& entry : changes.entries) names.insert(entry.file->name);
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view.store->timeline().Latest());
  for (int64_t id = IdOf(latest); id > since; --id) {
    const Result<SnapshotPtr> snapshot = view.store->timeline().Get(id);
    if (Is(snapshot.status(), ErrorKind::kExpired)) break;  // And with it the files it replaced.
    ARROW_RETURN_NOT_OK(snapshot);
    ARROW_ASSIGN_OR_RAISE(const auto delta,
                          view.store->manifests().ReadEntries((*snapshot)->delta));
    for (const ManifestEntry& entry : delta) {
      if (!names.contains(entry.file->name)) continue;
      return Conflict("{} has already been committed", entry.file->name);
    }
  }
  ARROW_ASSIGN_OR_RAISE(const bool is_whole, FilesAreThere(view, changes));
  return is_whole ? Status::OK()
                  : Conflict("prepared files are gone: they waited past tarn.orphans.grace");
}

bool IsLostRace(const Status& status) {
  return Is(status, ErrorKind::kConflict) || Is(status, ErrorKind::kExpired);
}

}  // namespace

Result<TableWriter> TableWriter::Make(TableView view, const WriteOptions& options,
                                      Filter sync_scope, size_t most_buckets) {
  const Layout& layout = *view.layout;
  ARROW_RETURN_NOT_OK(layout.writable);
  if (options.sync && !layout.keyed()) {
    return Invalid("sync compares rows by key, and this is an append table");
  }
  if (options.sync && (!layout.newest_version_wins || layout.options.Has("rowkind.field"))) {
    return Unsupported(
        "sync needs a table in which a new row replaces the old one: merge-engine=deduplicate "
        "without sequence.field, ignore-delete or rowkind.field");
  }
  if (options.if_unchanged_since && layout.hides_level0) {
    return Unsupported(
        "a conditional write needs a table whose rows show at the commit that writes them: "
        "neither deletion vectors nor merge-engine=first-row");
  }
  return TableWriter(std::move(view), options, std::move(sync_scope), most_buckets);
}

Status TableWriter::Add(const BatchPtr& rows) {
  rows_in_ += rows->num_rows();
  return buffer_.Add(rows);
}

Result<Written> TableWriter::Commit() {
  ARROW_RETURN_NOT_OK(buffer_.Finish());
  const int64_t retries = view_.options().Number("commit.max-retries");
  for (int lost = 0;; ++lost) {
    const Result<SnapshotPtr> snapshot = Attempt(lost);
    if (snapshot.ok()) return Describe(std::move(data_).value_or(Changes()), *snapshot, counts_);
    if (!IsLostRace(snapshot.status())) return snapshot.status();
    if (refused_ || lost >= retries) {
      DiscardData();
      if (refused_) return snapshot.status();
      return Conflict("gave up after losing {} races to write to {} (see commit.max-retries): {}",
                      lost + 1, view_.store->root(), snapshot.status().message());
    }
    BackOff(view_.runtime(), (lost + 2) / 2);
  }
}

Result<SnapshotPtr> TableWriter::Attempt(int lost) {
  const Timeline& timeline = view_.store->timeline();
  const auto meets_condition = [&](const SnapshotPtr& latest) {
    if (!options_.if_unchanged_since) return Status::OK();
    Status status = CheckRowsUnchanged(timeline, *options_.if_unchanged_since, latest);
    refused_ = Is(status, ErrorKind::kConflict);
    return status;
  };
  SnapshotPtr snapshot;
  Changes indexes;
  const Status prepared = [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(snapshot, timeline.Latest());
    ARROW_RETURN_NOT_OK(meets_condition(snapshot));
    ARROW_RETURN_NOT_OK(WriteData(snapshot, HeadStart(rows_in_, lost)));
    return options_.dry_run ? Status::OK() : buffer_.router().WriteIndexes(indexes);
  }();
  if (!prepared.ok() || !data_ || data_->empty()) {
    Discard(view_, indexes);
    DiscardData();
    ARROW_RETURN_NOT_OK(BlameExpiry(view_, snapshot, prepared));
    return snapshot;
  }

  const auto precondition = [&](const SnapshotPtr& previous) {
    ARROW_RETURN_NOT_OK(meets_condition(previous));
    if (options_.sync) ARROW_RETURN_NOT_OK(CheckRowsUnchanged(timeline, IdOf(snapshot), previous));
    return buffer_.router().CheckIndexes(previous);
  };
  const size_t data_files = data_->created.size();
  data_->Append(indexes);
  Result<SnapshotPtr> committed = tarn::Commit(view_, *data_, {.precondition = precondition});
  if (Is(committed.status(), ErrorKind::kConflict)) {
    Discard(view_, indexes);
    data_->indexes.clear();
    data_->created.resize(data_files);
  }
  return committed;
}

Status TableWriter::WriteData(const SnapshotPtr& snapshot, int64_t head_start) {
  ARROW_ASSIGN_OR_RAISE(const bool same_buckets, buffer_.CatchUp(snapshot));
  if (!same_buckets) return Conflict("another writer has placed these keys in other buckets");
  if (data_ && !options_.sync && DataStillWins()) return Status::OK();

  DiscardData();
  std::vector<Bucket> stored;
  if (options_.sync) {
    ARROW_RETURN_NOT_OK(VisitBuckets(view_, snapshot, {}, [&](std::vector<Bucket> buckets) {
      std::ranges::move(buckets, std::back_inserter(stored));
      return Status::OK();
    }));
    std::ranges::sort(stored, {}, &Bucket::id);
  }
  const BucketRouter& router = buffer_.router();
  sequences_.resize(router.size());
  for (uint32_t i = 0; i < router.size(); ++i) {
    sequences_[i] = router.HighestSequenceIn(i) + 1 + head_start;
  }
  counts_ = {.rows_in = rows_in_};
  return buffer_.Write({.head_start = head_start,
                        .sync_with = options_.sync ? &stored : nullptr,
                        .sync_scope = sync_scope_,
                        .dry_run = options_.dry_run,
                        .most_buckets = most_buckets_},
                       data_.emplace(), counts_);
}

bool TableWriter::DataStillWins() const {
  for (uint32_t i = 0; i < sequences_.size(); ++i) {
    if (buffer_.router().HighestSequenceIn(i) >= sequences_[i]) return false;
  }
  return true;
}

void TableWriter::DiscardData() {
  if (data_) Discard(view_, *data_);
  data_.reset();
}

Result<std::string> TableWriter::Prepare() {
  if (view_.layout->dynamic_buckets()) {
    return Unsupported("a table with dynamic buckets (bucket=-1) cannot be written in parts");
  }
  if (options_.sync || options_.dry_run || options_.if_unchanged_since) {
    return Invalid("a write in parts cannot be a sync, a dry run or conditional");
  }
  most_buckets_ = SIZE_MAX;  // The result lists every file.
  ARROW_RETURN_NOT_OK(buffer_.Finish());
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, view_.store->timeline().Latest());
  const Status written = WriteData(snapshot, HeadStart(kRowsOfALongWriter, 0));
  const Result<std::string> sealed =
      written.ok() ? SealChanges(view_, data_.value_or(Changes())) : written;
  if (!sealed.ok()) DiscardData();
  ARROW_RETURN_NOT_OK(sealed);
  std::string body;
  PackInt(IdOf(snapshot), body);
  PackInt(view_.layout->schema.id, body);
  PackBytes(*sealed, body);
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
  Changes all;
  CommitSummary summary;
  absl::flat_hash_map<BucketId, size_t> writer_of;
  int64_t since = INT64_MAX;
  for (size_t i = 0; i < prepared.size(); ++i) {
    ARROW_ASSIGN_OR_RAISE(PreparedWrite write, PreparedWrite::Parse(prepared[i]));
    since = std::min(since, write.snapshot);
    Changes& part = write.changes;
    for (const std::string& path : part.created) {
      if (!path.starts_with(view.store->root() + '/')) {
        return Invalid("{} was not prepared for {}", path, view.store->root());
      }
    }
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr written, view.store->LayoutOf(write.schema_id));
    ARROW_RETURN_NOT_OK(CheckRowsStillFit(*written, *view.layout));
    for (const ManifestEntry& entry : part.entries) {
      if (view.layout->keyed() && writer_of.try_emplace(entry.bucket, i).first->second != i) {
        return Invalid("two writers have prepared rows for bucket {} of one partition",
                       entry.bucket.bucket);
      }
      summary.rows_written += entry.file->rows;
    }
    all.Append(std::move(part));
  }
  ARROW_RETURN_NOT_OK(CheckNeverCommitted(view, all, since));
  summary.rows_in = summary.rows_written;
  all.created.clear();  // Synced by their writers, and not ours to delete: they may be live.
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot,
                        all.empty() ? view.store->timeline().Latest() : Commit(view, all, {}));
  return Describe(std::move(all), snapshot, summary);
}

Result<int64_t> LiftLevel0(const TableView& view, std::span<const BucketId> buckets) {
  std::vector<std::string> partitions;
  for (const BucketId& bucket : buckets) partitions.push_back(bucket.partition);
  partitions.erase(std::ranges::unique(partitions).begin(), partitions.end());

  // Level 0 leaves a bucket whole, so once one of its files there has gone, all older ones have.
  absl::flat_hash_set<std::string> owed;
  bool listed = false;
  const auto attempt = [&](const SnapshotPtr& snapshot, Changes& changes) -> Status {
    ARROW_ASSIGN_OR_RAISE(std::vector<Bucket> due, LoadBuckets(view, snapshot, partitions));
    std::erase_if(due, [&](const Bucket& bucket) {
      if (!std::ranges::binary_search(buckets, bucket.id)) return true;
      if (!listed && bucket.files[0]->level == 0) owed.insert(bucket.files[0]->name);
      return std::ranges::none_of(bucket.files, [&](const FilePtr& file) {
        return file->level == 0 && owed.contains(file->name);
      });
    });
    listed = true;
    Mutex mutex;
    return ParallelFor(*view.runtime().executor, due.size(), [&](size_t i) -> Status {
      const CompactionChoice choice = ChooseNewest(*view.layout, SortedRuns(due[i].files), 1);
      ARROW_ASSIGN_OR_RAISE(Changes lifted, Compact(view, due[i], choice));
      const MutexLock lock(mutex);
      changes.Append(std::move(lifted));
      return Status::OK();
    });
  };

  for (int lost = 0;; ++lost) {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, view.store->timeline().Latest());
    Changes changes;
    Status status = BlameExpiry(view, snapshot, attempt(snapshot, changes));
    if (status.ok()) {
      if (changes.empty()) return IdOf(snapshot);
      const Result<SnapshotPtr> lifted = Commit(view, changes, {.kind = CommitKind::kCompact});
      if (lifted.ok()) return IdOf(*lifted);
      status = lifted.status();
      if (!IsLostRace(status)) return status;
    }
    Discard(view, changes);
    if (!IsLostRace(status) || lost >= view.options().Number("commit.max-retries")) return status;
    BackOff(view.runtime(), (lost + 2) / 2);
  }
}

}  // namespace tarn
