// Scans of one logical table, as Table describes them. They read only its range of keys.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "logical/physical.h"

namespace tarn::logical {

/// Some physical columns of the rows that `filter` keeps, in key order within each bucket.
Result<BatchStream> ScanPhysical(const TableView& view, const SnapshotPtr& snapshot,
                                 const Columns& columns, const Filter& filter);

Result<std::shared_ptr<arrow::RecordBatchReader>> ScanLogical(Physical& physical,
                                                              const LogicalTableInfo& table,
                                                              const ScanOptions& options);
Result<int64_t> CountLogical(Physical& physical, const LogicalTableInfo& table,
                             const ScanOptions& options);
Result<std::vector<std::string>> SplitLogicalScan(Physical& physical, const LogicalTableInfo& table,
                                                  const ScanOptions& options);
Result<std::shared_ptr<arrow::RecordBatchReader>> ScanLogicalSplit(Physical& physical,
                                                                   const LogicalTableInfo& table,
                                                                   std::string_view split);

}  // namespace tarn::logical
