// One service's turn in a round, and the jobs that share its parts.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "services/planner.h"
#include "services/strategy.h"
#include "tarn/maintenance.h"

namespace tarn {

/// Null if the table's options give the service no partitions to look at.
Result<std::unique_ptr<Strategy>> MakeStrategy(const TableView& view, Service service,
                                               std::shared_ptr<const CompactionStrategy> custom);

/// Examines the table as `options` say, and fills in the report's account of the plan. `strategy`
/// may be null.
Result<std::vector<Choice>> PlanService(const TableView& view, const Strategy* strategy,
                                        const MaintenanceOptions& options, ServiceReport& report);

void CountTasks(std::span<const Choice> choices, ServiceReport& report);

double MillisecondsSince(std::chrono::steady_clock::time_point start);

ServiceReport RunService(const TableView& view, Service service, const MaintenanceOptions& options);

Result<ServiceReport> CompactEverything(const TableView& view, const CompactOptions& options);

/// Compacts those of the buckets that are due.
Status CompactWritten(const TableView& view, std::span<const BucketId> written);

}  // namespace tarn
