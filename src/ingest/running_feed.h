// Importing an input that may never end, a piece at a time.
#pragma once

#include <string>

#include "ingest/importer.h"

namespace tarn::ingest {

/// Returns at the end of the input, or when `options.stop` says so.
Status ImportRunningFeed(const std::string& file, const ImportOptions& options, Importer& importer);

}  // namespace tarn::ingest
