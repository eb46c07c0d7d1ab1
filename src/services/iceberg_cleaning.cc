// Deleting the files under metadata/. They live as long as the snapshots that use them, listed or
// not, since a reader may have started on an earlier version.

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "services/iceberg.h"
#include "services/iceberg_folder.h"
#include "services/upkeep.h"
#include "storage/path.h"
#include "table/schema/iceberg_rules.h"
#include "util/packed.h"
#include "util/text.h"

namespace tarn {
namespace iceberg {
namespace {

using Names = absl::flat_hash_set<std::string>;

// The lowest version that may still be there. Without it, the folder is listed.
std::string CursorPath(const TableStore& store) { return store.root() + "/tarn/iceberg-oldest"; }

Result<int64_t> OldestVersion(const Folder& folder, int64_t current) {
  Storage& storage = folder.store().storage();
  const Result<std::string> cursor = storage.Read(CursorPath(folder.store()));
  if (!Is(cursor.status(), ErrorKind::kNotFound)) ARROW_RETURN_NOT_OK(cursor);
  const int64_t stored = ParseInt(cursor.ValueOr("")).value_or(0);
  if (stored > 0 && stored <= current) return stored;
  ARROW_ASSIGN_OR_RAISE(const std::vector<FileInfo> files, storage.List(folder.path()));
  int64_t oldest = current;
  for (const FileInfo& file : files) {
    oldest = std::min(oldest, Folder::NumberOf(file.path).value_or(current));
  }
  return oldest;
}

// Whether a snapshot that outlives its neighbours, as one with a tag does, may use the file.
bool MayBeTagged(const Metadata& current, int64_t oldest, const RetiredFile& file) {
  const int64_t written_for = Folder::WrittenFor(file.name).value_or(0);
  return std::ranges::any_of(current.older, [&](const ListedSnapshot& kept) {
    return kept.id < std::min(oldest, file.snapshot) &&
           written_for <= Folder::WrittenFor(kept.list);
  });
}

Status AddFilesOf(const Folder& folder, const ListedSnapshot& snapshot, Names& names) {
  if (!names.emplace(BaseName(snapshot.list)).second) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const auto list, folder.ReadList(snapshot.list));
  for (const ManifestFile& manifest : *list) {
    const bool is_new = names.emplace(BaseName(manifest.path)).second;
    if (!is_new || manifest.content == Content::kData) continue;
    ARROW_ASSIGN_OR_RAISE(const auto vectors, folder.ReadManifest(manifest.path));
    for (const Entry& vector : *vectors) names.emplace(BaseName(vector.path));
  }
  return Status::OK();
}

// A file that some snapshot from `oldest` on has used is the current one's, or has been retired.
Result<Names> NeededFiles(const Folder& folder, const Version& current, const Metadata& metadata,
                          std::span<const FileInfo> files, int64_t oldest) {
  Names needed;
  for (const auto* listed : {&metadata.older, &metadata.recent}) {
    for (const ListedSnapshot& snapshot : *listed) {
      ARROW_RETURN_NOT_OK(AddFilesOf(folder, snapshot, needed));
    }
  }
  // Those that were published after the listing may have retired files that it has.
  int64_t first = current.number;
  for (const FileInfo& file : files)
    first = std::min(first, Folder::NumberOf(file.path).value_or(first));
  for (int64_t number = current.number; number >= std::max(first, metadata.rebuilt_at); --number) {
    ARROW_ASSIGN_OR_RAISE(const VersionPtr version, folder.ReadVersion(number));
    if (!version->metadata) continue;
    if (version->metadata->current_id() < oldest) break;
    needed.emplace(BaseName(folder.VersionPath(number)));
    for (const RetiredFile& file : version->metadata->retired) {
      if (file.snapshot > oldest) needed.insert(file.name);
    }
  }
  needed.emplace(BaseName(folder.VersionPath(current.number)));
  return needed;
}

std::optional<int64_t> VersionOfFile(const FileInfo& file) {
  const std::optional<int64_t> number = Folder::NumberOf(file.path);
  return number ? number : Folder::WrittenFor(file.path);
}

Result<int64_t> DeleteCounting(Storage& storage, const std::vector<std::string>& paths) {
  if (!paths.empty()) ARROW_RETURN_NOT_OK(storage.DeleteMany(paths));
  return std::ssize(paths);
}

// The hint goes first, so that no reader takes what is left for a table.
Result<int64_t> DeleteEverything(const Folder& folder, std::span<const FileInfo> files) {
  Storage& storage = folder.store().storage();
  const Result<Head> head = folder.ReadHead();
  if (Is(head.status(), ErrorKind::kUnsupported)) return 0;
  ARROW_RETURN_NOT_OK(head);
  std::vector<std::string> paths;
  for (const FileInfo& file : files) {
    if (VersionOfFile(file)) paths.push_back(file.path);
  }
  if (paths.empty()) return 0;
  ARROW_RETURN_NOT_OK(storage.Delete(folder.HintPath()));
  ARROW_RETURN_NOT_OK(storage.Delete(CursorPath(folder.store())));
  ARROW_ASSIGN_OR_RAISE(const int64_t deleted, DeleteCounting(storage, paths));
  ARROW_RETURN_NOT_OK(storage.DeleteEmptyDirectory(folder.path()));
  return deleted;
}

Result<int64_t> Sweep(const std::shared_ptr<TableStore>& store) {
  const Folder folder(store);
  ARROW_ASSIGN_OR_RAISE(const std::vector<FileInfo> files, store->storage().List(folder.path()));
  if (files.empty()) return 0;
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, store->LatestLayout());
  if (!HasIceberg(*layout)) {
    // The folder of a table that has never had the option is its user's.
    for (int64_t id = layout->schema.id - 1; id >= 0; --id) {
      ARROW_ASSIGN_OR_RAISE(const LayoutPtr earlier, store->LayoutOf(id));
      if (HasIceberg(*earlier)) return DeleteEverything(folder, files);
    }
    return 0;
  }

  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr earliest, store->history().Earliest());
  ARROW_ASSIGN_OR_RAISE(Head head, folder.ReadHead());
  const bool has_undecided = std::ranges::any_of(
      files, [&](const FileInfo& file) { return VersionOfFile(file) > head.version->number; });
  ARROW_RETURN_NOT_OK(
      PublishIceberg(store, {.oldest_snapshot = IdOf(earliest), .fence = has_undecided}));
  ARROW_ASSIGN_OR_RAISE(head, folder.ReadHead());
  const Version& current = *head.version;
  if (!current.metadata) return 0;
  ARROW_ASSIGN_OR_RAISE(const Names needed,
                        NeededFiles(folder, current, *current.metadata, files, IdOf(earliest)));
  std::vector<std::string> paths;
  for (const FileInfo& file : files) {
    const bool is_decided = VersionOfFile(file).value_or(INT64_MAX) <= current.number;
    if (is_decided && !needed.contains(BaseName(file.path))) paths.push_back(file.path);
  }
  return DeleteCounting(store->storage(), paths);
}

}  // namespace
}  // namespace iceberg

Result<int64_t> ExpireIcebergFiles(const std::shared_ptr<TableStore>& store, int64_t oldest) {
  if (!HasIceberg(*store->LastSeenLayout())) return 0;
  const iceberg::Folder folder(store);
  ARROW_ASSIGN_OR_RAISE(const iceberg::Head head, folder.ReadHead());
  const std::optional<iceberg::Metadata>& current = head.version->metadata;
  if (!current) return 0;
  ARROW_ASSIGN_OR_RAISE(const int64_t first, iceberg::OldestVersion(folder, head.version->number));
  Storage& storage = store->storage();
  const auto advance = [&](int64_t number) {
    return storage.Put(iceberg::CursorPath(*store), std::to_string(number),
                       Storage::Durability::kHint);
  };
  if (first < current->rebuilt_at) {  // Nothing has retired the files from before that.
    ARROW_ASSIGN_OR_RAISE(const int64_t deleted, SweepIcebergFiles(store));
    ARROW_RETURN_NOT_OK(advance(current->rebuilt_at));
    return deleted;
  }
  std::vector<std::string> retired;
  std::vector<std::string> versions;
  ARROW_ASSIGN_OR_RAISE(iceberg::VersionPtr version, folder.ReadVersion(first));
  while (version->number < head.version->number) {
    const std::optional<iceberg::Metadata>& metadata = version->metadata;
    if (metadata && metadata->current_id() >= oldest) break;
    ARROW_ASSIGN_OR_RAISE(iceberg::VersionPtr next, folder.ReadVersion(version->number + 1));
    // One that a sleeper created again was never current, and may have retired what is in use.
    if (metadata && next->metadata &&
        next->metadata->parent == std::to_string(Checksum(version->text))) {
      for (const iceberg::RetiredFile& file : metadata->retired) {
        const bool is_own =
            iceberg::Folder::WrittenFor(file.name) && BaseName(file.name) == file.name;
        if (is_own && !iceberg::MayBeTagged(*current, oldest, file))
          retired.push_back(folder.PathOf(file.name));
      }
    }
    versions.push_back(folder.VersionPath(version->number));
    version = std::move(next);
  }
  if (versions.empty()) return 0;
  ARROW_RETURN_NOT_OK(storage.DeleteMany(retired));
  ARROW_RETURN_NOT_OK(storage.DeleteMany(versions));
  ARROW_RETURN_NOT_OK(advance(version->number));
  return std::ssize(retired) + std::ssize(versions);
}

Result<int64_t> SweepIcebergFiles(const std::shared_ptr<TableStore>& store) {
  return RetryPastExpiry(*store, [&] { return iceberg::Sweep(store); });
}

}  // namespace tarn
