// Files that bring their own types: Parquet, and Arrow's file and stream formats.
#pragma once

#include "ingest/source.h"

namespace tarn::ingest {

Result<SourcePtr> OpenParquet(const Input& input, const SettingsPtr& settings);
Result<SourcePtr> OpenArrow(const Input& input, const SettingsPtr& settings);

}  // namespace tarn::ingest
