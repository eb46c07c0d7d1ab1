// `sequence.snapshot-ordering`: a key's versions are ordered by the snapshots that added them.
//
// The id is known only at the commit. So a new file's manifest entry gives it as the file's lowest
// and highest sequence number, and readers take that in place of the numbers in the file. A
// compaction stores what it has read, so its files need no such care.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "table/write/commit.h"

namespace tarn {

/// Writes the manifests of `changes` as they must be in snapshot `id`, and adds their paths to
/// `created`. Files that were not written for `changes` keep their numbers.
Result<std::vector<ManifestMeta>> WriteManifestsForSnapshot(const TableView& view,
                                                            const Changes& changes, int64_t id,
                                                            std::vector<std::string>& created);

}  // namespace tarn
