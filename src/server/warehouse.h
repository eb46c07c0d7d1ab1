// The tables of a catalog that the server has open, by name.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "catalog/catalog.h"
#include "tarn/lookup.h"
#include "tarn/table.h"
#include "util/mutex.h"
#include "util/status.h"

namespace tarn {
class LogicalTables;
}

namespace tarn::server {

/// An open table and the lookups that all clients share. Thread-safe.
class ServedTable {
 public:
  ServedTable(std::string name, std::shared_ptr<Table> table, std::string id, bool logical)
      : name_(std::move(name)), table_(std::move(table)), id_(std::move(id)), logical_(logical) {}

  const std::string& name() const { return name_; }
  const std::shared_ptr<Table>& table() const { return table_; }

  /// Once the table was dropped or replaced. Ask the Warehouse for its name again.
  bool retired() const { return retired_.load(std::memory_order_relaxed); }

  /// Of whole rows by their key; null until OpenLookup({}) has succeeded. It never waits.
  std::shared_ptr<Lookup> lookup() const TARN_EXCLUDES(mutex_);

  /// Makes the lookup unless one with the same columns, `at`, `where` and `by` was made lately.
  Result<std::shared_ptr<Lookup>> OpenLookup(const LookupOptions& options) TARN_EXCLUDES(mutex_);

  std::atomic<int64_t> rows_written{0};

 private:
  friend class Warehouse;
  struct OtherLookup {
    LookupOptions options;
    std::shared_ptr<Lookup> lookup;
  };

  const std::string name_;
  const std::shared_ptr<Table> table_;
  const std::string id_;  // CatalogEntry::id.
  const bool logical_;
  std::atomic<bool> retired_{false};

  mutable Mutex mutex_;  // Never held while storage is asked.
  std::shared_ptr<Lookup> lookup_ TARN_GUARDED_BY(mutex_);
  std::deque<OtherLookup> others_ TARN_GUARDED_BY(mutex_);
};

using ServedTablePtr = std::shared_ptr<ServedTable>;

/// A name is one of the catalog's, alone or with `#LOGICAL`. Thread-safe.
class Warehouse {
 public:
  explicit Warehouse(std::shared_ptr<const Catalog> catalog) : catalog_(std::move(catalog)) {}

  const Catalog& catalog() const { return *catalog_; }

  /// What Open() last gave for this name, or null. It never waits for storage.
  ServedTablePtr Known(std::string_view name) const TARN_EXCLUDES(mutex_);

  /// The table that has this name now. kNotFound if there is none, kInvalid for a bad name.
  Result<ServedTablePtr> Open(std::string_view name) TARN_EXCLUDES(mutex_);

  /// The same for a physical table, which is created if it is missing.
  Result<ServedTablePtr> OpenOrCreatePhysical(std::string_view name) TARN_EXCLUDES(mutex_);

  /// Retires the open tables that were dropped or replaced.
  void RetireStale() TARN_EXCLUDES(mutex_);

  /// Each open table once, by name.
  std::vector<ServedTablePtr> OpenTables() const TARN_EXCLUDES(mutex_);

 private:
  Result<ServedTablePtr> Resolve(std::string_view name);
  Result<ServedTablePtr> OpenWhole(std::string_view name);
  Result<ServedTablePtr> OpenLogical(const ServedTable& physical, std::string_view name);
  ServedTablePtr Keep(ServedTablePtr table) TARN_EXCLUDES(mutex_);
  void Retire(const ServedTablePtr& table) TARN_EXCLUDES(mutex_);

  const std::shared_ptr<const Catalog> catalog_;

  mutable Mutex mutex_;  // Never held while storage is asked.
  std::map<std::string, ServedTablePtr, std::less<>> tables_
      TARN_GUARDED_BY(mutex_);  // And aliases.
};

/// The logical tables of a physical table; kInvalid for any other.
Result<std::shared_ptr<LogicalTables>> LogicalTablesOf(const ServedTable& table);

}  // namespace tarn::server
