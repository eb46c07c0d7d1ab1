#include "server/warehouse_status.h"

#include <arrow/type.h>

#include <algorithm>

#include "tarn/logical.h"

namespace tarn::server {
namespace {

Status ReadTableStatus(Warehouse& warehouse, const CacheInfo& cache,
                       WarehouseStatus::Entry& entry) {
  ARROW_ASSIGN_OR_RAISE(const ServedTablePtr served, warehouse.Open(entry.name));
  const std::shared_ptr<Table>& table = served->table();
  const auto cached = std::ranges::find(cache.tables, table->uri(), &CacheInfo::TableUse::uri);
  if (cached != cache.tables.end()) entry.cache_bytes = cached->bytes;
  ARROW_ASSIGN_OR_RAISE(const TableDefinition definition, table->Definition());
  entry.key = definition.key;
  entry.columns = definition.schema->num_fields();
  ARROW_ASSIGN_OR_RAISE(entry.summary, table->Summarize());
  ARROW_ASSIGN_OR_RAISE(entry.consumers, table->consumers()->List());
  if (const auto logical = LogicalTables::Of(table)) {
    ARROW_ASSIGN_OR_RAISE(const auto all, logical->List());
    entry.logical_tables = std::ssize(all);
  }
  return Status::OK();
}

WarehouseStatus ReadWarehouseStatus(Warehouse& warehouse) {
  WarehouseStatus warehouse_status;
  std::vector<std::string> names;
  warehouse_status.error =
      warehouse.catalog().List().Value(&names) & DescribeCache("").Value(&warehouse_status.cache);
  for (std::string& name : names) {
    WarehouseStatus::Entry& entry =
        warehouse_status.tables.emplace_back(WarehouseStatus::Entry{.name = std::move(name)});
    entry.error = ReadTableStatus(warehouse, warehouse_status.cache, entry);
  }
  return warehouse_status;
}

}  // namespace

std::shared_ptr<const WarehouseStatus> WarehouseStatusCache::Latest() {
  const MutexLock lock(mutex_);
  if (const SteadyTime started = SteadyNow(); !latest_ || started >= stale_at_) {
    latest_ = std::make_shared<WarehouseStatus>(ReadWarehouseStatus(warehouse_));
    const SteadyTime ended = SteadyNow();
    stale_at_ =
        ended + std::min<SteadyTime::duration>(20 * (ended - started), std::chrono::minutes(5));
  }
  return latest_;
}

}  // namespace tarn::server
