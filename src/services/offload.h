// Moving files to the cold tier, as the planner and the cleaner see it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "services/strategy.h"
#include "tarn/maintenance.h"

namespace tarn {

/// Null if the table has no cold tier.
Result<std::unique_ptr<Strategy>> MakeOffloadStrategy(const TableView& view);

/// Called in every cleaning round, before snapshots expire: deals with attempts that died. Those
/// in `pending` are still running.
Status CleanOffloadAttempts(const TableView& view, std::span<const PendingPlan> pending,
                            bool dry_run, ServiceReport& report);

/// Called in a full cleaning round: the folders on the cold tier that are this table's alone. A
/// file in them that no snapshot mentions is an orphan, like one in a bucket's folder.
Result<std::vector<std::string>> ColdRootsOf(const TableView& view);

}  // namespace tarn
