// Looking for damage.
#pragma once

#include <memory>

#include "table/metadata/store.h"
#include "tarn/table_info.h"

namespace tarn {

/// Reads everything that the retained snapshots and tags refer to, on both tiers, and checks
/// references, sizes, checksums, key order and statistics. Damage goes in the report; an error
/// means that the check could not be made, as when a tier is out of reach.
Result<CheckReport> CheckTable(std::shared_ptr<TableStore> store);

}  // namespace tarn
