// Keeping tables equal to PostgreSQL's. The rules:
//
//  1. A commit holds whole source transactions, and stores the place in the log that it reaches.
//     It lands only if the table is still at the place before, and earlier transactions that come
//     again are passed over.
//  2. The source is told that it may drop its log only up to where every table has stored that it
//     is: by a commit or, if it had no changes, in a note.
//  3. Where the log cannot make a table right, the table is marked and copied again, at a snapshot
//     with a place of its own. That covers a gap in the log, so a lost note costs only time.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/runtime.h"
#include "util/status.h"

namespace tarn::mirror {

struct MirrorOptions {
  std::string source;  ///< A `postgresql://` address. It may hold a password, so never show it.
  std::string warehouse;
  std::vector<std::string> tables;  ///< "SCHEMA.TABLE", or "TABLE" in `public`.
  std::string slot;                 ///< By default it is named after the warehouse.
  std::map<std::string, std::string> table_options;  ///< For the tables that it creates.
  std::chrono::milliseconds commit_every{1000};
  bool until_end = false;  ///< Stop once the tables have what was committed before the call.
  std::stop_token stop;

  // Both may be called from any thread.
  std::function<void(std::string_view line)> on_notice = [](std::string_view) {};
  /// What it is doing now.
  std::function<void(std::string_view activity)> on_progress = [](std::string_view) {};
};

/// Runs until it is stopped. Once it has reached the source, it waits out lost connections and
/// failing storage, and returns only an error that needs a person.
Status Mirror(const MirrorOptions& options, const Runtime& runtime = {});

/// Drops the mirror's slot and publications. The tables stay.
Status RemoveMirror(const MirrorOptions& options, const Runtime& runtime = {});

}  // namespace tarn::mirror
