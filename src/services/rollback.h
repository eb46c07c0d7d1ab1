// Making an old snapshot's files the live ones again, in a new commit. These rules keep data safe:
//
//  1. The commit rewrites the manifests, since in every engine a DELETE entry cancels all ADDs of
//     its file, even a later one. For that reason a file that goes back into a lower level does so
//     in the new base, with no DELETE: a compaction may move it up again.
//  2. Before snapshot N restores an old one, that is tagged `tarn-rollback-N-SUFFIX`. The tag stays
//     until all snapshots before N have expired. One of those removed the restored files, and
//     any engine's expiry would otherwise delete them with it.
//  3. No compaction that was planned before the commit lands after it (rule 8 of commit.h).
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "table/metadata/store.h"
#include "tarn/restore.h"

namespace tarn {

/// Reads no data, except to lift rows that `target` had yet to lift out of a hidden level 0. With
/// `from`, it is kInvalid unless that snapshot is the latest when the rollback lands.
Result<RollbackSummary> RollBack(const TableView& view, const SnapshotPtr& target, bool dry_run,
                                 std::optional<int64_t> from = {});

/// The N in a tag of rule 2; nothing for any other tag.
std::optional<int64_t> RollbackOfTag(std::string_view name);

/// Removes the tags of rule 2 that have served, and the files that only they kept. Also those of
/// failed attempts that lack their files, and would stop all cleaning.
Status RemoveSpentRollbackTags(const TableView& view);

}  // namespace tarn
