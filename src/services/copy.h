// Copying one snapshot's files into a new table's folder. The source is only read.
#pragma once

#include <memory>
#include <string>

#include "table/metadata/store.h"
#include "tarn/restore.h"

namespace tarn {

/// Stores the schemas, the files and a first snapshot under `root`. Cold files become hot ones.
/// If the latest snapshot expires meanwhile, it goes on with a later one and copies what differs.
/// kAlreadyExists, before anything is written, if another table has taken the place.
Result<CopySummary> CopySnapshot(const std::shared_ptr<TableStore>& source, const std::string& root,
                                 const CopyOptions& options);

/// Gives the copy at `root` the schemas that are newer than its snapshot.
Status CopyLaterSchemas(TableStore& source, const std::string& root);

}  // namespace tarn
