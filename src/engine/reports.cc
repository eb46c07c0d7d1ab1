#include "engine/reports.h"

#include <algorithm>

#include "table/metadata/cold_name.h"
#include "table/metadata/source_positions.h"
#include "table/read/scan.h"
#include "table/write/sharing.h"

namespace tarn {
namespace {

Status ForEachBucket(const PinnedView& pinned, const std::function<Status(const Bucket&)>& visit) {
  const auto visit_all = [&](const std::vector<Bucket>& buckets) {
    for (const Bucket& bucket : buckets) ARROW_RETURN_NOT_OK(visit(bucket));
    return Status::OK();
  };
  return BlameExpiry(pinned.view, pinned.snapshot,
                     VisitBuckets(pinned.view, pinned.snapshot, {}, visit_all));
}

}  // namespace

SnapshotInfo InfoOf(const Snapshot& snapshot) {
  return {.id = snapshot.id,
          .kind = std::string(NameOf(snapshot.kind)),
          .time_ms = snapshot.time_ms,
          .schema_id = snapshot.schema_id,
          .stored_rows = snapshot.total_records,
          .delta_rows = snapshot.delta_records,
          .user = snapshot.commit_user};
}

Result<std::vector<SnapshotInfo>> ListSnapshots(const History& history) {
  ARROW_ASSIGN_OR_RAISE(const std::vector<int64_t> ids, history.ListIds());
  std::vector<SnapshotInfo> log;
  for (const int64_t id : ids) {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, history.Find(id));
    if (snapshot) log.push_back(InfoOf(*snapshot));  // Else it has expired since the listing.
  }
  return log;
}

Result<std::vector<DataFileInfo>> ListDataFiles(std::shared_ptr<TableStore> store,
                                                std::string_view at) {
  ARROW_ASSIGN_OR_RAISE(const PinnedView pinned, ViewAt(std::move(store), at));
  const Layout& layout = *pinned.view.layout;
  std::vector<DataFileInfo> files;
  ARROW_RETURN_NOT_OK(ForEachBucket(pinned, [&](const Bucket& bucket) -> Status {
    ARROW_ASSIGN_OR_RAISE(const std::string partition,
                          layout.PartitionDirectory(bucket.id.partition));
    for (const FilePtr& file : bucket.files) {
      ARROW_ASSIGN_OR_RAISE(std::string path, layout.PathOf(bucket.id, *file));
      files.push_back({partition, bucket.id.bucket, file->level, file->name, file->rows, file->size,
                       IsCold(*file), std::move(path)});
    }
    return Status::OK();
  }));
  std::ranges::stable_sort(files, {}, &DataFileInfo::partition);
  return files;
}

Result<TableSummary> SummarizeTable(std::shared_ptr<TableStore> store) {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, store->history().Earliest());
  ARROW_ASSIGN_OR_RAISE(const PinnedView pinned, ViewAt(std::move(store), ""));
  TableSummary summary{.earliest_snapshot = IdOf(earliest),
                       .latest_snapshot = IdOf(pinned.snapshot),
                       .latest_time_ms = pinned.snapshot ? pinned.snapshot->time_ms : 0,
                       .schema_id = pinned.view.layout->schema.id};
  ARROW_ASSIGN_OR_RAISE(const Ancestry ancestry, AncestryOf(pinned.view, pinned.snapshot));
  for (const OtherJob& job : ancestry.jobs) {
    summary.other_jobs.push_back({job.user, job.snapshot, job.time_ms, IsAtWork(pinned.view, job),
                                  job.writes(), job.maintains(), job.uses_catalog,
                                  RestorableUntilMs(pinned.view, job)});
  }
  for (const SourcePosition& position : ancestry.positions) {
    summary.sources.push_back(LagBehind(*pinned.view.store, position));
  }
  std::string partition;
  ARROW_RETURN_NOT_OK(ForEachBucket(pinned, [&](const Bucket& bucket) {
    if (std::exchange(partition, bucket.id.partition) != bucket.id.partition) ++summary.partitions;
    ++summary.buckets;
    if (pinned.view.layout->keyed()) {
      summary.max_sorted_runs =
          std::max<int64_t>(summary.max_sorted_runs, std::ssize(SortedRuns(bucket.files)));
    }
    for (const FilePtr& file : bucket.files) {
      summary.stored_rows += file->rows;
      const bool is_cold = IsCold(*file);
      ++(is_cold ? summary.cold_files : summary.hot_files);
      (is_cold ? summary.cold_bytes : summary.hot_bytes) += file->size;
    }
    return Status::OK();
  }));
  return summary;
}

}  // namespace tarn
