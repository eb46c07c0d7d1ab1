// Importing into a table that is reached in some other way than by its folder.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "tarn/import.h"
#include "tarn/table.h"
#include "util/status.h"

namespace tarn::ingest {

/// These stand for Table::Open(), Create() and Drop().
struct Destination {
  std::function<Result<std::shared_ptr<Table>>()> open;
  std::function<Result<std::shared_ptr<Table>>(const TableDefinition&)> create;
  std::function<Status()> drop;
};

/// Import() for such a table.
Result<ImportSummary> ImportTo(const Destination& destination, std::span<const std::string> files,
                               const ImportOptions& options, const Runtime& runtime);

}  // namespace tarn::ingest
