// Commits as another engine does: with sequence numbers of its own choice, no checks, and none of
// Tarn's properties.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "support/testing.h"
#include "table/metadata/table_folder.h"
#include "table/write/compaction.h"
#include "table/write/conform.h"
#include "table/write/file_writer.h"
#include "table/write/routing.h"
#include "table/write/write_buffer.h"

namespace tarn {

/// For a table without partitions. It keeps the schema that it started with, as a job does.
class OtherEngine {
 public:
  OtherEngine(const std::string& root, const Runtime& runtime, std::string commit_user = "flink")
      : user(std::move(commit_user)),
        view_(Must(CurrentView(Must(TableStore::Open(root, runtime))))) {}

  /// `rows` are in key order.
  Changes Write(const BatchPtr& rows, int64_t sequence, const std::vector<RowKind>& kinds = {},
                int32_t bucket = 0) const {
    const Layout& layout = *view_.layout;
    BatchStream stream = StreamOf({Must(Conform(layout, rows, kinds))});
    if (layout.keyed()) stream = Numbered(layout, std::move(stream), sequence);
    Changes changes;
    Must(WriteFiles(view_, {{NoPartition(), bucket}, layout.buckets}, std::move(stream), changes));
    return changes;
  }

  void Append(const BatchPtr& rows, int64_t sequence = 0, const std::vector<RowKind>& kinds = {}) {
    Commit(Write(rows, sequence, kinds));
  }

  void CompactFully() {
    const SnapshotPtr latest = Must(view_.store->history().Latest());
    const Bucket bucket = Must(LoadBuckets(view_, latest, {&NoPartition(), 1})).front();
    const CompactionChoice choice = ChooseNewest(*view_.layout, SortedRuns(bucket.files), SIZE_MAX);
    Commit(Must(Compact(view_, bucket, choice)), CommitKind::kCompact);
  }

  void Commit(const Changes& changes, CommitKind kind = CommitKind::kAppend) {
    CommitAfter(Must(view_.store->history().Latest()), changes, kind);
  }

  /// Replaces the successor of `previous`, if it has one.
  void CommitAfter(const SnapshotPtr& previous, const Changes& changes,
                   CommitKind kind = CommitKind::kAppend) {
    ManifestStore& manifests = view_.store->manifests();
    std::vector<std::string> created;
    Snapshot next{.id = IdOf(previous) + 1,
                  .schema_id = Must(view_.store->LatestLayout())->schema.id,
                  .commit_user = user,
                  .commit_identifier = is_batch ? INT64_MAX : ++checkpoint_,
                  .kind = kind,
                  .time_ms = view_.runtime().clock->NowMs(),
                  .properties = properties};
    for (const ManifestEntry& entry : changes.entries) {
      next.delta_records += entry.kind == EntryKind::kAdd ? entry.file->rows : -entry.file->rows;
    }
    next.total_records = next.delta_records + (previous ? previous->total_records : 0);
    const auto base =
        previous ? Must(manifests.ManifestsOf(*previous)) : std::vector<ManifestMeta>();
    next.base = Must(manifests.WriteList(base, created));
    next.delta = Must(manifests.WriteList(
        Must(manifests.WriteManifests(changes.entries, next.schema_id, 1 << 20, created)),
        created));
    Must(view_.store->storage().Put(kSnapshotFiles.Path(view_.store->root(), next.id), ToJson(next),
                                    Storage::Durability::kDurable));
  }

  std::string user;
  bool is_batch = false;
  std::map<std::string, std::string> properties;

 private:
  TableView view_;
  int64_t checkpoint_ = 0;
};

}  // namespace tarn
