// Erasing from storage whatever was deleted, overwritten or dropped before the purge began.
//
//  1. Buckets and indexes that hold anything dead are rewritten (purge_files.h).
//  2. A commit rewrites the manifests, whose dead entries have their files' least and greatest
//     values. It also says since when no row has changed, so that a follower which had read that
//     far goes on from it.
//  3. All snapshots before that one expire, and with them their files and changelogs.
//  4. Orphans go whatever their age, behind the fence that makes their writers write again.
#pragma once

#include "services/purge_files.h"
#include "tarn/restore.h"

namespace tarn {

/// kConflict, naming each, while a tag, a branch or a consumer needs the old snapshots. It may be
/// called again after any failure. The caches are the caller's matter.
Result<PurgeSummary> PurgeStoredFiles(const TableView& view, const PurgeOptions& options,
                                      const RowEraser& erase);

}  // namespace tarn
