// Keeping manifest lists short. Commits merge the small manifests at the end of the list, at a
// bounded cost, until they are sealed. Maintenance merges sealed ones, so the two never collide.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "table/metadata/store.h"

namespace tarn {

// Those that write add the paths that they create to `created`, even if they fail.

/// For a commit's new base list: the same files, in as many manifests or fewer. It rewrites about
/// 10,000 entries at most, and usually none.
Result<std::vector<ManifestMeta>> MergeNewestManifests(const TableView& view,
                                                       std::vector<ManifestMeta> base,
                                                       std::vector<std::string>& created);

/// The neighbouring sealed manifests of a snapshot that are due to be merged, if any.
std::span<const ManifestMeta> ManifestsToMerge(const Layout& layout,
                                               std::span<const ManifestMeta> manifests);

/// Manifests that mean the same as these neighbours, sorted by partition. Memory stays bounded.
Result<std::vector<ManifestMeta>> MergeManifests(const TableView& view,
                                                 std::span<const ManifestMeta> manifests,
                                                 std::vector<std::string>& created);

}  // namespace tarn
