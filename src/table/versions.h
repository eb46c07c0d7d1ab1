// Putting version batches (see file_reader.h) together and taking them apart.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "format/types.h"
#include "table/file_reader.h"

namespace tarn {

const Field& SequenceField();
const Field& KindField();

/// The stored copy of a key column.
Field KeyField(const Field& column);

Result<ArrayPtr> ConstantSequence(int64_t sequence, int64_t rows);
ArrayPtr KindArray(std::vector<RowKind> kinds);

/// `versions` with other kinds.
Result<BatchPtr> WithKinds(const BatchPtr& versions, std::vector<RowKind> kinds);

Result<BatchPtr> DropRetractions(const BatchPtr& versions);

/// The columns at `positions`.
std::vector<ArrayPtr> ColumnsAt(const arrow::RecordBatch& batch, std::span<const int> positions);

}  // namespace tarn
