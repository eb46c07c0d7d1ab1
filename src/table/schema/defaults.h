// Column defaults. As in Java, a default takes the place of a null when a row is written, and rows
// that are stored already keep their nulls.
#pragma once

#include <optional>
#include <string>

#include "table/schema/layout.h"

namespace tarn {

/// One row: the default of a column that has one, as Java reads its text. kUnsupported, naming the
/// column, where Tarn might read that otherwise.
Result<ArrayPtr> DefaultOf(const Field& field);

/// The table's Arrow schema, with the text of each default in its field's metadata.
SchemaPtr SchemaWithDefaults(const Layout& layout);
std::optional<std::string> DefaultNotedIn(const arrow::Field& field);

}  // namespace tarn
