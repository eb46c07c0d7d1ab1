// A physical table in memory, which any number of handles open as other processes would.
#pragma once

#include <arrow/type.h>

#include <algorithm>

#include "support/memory_storage.h"
#include "support/testing.h"
#include "tarn/logical.h"
#include "tarn/maintenance.h"

namespace tarn::logical {

struct Lake {
  static constexpr const char* kRoot = "/lake/shared";

  Runtime runtime() const {
    return {.storage = spy, .clock = clock, .cache_directory = cache.path()};
  }

  std::shared_ptr<LogicalTables> Open() const {
    return Must(LogicalTables::OpenOrCreate(kRoot, {}, runtime()));
  }

  TempDir cache;
  std::shared_ptr<FakeClock> clock = std::make_shared<FakeClock>();
  std::shared_ptr<MemoryStorage> memory = MemoryStorage::Make(clock);
  std::shared_ptr<SpyStorage> spy = SpyStorage::Make(memory);
};

/// `host` (the key) and one field.
inline SchemaPtr HostAnd(const std::string& field, std::shared_ptr<arrow::DataType> type) {
  return arrow::schema(
      {arrow::field("host", arrow::utf8(), false), arrow::field(field, std::move(type))});
}

inline LogicalRows HostRows(std::string table, const SchemaPtr& schema, std::string_view json) {
  return {std::move(table), BatchOf(schema, json), {"host"}};
}

inline Result<int64_t> WriteTo(LogicalTables& tables, std::vector<LogicalRows> rows) {
  return tables.Write(rows);
}

/// Sorted.
inline std::vector<std::string> RowsIn(LogicalTables& tables, std::string_view name,
                                       const ScanOptions& options = {}) {
  std::vector<std::string> rows = Lines(Must(Must(tables.OpenLogical(name))->Scan(options)));
  std::ranges::sort(rows);
  return rows;
}

inline std::vector<std::string> NamesIn(LogicalTables& tables) {
  std::vector<std::string> names;
  for (const LogicalTableInfo& table : Must(tables.List())) names.push_back(table.name);
  return names;
}

inline void Maintain(LogicalTables& tables, const MaintenanceOptions& options = {}) {
  for (const auto& report : Must(tables.physical()->maintenance()->Run(options)))
    Must(report.error);
}

}  // namespace tarn::logical
