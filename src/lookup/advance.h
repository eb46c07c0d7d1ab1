// From one Version to the next, reading only what the new snapshots changed.
//
// No data file is read here. A compaction's output would be cold, so where it holds the same rows
// as its warm input, the input serves on as a stand-in (see ProbeSet) until the output is built.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <vector>

#include "lookup/version.h"

namespace tarn {

struct Advanced {
  std::shared_ptr<Version> version;
  /// New files that replace or shadow warm ones, or belong in a full cache.
  std::vector<ServedFile> worth_building;
  /// Whether the snapshots between were read. Then every row that is new or changed has its key
  /// in one of `changed_files`.
  bool incremental = false;
  std::vector<ManifestEntry> changed_files;
};

/// The first version of a Lookup.
Result<Advanced> StartAt(PlanPtr plan, SnapshotPtr snapshot);

/// `snapshot` descends from that of `current`, and the plan stays.
Result<Advanced> AdvanceTo(const Version& current, SnapshotPtr snapshot);

/// For any other move: reads again the partitions that `current` has loaded.
Result<Advanced> ReloadAt(const Version& current, PlanPtr plan, SnapshotPtr snapshot);

/// Retires the stand-ins of `version`, not yet shared, that wait for no build any more. Returns
/// whether there were any.
bool EndStandIns(Version& version, absl::FunctionRef<bool(const CachedFile*)> is_being_built);

}  // namespace tarn
