// Importing into a table of either kind, plain or logical.
#pragma once

#include "tarn/logical.h"
#include "util/status.h"

namespace tarn::ingest {

/// ImportInto() for every format but `prometheus`.
Result<ImportSummary> ImportRows(const TableAddress& address, std::span<const std::string> files,
                                 const ImportOptions& options, const Runtime& runtime);

}  // namespace tarn::ingest
