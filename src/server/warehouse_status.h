// What storage says about every table, for the status page and the metrics.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/activity.h"
#include "server/warehouse.h"
#include "tarn/cache.h"
#include "tarn/stream.h"

namespace tarn::server {

struct WarehouseStatus {
  struct Entry {
    std::string name;
    Status error;  ///< If it is not OK, the rest may be incomplete.
    std::vector<std::string> key;
    int64_t columns = 0;
    TableSummary summary;
    std::vector<ConsumerInfo> consumers;
    std::optional<int64_t> logical_tables;  ///< For a physical table.
    int64_t cache_bytes = 0;
  };

  Status error;
  std::vector<Entry> tables;
  CacheInfo cache;  ///< The whole cache, which other processes share.
};

/// Finding the status reads every manifest, so it is reused for twenty times as long as it took, up
/// to five minutes. Thread-safe.
class WarehouseStatusCache {
 public:
  explicit WarehouseStatusCache(Warehouse& warehouse) : warehouse_(warehouse) {}

  std::shared_ptr<const WarehouseStatus> Latest() TARN_EXCLUDES(mutex_);

 private:
  Warehouse& warehouse_;
  Mutex mutex_;  // One reading at a time.
  std::shared_ptr<const WarehouseStatus> latest_ TARN_GUARDED_BY(mutex_);
  SteadyTime stale_at_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn::server
