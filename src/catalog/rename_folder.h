// Giving a table's folder another name.
#pragma once

#include <string>

#include "tarn/runtime.h"
#include "util/status.h"

namespace tarn {

/// Moves the table at `from` to `to`, which are normal locations, in one atomic and durable step.
/// Open handles then fail as after a drop. kUnsupported, with the remedy, where no such step
/// exists: on an object store, between file systems, and with files on a cold tier.
Status RenameTableFolder(const std::string& from, const std::string& to, const Runtime& runtime,
                         bool dry_run = false);

/// kAlreadyExists if there is any file at or under `root`, and kInvalid if it is inside a table.
Status CheckRoomForTable(Storage& storage, const std::string& root);

}  // namespace tarn
