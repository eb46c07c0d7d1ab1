// Removing old snapshots, and the files that only they need. These rules keep data safe:
//
//  1. A snapshot ends (History::Expire) before any file that it names goes. So wherever a crash
//     falls, every snapshot that is left can be read.
//  2. Nothing goes that the oldest snapshot kept, the latest, a tag or a branch needs. If one of
//     them cannot be read, nothing goes at all.
//  3. Tags are read again once the snapshots are gone, and whoever adds a tag then checks that its
//     snapshot is still there. So one of the two sees the other.
//  4. A consumer keeps its next snapshot, and the one before if the next replaces files.
//  5. Before the snapshots go, a note under tarn/expiring/ copies them, so that a later round can
//     finish the job, and every service's position is moved past them.
//  6. Another engine's job keeps its last commit, which it looks for when it is restored. One that
//     expires for itself is left to do so.
//  7. A rollback's tag (rollback.h) goes once the rollback is the oldest snapshot. So the oldest
//     snapshot is read before and after the tags, until it is the same both times.
//  8. Iceberg's metadata (iceberg.h) stops listing a snapshot before it ends.
//  9. Snapshots that another engine has half deleted (half_expired.h) end together, once retention
//     has passed them all. Until then, by rule 2, what would have to spare them waits.
#pragma once

#include <cstdint>
#include <string_view>

#include "table/metadata/store.h"
#include "tarn/maintenance.h"

namespace tarn {

/// Expires up to `limit` snapshots as the table's options say, and consumers that have been idle
/// too long. It counts them in `report`.
Status ExpireSnapshots(const TableView& view, int64_t limit, bool dry_run, ServiceReport& report);

/// Expires every snapshot before `kept`, whatever the options say. A consumer that has read all
/// the changes up to it, by RowsUnchangedSince(), is not in the way.
Status ExpireAllBefore(const TableView& view, const Snapshot& kept, ServiceReport& report);

/// OK, with a line in `report`, if `failure` is for a missing file while the history begins with
/// half-deleted snapshots. `work` is what waits for them to go.
Status WaitIfHalfExpired(const TableView& view, const Status& failure, std::string_view work,
                         ServiceReport& report);

/// Deletes what interrupted expiries left.
Status FinishExpiries(const TableView& view, ServiceReport& report);

/// Deletes the files that only this snapshot needed, now that its tag is gone.
Status DeleteUntagged(const TableView& view, const Snapshot& snapshot);

}  // namespace tarn
