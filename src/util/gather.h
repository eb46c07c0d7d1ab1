// Building arrays from chosen rows of other arrays.
#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <limits>
#include <span>

#include "util/batch_stream.h"

namespace tarn {

/// A row in one of several sources.
struct RowRef {
  static constexpr uint32_t kNowhere = std::numeric_limits<uint32_t>::max();

  uint32_t source = kNowhere;  ///< kNowhere stands for a row of nulls.
  uint32_t row = 0;

  bool is_null() const { return source == kNowhere; }
};

/// The chosen rows, in order, as one array. There is at least one source, and all have one type.
Result<ArrayPtr> Gather(std::span<const ArrayPtr> sources, std::span<const RowRef> rows);

/// Gather() for one column, or for every column, of batches that have one schema.
Result<ArrayPtr> GatherColumn(std::span<const BatchPtr> sources, int column,
                              std::span<const RowRef> rows);
Result<BatchPtr> GatherRows(std::span<const BatchPtr> sources, std::span<const RowRef> rows);

/// The rows of one batch at rising positions. Copies nothing if those are all of them.
Result<BatchPtr> KeepRows(const BatchPtr& batch, std::span<const uint32_t> rows);

}  // namespace tarn
