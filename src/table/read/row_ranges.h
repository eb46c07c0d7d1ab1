// Set operations on RowRanges.
#pragma once

#include <algorithm>

#include "format/data_file.h"

namespace tarn {

/// Adds `range`, which lies after all of `ranges`.
inline void Extend(RowRanges& ranges, RowRange range) {
  if (range.begin >= range.end) return;
  if (!ranges.empty() && ranges.back().end == range.begin) {
    ranges.back().end = range.end;
  } else {
    ranges.push_back(range);
  }
}

inline bool Touches(const RowRanges& ranges, RowRange range) {
  const auto next = std::ranges::upper_bound(ranges, range.begin, {}, &RowRange::end);
  return next != ranges.end() && next->begin < range.end;
}

inline RowRanges Intersect(const RowRanges& left, const RowRanges& right) {
  RowRanges both;
  for (size_t i = 0, j = 0; i < left.size() && j < right.size();) {
    Extend(both, {std::max(left[i].begin, right[j].begin), std::min(left[i].end, right[j].end)});
    ++(left[i].end < right[j].end ? i : j);
  }
  return both;
}

}  // namespace tarn
