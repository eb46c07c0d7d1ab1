// The writes that depend on the stored rows, in a user's terms. See EditWriter.
#pragma once

#include <memory>

#include "engine/writes.h"
#include "table/write/row_edit.h"

namespace tarn {

/// The edit that `options` ask for, if any. kInvalid if they contradict each other, or the table.
Result<std::optional<RowEdit::Kind>> EditKindOf(const Layout& layout, const WriteOptions& options);

/// `values`, which must be one row, by position in `fields` and in those types. It refuses to set
/// the columns in `fixed`.
Result<std::map<int, ArrayPtr>> ValuesToSet(std::span<const Field> fields, const Columns& fixed,
                                            const BatchPtr& values);

/// A writer for an edit that takes rows.
std::unique_ptr<Writer> NewEditingWriter(std::shared_ptr<Writes> writes, TableView view,
                                         RowEdit edit, WriterSetup setup);

}  // namespace tarn
