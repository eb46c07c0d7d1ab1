#include "catalog/client_commits.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "services/cold_tier.h"
#include "services/orphans.h"
#include "storage/request_pool.h"
#include "table/metadata/file_history.h"
#include "table/metadata/lineage.h"
#include "table/write/commit_race.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn {
namespace {

Status CheckBareName(std::string_view name) {
  if (!name.empty() && !name.starts_with('.') && name.find('/') == name.npos &&
      std::ranges::none_of(name, absl::ascii_iscntrl)) {
    return Status::OK();
  }
  return Invalid("the snapshot names {}, which is not a file's bare name", Quote(name));
}

// The files that a snapshot names and its parent does not.
class NewFiles {
 public:
  NewFiles(const TableLocation& table, const SnapshotPtr& previous, const Snapshot& next)
      : table_(table),
        previous_(previous),
        next_(next),
        fence_(IsTarns(next) ? OrphanFence() : OrphanFenceOf(previous)) {}

  Status AddThoseInSnapshot() {
    ARROW_RETURN_NOT_OK(Add("manifest", next_.base.name));
    ARROW_RETURN_NOT_OK(Add("manifest", next_.delta.name));
    if (next_.changelog) ARROW_RETURN_NOT_OK(Add("manifest", next_.changelog->name));
    if (has_new_indexes()) ARROW_RETURN_NOT_OK(Add("manifest", *next_.index_manifest));
    if (next_.statistics && (!previous_ || next_.statistics != previous_->statistics)) {
      ARROW_RETURN_NOT_OK(Add("statistics", *next_.statistics));
    }
    must_be_there_ = paths_;
    return Status::OK();
  }

  Status AddThoseInManifests(TableStore& store) {
    store_ = &store;
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, store.LayoutOf(next_.schema_id));
    ARROW_RETURN_NOT_OK(AddDataFiles(store, *layout, next_.delta));
    ARROW_RETURN_NOT_OK(CheckBucketCounts(store.manifests()));
    ARROW_RETURN_NOT_OK(CheckRemovedFilesAreLive(store.manifests()));
    if (next_.changelog) ARROW_RETURN_NOT_OK(AddDataFiles(store, *layout, *next_.changelog));
    ARROW_RETURN_NOT_OK(AddMergedManifests(store.manifests()));
    return has_new_indexes() ? AddIndexFiles(store.manifests(), *layout) : Status::OK();
  }

  Status CheckAndSync() const {
    Storage& storage = *table_.runtime.storage;
    const auto requests = RequestPool(table_.runtime, table_.root());
    std::vector<std::string> old(must_be_there_.size());
    ARROW_RETURN_NOT_OK(ParallelFor(*requests, must_be_there_.size(), [&](size_t i) -> Status {
      ARROW_ASSIGN_OR_RAISE(const FileInfo file, storage.Stat(must_be_there_[i]));
      if (fence_.id != 0 && file.modified_ms <= fence_.modified_ms) old[i] = file.path;
      return Status::OK();
    }));
    std::erase(old, "");
    if (!old.empty() && store_ != nullptr) {  // The commit may restore an earlier snapshot's files.
      ARROW_ASSIGN_OR_RAISE(old, OrphansAmong(*store_, std::move(old)));
    }
    if (old.empty()) return storage.Sync(paths_);
    return Invalid("{} has waited past tarn.orphans.grace, and is taken for an orphan", old[0]);
  }

 private:
  bool has_new_indexes() const {
    return next_.index_manifest &&
           (!previous_ || next_.index_manifest != previous_->index_manifest);
  }

  Status Add(std::string_view folder, std::string_view name) {
    ARROW_RETURN_NOT_OK(CheckBareName(name));
    AddPath(Format("{}/{}/{}", table_.root(), folder, name));
    return Status::OK();
  }

  void AddPath(std::string path, bool may_be_old = true) {
    if (fence_.id != 0 && may_be_old) must_be_there_.push_back(path);
    paths_.push_back(std::move(path));
  }

  // The server reads what a manifest names, and deletes it in the end. Of a cold folder that is not
  // this table's it deletes nothing.
  Status CheckPlace(std::string_view name, const std::optional<std::string>& external) const {
    ARROW_RETURN_NOT_OK(CheckBareName(name));
    if (!external) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const std::string path, NormalizeLocation(*external));
    if (IsWithin(path, table_.root()) || ColdRootOf(path)) return Status::OK();
    for (int64_t id = next_.schema_id; id >= 0; --id) {
      ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, store_->LayoutOf(id));
      const auto places = layout->schema.options.find("data-file.external-paths");
      if (places == layout->schema.options.end()) continue;
      for (const std::string& place : SplitList(places->second)) {
        const Result<std::string> root = NormalizeLocation(place);
        if (root.ok() && IsWithin(path, *root)) return Status::OK();
      }
    }
    return Invalid("the snapshot names {}, which is outside the table", Quote(*external));
  }

  // Engines note a file's time in their own zone.
  bool MayBeBehindFence(const DataFileMeta& file) const {
    constexpr int64_t kWidestZoneMs = int64_t{14} * 3600 * 1000;
    return file.creation_time_ms.value_or(0) <= fence_.modified_ms + kWidestZoneMs;
  }

  Status AddDataFiles(TableStore& store, const Layout& layout, const ManifestListRef& list) {
    ARROW_ASSIGN_OR_RAISE(const auto manifests, store.manifests().ReadList(list));
    std::set<std::string> removed;  // A file that is then added again only changes level.
    for (const ManifestMeta& manifest : manifests) {
      ARROW_RETURN_NOT_OK(Add("manifest", manifest.name));
      const auto add = [&](const ManifestEntry& entry) -> Status {
        ARROW_RETURN_NOT_OK(CheckPlace(entry.file->name, entry.file->external_path));
        if (entry.kind == EntryKind::kAdd && layout.keyed() && entry.total_buckets > 0 &&
            entry.bucket.bucket >= 0) {
          bucket_counts_[entry.bucket.partition] = entry.total_buckets;
        }
        if (entry.kind == EntryKind::kDelete) removed.insert(entry.file->name);
        if (entry.kind != EntryKind::kAdd || entry.file->external_path) return Status::OK();
        ARROW_ASSIGN_OR_RAISE(const std::string path, layout.PathOf(entry.bucket, *entry.file));
        const bool may_be_old =
            MayBeBehindFence(*entry.file) && !removed.contains(entry.file->name);
        AddPath(path, may_be_old);
        for (const std::string& extra : entry.file->extra_files) {
          ARROW_RETURN_NOT_OK(CheckBareName(extra));
          AddPath(Format("{}/{}", ParentOf(path), extra), may_be_old);
        }
        return Status::OK();
      };
      ARROW_RETURN_NOT_OK(store.manifests().VisitEntries(manifest, add));
    }
    return Status::OK();
  }

  // Rows that were placed before a rescale would land in the wrong buckets. Not every client
  // checks.
  Status CheckBucketCounts(ManifestStore& manifests) const {
    if (bucket_counts_.empty() || IsTarns(next_)) return Status::OK();
    const auto names = std::views::keys(bucket_counts_);
    ARROW_ASSIGN_OR_RAISE(const auto live,
                          manifests.LiveFiles(next_, std::vector(names.begin(), names.end())));
    for (const ManifestEntry& entry : live) {
      const int32_t count = bucket_counts_.at(entry.bucket.partition);
      if (entry.bucket.bucket < 0 || entry.total_buckets == count) continue;
      return Invalid("the rows were placed in {}, but their partition has {}; write them again",
                     Counted(count, "bucket"), entry.total_buckets);
    }
    return Status::OK();
  }

  // A client that tries again may read only the deltas since its last try, and a rollback's need
  // not show all that it did. The rows of a file that the client has merged would count twice.
  Status CheckRemovedFilesAreLive(ManifestStore& manifests) const {
    if (IsTarns(next_)) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto listed, manifests.ReadList(next_.delta));
    if (std::ranges::none_of(listed, &ManifestMeta::deleted_files)) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto delta, manifests.ReadEntries(next_.delta));
    std::set<std::string> partitions;
    std::set<std::string> known;  // By identity.
    for (const ManifestEntry& entry : delta) {
      if (entry.kind == EntryKind::kAdd) known.insert(IdentityOf(entry.bucket, *entry.file));
      if (entry.kind == EntryKind::kDelete) partitions.insert(entry.bucket.partition);
    }
    if (previous_) {
      ARROW_ASSIGN_OR_RAISE(
          const auto live,
          manifests.LiveFiles(*previous_, std::vector(partitions.begin(), partitions.end())));
      for (const ManifestEntry& entry : live) known.insert(IdentityOf(entry.bucket, *entry.file));
    }
    for (const ManifestEntry& entry : delta) {
      if (known.contains(IdentityOf(entry.bucket, *entry.file))) continue;
      return Invalid("another commit has removed or moved {}", Quote(entry.file->name));
    }
    return Status::OK();
  }

  Status AddMergedManifests(ManifestStore& manifests) {
    std::vector<ManifestMeta> before;
    if (previous_) {
      ARROW_ASSIGN_OR_RAISE(before, manifests.ManifestsOf(*previous_));
    }
    std::set<std::string_view> known;
    for (const ManifestMeta& manifest : before) known.insert(manifest.name);
    ARROW_ASSIGN_OR_RAISE(const auto base, manifests.ReadList(next_.base));
    for (const ManifestMeta& manifest : base) {
      if (known.contains(manifest.name)) continue;
      ARROW_RETURN_NOT_OK(Add("manifest", manifest.name));
      ARROW_RETURN_NOT_OK(manifests.VisitEntries(manifest, [&](const ManifestEntry& entry) {
        return CheckPlace(entry.file->name, entry.file->external_path);
      }));
    }
    return Status::OK();
  }

  Status AddIndexFiles(ManifestStore& manifests, const Layout& layout) {
    std::set<std::string> known;
    if (previous_) {
      ARROW_ASSIGN_OR_RAISE(const auto before, manifests.IndexFiles(*previous_));
      for (const IndexFilePtr& file : *before) known.insert(file->name);
    }
    ARROW_ASSIGN_OR_RAISE(const auto files, manifests.IndexFiles(next_));
    for (const IndexFilePtr& file : *files) {
      ARROW_RETURN_NOT_OK(CheckPlace(file->name, file->external_path));
      if (known.contains(file->name) || file->external_path || file->is_global) continue;
      ARROW_ASSIGN_OR_RAISE(std::string path, layout.PathOf(*file));
      AddPath(std::move(path));
    }
    return Status::OK();
  }

  const TableLocation& table_;
  const SnapshotPtr& previous_;
  const Snapshot& next_;
  const OrphanFence fence_;      // None for Tarn's own writers, which heed it themselves.
  TableStore* store_ = nullptr;  // Null for a table that Tarn cannot read.
  std::map<std::string, int32_t> bucket_counts_;  // Of the new files, by partition.
  std::vector<std::string> paths_;
  std::vector<std::string> must_be_there_;  // Those of them that storage is asked about.
};

Status CheckAndSyncFiles(const TableLocation& table, TableStore* store, const SnapshotPtr& previous,
                         const Snapshot& next) {
  NewFiles files(table, previous, next);
  ARROW_RETURN_NOT_OK(files.AddThoseInSnapshot());
  if (!previous || next.schema_id != previous->schema_id) {
    ARROW_ASSIGN_OR_RAISE(const bool has_schema, table.history->HasSchema(next.schema_id));
    if (!has_schema) return Invalid("the table has no schema {}", next.schema_id);
  }
  if (store != nullptr) {
    // What Tarn cannot read, it cannot check; the other engines may still commit it.
    const Status added = files.AddThoseInManifests(*store);
    if (!Is(added, ErrorKind::kUnsupported)) ARROW_RETURN_NOT_OK(added);
  }
  return files.CheckAndSync();
}

// For a snapshot whose id is taken: whether it was this commit that took it.
Result<bool> HasLanded(const TableLocation& table, const Snapshot& snapshot) {
  Result<bool> landed = FileHistory(table.root(), table.runtime).HasLanded(snapshot);
  if (Is(landed.status(), ErrorKind::kNotFound)) {
    Status missing = table.history->Get(snapshot.id).status();
    if (Is(missing, ErrorKind::kCorrupt)) return missing;
    return OutcomeUnknown("cannot tell whether snapshot {} of {} was committed: it has expired",
                          snapshot.id, table.root());
  }
  if (!landed.ValueOr(false)) return landed;
  // The server that took the first request may have died before this.
  const Status synced =
      table.runtime.storage->Sync(std::array{kSnapshotFiles.Path(table.root(), snapshot.id)});
  if (!Is(synced, ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(synced);
  return true;
}

Result<bool> PublishOnBase(const TableLocation& table, TableStore* store, Snapshot& snapshot,
                           const std::optional<std::string>& base_uuid) {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, table.history->Latest());
  if (snapshot.id <= IdOf(latest)) return HasLanded(table, snapshot);
  if (snapshot.id > IdOf(latest) + 1) return false;
  // A client that gives its snapshots no uuid does not name their base either.
  if ((snapshot.uuid || base_uuid) && base_uuid != (latest ? latest->uuid : std::nullopt)) {
    return false;
  }
  InheritThroughCatalog(latest, snapshot);
  const Status checked = CheckAndSyncFiles(table, store, latest, snapshot);
  Result<bool> won = checked.ok() ? table.history->Publish(snapshot) : false;
  if (!won.ok() || *won) return won;
  // Files go missing once the table has moved on, perhaps by this request's twin.
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr now, table.history->Latest());
  if (IdOf(now) >= snapshot.id) return HasLanded(table, snapshot);
  if (Is(checked, ErrorKind::kNotFound) || Is(checked, ErrorKind::kCorrupt)) {
    return Invalid("the snapshot names a file that is missing or damaged: {}", checked.message());
  }
  ARROW_RETURN_NOT_OK(checked);
  return false;
}

}  // namespace

Result<bool> ClientCommits::Publish(const TableLocation& table,
                                    const std::shared_ptr<TableStore>& store, Snapshot snapshot,
                                    const std::optional<std::string>& base_uuid) {
  if (snapshot.id < 1) return Invalid("there is no snapshot {}: ids start at 1", snapshot.id);
  constexpr int64_t kDayMs = int64_t{24} * 3600 * 1000;
  if (snapshot.time_ms > table.runtime.clock->NowMs() + kDayMs) {
    return Invalid("the snapshot's timeMillis is over a day ahead of the server's clock");
  }
  ARROW_RETURN_NOT_OK(NewFiles(table, nullptr, snapshot).AddThoseInSnapshot());  // Their names.
  Result<bool> won = PublishOnBase(table, store.get(), snapshot, base_uuid);
  const std::shared_ptr<CommitSignal> signal = CommitSignal::Of(table.root());
  if (won.ValueOr(false)) {
    table.history->HintLatest(snapshot.id);
    signal->CallObservers();
  }
  if (won.ValueOr(true)) signal->Count();
  if (won.ok() && !IsTarns(snapshot)) QueueFor(table, snapshot.commit_user, !*won);
  return won;
}

void ClientCommits::QueueFor(const TableLocation& table, const std::string& commit_user,
                             bool has_lost) {
  constexpr size_t kMostTickets = 4096;
  const std::string ticket = TicketOfOtherEngine(table.root(), commit_user);
  {
    const MutexLock lock(mutex_);
    if (tickets_.erase(ticket) == 0 && !has_lost) return;
    if (tickets_.size() >= kMostTickets) tickets_.clear();  // Tarn's writers remove those.
    if (has_lost) tickets_.insert(ticket);
  }
  Storage& storage = *table.runtime.storage;
  const Status done =
      has_lost ? storage.Put(ticket, "", Storage::Durability::kHint) : storage.Delete(ticket);
  if (!done.ok()) LogDebug(done.message());
}

}  // namespace tarn
