// Where a stream stands in a table's history, and how a named consumer stores that.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "table/metadata/store.h"

namespace tarn {

struct StreamPosition {
  int64_t next_snapshot = 1;
  /// All the rows of that snapshot come next, not just its changes.
  bool loading = false;
  /// The delta list of snapshot anchor_id(), which tells it from one that took its id after a
  /// rollback. Empty if unknown.
  std::string anchor;

  /// The snapshot whose rows the reader holds, or is loading.
  int64_t anchor_id() const { return loading ? next_snapshot : next_snapshot - 1; }

  static StreamPosition After(const Snapshot& snapshot) {
    return {.next_snapshot = snapshot.id + 1, .anchor = snapshot.delta.name};
  }

  bool operator==(const StreamPosition&) const = default;
};

/// `from` is like FollowOptions::from.
Result<StreamPosition> ResolvePosition(TableStore& store, std::string_view from);

/// The same position, or one at the oldest snapshot if a purge has expired those up to it and none
/// of them had any rows for a reader at `position`.
Result<StreamPosition> SkipPurged(const History& history, const StreamPosition& position);

/// kNotFound if there is no such consumer.
Result<StreamPosition> LoadConsumer(const TableStore& store, std::string_view name);

/// Durable. `name` must have been through LoadConsumer(), which checks it.
Status StoreConsumer(const TableStore& store, std::string_view name,
                     const StreamPosition& position);

}  // namespace tarn
