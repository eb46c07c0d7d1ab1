// Paimon's `data-file.external-paths`: folders outside the table that take its new data files.
#pragma once

#include <vector>

#include "table/schema/layout.h"

namespace tarn {

/// The folders that the table's strategy uses; none if it has no strategy.
Result<std::vector<Layout::DataPath>> DataPathsOf(const Options& options);

/// Spells out for Java what a user may leave out: each folder's scheme, and the strategy.
Status CompleteDataPathOptions(OptionMap& options);

}  // namespace tarn
