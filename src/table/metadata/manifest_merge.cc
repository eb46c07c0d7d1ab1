#include "table/metadata/manifest_merge.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "format/stats.h"

namespace tarn {
namespace {

// Commits leave a manifest of this many entries alone, and all before it.
constexpr int64_t kSealedEntries = 2048;
constexpr int64_t kMaxEntriesPerCommit = 5 * kSealedEntries;
constexpr size_t kMinSmallManifests = 8;
constexpr size_t kMinSealedRuns = 4;

// A manifest joins a merge once the newer ones hold this many times its entries. So each rewrite
// of an entry puts it in a manifest that many times larger, and rewrites are few.
constexpr int64_t kSmallGrowth = 3;
constexpr int64_t kSealedGrowth = 1;

size_t CountSealed(std::span<const ManifestMeta> manifests) {
  size_t count = manifests.size();
  while (count > 0 && EntryCount(manifests[count - 1]) < kSealedEntries) --count;
  return count;
}

// Large manifests in partition order, which a merge would not improve, or one other manifest.
struct ManifestRun {
  size_t first = 0;
  int64_t entries = 0;
};

bool ContinuesRun(const Layout& layout, const ManifestMeta& before, const ManifestMeta& next) {
  if (EntryCount(before) < ManifestStore::kMaxEntries / 4 &&
      before.size < layout.options.Number("manifest.target-file-size") / 4) {
    return false;
  }
  if (layout.partition_key.empty()) return true;
  const std::vector<Type> types = layout.TypesOf(layout.partition_key);
  const auto left = DecodeStats(types, before.partition_stats);
  const auto right = DecodeStats(types, next.partition_stats);
  return left.ok() && right.ok() && Compare(left->front().max, right->front().min) <= 0;
}

}  // namespace

Result<std::vector<ManifestMeta>> MergeNewestManifests(const TableView& view,
                                                       std::vector<ManifestMeta> base,
                                                       std::vector<std::string>& created) {
  const size_t sealed = CountSealed(base);
  size_t first = base.size();
  int64_t newer = 0;
  for (size_t i = base.size(); i > sealed; --i) {
    const int64_t entries = EntryCount(base[i - 1]);
    if (newer + entries > kMaxEntriesPerCommit) break;
    const bool worth_it = base.size() - i + 1 >= kMinSmallManifests || newer >= kSealedEntries;
    if (worth_it && entries * kSmallGrowth <= newer) first = i - 1;
    newer += entries;
  }
  if (first == base.size()) return base;

  ARROW_ASSIGN_OR_RAISE(auto merged, MergeManifests(view, std::span(base).subspan(first), created));
  base.resize(first);
  std::ranges::move(merged, std::back_inserter(base));
  return base;
}

std::span<const ManifestMeta> ManifestsToMerge(const Layout& layout,
                                               std::span<const ManifestMeta> manifests) {
  const auto sealed = manifests.first(CountSealed(manifests));
  int64_t added = 0;
  int64_t deleted = 0;
  for (const ManifestMeta& manifest : sealed) {
    added += manifest.added_files;
    deleted += manifest.deleted_files;
  }
  if (sealed.size() > 1 && deleted * 2 > added) return sealed;  // Most of it is dead.
  if (sealed.size() < kMinSealedRuns) return {};

  std::vector<ManifestRun> runs;
  for (size_t i = 0; i < sealed.size(); ++i) {
    if (i == 0 || !ContinuesRun(layout, sealed[i - 1], sealed[i])) runs.push_back({.first = i});
    runs.back().entries += EntryCount(sealed[i]);
  }
  size_t first = sealed.size();
  int64_t newer = 0;
  for (size_t i = runs.size(); i > 0; --i) {
    const ManifestRun& run = runs[i - 1];
    if (runs.size() - i + 1 >= kMinSealedRuns && run.entries * kSealedGrowth <= newer) {
      first = run.first;
    }
    newer += run.entries;
  }
  return sealed.subspan(first);
}

Result<std::vector<ManifestMeta>> MergeManifests(const TableView& view,
                                                 std::span<const ManifestMeta> manifests,
                                                 std::vector<std::string>& created) {
  ManifestStore& store = view.store->manifests();
  std::vector<ManifestMeta> merged;
  std::vector<ManifestEntry> pending;
  const auto flush = [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(
        auto written,
        store.WriteManifests(std::exchange(pending, {}), view.layout->schema.id,
                             view.options().Number("manifest.target-file-size"), created));
    std::ranges::move(written, std::back_inserter(merged));
    return Status::OK();
  };
  ARROW_RETURN_NOT_OK(store.VisitMerged(manifests, nullptr, [&](std::vector<ManifestEntry> more) {
    std::ranges::move(more, std::back_inserter(pending));
    return std::ssize(pending) >= ManifestStore::kMaxEntries * 3 / 4 ? flush() : Status::OK();
  }));
  ARROW_RETURN_NOT_OK(flush());
  return merged;
}

}  // namespace tarn
