#include "services/garbage.h"

#include <algorithm>
#include <set>

#include "services/cold_tier.h"
#include "storage/path.h"
#include "util/text.h"

namespace tarn {
namespace {

Status UnlessGone(const Status& status) {
  return Is(status, ErrorKind::kNotFound) ? Status::OK() : status;
}

// A damaged name must not lead a deletion out of its folder.
Result<std::string> PathIn(std::string_view directory, std::string_view name) {
  if (name.empty() || name.find('/') != std::string_view::npos) {
    return Corrupt("{} is named as a file in {}, but is not a file name", Quote(name), directory);
  }
  return Format("{}/{}", directory, name);
}

}  // namespace

Result<std::vector<std::string>> Garbage::PathsOf(const ManifestEntry& entry) const {
  ARROW_ASSIGN_OR_RAISE(const std::string path, view_.layout->PathOf(entry.bucket, *entry.file));
  ARROW_RETURN_NOT_OK(PathIn(ParentOf(path), entry.file->name));
  std::vector<std::string> paths = {path};
  for (const std::string& extra : entry.file->extra_files) {
    ARROW_ASSIGN_OR_RAISE(paths.emplace_back(), PathIn(ParentOf(path), extra));
  }
  return paths;
}

Result<std::vector<std::string>> Garbage::IndexPathsOf(const Snapshot& snapshot) const {
  ARROW_ASSIGN_OR_RAISE(const auto indexes, view_.store->manifests().IndexFiles(snapshot));
  std::vector<std::string> paths;
  for (const IndexFilePtr& index : *indexes) {
    ARROW_ASSIGN_OR_RAISE(paths.emplace_back(), view_.layout->PathOf(*index));
    ARROW_RETURN_NOT_OK(PathIn(ParentOf(paths.back()), index->name));
  }
  return paths;
}

Status Garbage::AddList(const ManifestListRef& list) {
  const auto manifests = view_.store->manifests().ReadList(list);
  if (!manifests.ok()) return UnlessGone(manifests.status());
  lists_.insert(list.name);
  for (const ManifestMeta& manifest : *manifests) manifests_.try_emplace(manifest.name, manifest);
  return Status::OK();
}

Status Garbage::AddFile(const ManifestEntry& entry) {
  ARROW_ASSIGN_OR_RAISE(const auto paths, PathsOf(entry));
  files_.insert(paths.begin(), paths.end());
  partitions_.insert(entry.bucket.partition);
  return Status::OK();
}

Status Garbage::AddMetadata(const Snapshot& snapshot) {
  ARROW_RETURN_NOT_OK(AddList(snapshot.base));
  ARROW_RETURN_NOT_OK(AddList(snapshot.delta));
  if (snapshot.statistics) {
    ARROW_ASSIGN_OR_RAISE(std::string path,
                          PathIn(view_.store->root() + "/statistics", *snapshot.statistics));
    files_.insert(std::move(path));
  }
  if (!snapshot.index_manifest || lists_.contains(*snapshot.index_manifest)) return Status::OK();
  const auto paths = IndexPathsOf(snapshot);
  if (!paths.ok()) return UnlessGone(paths.status());
  lists_.insert(*snapshot.index_manifest);
  files_.insert(paths->begin(), paths->end());
  return Status::OK();
}

Status Garbage::AddChangelog(const Snapshot& snapshot) {
  if (!snapshot.changelog) return Status::OK();
  ARROW_RETURN_NOT_OK(AddList(*snapshot.changelog));
  const auto entries = view_.store->manifests().ReadEntries(*snapshot.changelog);
  if (!entries.ok()) return UnlessGone(entries.status());
  for (const ManifestEntry& entry : *entries) ARROW_RETURN_NOT_OK(AddFile(entry));
  return Status::OK();
}

Status Garbage::AddRemovedFiles(const Snapshot& snapshot) {
  ManifestStore& store = view_.store->manifests();
  const auto manifests = store.ReadList(snapshot.delta);
  if (!manifests.ok()) return UnlessGone(manifests.status());
  for (const ManifestMeta& manifest : *manifests) {
    if (manifest.deleted_files == 0) continue;
    ARROW_RETURN_NOT_OK(UnlessGone(store.VisitEntries(manifest, [&](const ManifestEntry& entry) {
      return entry.kind == EntryKind::kDelete ? AddFile(entry) : Status::OK();
    })));
  }
  return Status::OK();
}

Status Garbage::AddLiveFiles(const Snapshot& snapshot) {
  return UnlessGone(view_.store->manifests().VisitLiveFiles(
      snapshot, nullptr, [&](const std::vector<ManifestEntry>& entries) {
        for (const ManifestEntry& entry : entries) ARROW_RETURN_NOT_OK(AddFile(entry));
        return Status::OK();
      }));
}

Status Garbage::SpareList(const ManifestListRef& list) {
  ARROW_ASSIGN_OR_RAISE(const auto manifests, view_.store->manifests().ReadList(list));
  lists_.erase(list.name);
  for (const ManifestMeta& manifest : manifests) manifests_.erase(manifest.name);
  return Status::OK();
}

// Only a branch can share a changelog with another snapshot.
Status Garbage::SpareChangelog(const Snapshot& snapshot) {
  if (!snapshot.changelog || !lists_.contains(snapshot.changelog->name)) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const auto entries,
                        view_.store->manifests().ReadEntries(*snapshot.changelog));
  for (const ManifestEntry& entry : entries) {
    ARROW_ASSIGN_OR_RAISE(const auto paths, PathsOf(entry));
    for (const std::string& path : paths) files_.erase(path);
  }
  return SpareList(*snapshot.changelog);
}

// A tag keeps the rows, but as in every engine not the changelog.
Status Garbage::SpareTagged(const Snapshot& snapshot) {
  if (spared_.contains(snapshot.delta.name)) return Status::OK();
  ARROW_RETURN_NOT_OK(SpareList(snapshot.base));
  ARROW_RETURN_NOT_OK(SpareList(snapshot.delta));
  if (snapshot.statistics) {
    files_.erase(Format("{}/statistics/{}", view_.store->root(), *snapshot.statistics));
  }
  if (snapshot.index_manifest) {
    lists_.erase(*snapshot.index_manifest);
    ARROW_ASSIGN_OR_RAISE(const auto paths, IndexPathsOf(snapshot));
    for (const std::string& path : paths) files_.erase(path);
  }

  constexpr size_t kPartitionsPerLoad = 8192;
  std::vector<std::string> some;
  for (auto next = partitions_.begin(); next != partitions_.end() && !files_.empty();
       some.clear()) {
    while (next != partitions_.end() && some.size() < kPartitionsPerLoad) some.push_back(*next++);
    ARROW_ASSIGN_OR_RAISE(const auto live, view_.store->manifests().LiveFiles(snapshot, some));
    for (const ManifestEntry& entry : live) {
      ARROW_ASSIGN_OR_RAISE(const auto paths, PathsOf(entry));
      for (const std::string& path : paths) files_.erase(path);
    }
  }
  spared_.insert(snapshot.delta.name);
  return Status::OK();
}

Status Garbage::Spare(const Snapshot& snapshot) {
  ARROW_RETURN_NOT_OK(SpareChangelog(snapshot));
  return SpareTagged(snapshot);
}

Status Garbage::SpareTagsAndBranches() {
  const auto spare_tags = [&](const History& history) -> Status {
    ARROW_ASSIGN_OR_RAISE(const auto tags, history.Tags());
    for (const Tag& tag : tags) {
      ARROW_RETURN_NOT_OK(At("tag " + Quote(tag.name), SpareTagged(*tag.snapshot)));
    }
    return Status::OK();
  };
  ARROW_RETURN_NOT_OK(spare_tags(view_.store->history()));
  ARROW_ASSIGN_OR_RAISE(const auto branches, view_.store->history().Branches());
  for (const auto& branch : branches) {
    ARROW_ASSIGN_OR_RAISE(const auto ids, branch->ListIds());
    for (const int64_t id : ids) {
      ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, branch->Get(id));
      ARROW_RETURN_NOT_OK(At(kSnapshotFiles.Path(branch->root(), id), Spare(*snapshot)));
    }
    ARROW_RETURN_NOT_OK(spare_tags(*branch));
  }
  return Status::OK();
}

// A copy of a table names the cold files of the original.
Status Garbage::SpareBorrowed() {
  const auto is_cold = [](const std::string& path) { return ColdRootOf(path).has_value(); };
  if (std::ranges::none_of(files_, is_cold)) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const ColdTier tier,
                        ColdTier::Load(view_.store->storage(), view_.store->root()));
  absl::erase_if(files_, [&](const std::string& path) {
    return !IsWithin(path, view_.store->root()) && tier.IsBorrowed(path);
  });
  return Status::OK();
}

Status Garbage::DeleteEmptyDirectories() const {
  const std::string& root = view_.store->root();
  std::set<std::string_view, std::greater<>> directories;  // Children before their parents.
  for (const std::string& path : files_) {
    for (auto folder = ParentOf(path); folder != root && IsWithin(folder, root);
         folder = ParentOf(folder)) {
      directories.insert(folder);
    }
  }
  for (const std::string_view directory : directories) {
    ARROW_RETURN_NOT_OK(view_.store->storage().DeleteEmptyDirectory(std::string(directory)));
  }
  return Status::OK();
}

Result<int64_t> Garbage::Delete() {
  ARROW_RETURN_NOT_OK(SpareBorrowed());
  Storage& storage = view_.store->storage();
  ManifestStore& store = view_.store->manifests();
  ARROW_RETURN_NOT_OK(storage.DeleteMany(std::vector(files_.begin(), files_.end())));
  if (view_.options().Flag("snapshot.clean-empty-directories")) {
    ARROW_RETURN_NOT_OK(DeleteEmptyDirectories());
  }
  std::vector<std::string> paths;
  for (const auto& [name, manifest] : manifests_) store.AddPathsToDelete(manifest, paths);
  ARROW_RETURN_NOT_OK(storage.DeleteMany(std::exchange(paths, {})));
  for (const std::string& name : lists_) paths.push_back(store.PathOf(name));
  ARROW_RETURN_NOT_OK(storage.DeleteMany(paths));
  return static_cast<int64_t>(files_.size() + manifests_.size() + lists_.size());
}

}  // namespace tarn
