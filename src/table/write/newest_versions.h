// The newest version of a key, of any kind. Where RowMayHideItsOrder(), a change that brings no
// sequence fields must take this version's, not the row's.
#pragma once

#include "table/merge/merger.h"
#include "table/metadata/store.h"

namespace tarn {

/// Its Fold(), if it keeps retractions, gives that version, whatever the table's merge engine.
Result<Merger> MergerOfNewest(const Layout& layout, Columns wanted);

/// Conform() for -D rows whose sequence fields are stored ones. A retraction may have left a null
/// there, even in a NOT NULL column.
Result<BatchPtr> ConformAsDeletes(const Layout& layout, const BatchPtr& rows);

/// One of the `conformed` rows for each key that the latest snapshot has a version of, with the
/// sequence fields of the newest. In no particular order.
Result<BatchPtr> WithNewestOrder(const TableView& view, const BatchPtr& conformed);

}  // namespace tarn
