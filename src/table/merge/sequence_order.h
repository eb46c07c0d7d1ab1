// The one rule by which sequence values are ranked: those of `sequence.field`, of a sequence group
// and of a nested table's elements.
#pragma once

#include <cstddef>

#include "format/value.h"

namespace tarn {

/// Negative if the left version is the older, positive if the right is, and zero for a tie.
/// `left(i)` and `right(i)` give their Values in the i-th of `fields`, and the first that differs
/// decides. As in Java, a null is the oldest value in either direction.
template <typename Left, typename Right>
int CompareSequences(size_t fields, bool descending, const Left& left, const Right& right) {
  for (size_t i = 0; i < fields; ++i) {
    const Value left_value = left(i);
    const Value right_value = right(i);
    if (const int order = Compare(left_value, right_value); order != 0) {
      return descending && !IsNull(left_value) && !IsNull(right_value) ? -order : order;
    }
  }
  return 0;
}

}  // namespace tarn
