// CSV, JSON and change feeds, read twice: once to learn the columns, once to convert them. Each
// pass parses blocks on the executor and holds only a few at a time.
#pragma once

#include "ingest/source.h"
#include "ingest/text_format.h"

namespace tarn::ingest {

/// Makes the first pass.
Result<SourcePtr> OpenText(const Input& input, TextFormat format, const SettingsPtr& settings);

}  // namespace tarn::ingest
