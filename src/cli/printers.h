// The implementations behind NewPrinter().
#pragma once

#include "cli/output.h"

namespace tarn::cli {

std::unique_ptr<RowPrinter> NewTablePrinter(const SchemaPtr& schema);
std::unique_ptr<RowPrinter> NewLinePrinter(OutputFormat format, const SchemaPtr& schema);
Result<std::unique_ptr<RowPrinter>> NewParquetPrinter(const SchemaPtr& schema);
Result<std::unique_ptr<RowPrinter>> NewArrowPrinter(const SchemaPtr& schema);

}  // namespace tarn::cli
