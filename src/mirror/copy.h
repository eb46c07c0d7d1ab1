// Copying a table's rows as of a slot's snapshot.
#pragma once

#include "mirror/replica.h"
#include "mirror/slot.h"

namespace tarn::mirror {

/// A transaction from Slot::BeginSnapshot().
struct SourceSnapshot {
  Connection& connection;
  Lsn lsn = 0;
  int64_t time_ms = 0;  ///< From just before it began.
};

/// Makes the replica equal to its source, in one commit. `before` describes the table before the
/// snapshot. kConflict if it has been altered since, and so needs a newer snapshot.
Status CopyTable(const SourceSnapshot& snapshot, Slot& slot, const SourceTable& before,
                 Replica& replica, const Replica::Setup& setup);

}  // namespace tarn::mirror
