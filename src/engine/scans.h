// Table's scanning calls.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "table/store.h"
#include "tarn/table.h"

namespace tarn {

Result<std::shared_ptr<arrow::RecordBatchReader>> ScanTable(std::shared_ptr<TableStore> store,
                                                            const ScanOptions& options);
Result<int64_t> CountTable(std::shared_ptr<TableStore> store, const ScanOptions& options);

Result<std::vector<std::string>> SplitScan(std::shared_ptr<TableStore> store,
                                           const ScanOptions& options);
Result<std::shared_ptr<arrow::RecordBatchReader>> ScanOneSplit(std::shared_ptr<TableStore> store,
                                                               std::string_view split);

}  // namespace tarn
