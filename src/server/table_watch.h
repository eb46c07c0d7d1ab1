// Which tables there are and which have changed, at a cost that does not grow with their number.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <stop_token>
#include <string>

#include "catalog/folder_catalog.h"
#include "server/settings.h"
#include "server/warehouse.h"
#include "util/mutex.h"

namespace tarn::server {

/// For each table, a number that changes when it does. It is 0 for one that has not since the
/// server started. It rests on hints, so whoever goes by it also visits the others now and then.
using TableVersions = std::map<std::string, uint64_t>;

/// Thread-safe.
class TableWatch {
 public:
  TableWatch(const Settings& settings, const Warehouse& warehouse);

  /// Walks the warehouse again and again, with one small read for each table, at a steady pace.
  void Run(const std::stop_token& stop);

  /// As of the last walk, and with this server's own commits. It never waits for storage.
  TableVersions Versions() const TARN_EXCLUDES(mutex_);

  /// Why the last walk failed, if it did.
  Status error() const TARN_EXCLUDES(mutex_);

  /// Waits until the first walk has ended, or `stop` is requested.
  void AwaitFirstWalk(const std::stop_token& stop) const TARN_EXCLUDES(mutex_);

  bool is_local() const { return is_local_; }

 private:
  struct Watched {
    std::string hint;  // Of its latest snapshot.
    uint64_t changes = 0;
  };

  Status Walk(bool is_first, const std::stop_token& stop) TARN_EXCLUDES(mutex_);

  const FolderCatalog catalog_;
  const Warehouse& warehouse_;
  const bool is_local_;
  const double haste_;  // How much more often than usual maintenance was asked for.

  mutable Mutex mutex_;
  mutable Condition walked_;
  bool has_walked_ TARN_GUARDED_BY(mutex_) = false;
  std::map<std::string, Watched> tables_ TARN_GUARDED_BY(mutex_);
  Status error_ TARN_GUARDED_BY(mutex_);
};

/// False if `stop` was requested before the time was over.
bool SleepUnlessStopped(SteadyTime::duration time, const std::stop_token& stop);

}  // namespace tarn::server
