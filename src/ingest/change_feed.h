// Change events from Debezium, Canal and Maxwell, as rows with kinds.
#pragma once

#include <string>
#include <string_view>

#include "ingest/json.h"
#include "ingest/settings.h"

namespace tarn::ingest {

/// The tool whose envelope the first records of a JSON text have, else kJson.
InputFormat DetectChangeFeed(std::string_view sample, const JsonLayout& layout);

/// Such as "Debezium".
std::string_view NameOf(InputFormat feed);

/// A row for each change. An update that changes the key is a delete and then the new row.
/// Tombstones, heartbeats and events about schemas or transactions give no row.
Result<Grid> ParseChangeEvents(CellSpan events, InputFormat feed, const Settings& settings,
                               Arena& arena);

/// Remembers the first table named, and refuses to mix another's rows with it.
Status NoteSourceTable(std::string_view table, std::string& first);

}  // namespace tarn::ingest
