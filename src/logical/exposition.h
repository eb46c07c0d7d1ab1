// Prometheus's text exposition format.
#pragma once

#include <span>
#include <string>

#include "tarn/logical.h"
#include "util/status.h"

namespace tarn::logical {

/// Loads the files' samples into the physical table at `uri` as one commit, a logical table per
/// metric name. Samples without a time get the time of the call.
Result<ImportSummary> ImportExposition(std::string_view uri, std::span<const std::string> files,
                                       const ImportOptions& options, const Runtime& runtime);

}  // namespace tarn::logical
