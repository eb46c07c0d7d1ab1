#include "table/metadata/half_expired.h"

#include <algorithm>
#include <set>
#include <vector>

#include "util/parallel.h"

namespace tarn {
namespace {

using PathSet = std::set<std::string>;

Status AddManifestPaths(ManifestStore& manifests, const ManifestListRef& list, PathSet& paths) {
  ARROW_ASSIGN_OR_RAISE(const auto listed, manifests.ReadList(list));
  paths.insert(manifests.PathOf(list.name));
  for (const ManifestMeta& manifest : listed) paths.insert(manifests.PathOf(manifest.name));
  return Status::OK();
}

// Of the data files that a list adds, or of those that it removes and does not add again.
Status AddDataPaths(TableStore& store, const ManifestListRef& list, EntryKind kind,
                    PathSet& paths) {
  const LayoutPtr layout = store.LastSeenLayout();
  ARROW_ASSIGN_OR_RAISE(const auto entries, store.manifests().ReadEntries(list));
  PathSet others;
  for (const ManifestEntry& entry : entries) {
    ARROW_ASSIGN_OR_RAISE(std::string path, layout->PathOf(entry.bucket, *entry.file));
    (entry.kind == kind ? paths : others).insert(std::move(path));
  }
  for (const std::string& path : others) paths.erase(path);
  return Status::OK();
}

Result<PathSet> MetadataPathsOf(TableStore& store, const Snapshot& snapshot) {
  PathSet paths;
  ARROW_RETURN_NOT_OK(AddManifestPaths(store.manifests(), snapshot.base, paths));
  ARROW_RETURN_NOT_OK(AddManifestPaths(store.manifests(), snapshot.delta, paths));
  if (!snapshot.index_manifest) return paths;
  paths.insert(store.manifests().PathOf(*snapshot.index_manifest));
  ARROW_ASSIGN_OR_RAISE(const auto indexes, store.manifests().IndexFiles(snapshot));
  for (const IndexFilePtr& index : *indexes) {
    ARROW_ASSIGN_OR_RAISE(std::string path, store.LastSeenLayout()->PathOf(*index));
    paths.insert(std::move(path));
  }
  return paths;
}

// kNotFound if a file is gone that `snapshot` is the last to need.
Status CheckLastUses(TableStore& store, const Snapshot& snapshot, const Snapshot& successor) {
  PathSet paths;
  const Result<PathSet> kept = MetadataPathsOf(store, successor);
  const Status removed =
      kept.ok() ? AddDataPaths(store, successor.delta, EntryKind::kDelete, paths) : kept.status();
  if (Is(removed, ErrorKind::kNotFound)) return Status::OK();  // That is the successor's loss.
  ARROW_RETURN_NOT_OK(removed);
  ARROW_ASSIGN_OR_RAISE(PathSet metadata, MetadataPathsOf(store, snapshot));
  paths.merge(metadata);
  if (snapshot.changelog) {
    ARROW_RETURN_NOT_OK(AddManifestPaths(store.manifests(), *snapshot.changelog, paths));
    ARROW_RETURN_NOT_OK(AddDataPaths(store, *snapshot.changelog, EntryKind::kAdd, paths));
  }
  std::vector<std::string> last_used;
  std::ranges::set_difference(paths, *kept, std::back_inserter(last_used));
  return ParallelFor(*store.requests(), last_used.size(),
                     [&](size_t i) { return store.storage().Stat(last_used[i]).status(); });
}

// Any other failure is for whoever reads the snapshot to meet.
bool LacksFiles(TableStore& store, int64_t id) {
  const SnapshotPtr snapshot = store.history().Find(id).ValueOr(nullptr);
  const SnapshotPtr successor = store.history().Find(id + 1).ValueOr(nullptr);
  return snapshot && successor &&
         Is(CheckLastUses(store, *snapshot, *successor), ErrorKind::kNotFound);
}

}  // namespace

std::string HalfExpired::ToString() const {
  return Format(
      "snapshots before {} lack files, as after an expiry that another engine did not finish", end);
}

Result<HalfExpired> FindHalfExpired(TableStore& store) {
  constexpr int64_t kJavasLimit = 50;
  const int64_t reach = std::clamp<int64_t>(
      store.LastSeenLayout()->options.Number("snapshot.expire.limit"), kJavasLimit, INT32_MAX);
  ARROW_ASSIGN_OR_RAISE(int64_t end, store.history().Earliest().Map(IdOf));
  ARROW_ASSIGN_OR_RAISE(const int64_t latest, store.history().Latest().Map(IdOf));
  for (int64_t id = end; id > 0 && id < std::min(latest, end + reach);) {
    std::vector<uint8_t> lacks(std::min(latest, end + reach) - id);
    ARROW_RETURN_NOT_OK(ParallelFor(*store.requests(), lacks.size(), [&](size_t i) {
      lacks[i] = LacksFiles(store, id + static_cast<int64_t>(i)) ? 1 : 0;
      return Status::OK();
    }));
    for (const uint8_t lack : lacks) {
      ++id;
      if (lack != 0) end = id;
    }
  }
  // Last, since an expiry that is running may have ended them meanwhile.
  ARROW_ASSIGN_OR_RAISE(const int64_t first, store.history().Earliest().Map(IdOf));
  return HalfExpired{first, std::max(first, end)};
}

}  // namespace tarn
