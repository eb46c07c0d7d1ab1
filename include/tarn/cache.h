// The folder of lookup files that all tables and processes share. To fill it, see Lookup::Warm().
#pragma once

#include <arrow/result.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/runtime.h"

namespace tarn {

struct CacheInfo {
  struct TableUse {
    std::string uri;
    int64_t files = 0;
    int64_t bytes = 0;
    int64_t last_used_ms = 0;
  };

  std::string directory;
  /// Where neither a Lookup nor its table sets one: `$TARN_CACHE_SIZE`, such as `50gb`, else a
  /// tenth of the disk.
  int64_t budget_bytes = 0;
  std::vector<TableUse> tables;  ///< Those that have files, by URI.
};

// `table` is a Table::uri(), which need not exist any more, or empty for all tables.

arrow::Result<CacheInfo> DescribeCache(std::string_view table, const Runtime& runtime = {});

/// Deletes lookup files, and returns what they were. Running lookups are not disturbed.
arrow::Result<CacheInfo> ClearCache(std::string_view table, const Runtime& runtime = {});

}  // namespace tarn
