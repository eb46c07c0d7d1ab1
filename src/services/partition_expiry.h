// Dropping whole partitions once they are older than `partition.expiration-time`.
#pragma once

#include <memory>

#include "services/strategy.h"

namespace tarn {

/// Null if the table's partitions do not expire.
Result<std::unique_ptr<Strategy>> MakePartitionExpiryStrategy(const TableView& view);

Status CheckPartitionExpiryOptions(const Layout& layout);

}  // namespace tarn
