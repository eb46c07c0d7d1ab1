#include "table/metadata/file_history.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <tuple>
#include <utility>

#include "storage/request_pool.h"
#include "table/metadata/lineage.h"
#include "util/log.h"
#include "util/random.h"
#include "util/text.h"

namespace tarn {
namespace {

// How often a search starts over because expiry removed what it had just found.
constexpr int kMaxSearches = 32;

bool IsSameCommit(const SnapshotPtr& left, const SnapshotPtr& right) {
  return left && right ? left->delta.name == right->delta.name : left == right;
}

Result<bool> Exists(Storage& storage, const std::string& path) {
  const Status status = storage.Stat(path).status();
  if (Is(status, ErrorKind::kNotFound)) return false;
  ARROW_RETURN_NOT_OK(status);
  return true;
}

// Null if the file is missing.
Result<SnapshotPtr> ReadSnapshotFile(Storage& storage, const std::string& path) {
  Result<std::string> json = storage.Read(path);
  if (Is(json.status(), ErrorKind::kNotFound)) return SnapshotPtr();
  ARROW_RETURN_NOT_OK(json);
  ARROW_ASSIGN_OR_RAISE(Snapshot snapshot, At(path, ParseSnapshot(*json)));
  return std::make_shared<const Snapshot>(std::move(snapshot));
}

// The id in a hint file; 1 if it has none to offer.
int64_t ReadHint(Storage& storage, const std::string& path) {
  constexpr int64_t kMaxId = int64_t{1} << 60;
  const int64_t id = ParseInt(storage.Read(path).ValueOr("")).value_or(1);
  return id < 1 || id > kMaxId ? 1 : id;
}

}  // namespace

FileHistory::FileHistory(std::string root, Runtime runtime)
    : root_(std::move(root)),
      runtime_(std::move(runtime)),
      requests_(RequestPool(runtime_, root_)) {}

Result<bool> FileHistory::HasFile(int64_t id) const {
  return Exists(*runtime_.storage, SnapshotPath(id));
}

Result<SnapshotPtr> FileHistory::ReadFile(int64_t id) const {
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot,
                        ReadSnapshotFile(*runtime_.storage, SnapshotPath(id)));
  if (snapshot && snapshot->id != id) {
    return Corrupt("{}: holds snapshot {}", SnapshotPath(id), snapshot->id);
  }
  return snapshot;
}

Result<std::vector<int64_t>> FileHistory::ListFiles() const {
  ARROW_ASSIGN_OR_RAISE(auto ids, kSnapshotFiles.ListNumbers(*runtime_.storage, root_));
  std::erase_if(ids, [](int64_t id) { return id < 1; });
  return ids;
}

Result<Boundary> FileHistory::ReadBoundary() const {
  return Boundary::Read(*runtime_.storage, root_ + "/tarn/boundary");
}

// The boundary, for judging snapshot `id`. Another engine may have rolled the table back to below
// it, and then it says nothing about the history that there is now.
Result<Boundary> FileHistory::BoundaryFor(int64_t id) const {
  ARROW_ASSIGN_OR_RAISE(Boundary boundary, ReadBoundary());
  if (id >= boundary.oldest_id()) return boundary;
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr oldest, ReadFile(boundary.oldest_id()));
  if (oldest && boundary.Recorded(*oldest) == true) return boundary;
  if (!oldest) {
    ARROW_ASSIGN_OR_RAISE(const auto ids, ListFiles());
    if (!ids.empty() && ids.back() > boundary.oldest_id()) return boundary;
  }
  ARROW_ASSIGN_OR_RAISE(Boundary again, ReadBoundary());
  return again == boundary ? std::move(again).Disregarded() : again;
}

Result<SnapshotPtr> FileHistory::Find(int64_t id) const {
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, ReadFile(id));
  if (!snapshot) return snapshot;
  ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(id));
  return id >= boundary.oldest_id() ? snapshot : nullptr;
}

Result<std::vector<SnapshotPtr>> FileHistory::GetRange(int64_t first, int64_t last) const {
  std::vector<SnapshotPtr> snapshots(std::max<int64_t>(last - first + 1, 0));
  ARROW_RETURN_NOT_OK(ParallelFor(*requests_, snapshots.size(), [&](size_t i) {
    return ReadFile(first + static_cast<int64_t>(i)).Value(&snapshots[i]);
  }));
  ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(first));
  for (int64_t id = first; id <= last; ++id) {
    if (snapshots[id - first] && id >= boundary.oldest_id()) continue;
    ARROW_ASSIGN_OR_RAISE(snapshots[id - first], Get(id));  // It says why.
  }
  return snapshots;
}

Result<std::vector<int64_t>> FileHistory::ListIds() const {
  ARROW_ASSIGN_OR_RAISE(std::vector<int64_t> ids, ListFiles());
  if (ids.empty()) return ids;
  ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(ids.front()));
  std::erase_if(ids, [&](int64_t id) { return id < boundary.oldest_id(); });
  return ids;
}

SnapshotPtr FileHistory::Remembered() const {
  Memory& memory = *memory_;
  const MutexLock lock(memory.mutex);
  return memory.last_seen;
}

// It goes back only for a rollback, and not because another thread was quicker.
void FileHistory::Remember(SnapshotPtr latest, const SnapshotPtr& replaced) const {
  Memory& memory = *memory_;
  const MutexLock lock(memory.mutex);
  if (memory.last_seen == replaced || IdOf(memory.last_seen) < IdOf(latest)) {
    memory.last_seen = std::move(latest);
  }
}

Result<SnapshotPtr> FileHistory::LastSeen() const {
  SnapshotPtr known = Remembered();
  return known ? known : Latest();
}

// An id from `id` on whose successor had no file.
Result<int64_t> FileHistory::LastFileFrom(int64_t id) const {
  for (int64_t step = 1; step > 0;) {
    ARROW_ASSIGN_OR_RAISE(const bool found, HasFile(id + step));
    if (found) id += step;
    step = found ? step * 2 : step / 2;
  }
  return id;
}

Result<int64_t> FileHistory::GuessLatestId(const SnapshotPtr& known) const {
  const auto hint = [&](const char* name) {
    return ReadHint(*runtime_.storage, SnapshotDirectory() + name);
  };
  if (known) {
    ARROW_ASSIGN_OR_RAISE(const bool has_moved, HasFile(known->id + 1));
    if (!has_moved) return known->id;
    return LastFileFrom(std::max(known->id + 1, hint("/LATEST")));
  }
  // Where there is no boundary yet, the second hint leads past a file that landed late.
  std::array<int64_t, 2> hints{};
  ARROW_RETURN_NOT_OK(ParallelFor(*requests_, hints.size(), [&](size_t i) {
    hints[i] = hint(i == 0 ? "/LATEST" : "/EARLIEST");
    return Status::OK();
  }));
  return LastFileFrom(std::ranges::max(hints));
}

Result<SnapshotPtr> FileHistory::Latest() const {
  const SnapshotPtr known = Remembered();
  ARROW_ASSIGN_OR_RAISE(int64_t id, GuessLatestId(known));
  for (int search = 0; search < kMaxSearches; ++search) {
    // If this one still counts, its successor was not missing for having expired.
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, Find(id));
    if (!snapshot) {
      ARROW_ASSIGN_OR_RAISE(const auto ids, ListFiles());
      // A listing beside expiry may miss every file that counts.
      ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(ids.empty() ? 0 : ids.back()));
      id = std::max(ids.empty() ? 0 : ids.back(), boundary.oldest_id());
    }
    if (snapshot || id == 0) {
      Remember(snapshot, known);
      return snapshot;
    }
    ARROW_ASSIGN_OR_RAISE(id, LastFileFrom(id));
  }
  return IoError("{}: snapshots vanish faster than they can be read", SnapshotDirectory());
}

Result<bool> FileHistory::SeemsLatest(const SnapshotPtr& snapshot) const {
  if (!snapshot) return Latest().Map([](const SnapshotPtr& latest) { return !latest; });
  SnapshotPtr stored;
  bool has_successor = false;
  ARROW_RETURN_NOT_OK(RunTogether(
      *requests_, [&] { return HasFile(snapshot->id + 1).Value(&has_successor); },
      [&] { return ReadFile(snapshot->id).Value(&stored); }));
  return !has_successor && IsSameCommit(stored, snapshot);
}

Result<SnapshotPtr> FileHistory::Earliest() const {
  for (int search = 0; search < kMaxSearches; ++search) {
    ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(0));
    int64_t id = boundary.oldest_id();
    if (id == 0) {
      id = ReadHint(*runtime_.storage, SnapshotDirectory() + "/EARLIEST");
      ARROW_ASSIGN_OR_RAISE(const bool hint_is_ahead, id > 1 ? HasFile(id - 1) : false);
      if (hint_is_ahead) id = 0;
    }
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, id > 0 ? Find(id) : SnapshotPtr());
    if (snapshot) return snapshot;
    ARROW_ASSIGN_OR_RAISE(const auto ids, ListIds());
    ARROW_ASSIGN_OR_RAISE(snapshot, ids.empty() ? Latest() : Find(ids.front()));
    if (ids.empty() ? !snapshot : snapshot != nullptr) return snapshot;
  }
  return IoError("{}: snapshots vanish faster than they can be read", SnapshotDirectory());
}

FileHistory::Creation FileHistory::CreateFile(const Snapshot& snapshot, Status& failure) const {
  Storage& storage = *runtime_.storage;
  const std::string path = SnapshotPath(snapshot.id);
  const std::string json = ToJson(snapshot);
  failure = storage.PutIfAbsent(path, json);
  if (failure.ok()) return Creation::kOurs;
  if (Is(failure, ErrorKind::kUnsupported)) return Creation::kRefused;
  const Result<std::string> stored = storage.Read(path);  // The reply may have been lost.
  if (stored.ok()) {
    if (*stored != json) return Creation::kAnothers;
    failure = storage.Sync({&path, 1});
    return failure.ok() ? Creation::kOurs : Creation::kInDoubt;
  }
  if (Is(failure, ErrorKind::kAlreadyExists)) {
    failure = stored.status();
    return Creation::kInDoubt;
  }
  if (Is(failure, ErrorKind::kNotFound)) return Creation::kInDoubt;  // The folder was renamed.
  // A request to an object store may still be on its way.
  return IsLocal(path) && Is(stored.status(), ErrorKind::kNotFound) ? Creation::kRefused
                                                                    : Creation::kInDoubt;
}

void FileHistory::DeleteStray(int64_t id) const {
  const Status deleted = runtime_.storage->Delete(SnapshotPath(id));
  if (!deleted.ok()) LogDebug(deleted.message());
}

// For a file of ours whose parent has gone, or never was, though the boundary has not passed it.
Result<bool> FileHistory::CountsWithoutParent(const Snapshot& snapshot) const {
  ARROW_ASSIGN_OR_RAISE(
      const bool has_manifests,
      Exists(*runtime_.storage, Format("{}/manifest/{}", table_root(), snapshot.delta.name)));
  ARROW_ASSIGN_OR_RAISE(const auto ids, ListFiles());
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr child, ReadFile(snapshot.id + 1));
  ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(snapshot.id));
  const bool is_last = !child && (ids.empty() || ids.back() <= snapshot.id);
  const std::optional<bool> counts = [&]() -> std::optional<bool> {
    if (const auto recorded = boundary.Recorded(snapshot)) return recorded;
    if (boundary.oldest_id() > snapshot.id) return std::nullopt;
    if (!child) {
      return has_manifests && !ids.empty() && ids.back() == snapshot.id ? true
                                                                        : std::optional<bool>();
    }
    if (const auto follows = Follows(*child, snapshot)) return follows;
    // Another engine's snapshot does not say what it follows.
    if (child->total_records - child->delta_records != snapshot.total_records) return false;
    return snapshot.id == 1 ? true : std::optional<bool>();
  }();
  if (!has_manifests || (counts ? !*counts : !child && !is_last)) {
    // If the file went with its folder, another table's may now have the name.
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr stored, ReadFile(snapshot.id));
    if (stored && stored->delta.name == snapshot.delta.name) DeleteStray(snapshot.id);
  }
  if (counts) return *counts;
  if (is_last && !has_manifests) return NotFound("the table was renamed or dropped at that moment");
  return Expired("another engine has expired the snapshots around it");
}

// Whether the commit is or was part of history. An error means that this cannot be told.
Result<bool> FileHistory::Counts(const Snapshot& snapshot, Creation creation,
                                 const Status& failure) const {
  Boundary boundary;
  bool has_parent = false;
  const auto look_for_parent = [&] {
    if (creation != Creation::kOurs || snapshot.id == 1) return Status::OK();
    // Where another engine has expired this id, a file with the parent's name is a late one too.
    if (FollowsOtherWriter(snapshot) &&
        ReadHint(*runtime_.storage, SnapshotDirectory() + "/EARLIEST") > snapshot.id) {
      return Status::OK();
    }
    // A table that has taken the place of this one may have as many snapshots.
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr parent, ReadFile(snapshot.id - 1));
    has_parent = parent && Follows(snapshot, *parent) != false;
    return Status::OK();
  };
  ARROW_RETURN_NOT_OK(RunTogether(*requests_, look_for_parent,
                                  [&] { return BoundaryFor(snapshot.id).Value(&boundary); }));
  if (snapshot.id < boundary.oldest_id()) {
    DeleteStray(snapshot.id);
    if (const auto recorded = boundary.Recorded(snapshot)) return *recorded;
    return Expired("{} later snapshots have expired since", boundary.oldest_id() - snapshot.id);
  }
  if (creation == Creation::kInDoubt) return failure;
  if (creation != Creation::kOurs) return false;
  if (has_parent || snapshot.id == boundary.oldest_id()) return true;
  return CountsWithoutParent(snapshot);
}

Result<bool> FileHistory::Publish(const Snapshot& snapshot) const {
  Status failure;
  const Creation creation = CreateFile(snapshot, failure);
  const Result<bool> counts = Counts(snapshot, creation, failure);
  if (!counts.ok()) {
    return OutcomeUnknown("cannot tell whether snapshot {} of {} was committed: {}", snapshot.id,
                          root_, counts.status().message());
  }
  if (*counts) Remember(std::make_shared<const Snapshot>(snapshot), nullptr);
  if (!*counts && creation == Creation::kRefused) return failure;
  return *counts;
}

Result<bool> FileHistory::HasLanded(const Snapshot& snapshot) const {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr stored, Find(snapshot.id));
  if (stored) {
    // Where another engine has expired the id, the file is one that landed late.
    const bool may_be_late =
        ReadHint(*runtime_.storage, SnapshotDirectory() + "/EARLIEST") > snapshot.id;
    ARROW_ASSIGN_OR_RAISE(const auto ids, may_be_late ? ListFiles() : std::vector<int64_t>());
    if (ids.empty() || ids.back() == snapshot.id) return stored->delta.name == snapshot.delta.name;
  }
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr child, Find(snapshot.id + 1));
  if (const auto follows = child ? Follows(*child, snapshot) : std::nullopt) return *follows;
  ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(snapshot.id));
  if (const auto recorded = boundary.Recorded(snapshot)) return *recorded;
  return NotFound("there is no snapshot {}", snapshot.id);
}

void FileHistory::HintLatest(int64_t id) const {
  const Status hint = runtime_.storage->Put(SnapshotDirectory() + "/LATEST", std::to_string(id),
                                            Storage::Durability::kHint);
  if (!hint.ok()) LogDebug(hint.message());
}

Status FileHistory::DeleteFiles(std::span<const int64_t> ids) const {
  if (ids.empty()) return Status::OK();
  std::vector<std::string> paths;
  for (const int64_t id : ids) paths.push_back(SnapshotPath(id));
  ARROW_RETURN_NOT_OK(runtime_.storage->DeleteMany(paths));
  // Other engines would read a snapshot that came back after a power loss, without its files.
  return runtime_.storage->Sync(std::array{SnapshotDirectory()});
}

Status FileHistory::Expire(std::span<const SnapshotPtr> snapshots) const {
  constexpr int kMostTries = 4;
  Storage& storage = *runtime_.storage;
  const int64_t first = snapshots.front()->id;
  const int64_t kept = snapshots.back()->id;
  for (int tries = 1;; ++tries) {
    ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(first));
    if (boundary.oldest_id() >= kept) break;
    const Status raised = boundary.RaiseOver(storage, snapshots);
    if (raised.ok()) break;
    if (!Is(raised, ErrorKind::kConflict) || tries == kMostTries) return raised;
    BackOff(runtime_, tries + 2);
  }
  // Other engines go by the hints, and trust one that names a file without a successor.
  if (ReadHint(storage, SnapshotDirectory() + "/LATEST") < kept) HintLatest(kept);
  ARROW_RETURN_NOT_OK(storage.Put(SnapshotDirectory() + "/EARLIEST", std::to_string(kept),
                                  Storage::Durability::kHint));
  ARROW_ASSIGN_OR_RAISE(const bool was_interrupted, first > 1 ? HasFile(first - 1) : false);
  if (was_interrupted) return DeleteExpiredFiles();
  std::vector<int64_t> ids(kept - first);
  std::iota(ids.begin(), ids.end(), first);
  return DeleteFiles(ids);
}

Status FileHistory::DeleteExpiredFiles() const {
  ARROW_ASSIGN_OR_RAISE(std::vector<int64_t> ids, ListFiles());
  if (ids.empty()) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const Boundary boundary, BoundaryFor(ids.front()));
  std::erase_if(ids, [&](int64_t id) { return id >= boundary.oldest_id(); });
  return DeleteFiles(ids);
}

Result<std::vector<Tag>> FileHistory::Tags() const {
  ARROW_ASSIGN_OR_RAISE(const auto files, kTagFiles.List(*runtime_.storage, root_));
  std::vector<Tag> tags;
  for (const auto& [name, file] : files) {
    ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot, ReadSnapshotFile(*runtime_.storage, file.path));
    if (snapshot) tags.push_back({name, std::move(snapshot)});
  }
  std::ranges::sort(tags, {}, [](const Tag& tag) { return std::tie(tag.snapshot->id, tag.name); });
  return tags;
}

Result<SnapshotPtr> FileHistory::FindTag(std::string_view name) const {
  if (!kTagFiles.CheckName(name).ok()) return SnapshotPtr();
  return ReadSnapshotFile(*runtime_.storage, kTagFiles.Path(root_, name));
}

Status FileHistory::AddTag(std::string_view name, const Snapshot& snapshot) const {
  ARROW_RETURN_NOT_OK(kTagFiles.CheckName(name));
  Storage& storage = *runtime_.storage;
  const std::string path = kTagFiles.Path(root_, name);
  const std::string json = ToJson(snapshot);
  Status taken =
      AlreadyExists("tag {} already exists: remove it first, or choose another name", Quote(name));
  ARROW_ASSIGN_OR_RAISE(const auto earlier, kTagFiles.List(storage, root_));
  if (std::ranges::count(earlier, name, &FileSeries::Member::name) > 0) return taken;
  if (const Status put = storage.PutIfAbsent(path, json); !put.ok()) {
    // The reply may have been lost, or the request delivered twice.
    const Result<std::string> stored = storage.Read(path);
    if (!stored.ok()) {
      return Is(put, ErrorKind::kAlreadyExists) ? IoError("{}", stored.status().message()) : put;
    }
    if (*stored != json) return taken;
    ARROW_RETURN_NOT_OK(storage.Sync({&path, 1}));
  }

  // Cleaners remove a snapshot or tag first and then look for tags. So either they see this one,
  // or it is seen here that nothing keeps its files. A tag as new as this one may be as late.
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr retained, Find(snapshot.id));
  if (retained && retained->delta.name == snapshot.delta.name) return Status::OK();
  for (const FileSeries::Member& tag : earlier) {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr tagged, ReadSnapshotFile(storage, tag.file.path));
    if (tagged && tagged->delta.name == snapshot.delta.name) return Status::OK();
  }
  ARROW_RETURN_NOT_OK(storage.Delete(path));
  return Expired("snapshot {} expired before it could be tagged", snapshot.id);
}

Result<SnapshotPtr> FileHistory::RemoveTag(std::string_view name) const {
  ARROW_RETURN_NOT_OK(kTagFiles.CheckName(name));
  ARROW_ASSIGN_OR_RAISE(SnapshotPtr snapshot,
                        ReadSnapshotFile(*runtime_.storage, kTagFiles.Path(root_, name)));
  if (!snapshot) return NotFound("{} has no tag {}", root_, Quote(name));
  ARROW_RETURN_NOT_OK(runtime_.storage->Delete(kTagFiles.Path(root_, name)));
  ARROW_RETURN_NOT_OK(runtime_.storage->Sync(std::array{kTagFiles.Directory(root_)}));
  return snapshot;
}

Result<int64_t> FileHistory::LatestSchemaId() const {
  ARROW_ASSIGN_OR_RAISE(const auto folder, TableFolder::Examine(*runtime_.storage, root_));
  if (folder.is_unfinished_copy && !folder.is_being_dropped) {
    return NotFound("{} is a copy that is not finished; wait for it, or drop it and copy again",
                    root_);
  }
  if (!folder.is_being_dropped) return folder.latest_schema;
  return NotFound("{} is partly dropped; run `tarn drop` again to finish", root_);
}

Result<bool> FileHistory::HasSchema(int64_t id) const {
  return Exists(*runtime_.storage, kSchemaFiles.Path(root_, id));
}

Result<std::string> FileHistory::ReadSchema(int64_t id) const {
  return runtime_.storage->Read(kSchemaFiles.Path(root_, id));
}

Result<bool> FileHistory::AddSchema(int64_t id, std::string_view json) const {
  const Status put = runtime_.storage->PutIfAbsent(kSchemaFiles.Path(root_, id), json);
  if (put.ok()) return true;
  const Result<std::string> stored = ReadSchema(id);  // The reply may have been lost.
  if (!stored.ok()) return put;
  // Two who create equal tables in one millisecond must not both think that they came first.
  return *stored == json && !(id == 0 && Is(put, ErrorKind::kAlreadyExists));
}

Result<std::vector<std::shared_ptr<const History>>> FileHistory::Branches() const {
  ARROW_ASSIGN_OR_RAISE(const auto entries,
                        runtime_.storage->List(kBranchFolders.Directory(root_)));
  std::vector<std::shared_ptr<const History>> branches;
  for (const FileInfo& entry : entries) {
    if (entry.is_directory) branches.push_back(std::make_shared<FileHistory>(entry.path, runtime_));
  }
  return branches;
}

std::unique_ptr<DirectoryWatch> FileHistory::Watch() const {
  return runtime_.storage->Watch(SnapshotDirectory());
}

}  // namespace tarn
