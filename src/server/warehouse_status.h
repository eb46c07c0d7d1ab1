// What storage says about every table, for the status page and the metrics.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "server/server.h"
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
    int64_t read_ms = 0;  ///< When storage was asked.
  };

  Status error;
  std::vector<std::shared_ptr<const Entry>> tables;  ///< By name.
  int64_t unread_tables = 0;                         ///< Those that have no entry yet.
  int64_t cache_bytes = 0;  ///< Of the whole cache, which other processes share.
  int64_t cache_budget_bytes = 0;
};

/// Reads the tables' status on a thread of its own, and only while somebody asks. A reading covers
/// the tables that are new to it, have changed or have a consumer behind, and a few of the others.
/// Thread-safe.
class WarehouseStatusCache {
 public:
  explicit WarehouseStatusCache(ServerState& state);

  /// What is known of the tables that the caller has a grant for. It starts a reading if one is
  /// due, and waits for that only where it is sure to be short.
  WarehouseStatus For(const Caller& caller) TARN_EXCLUDES(mutex_);

 private:
  struct Known {
    std::shared_ptr<const WarehouseStatus::Entry> entry;  // Null until it has been read.
    uint64_t version = 0;
  };

  void ReadWhenAsked(const std::stop_token& stop) TARN_EXCLUDES(mutex_);
  void Read(const std::stop_token& stop) TARN_EXCLUDES(mutex_);
  std::vector<std::string> ChooseTables(const TableVersions& versions) TARN_EXCLUDES(mutex_);

  ServerState& state_;
  Mutex mutex_;
  Condition changed_;
  bool is_asked_ TARN_GUARDED_BY(mutex_) = false;  // Until the reading has ended.
  SteadyTime stale_at_ TARN_GUARDED_BY(mutex_);
  WarehouseStatus totals_ TARN_GUARDED_BY(mutex_);
  std::map<std::string, Known> tables_ TARN_GUARDED_BY(mutex_);
  std::jthread reader_;
};

}  // namespace tarn::server
