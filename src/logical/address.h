// The functions of tarn/logical.h that take `TABLE` or `TABLE#NAME`.
#pragma once

#include "table/options.h"
#include "tarn/logical.h"

namespace tarn::logical {

/// Refuses options that were given for a new table, and that the existing one lacks.
Status CheckHasOptions(const Table& table, const OptionMap& given);

/// ImportInto() for every format but `prometheus`.
Result<ImportSummary> ImportRows(const TableAddress& address, std::span<const std::string> files,
                                 const ImportOptions& options, const Runtime& runtime);

}  // namespace tarn::logical
