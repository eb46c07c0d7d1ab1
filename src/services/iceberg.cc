#include "services/iceberg.h"

#include <algorithm>
#include <set>

#include "services/iceberg_snapshot.h"
#include "services/rollback.h"
#include "table/schema/iceberg_rules.h"
#include "util/log.h"
#include "util/packed.h"
#include "util/parallel.h"
#include "util/random.h"
#include "util/text.h"

namespace tarn {
namespace iceberg {
namespace {

// Where a version takes its current snapshot from. Each is tried if the one before fails.
enum class Source : uint8_t {
  kChanges,  // The version before, and the commits since.
  kFiles,    // The version before, compared with all live files.
  kNothing,  // All live files.
};

// One attempt at the version that follows `head`.
class Publication {
 public:
  Publication(std::shared_ptr<TableStore> store, const Folder& folder, const Head& head,
              const IcebergRequest& request, Source source)
      : store_(std::move(store)),
        history_(store_->history()),
        folder_(folder),
        head_(head),
        request_(request),
        source_(source),
        draft_(folder, *head.version),
        writer_(store_, draft_, next_) {}

  // False if another version came first.
  Result<bool> Run() {
    const Result<VersionPtr> version = Prepare();
    if (!version.ok()) draft_.Discard();
    ARROW_RETURN_NOT_OK(version);
    if (!*version) return true;
    ARROW_ASSIGN_OR_RAISE(const Folder::Outcome outcome, folder_.Publish(head_, *version));
    if (outcome == Folder::Outcome::kLost) draft_.Discard();
    return outcome == Folder::Outcome::kPublished;
  }

 private:
  // Null if there is nothing to publish.
  Result<VersionPtr> Prepare() {
    const std::optional<Metadata>& published = head_.version->metadata;
    if (published && source_ != Source::kNothing && folder_.IsShownBy(*head_.version)) {
      base_ = &*published;
    }
    ARROW_RETURN_NOT_OK(ReadTable());
    if (!HasIceberg(*view_.layout)) return VersionPtr();
    if (MergesOnRead(*view_.layout)) {
      if (!published) return VersionPtr();  // It is being switched on.
      return Unsupported("another engine has made the table merge on reading");
    }
    ARROW_RETURN_NOT_OK(CheckIcebergTable(*view_.layout));
    ARROW_ASSIGN_OR_RAISE(const bool continues, BaseStillHolds());
    if (!continues) base_ = nullptr;
    ARROW_RETURN_NOT_OK(ReadSchemas());
    ARROW_RETURN_NOT_OK(Start());
    ARROW_RETURN_NOT_OK(AddSnapshots());
    ARROW_RETURN_NOT_OK(DropOldSnapshots());
    if (!request_.fence && !HasChanged()) return VersionPtr();
    ARROW_RETURN_NOT_OK(draft_.Sync());
    return Encode();
  }

  bool TrustsMemory() const { return request_.from_memory && base_ != nullptr; }

  // The snapshot first, so that the schema is at least as new as any of its files.
  Status ReadTable() {
    if (TrustsMemory()) {
      ARROW_ASSIGN_OR_RAISE(latest_, history_.LastSeen());
      view_ = {store_, store_->LastSeenLayout()};
      const int64_t schema_id = std::max(base_->schema_id, latest_ ? latest_->schema_id : 0);
      if (IdOf(latest_) >= base_->current_id() && view_.layout->schema.id >= schema_id &&
          source_ == Source::kChanges) {
        return Status::OK();
      }
    }
    ARROW_ASSIGN_OR_RAISE(latest_, history_.Latest());
    return CurrentView(store_).Value(&view_);
  }

  // Other engines roll back by deleting snapshots, and change types in ways that Iceberg cannot.
  Result<bool> BaseStillHolds() {
    if (base_ == nullptr || IdOf(latest_) < base_->current_id()) return false;
    if (base_->schema_id > view_.layout->schema.id) return false;
    if (base_->schema_id != view_.layout->schema.id) {
      ARROW_ASSIGN_OR_RAISE(const LayoutPtr shown, store_->LayoutOf(base_->schema_id));
      if (!CheckEvolution(shown->schema.fields, view_.layout->schema.fields).ok()) return false;
    }
    if (base_->recent.empty()) return true;
    ARROW_RETURN_NOT_OK(ReadSinceBase());
    return !since_.front() || CommitOf(*since_.front()) == base_->recent.back().commit;
  }

  // Leaves a single null if the changes cannot be read.
  Status ReadSinceBase() {
    constexpr int64_t kMostSnapshotsRead = 10'000;
    const int64_t from = base_->current_id();
    if (from == IdOf(latest_)) {
      since_ = {latest_};
    } else if (source_ == Source::kChanges && latest_->id - from <= kMostSnapshotsRead) {
      ARROW_ASSIGN_OR_RAISE(since_, history_.GetRange(std::max<int64_t>(from, 1), latest_->id));
      if (from == 0) since_.insert(since_.begin(), nullptr);
    } else if (from > 0) {
      ARROW_ASSIGN_OR_RAISE(since_.front(), history_.Find(from));
    }
    return Status::OK();
  }

  // The name mapping comes from all of them. A handle reads each once.
  Status ReadSchemas() {
    schemas_.resize(view_.layout->schema.id + 1);
    return ParallelFor(*store_->requests(), schemas_.size(), [&](size_t id) -> Status {
      ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, store_->LayoutOf(static_cast<int64_t>(id)));
      schemas_[id] = &layout->schema;
      return Status::OK();
    });
  }

  Status Start() {
    const std::optional<Metadata>& published = head_.version->metadata;
    if (base_ != nullptr) {
      next_ = *base_;
      next_.retired.clear();
      if (base_->recent.empty()) ARROW_RETURN_NOT_OK(ReadSinceBase());
    } else {
      // The same whoever makes it, since readers refuse a table whose UUID has changed.
      ARROW_ASSIGN_OR_RAISE(const std::string first_schema, history_.ReadSchema(0));
      next_.uuid = NewUuid(*Random::Seeded(Checksum(draft_.location() + first_schema)));
      next_.location = draft_.location();
      next_.rebuilt_at = head_.version->number + 1;
      next_.next_row_id = published ? published->next_row_id : 0;
      next_.last_sequence = published ? published->last_sequence : 0;
    }
    next_.parent = std::to_string(Checksum(head_.version->text));
    next_.schema_id = view_.layout->schema.id;
    next_.last_sequence = std::max(next_.last_sequence, IdOf(latest_));
    next_.updated_ms = std::max(
        {next_.updated_ms, store_->runtime().clock->NowMs(), latest_ ? latest_->time_ms : 0});
    return Status::OK();
  }

  const ListedSnapshot* Current() const {
    return next_.recent.empty() ? nullptr : &next_.recent.back();
  }

  int64_t MostListed() const { return view_.options().Number(kIcebergSnapshotsOption); }

  void Append(ListedSnapshot snapshot) {
    if (snapshot.id != next_.current_id() + 1) DemoteFirst(next_.recent.size());
    next_.recent.push_back(std::move(snapshot));
  }

  void DemoteFirst(size_t count) {
    const auto end = next_.recent.begin() + static_cast<ptrdiff_t>(count);
    std::move(next_.recent.begin(), end, std::back_inserter(next_.older));
    next_.recent.erase(next_.recent.begin(), end);
  }

  Status AddSnapshots() {
    if (IdOf(latest_) == next_.current_id()) return Status::OK();
    if (base_ == nullptr || since_.size() < 2) {
      ARROW_ASSIGN_OR_RAISE(ListedSnapshot snapshot, writer_.FromFiles(Current(), *latest_, view_));
      Append(std::move(snapshot));
      return Status::OK();
    }
    // Those that would not be listed are taken in one step.
    int64_t from = 0;
    for (int64_t to = std::max<int64_t>(std::ssize(since_) - MostListed(), 1);
         to < std::ssize(since_); from = to++) {
      const auto steps = std::span(since_).subspan(from, to - from + 1);
      ARROW_ASSIGN_OR_RAISE(ListedSnapshot snapshot, writer_.FromChanges(Current(), steps, view_));
      Append(std::move(snapshot));
    }
    return Status::OK();
  }

  Status DropOldSnapshots() {
    int64_t oldest = std::max(request_.oldest_snapshot, next_.current_id() - MostListed() + 1);
    if (!TrustsMemory()) {
      ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, history_.Earliest());
      oldest = std::max(oldest, IdOf(earliest));
    }
    if (oldest > next_.current_id()) return Expired("snapshot {} has expired", next_.current_id());
    DemoteFirst(std::ranges::lower_bound(next_.recent, oldest, {}, &ListedSnapshot::id) -
                next_.recent.begin());
    if (!TrustsMemory()) ARROW_RETURN_NOT_OK(ListTags());
    std::set<int64_t> tagged;
    for (const auto& [name, id] : next_.tags) tagged.insert(id);
    std::erase_if(next_.older, [&](const ListedSnapshot& it) { return !tagged.contains(it.id); });
    return Status::OK();
  }

  Status ListTags() {
    ARROW_ASSIGN_OR_RAISE(const std::vector<Tag> tags, history_.Tags());
    next_.tags.clear();
    for (const Tag& tag : tags) {
      // Iceberg's branch has that name. A tag that is too new is left to whoever added it.
      if (tag.name == "main" || !IsUtf8(tag.name) || RollbackOfTag(tag.name)) continue;
      if (tag.snapshot->id > next_.current_id()) continue;
      ARROW_ASSIGN_OR_RAISE(const bool is_listed, ListTagged(*tag.snapshot));
      if (is_listed) next_.tags[tag.name] = tag.snapshot->id;
    }
    return Status::OK();
  }

  // False if it cannot be shown. One that is no longer listed gets files of its own.
  Result<bool> ListTagged(const Snapshot& tagged) {
    const bool is_recent = tagged.id >= next_.recent.front().id;
    std::vector<ListedSnapshot>& listed = is_recent ? next_.recent : next_.older;
    const auto place = std::ranges::lower_bound(listed, tagged.id, {}, &ListedSnapshot::id);
    if (place != listed.end() && place->id == tagged.id) return place->commit == CommitOf(tagged);
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, store_->LayoutOf(tagged.schema_id));
    Result<ListedSnapshot> snapshot = writer_.FromFiles(nullptr, tagged, {store_, layout});
    if (Is(snapshot.status(), ErrorKind::kUnsupported)) return false;
    ARROW_RETURN_NOT_OK(snapshot);
    listed.insert(place, *std::move(snapshot));
    return true;
  }

  bool HasChanged() const {
    const auto same_ids = [](const auto& left, const auto& right) {
      return std::ranges::equal(left, right, {}, &ListedSnapshot::id, &ListedSnapshot::id);
    };
    return base_ == nullptr || base_->schema_id != next_.schema_id || base_->tags != next_.tags ||
           !same_ids(base_->recent, next_.recent) || !same_ids(base_->older, next_.older);
  }

  Result<VersionPtr> Encode() {
    std::string text = EncodeMetadata(next_, schemas_);
    return std::make_shared<const Version>(
        Version{head_.version->number + 1, std::move(text), std::move(next_)});
  }

  const std::shared_ptr<TableStore> store_;
  const History& history_;
  const Folder& folder_;
  const Head& head_;
  const IcebergRequest& request_;
  const Source source_;
  const Metadata* base_ = nullptr;  // Null if nothing is taken from the version before.
  TableView view_;
  std::vector<const TableSchema*> schemas_;  // The store keeps them.
  SnapshotPtr latest_;
  std::vector<SnapshotPtr> since_ = {nullptr};  // From the base's current snapshot to the latest.
  Metadata next_;
  Draft draft_;
  SnapshotWriter writer_;
};

// A file that is missing or unfit may matter only to the way that was tried.
bool MayBeAvoided(const Status& failure) {
  const ErrorKind kind = KindOf(failure);
  return kind == ErrorKind::kNotFound || kind == ErrorKind::kExpired ||
         kind == ErrorKind::kCorrupt || kind == ErrorKind::kUnsupported;
}

// False if it lost a race, with another publisher or with expiry.
Result<bool> PublishAfter(const std::shared_ptr<TableStore>& store, const Folder& folder,
                          const Head& head, const IcebergRequest& request) {
  Result<bool> published = false;
  for (const Source source : {Source::kChanges, Source::kFiles, Source::kNothing}) {
    if (request.rebuild && source != Source::kNothing) continue;
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr seen, store->history().LastSeen());
    published = Publication(store, folder, head, request, source).Run();
    if (!MayBeAvoided(published.status())) break;
    ARROW_ASSIGN_OR_RAISE(const Head now, folder.ReadHead());
    if (now.hint != head.hint) return false;
    if (source == Source::kChanges) continue;
    if (Is(published.status(), ErrorKind::kUnsupported)) break;
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, store->history().Earliest());
    if (IdOf(earliest) > IdOf(seen)) return false;
  }
  return published;
}

void WarnIfNotShown(const std::string& root, const Status& status) {
  if (status.ok()) return;
  LogWarning(
      Format("the change to {} stands, but Iceberg's readers do not see it until the next "
             "write or `tarn maintain`: {}",
             root, status.message()));
}

}  // namespace
}  // namespace iceberg

Status PublishIceberg(const std::shared_ptr<TableStore>& store, const IcebergRequest& request) {
  constexpr int kMostLosses = 30;
  if (!HasIceberg(*store->LastSeenLayout())) return Status::OK();
  const iceberg::Folder folder(store);
  const MutexLock lock(folder.turn());
  for (int losses = 0; losses < kMostLosses; ++losses) {
    if (losses > 1) BackOff(store->runtime(), losses - 1);
    ARROW_ASSIGN_OR_RAISE(const iceberg::Head head, folder.ReadHead());
    // A writer that has lost is done if the winner has shown its commit.
    if (const auto& shown = head.version->metadata; losses > 0 && request.from_memory && shown) {
      ARROW_ASSIGN_OR_RAISE(const SnapshotPtr seen, store->history().LastSeen());
      if (shown->current_id() > IdOf(seen)) return Status::OK();
    }
    ARROW_ASSIGN_OR_RAISE(const bool published,
                          iceberg::PublishAfter(store, folder, head, request));
    if (published) return Status::OK();
  }
  return Conflict("other processes kept publishing {} first", folder.path());
}

void ShowInIceberg(const std::shared_ptr<TableStore>& store, const IcebergRequest& request) {
  iceberg::WarnIfNotShown(store->root(), PublishIceberg(store, request));
}

void ShowMovedInIceberg(TableStore& source, const std::string& root) {
  const auto moved = TableStore::Open(root, source.location().runtime);
  iceberg::WarnIfNotShown(root, moved.ok() ? PublishIceberg(*moved) : moved.status());
}

Result<std::optional<IcebergStatus>> IcebergStatusOf(const std::shared_ptr<TableStore>& store) {
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, store->LatestLayout());
  if (!HasIceberg(*layout) || !layout->branch.empty()) return std::nullopt;
  const iceberg::Folder folder(store);
  ARROW_ASSIGN_OR_RAISE(const iceberg::Head head, folder.ReadHead());
  IcebergStatus status;
  if (const auto& shown = head.version->metadata; shown && folder.IsShownBy(*head.version)) {
    status.metadata_path = folder.VersionPath(head.version->number);
    status.snapshot = shown->current_id();
  }
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, store->history().Latest());
  status.lag_snapshots = std::abs(IdOf(latest) - status.snapshot);
  if (IdOf(latest) <= status.snapshot) return status;
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr first, store->history().Find(status.snapshot + 1));
  if (!first) {
    ARROW_ASSIGN_OR_RAISE(first, store->history().Earliest());
  }
  if (first) status.lag_ms = std::max<int64_t>(store->runtime().clock->NowMs() - first->time_ms, 0);
  return status;
}

}  // namespace tarn
