// A scan of one snapshot, in terms of the stored columns.
#pragma once

#include <optional>
#include <vector>

#include "table/read/scan.h"
#include "tarn/predicate.h"

namespace tarn {

/// Whether a scan's caller wants the rows, or only how many there are.
enum class ScanOutput : bool { kRows, kCount };

struct ScanQuery {
  PinnedView source;
  Columns columns;
  Filter filter;
  BatchConverter convert;  ///< Empty if the caller takes the rows as they are stored.
  std::optional<int64_t> limit;

  // In the caller's terms.
  SchemaPtr schema;
  Predicate condition;

  // If files are missing because the snapshot has expired meanwhile, these fail with kExpired.
  Result<std::vector<Bucket>> Plan(int64_t piece_bytes) const;
  BatchStream Read(std::vector<Bucket> pieces) const;
  Result<BatchStream> PlanAndRead() const;
};

}  // namespace tarn
