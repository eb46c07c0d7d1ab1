// Positions in outside sources (SourcePosition), as snapshots store them. Each of Tarn's commits
// has them all in its properties. After another engine's commit, AncestryOf() finds them.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "table/metadata/lineage.h"
#include "table/metadata/store.h"
#include "tarn/table_info.h"

namespace tarn {

Status CheckIsValidPosition(const SourcePosition& position);

/// What a commit that moves this position, if there is one, has among its properties.
std::map<std::string, std::string> PositionProperties(
    const std::optional<SourcePosition>& position);

/// For a commit after which the rows no longer match the positions before it.
SnapshotProperty DropsPositionsProperty();

/// By name. `snapshot` is Tarn's.
Result<std::vector<SourcePosition>> PositionsStoredIn(const Snapshot& snapshot);

/// Adds those of the `earlier` positions that `next` neither moves nor drops.
void CarryPositions(std::span<const SourcePosition> earlier, Snapshot& next);

/// How far past a position a source has had nothing new for the table.
struct CaughtUp {
  std::string offset;
  int64_t time_ms = 0;
};

/// Stores that durably, without a commit. The note may be deleted.
Status NoteCaughtUp(const TableStore& store, const SourcePosition& position, const CaughtUp& to);

/// What was last noted for this position, or else the position itself.
Result<CaughtUp> CaughtUpFrom(const TableStore& store, const SourcePosition& position);

SourceLag LagBehind(const TableStore& store, const SourcePosition& position);

}  // namespace tarn
