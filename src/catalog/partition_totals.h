// What Paimon's REST protocol says about a partition.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "format/json.h"
#include "table/schema/layout.h"

namespace tarn {

/// Adds up manifest entries by partition. A DELETE counts negatively.
class PartitionTotals {
 public:
  void Add(std::span<const ManifestEntry> entries);

  /// The protocol's `PartitionStatistics`, by the partition's name, such as `day=2024-05-14`.
  Result<std::map<std::string, Json>> ByName(const Layout& layout) const;

 private:
  struct Totals {
    int64_t rows = 0;
    int64_t bytes = 0;
    int64_t files = 0;
    int64_t newest_ms = 0;
    int32_t buckets = 0;
  };
  std::map<std::string, Totals> partitions_;
};

}  // namespace tarn
