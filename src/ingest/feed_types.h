// The column types that change events state: Debezium's `schema` and Canal's `mysqlType`.
#pragma once

#include <span>

#include "ingest/cells.h"
#include "ingest/settings.h"

namespace tarn::ingest {

/// `schemas` has the schema of each row's event, or null. Adds their types to `grid.declared`, and
/// respells the values that Debezium encodes (dates as counts, decimals as bytes) as plain text.
Status ApplySchemas(std::span<const TextCell> schemas, InputFormat feed, const Settings& settings,
                    Grid& grid, Arena& arena);

}  // namespace tarn::ingest
