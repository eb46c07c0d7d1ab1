// Removing files that no snapshot needs, such as those of a writer that was killed.
//
//  1. Only folders that hold the table's own data and metadata are searched.
//  2. A file stays while it is younger than `tarn.orphans.grace` or than a pending plan.
//  3. The latest snapshot of every branch is read whole, or the search starts over. An older one
//     is passed over only if it has expired. Anything else that cannot be read stops the search.
//  4. Commits and tags that appear during the search are read before anything is deleted.
#pragma once

#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "table/metadata/store.h"
#include "tarn/maintenance.h"

namespace tarn {

Status RemoveOrphans(const TableView& view, std::span<const PendingPlan> pending, bool dry_run,
                     const std::stop_token& stop, ServiceReport& report);

/// The same for the files last changed at or before `newest_ms`, whatever the grace.
Status RemoveOrphansAsOf(const TableView& view, int64_t newest_ms,
                         std::span<const PendingPlan> pending, bool dry_run,
                         const std::stop_token& stop, ServiceReport& report);

/// Those of `paths` that no snapshot, tag or branch needs. It reads the whole history.
Result<std::vector<std::string>> OrphansAmong(TableStore& store, std::vector<std::string> paths);

}  // namespace tarn
