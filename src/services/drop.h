// Deleting a table.
#pragma once

#include <string_view>

#include "tarn/runtime.h"
#include "util/status.h"

namespace tarn {

/// Deletes the table's files on both tiers. If it is interrupted, call it again. It fails with
/// kNotFound, and deletes nothing, if `uri` holds no table.
Status DeleteTable(std::string_view uri, const Runtime& runtime);

}  // namespace tarn
