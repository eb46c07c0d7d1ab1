#include "services/upkeep.h"

#include <vector>

#include "table/metadata/manifest_merge.h"
#include "table/write/commit.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn {
namespace {

// A merge's own commit may seal one more manifest, and so call for another.
constexpr int kMaxMerges = 4;

Status Replace(const TableView& view, std::span<const ManifestMeta> manifests) {
  Changes written;
  CommitRequest request{.kind = CommitKind::kCompact};
  for (const ManifestMeta& manifest : manifests) {
    request.replaced_manifests.push_back(manifest.name);
  }
  const Status merged =
      MergeManifests(view, manifests, written.created).Value(&request.merged_manifests);
  const Status status = merged.ok() ? Commit(view, written, request).status() : merged;
  if (!merged.ok() || Is(status, ErrorKind::kConflict)) Discard(view, written);
  return status;
}

}  // namespace

std::string_view NameOf(Service service) {
  constexpr std::array<std::string_view, kServices.size()> kNames = {"compact", "cluster",
                                                                     "offload", "clean"};
  return kNames.at(static_cast<size_t>(service));
}

Result<Service> ParseService(std::string_view name) {
  std::vector<std::string> names;
  for (const Service service : kServices) {
    if (NameOf(service) == name) return service;
    names.emplace_back(NameOf(service));
  }
  return Invalid("there is no service {}: choose among {}{}", Quote(name), JoinNames(names),
                 DidYouMean(name, names));
}

void StoreManifestIndexes(TableStore& store, const SnapshotPtr& snapshot) {
  if (!snapshot) return;
  const auto manifests = store.manifests().ManifestsOf(*snapshot);
  const Status status =
      manifests.ok() ? store.manifests().StoreIndexes(*manifests).status() : manifests.status();
  if (!status.ok() && !Is(status, ErrorKind::kNotFound)) {
    LogWarning(Format("cannot index the manifests: {}", status.message()));
  }
}

Result<int64_t> MergeDueManifests(const TableView& view, bool dry_run) {
  int64_t merged = 0;
  const Status status = RetryPastExpiry(*view.store, [&]() -> Status {
    for (int merges = 0; merges < kMaxMerges; ++merges) {
      ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view.store->history().LastSeen());
      if (!latest) break;
      ARROW_ASSIGN_OR_RAISE(const auto manifests, view.store->manifests().ManifestsOf(*latest));
      const auto due = ManifestsToMerge(*view.layout, manifests);
      if (due.empty()) break;
      if (!dry_run) ARROW_RETURN_NOT_OK(Replace(view, due));
      merged += std::ssize(due);
      if (dry_run) break;
    }
    return Status::OK();
  });
  if (!Is(status, ErrorKind::kConflict)) ARROW_RETURN_NOT_OK(status);
  return merged;
}

}  // namespace tarn
