// CSV, JSON and change feeds, read twice: once to learn the columns, once to convert them. Each
// pass parses blocks on the executor and holds only a few at a time.
#pragma once

#include <map>

#include "ingest/profile.h"
#include "ingest/source.h"
#include "ingest/text_format.h"

namespace tarn::ingest {

/// How the numbers and dates of a running feed have been written so far, by column.
using FeedProfiles = std::map<std::string, Profile>;

/// Makes the first pass. If the input is a piece of a feed, it is read in the light of `earlier`,
/// and added to that.
Result<SourcePtr> OpenText(const Input& input, TextFormat format, const SettingsPtr& settings,
                           FeedProfiles* earlier = nullptr);

}  // namespace tarn::ingest
