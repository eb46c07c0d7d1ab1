// Reading an old snapshot with today's columns.
#pragma once

#include "table/metadata/store.h"

namespace tarn {

/// `view`, unless the table has since got deletion vectors, as it does for `tarn.iceberg`. Then it
/// has the same columns, and merges files as they were merged at `snapshot`, which may be null.
Result<TableView> ViewForPast(TableView view, const SnapshotPtr& snapshot);

}  // namespace tarn
