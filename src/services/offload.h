// Moving files to the cold tier, as the planner and the cleaner see it. The rules that make it
// safe are in offload_attempts.h.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "services/strategy.h"
#include "tarn/maintenance.h"

namespace tarn {

enum class OffloadScope : uint8_t {
  kAll,        ///< A bucket that has been idle long enough is compacted, and moved as well.
  kCompacted,  ///< Only files that are fully compacted already: what follows a compaction.
};

/// Null if the table has no cold tier.
Result<std::unique_ptr<Strategy>> MakeOffloadStrategy(const TableView& view,
                                                      OffloadScope scope = OffloadScope::kAll);

/// Called in every cleaning round, before snapshots expire: deals with attempts that died. Those
/// in `pending` are still running.
Status CleanOffloadAttempts(const TableView& view, std::span<const PendingPlan> pending,
                            bool dry_run, ServiceReport& report);

/// Called in a full cleaning round: the folders on the cold tier that are this table's alone. A
/// file in them that no snapshot mentions is an orphan, for DeleteColdOrphans().
Result<std::vector<std::string>> ColdRootsOf(const TableView& view);

/// Deletes cold files that nothing up to snapshot `scanned` mentions, unless they are `pending` or
/// have been committed since. Returns how many it deleted.
Result<int64_t> DeleteColdOrphans(const TableView& view, int64_t scanned,
                                  std::span<const PendingPlan> pending,
                                  std::vector<std::string> paths);

}  // namespace tarn
