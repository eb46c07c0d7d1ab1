// tarn::Table for a logical table and for the physical one, and the parts that they hand out.
#pragma once

#include <memory>
#include <string>

#include "logical/physical.h"

namespace tarn::logical {

std::shared_ptr<Table> LogicalTableOf(std::shared_ptr<Physical> physical, LogicalTableInfo table);
std::shared_ptr<Table> PhysicalTableOf(std::shared_ptr<Physical> physical);

Result<std::shared_ptr<Lookup>> OpenLogicalLookup(std::shared_ptr<Physical> physical,
                                                  LogicalTableInfo table,
                                                  const LookupOptions& options);

Result<std::unique_ptr<ChangeStream>> FollowLogical(std::shared_ptr<Physical> physical,
                                                    const LogicalTableInfo& table,
                                                    FollowOptions options);

/// A logical table's consumers are the physical table's, under names that start with its id.
std::shared_ptr<Consumers> LogicalConsumersOf(const Physical& physical, int64_t id);

/// The physical table's maintenance, with retention, purges and that of the metadata.
std::shared_ptr<Maintenance> MaintenanceOfAll(std::shared_ptr<Physical> physical);

}  // namespace tarn::logical
