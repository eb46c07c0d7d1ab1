// Users' rows in the table's own shape.
#pragma once

#include <span>

#include "table/schema/layout.h"
#include "tarn/writer.h"

namespace tarn {

/// The schema of conformed rows: all columns, and in a keyed table `_VALUE_KIND` after them.
SchemaPtr ConformedSchema(const Layout& layout);

/// Matches, casts and checks rows as Writer::Write() describes, fills in defaults, and drops the
/// retractions that the table ignores.
Result<BatchPtr> Conform(const Layout& layout, const BatchPtr& rows,
                         std::span<const RowKind> kinds);

/// Just `columns` of the rows, cast; each must be there.
Result<std::vector<ArrayPtr>> ConformColumns(const Layout& layout, const arrow::RecordBatch& rows,
                                             std::span<const int> columns);

}  // namespace tarn
