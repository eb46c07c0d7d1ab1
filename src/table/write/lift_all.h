// Lifting rows out of level 0, in tables that call for it (see Layout::lifts_level0).
//
// Where reads skip level 0, a commit's rows show when they are lifted. So a lift takes every
// level-0 file of the table, in one commit, and no other compaction takes any. What shows is then
// always the table as of one commit.
#pragma once

#include <cstdint>

#include "table/metadata/store.h"

namespace tarn {

/// Lifts the rows of snapshot `through` and of all before it, unless somebody has. Returns a
/// snapshot in which they are lifted. Thread-safe.
Result<int64_t> LiftLevel0(const TableView& view, int64_t through);

}  // namespace tarn
