// What a table tells about its history and its files.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "table/metadata/store.h"
#include "tarn/table_info.h"

namespace tarn {

SnapshotInfo InfoOf(const Snapshot& snapshot);

Result<std::vector<SnapshotInfo>> ListSnapshots(const History& history);
Result<std::vector<DataFileInfo>> ListDataFiles(std::shared_ptr<TableStore> store,
                                                std::string_view at);
Result<TableSummary> SummarizeTable(std::shared_ptr<TableStore> store);

}  // namespace tarn
