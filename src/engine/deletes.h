// Making sure that a delete deletes, in tables where a key alone does not say enough.
#pragma once

#include <span>

#include "table/metadata/store.h"
#include "tarn/writer.h"

namespace tarn {

/// Whether the rows are all deletes, and have no columns but the key's.
bool AreKeysToDelete(const Layout& layout, const arrow::RecordBatch& rows,
                     std::span<const RowKind> kinds);

/// kInvalid unless they are.
Status CheckAreKeys(const Layout& layout, const arrow::RecordBatch& rows,
                    std::span<const RowKind> kinds);

/// Whether ConformKeysToDelete() reads the table.
bool DeletesTakeStoredValues(const Layout& layout);

/// Conform() for keys to delete. Where columns order a key's versions, each delete takes the values
/// that its row has now, and keys without a row are left out.
Result<BatchPtr> ConformKeysToDelete(const TableView& view, const BatchPtr& keys);

/// Conform() for all others. It refuses a retraction that lacks the values it needs to count.
Result<BatchPtr> ConformChanges(const Layout& layout, const BatchPtr& rows,
                                std::span<const RowKind> kinds);

}  // namespace tarn
