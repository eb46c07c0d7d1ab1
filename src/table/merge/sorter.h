// Sorting more rows than fit in memory.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "table/merge/stream_merge.h"
#include "tarn/runtime.h"
#include "util/batch_stream.h"

namespace tarn {

/// Sorts rows into numbered groups, each ordered by key and then by arrival. Past its budget it
/// spills to an unnamed file in the cache directory, which vanishes with it or with the process.
class Sorter {
 public:
  /// `key` holds the positions of columns without nulls, in EncodedKeys' order; it may be empty.
  Sorter(SchemaPtr schema, std::vector<int> key, int64_t budget_bytes, Runtime runtime);
  ~Sorter();

  /// `groups` has an entry per row, or one for all rows. Numbers should be small and dense.
  Status Add(BatchPtr batch, std::span<const uint32_t> groups);

  /// Ends the input. The calls below are then thread-safe, and may be repeated.
  Status Finish();

  int64_t RowsIn(uint32_t group) const;

  /// The group's rows as sorted runs, oldest first; see MergeRuns(). The sorter must outlive them.
  std::vector<BatchStream> Runs(uint32_t group) const;

  /// The same, grouped by key.
  GroupStream Groups(uint32_t group) const;

  /// The same as one stream.
  BatchStream Sorted(uint32_t group) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tarn
