// Column defaults. As in Java, a default takes the place of a null when a row is written, and rows
// that are stored already keep their nulls.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <string>

#include "table/schema/layout.h"

namespace tarn {

/// One row: the default of a column that has one, as Java reads its text. kUnsupported, naming the
/// column, where Tarn might read that otherwise.
Result<ArrayPtr> DefaultOf(const Field& field);

/// `values`, with the column's default, if it has one, in place of each null that `takes` it.
Result<ArrayPtr> FillInDefault(const Field& field, ArrayPtr values,
                               absl::FunctionRef<bool(uint32_t row)> takes);

/// The table's Arrow schema, with the text of each default in its field's metadata.
SchemaPtr SchemaWithDefaults(const Layout& layout);
std::optional<std::string> DefaultNotedIn(const arrow::Field& field);

}  // namespace tarn
