#include "table/write/snapshot_order.h"

#include <absl/container/flat_hash_set.h>

#include <utility>

#include "storage/path.h"

namespace tarn {
namespace {

void NumberBySnapshot(int64_t id, ManifestEntry& entry) {
  if (entry.kind != EntryKind::kAdd || entry.file->source != FileSource::kAppend) return;
  auto file = std::make_shared<DataFileMeta>(*entry.file);
  file->min_sequence = file->max_sequence = id;
  entry.file = std::move(file);
}

}  // namespace

Result<std::vector<ManifestMeta>> WriteManifestsForSnapshot(const TableView& view,
                                                            const Changes& changes, int64_t id,
                                                            std::vector<std::string>& created) {
  ManifestStore& store = view.store->manifests();
  std::vector<ManifestMeta> manifests;
  const auto write = [&](std::vector<ManifestEntry> entries) -> Status {
    ARROW_ASSIGN_OR_RAISE(
        const std::vector<ManifestMeta> written,
        store.WriteManifests(std::move(entries), view.layout->schema.id,
                             view.options().Number("manifest.target-file-size"), created));
    manifests.insert(manifests.end(), written.begin(), written.end());
    return Status::OK();
  };

  absl::flat_hash_set<std::string_view> new_files;
  for (const std::string& path : changes.created) new_files.insert(BaseName(path));
  std::vector<ManifestEntry> entries = changes.entries;
  for (ManifestEntry& entry : entries) {
    if (new_files.contains(entry.file->name)) NumberBySnapshot(id, entry);
  }
  ARROW_RETURN_NOT_OK(write(std::exchange(entries, {})));

  for (const ManifestMeta& spilled : changes.spilled.manifests) {
    ARROW_RETURN_NOT_OK(store.VisitManifest(spilled, [&](ManifestEntry entry) {
      NumberBySnapshot(id, entries.emplace_back(std::move(entry)));
      return Status::OK();
    }));
    ARROW_RETURN_NOT_OK(write(std::exchange(entries, {})));
  }
  return manifests;
}

}  // namespace tarn
