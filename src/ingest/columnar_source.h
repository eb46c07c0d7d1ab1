// Files that bring their own types: Parquet, and Arrow's file and stream formats.
#pragma once

#include "ingest/source.h"

namespace tarn::ingest {

Result<SourcePtr> OpenParquet(const Input& input, const SettingsPtr& settings);
Result<SourcePtr> OpenArrow(const Input& input, const SettingsPtr& settings);

/// `values` in the target's type. An error names the row, counting from `first_row`.
Result<ArrayPtr> ConvertColumn(ArrayPtr values, const Target& target, const Settings& settings,
                               int64_t first_row);

}  // namespace tarn::ingest
