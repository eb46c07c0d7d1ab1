// How a table with the option `tarn.iceberg` looks to Iceberg's readers. See docs/iceberg.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tarn/table.h"

namespace tarn {

struct IcebergStatus {
  /// The current `vN.metadata.json`. Empty until one is published, as while the option is being
  /// switched on.
  std::string metadata_path;
  int64_t snapshot = 0;       ///< The one that it shows; 0 for none.
  int64_t lag_snapshots = 0;  ///< How many the table has committed since.
  int64_t lag_ms = 0;         ///< Since the first of those.
};

/// Nothing for a table without the option. It only reads; a round of maintenance ends any lag.
arrow::Result<std::optional<IcebergStatus>> DescribeIceberg(const Table& table);

}  // namespace tarn
