// Columns that belong to a file's rows but are not stored among them.
#pragma once

#include <functional>

#include "ingest/source.h"

namespace tarn::ingest {

struct AddedColumn {
  Field field;
  /// The values of `count` rows from `first`, which counts from 0. Text is parsed as in any file.
  std::function<Result<ArrayPtr>(int64_t first, int64_t count)> values;
};

/// `source` without its `hidden` columns, and with `added` after the rest.
SourcePtr WithColumns(SourcePtr source, std::vector<AddedColumn> added,
                      std::span<const std::string> hidden, SettingsPtr settings);

/// A file that pandas wrote, as its frame was: a named index is a column, and row numbers are not.
/// Any other is returned as it is.
SourcePtr WithPandasIndex(SourcePtr source, const arrow::Schema& schema, SettingsPtr settings);

}  // namespace tarn::ingest
