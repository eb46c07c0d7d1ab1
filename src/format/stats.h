// Column statistics in their stored form.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "format/file_meta.h"
#include "format/value.h"

namespace tarn {

/// A value of `metadata.stats-mode`.
struct StatsMode {
  enum Kind : uint8_t { kNone, kCounts, kTruncate, kFull };
  Kind kind = kFull;
  int32_t length = 0;
};

Result<StatsMode> ParseStatsMode(std::string_view text);

/// Drops or cuts what `mode` says, so that the bounds still hold.
ColumnStats Reduce(const Type& type, ColumnStats stats, StatsMode mode);

/// Nested columns are stored with NULL bounds.
StoredStats EncodeStats(std::span<const Type> types, std::span<const ColumnStats> stats);
Result<std::vector<ColumnStats>> DecodeStats(std::span<const Type> types, const StoredStats& stats);

}  // namespace tarn
