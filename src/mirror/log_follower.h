// Applying the source's log to its replicas.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "mirror/replica.h"
#include "mirror/slot.h"

namespace tarn::mirror {

/// No replica may be stale, and the slot must exist. Returns OK once the log has reached `end`, or
/// a replica has become stale; kCancelled once it is stopped. In each case the whole transactions
/// that have arrived are committed, unless it is stopped within one.
Status FollowLog(Slot& slot, std::span<const std::unique_ptr<Replica>> replicas,
                 std::optional<Lsn> end, const Replica::Setup& setup);

}  // namespace tarn::mirror
