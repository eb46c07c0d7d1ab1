#include "services/rescale.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <map>
#include <set>

#include "format/binary_row.h"
#include "services/restate.h"
#include "services/round.h"
#include "table/merge/sorter.h"
#include "table/merge/versions.h"
#include "table/metadata/lineage.h"
#include "table/read/bucket_reader.h"
#include "table/read/diff.h"
#include "table/read/scan.h"
#include "table/read/sections.h"
#include "table/schema/iceberg_rules.h"
#include "table/schema/merge_rules.h"
#include "table/write/compaction.h"
#include "table/write/conform.h"
#include "table/write/file_writer.h"
#include "table/write/lift_all.h"
#include "table/write/write_buffer.h"
#include "util/parallel.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr int kMostRestarts = 10;

// Rows below this level have yet to show, or to enter the changelog.
int32_t SettledLevel(const Layout& layout) {
  return std::max(layout.published_level(), layout.lifts_level0 ? 1 : 0);
}

// Whether the file's rows may be merged with those of the writes next to it, before older ones.
bool MergesAhead(const Layout& layout, const FilePtr& file) {
  if (layout.engine == MergeEngine::kDeduplicate || layout.engine == MergeEngine::kFirstRow) {
    return true;
  }
  return layout.sequence_fields.empty() && !MayRetract(file) &&
         MergeRules::Of(layout).ValueOr(MergeRules()).groups.empty();
}

// One partition in its new buckets, as files that are not yet committed.
class RescaledPartition {
 public:
  RescaledPartition(std::string name, int32_t buckets, std::stop_token stop,
                    std::set<std::string>& created)
      : name_(std::move(name)), buckets_(buckets), stop_(std::move(stop)), created_(created) {}

  // The first call. `old` are all of the partition's buckets.
  Status AddStored(const TableView& view, std::span<const Bucket> old) {
    const Layout& layout = *view.layout;
    const auto read = [&](size_t i) -> Result<BatchStream> {
      if (!layout.keyed()) return ReadBucket(view, old[i], layout.all_columns);
      ARROW_ASSIGN_OR_RAISE(const Merger merger, Merger::Make(view.layout, layout.all_columns));
      return MergeBucket(view, old[i], merger, Merger::Retractions::kDrop);
    };
    return AddRun(view, ConcatStreamsInParallel(old.size(), read, view.runtime().executor),
                  layout.keyed() ? layout.top_level : 0);
  }

  // `written` are the files of later writes, in commit order.
  Status AddWritten(const TableView& view, std::span<const ManifestEntry> written) {
    const Layout& layout = *view.layout;
    while (!written.empty()) {
      const auto alone = std::ranges::find_if(
          written, [&](const ManifestEntry& entry) { return !MergesAhead(layout, entry.file); });
      const auto some = written.first(std::max<size_t>(alone - written.begin(), 1));
      written = written.subspan(some.size());
      const auto read = [&](size_t i) {
        return FileScan{view, some[i].bucket, {}, layout.all_columns}.Read(some[i].file, {});
      };
      ARROW_RETURN_NOT_OK(AddRun(view, ConcatStreams(some.size(), read), /*level=*/0));
    }
    return SettledLevel(layout) > 0 ? Settle(view) : Status::OK();
  }

  // Adds its files, with their paths, and its deletion vectors.
  Status AddTo(const Layout& layout, Changes& changes, std::vector<IndexFilePtr>& indexes) const {
    for (const ManifestEntry& entry : files_) {
      changes.entries.push_back(entry);
      ARROW_ASSIGN_OR_RAISE(changes.created.emplace_back(),
                            layout.PathOf(entry.bucket, *entry.file));
    }
    for (const auto& [bucket, files] : deletion_indexes_) {
      for (const IndexFilePtr& index : files) {
        indexes.push_back(index);
        ARROW_ASSIGN_OR_RAISE(changes.created.emplace_back(), layout.PathOf(*index));
      }
    }
    return Status::OK();
  }

 private:
  // Writes `rows` as one more sorted run in each bucket, newer than those that it has.
  Status AddRun(const TableView& view, BatchStream rows, int32_t level) {
    const Layout& layout = *view.layout;
    const SchemaPtr schema = ConformedSchema(layout);
    Sorter sorter(schema, layout.sort_key, view.options().Number("write-buffer-size"),
                  view.runtime());
    int64_t count = 0;
    ARROW_RETURN_NOT_OK(ForEachBatch(rows, [&](const BatchPtr& batch) {
      ARROW_RETURN_NOT_OK(CheckNotStopped(stop_));
      std::vector<int32_t> hashes(batch->num_rows());
      HashRows(layout.TypesOf(layout.bucket_key), ColumnsAt(*batch, layout.bucket_key), hashes);
      std::vector<uint32_t> numbers(hashes.size());
      std::ranges::transform(hashes, numbers.begin(),
                             [&](int32_t hash) { return BucketOfHash(hash, buckets_); });
      std::vector<ArrayPtr> columns = batch->columns();
      if (layout.keyed()) columns.erase(columns.end() - 2);  // The old sequence numbers.
      count += batch->num_rows();
      return sorter.Add(arrow::RecordBatch::Make(schema, batch->num_rows(), columns), numbers);
    }));
    ARROW_RETURN_NOT_OK(sorter.Finish());

    Mutex mutex;
    ARROW_RETURN_NOT_OK(ParallelFor(*view.runtime().executor, buckets_, [&](size_t number) {
      Changes changes;
      Status status = WriteRun(view, sorter, static_cast<int32_t>(number), level, changes);
      const MutexLock lock(mutex);
      Apply(changes);
      return status;
    }));
    next_sequence_ += layout.keyed() ? 1 : count;
    return Status::OK();
  }

  Status WriteRun(const TableView& view, const Sorter& sorter, int32_t number, int32_t level,
                  Changes& changes) const {
    const Layout& layout = *view.layout;
    if (sorter.RowsIn(number) == 0) return Status::OK();
    ARROW_RETURN_NOT_OK(CheckNotStopped(stop_));
    BatchStream rows;
    if (!layout.keyed()) {
      rows = sorter.Sorted(number);
    } else if (level > 0) {  // No key comes twice.
      rows = Numbered(layout, sorter.Sorted(number), next_sequence_);
    } else {
      std::vector<SortedInput> runs;
      for (BatchStream& run : sorter.Runs(number)) {
        runs.push_back({Numbered(layout, std::move(run), next_sequence_)});
      }
      ARROW_ASSIGN_OR_RAISE(Merger merger, Merger::Make(view.layout, layout.all_columns));
      rows = FoldGroups(MergeRuns(std::move(runs), layout.sort_key), std::move(merger),
                        Merger::Retractions::kKeep);
    }
    return WriteFiles(view,
                      {.bucket = {name_, number},
                       .total_buckets = buckets_,
                       .level = level,
                       .source = FileSource::kCompact,
                       .min_sequence = next_sequence_,
                       .max_sequence = next_sequence_ + sorter.RowsIn(number) - 1},
                      ReadAhead(std::move(rows), view.runtime().executor, kWriteAheadBytes),
                      changes);
  }

  // Does for the new buckets what has been done for the old ones, whose changelog stands for both.
  Status Settle(const TableView& view) {
    const Layout& layout = *view.layout;
    ARROW_ASSIGN_OR_RAISE(std::vector<Bucket> buckets, GroupIntoBuckets(layout, files_));
    for (Bucket& bucket : buckets) {
      if (bucket.files.front()->level > 0) continue;
      bucket.deletion_indexes = deletion_indexes_[bucket.id.bucket];
      const std::vector<SortedRun> runs = SortedRuns(bucket.files);
      const size_t taken = SettledLevel(layout) > 1 ? runs.size() : 1;
      ARROW_ASSIGN_OR_RAISE(const Changes changes,
                            Compact(view, bucket, ChooseNewest(layout, runs, taken)));
      Apply(changes);
    }
    return Status::OK();
  }

  void Apply(const Changes& changes) {
    created_.insert(changes.created.begin(), changes.created.end());
    for (const ManifestEntry& entry : changes.entries) {
      if (entry.kind == EntryKind::kAdd) {
        files_.push_back(entry);
      } else {
        std::erase_if(files_, [&](const ManifestEntry& own) { return own.file == entry.file; });
      }
    }
    for (const IndexChange& index : changes.indexes) {
      deletion_indexes_[index.bucket.bucket] = index.after;
    }
  }

  const std::string name_;
  const int32_t buckets_;
  const std::stop_token stop_;
  std::set<std::string>& created_;
  std::vector<ManifestEntry> files_;
  std::map<int32_t, IndexFileSet> deletion_indexes_;
  int64_t next_sequence_ = 0;
};

// Calls `visit` with the buckets of each partition among these that has another count.
Status VisitOtherCounts(std::span<const Bucket> buckets, int32_t count,
                        absl::FunctionRef<Status(std::span<const Bucket>)> visit) {
  while (!buckets.empty()) {
    const auto end = std::ranges::find_if(buckets, [&](const Bucket& bucket) {
      return bucket.id.partition != buckets.front().id.partition;
    });
    if (buckets.front().total_buckets != count) ARROW_RETURN_NOT_OK(visit({buckets.begin(), end}));
    buckets = {end, buckets.end()};
  }
  return Status::OK();
}

class Rescaler {
 public:
  Rescaler(TableView view, int32_t buckets, const RescaleOptions& options)
      : view_(std::move(view)), store_(*view_.store), buckets_(buckets), options_(options) {}

  Result<RescaleSummary> Run() {
    CommitRace race(view_, CommitKind::kOverwrite);
    while (true) {
      race.AwaitTurn();
      Status status = Attempt(race);
      if (IsLostRace(status) && restarts_ <= kMostRestarts) {
        status = race.Lose(status);
        if (status.ok()) continue;
      }
      if (status.ok() ? summary_.committed : Is(status, ErrorKind::kOutcomeUnknown)) {
        created_.clear();
      }
      Discard(view_, {.created = {created_.begin(), created_.end()}});
      ARROW_RETURN_NOT_OK(status);
      return summary_;
    }
  }

 private:
  // What has happened since the snapshot that the new files stand for.
  struct News {
    bool anything = false;  // Every partition must be made again.
    std::set<std::string> replaced;
    std::map<std::string, std::vector<ManifestEntry>> written;
  };

  Status Attempt(CommitRace& race) {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr head, SettledHead());
    summary_ = {.snapshot = IdOf(head)};
    if (!head) return Status::OK();
    // A failure may leave the partitions half way.
    const SnapshotPtr from = std::exchange(caught_up_, nullptr);
    ARROW_RETURN_NOT_OK(BlameExpiry(view_, from ? from : head, CatchUp(from, head)));
    caught_up_ = head;
    if (partitions_.empty()) return Status::OK();

    ARROW_ASSIGN_OR_RAISE(const Changes changes, ChangesFor(head));
    CommitRequest request{.kind = CommitKind::kOverwrite,
                          .properties = {ReplacementProperty(head->id + 1)},
                          .began_at = began_at_};
    if (keeps_rows_) request.properties.insert(RowsUnchangedSinceProperty(head->id));
    RequireHead(head, request);
    race.MarkHeadStale();
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr committed, Commit(view_, changes, request, race));
    summary_.snapshot = committed->id;
    summary_.committed = true;
    return Status::OK();
  }

  // The latest snapshot, once all of its rows show and are in the changelog. Sets `view_` too.
  Result<SnapshotPtr> SettledHead() {
    for (const bool may_settle : {true, false}) {
      ARROW_ASSIGN_OR_RAISE(const PinnedView head, ViewAt(view_.store, ""));
      // Files are of no use once the table gets deletion vectors, or lifts or logs rows otherwise.
      if (head.view.layout->deletion_vectors != view_.layout->deletion_vectors ||
          SettledLevel(*head.view.layout) != SettledLevel(*view_.layout) ||
          AwaitsDeletionVectors(*head.view.layout) != AwaitsDeletionVectors(*view_.layout)) {
        caught_up_ = nullptr;
      }
      view_ = head.view;
      const int32_t level = SettledLevel(*view_.layout);
      if (level == 0) return head.snapshot;
      bool is_settled = true;
      const auto look = [&](const std::vector<Bucket>& buckets) {
        for (const Bucket& bucket : buckets) is_settled &= bucket.files.front()->level >= level;
        return Status::OK();
      };
      ARROW_RETURN_NOT_OK(
          BlameExpiry(view_, head.snapshot, VisitBuckets(view_, head.snapshot, {}, look)));
      if (is_settled) return head.snapshot;
      if (!may_settle) break;
      ARROW_RETURN_NOT_OK(level > 1 ? CompactEverything(view_, {.stop = options_.stop}).status()
                                    : LiftLevel0(view_, head.snapshot->id).status());
    }
    return Conflict("writers kept adding rows that had yet to be compacted");
  }

  Result<News> ReadNews(SnapshotPtr previous, const SnapshotPtr& head) const {
    // A cleaning of orphans may have taken the new files.
    if (!previous || OrphanFenceOf(head).id > began_at_) return News{.anything = true};
    News news;
    ARROW_ASSIGN_OR_RAISE(const auto later, store_.history().GetRange(previous->id + 1, head->id));
    for (const SnapshotPtr& snapshot : later) {
      if (!Follows(*snapshot, *previous).has_value()) {
        return Unsupported(
            "another engine has just committed snapshot {}, and its writers cannot follow a "
            "rescale; stop its job first",
            snapshot->id);
      }
      const bool same_indexes =
          std::exchange(previous, snapshot)->index_manifest == snapshot->index_manifest;
      if (snapshot->kind == CommitKind::kCompact && !MayChangeRows(*view_.layout, *snapshot)) {
        continue;
      }
      if (!same_indexes || LastReplacement(snapshot) == snapshot->id) return News{.anything = true};
      ARROW_ASSIGN_OR_RAISE(auto entries, store_.manifests().ReadEntries(snapshot->delta));
      for (ManifestEntry& entry : entries) {
        const std::string& name = entry.bucket.partition;
        // Where snapshot ids order the rows, a run for each file could use up more than have
        // passed.
        const bool may_follow =
            !view_.layout->orders_by_snapshot || MergesAhead(*view_.layout, entry.file);
        const bool is_write =
            may_follow && snapshot->kind == CommitKind::kAppend && entry.kind == EntryKind::kAdd;
        if (is_write && partitions_.contains(name)) {
          news.written[name].push_back(entry);
        } else if (!is_write || entry.total_buckets != buckets_) {
          news.replaced.insert(name);
        }
      }
    }
    return news;
  }

  Status CatchUp(const SnapshotPtr& from, const SnapshotPtr& head) {
    const auto rewrite = [&](const std::vector<Bucket>& buckets) {
      return VisitOtherCounts(buckets, buckets_, [&](std::span<const Bucket> old) {
        const std::string& name = old.front().id.partition;
        return partitions_.try_emplace(name, name, buckets_, options_.stop, created_)
            .first->second.AddStored(view_, old);
      });
    };
    ARROW_ASSIGN_OR_RAISE(News news, ReadNews(from, head));
    if (news.anything) {
      if (began_at_ > 0 && ++restarts_ > kMostRestarts) {
        return Conflict(
            "the table kept changing under the rescale, or its snapshots expired too soon; raise "
            "snapshot.time-retained, or try again when it is quieter");
      }
      partitions_.clear();
      Discard(view_, {.created = {created_.begin(), created_.end()}});
      created_.clear();
      began_at_ = head->id;
      keeps_rows_ = true;
      return VisitBuckets(view_, head, {}, rewrite);
    }
    for (const std::string& name : news.replaced) {
      partitions_.erase(name);
      news.written.erase(name);
    }
    ARROW_ASSIGN_OR_RAISE(
        const auto buckets,
        LoadBuckets(view_, head, std::vector(news.replaced.begin(), news.replaced.end())));
    ARROW_RETURN_NOT_OK(rewrite(buckets));
    for (const auto& [name, written] : news.written) {
      ARROW_RETURN_NOT_OK(partitions_.at(name).AddWritten(view_, written));
      // As after a compaction, a late version may merge otherwise now. Followers then compare.
      keeps_rows_ &= !view_.layout->keyed() || view_.layout->newest_version_wins;
    }
    return Status::OK();
  }

  // Also deletes the new files that have been superseded.
  Result<Changes> ChangesFor(const SnapshotPtr& head) {
    std::vector<std::string> names;
    for (const auto& [name, partition] : partitions_) names.push_back(name);
    Changes changes;
    std::shared_ptr<const std::vector<IndexFilePtr>> live_indexes;
    ARROW_RETURN_NOT_OK(
        BlameExpiry(view_, head,
                    store_.manifests().LiveFiles(*head, names).Value(&changes.entries) &
                        store_.manifests().IndexFiles(*head).Value(&live_indexes)));
    summary_.partitions = std::ssize(names);
    for (ManifestEntry& entry : changes.entries) {
      entry.kind = EntryKind::kDelete;
      ++summary_.input_files;
      summary_.input_bytes += entry.file->size;
    }
    std::vector<IndexFilePtr> old_indexes = *live_indexes;
    std::erase_if(old_indexes, [&](const IndexFilePtr& index) {
      return !partitions_.contains(index->bucket.partition);
    });
    std::vector<IndexFilePtr> new_indexes;
    for (const auto& [name, partition] : partitions_) {
      ARROW_RETURN_NOT_OK(partition.AddTo(*view_.layout, changes, new_indexes));
    }
    ARROW_ASSIGN_OR_RAISE(changes.indexes, IndexChangesBetween(old_indexes, new_indexes));

    for (const std::string& path : changes.created) created_.erase(path);
    Discard(view_, {.created = {created_.begin(), created_.end()}});
    created_ = {changes.created.begin(), changes.created.end()};
    return changes;
  }

  TableView view_;
  TableStore& store_;
  const int32_t buckets_;
  const RescaleOptions& options_;

  std::set<std::string> created_;  // The paths of all new files.
  std::map<std::string, RescaledPartition> partitions_;
  SnapshotPtr caught_up_;  // The one whose rows they hold; null if they are of no use.
  int64_t began_at_ = 0;
  int restarts_ = 0;
  bool keeps_rows_ = true;
  RescaleSummary summary_;
};

}  // namespace

Result<RescaleSummary> RescalePartitions(const TableView& view, int32_t buckets,
                                         const RescaleOptions& options) {
  if (!options.dry_run) return Rescaler(view, buckets, options).Run();
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view.store->history().Latest());
  RescaleSummary summary{.snapshot = IdOf(latest)};
  ARROW_RETURN_NOT_OK(VisitBuckets(view, latest, {}, [&](const std::vector<Bucket>& some) {
    return VisitOtherCounts(some, buckets, [&](std::span<const Bucket> partition) {
      ++summary.partitions;
      for (const Bucket& bucket : partition) {
        summary.input_files += std::ssize(bucket.files);
        summary.input_bytes += TotalBytes(bucket.files);
      }
      return Status::OK();
    });
  }));
  return summary;
}

}  // namespace tarn
