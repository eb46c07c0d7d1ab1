// Sorting references to rows by their keys.
#pragma once

#include <cstdint>
#include <span>

#include "table/merge/keys.h"
#include "util/gather.h"

namespace tarn {

struct SortEntry {
  uint64_t prefix;  ///< The key's EncodedKeys::prefixes() entry; sorting may change it.
  RowRef row;
};

/// A stable radix sort. `keys` has an entry per source; `scratch` is as long as `entries`.
void SortByKey(std::span<SortEntry> entries, std::span<SortEntry> scratch,
               std::span<const EncodedKeys> keys);

}  // namespace tarn
