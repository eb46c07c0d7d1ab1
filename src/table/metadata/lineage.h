// What each of Tarn's snapshots says about those before it: which one it follows, and some facts
// that it carries forward in its properties. Another engine's commit drops them, unless it
// goes through Tarn's REST catalog.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "table/metadata/history.h"

namespace tarn {

using SnapshotProperty = std::pair<const std::string, std::string>;

/// Makes `next`, which has its id and its own properties, the successor of `previous`.
void Inherit(const SnapshotPtr& previous, Snapshot& next);

/// Inherit() for a snapshot that a client of the REST catalog has made. Another engine's keeps its
/// commit user, and is marked with `tarn.through-catalog`. One of Tarn's own stays as it is.
void InheritThroughCatalog(const SnapshotPtr& previous, Snapshot& next);

/// Whether `child` was committed on top of `parent`. Only snapshots that Tarn published say.
std::optional<bool> Follows(const Snapshot& child, const Snapshot& parent);

/// History::SeemsLatest() for a caller that must be sure.
Result<bool> IsStillLatest(const History& history, const SnapshotPtr& snapshot);

/// Whether Tarn made it. Of release 0.1, a table's first snapshot does not say.
bool IsTarns(const Snapshot& snapshot);

/// No snapshot after the one with this id, up to `snapshot`, is an OVERWRITE. Another engine's
/// commit does not say what came before it, and so counts as one.
int64_t LastOverwrite(const SnapshotPtr& snapshot);

/// Whether another engine made this snapshot, or one before it that Tarn has followed.
bool HasOtherWriter(const SnapshotPtr& snapshot);
/// Whether the snapshot says that another engine made one before it.
bool FollowsOtherWriter(const Snapshot& snapshot);

/// No rows of this snapshot or an earlier one are still in level 0.
SnapshotProperty LiftedThroughProperty(int64_t id);
std::optional<int64_t> LiftedThrough(const Snapshot& snapshot);

/// From snapshot `id` on, files as old as `modified_ms` that it did not need may be deleted.
struct OrphanFence {
  int64_t id = 0;
  int64_t modified_ms = 0;
};
SnapshotProperty OrphanFenceProperty(int64_t modified_ms);
OrphanFence OrphanFenceOf(const SnapshotPtr& snapshot);
/// Puts back a fence that another engine's commit has dropped. Call it after Inherit().
void CarryOrphanFence(const OrphanFence& earlier, Snapshot& next);

/// The last snapshot that replaced the table's files wholesale: a rollback, a rescale or the start
/// of a copy. 0 if none has.
SnapshotProperty ReplacementProperty(int64_t id);
int64_t LastReplacement(const SnapshotPtr& snapshot);

/// No snapshot after `id`, up to and with this one, gives followers any rows. Not carried forward.
SnapshotProperty RowsUnchangedSinceProperty(int64_t id);
std::optional<int64_t> RowsUnchangedSince(const Snapshot& snapshot);

/// The latest commits of prepared writes, each known by a checksum of its files' names.
struct PreparedHistory {
  bool has_write = false;
  int64_t unknown_through = 0;  ///< It speaks for the snapshots after this one.
};
SnapshotProperty PreparedWriteProperty(uint64_t write);
PreparedHistory FindPreparedWrite(const Snapshot& snapshot, uint64_t write);

}  // namespace tarn
