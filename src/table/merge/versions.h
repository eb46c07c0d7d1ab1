// Putting version batches together and taking them apart.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <span>
#include <vector>

#include "format/types.h"
#include "table/schema/layout.h"
#include "tarn/writer.h"
#include "util/batch_stream.h"

namespace tarn {

// A *version batch* holds stored versions of a keyed table's rows: some of the table's columns,
// then `_SEQUENCE_NUMBER` (int64) and `_VALUE_KIND` (int8). A retraction may have nulls in any
// column outside the key.

SchemaPtr VersionSchema(const Layout& layout, std::span<const int> columns);
std::span<const int64_t> SequencesOf(const arrow::RecordBatch& versions);
std::span<const RowKind> KindsOf(const arrow::RecordBatch& versions);

const Field& SequenceField();
const Field& KindField();

/// The stored copy of a key column.
Field KeyField(const Field& column);

Result<ArrayPtr> ConstantSequence(int64_t sequence, int64_t rows);
ArrayPtr KindArray(std::vector<RowKind> kinds);

/// `versions` with other kinds.
Result<BatchPtr> WithKinds(const BatchPtr& versions, std::vector<RowKind> kinds);

/// The rows of the kinds that `keeps` accepts.
Result<BatchPtr> KeepKinds(const BatchPtr& versions, absl::FunctionRef<bool(RowKind)> keeps);
Result<BatchPtr> DropRetractions(const BatchPtr& versions);

/// The columns at `positions`.
std::vector<ArrayPtr> ColumnsAt(const arrow::RecordBatch& batch, std::span<const int> positions);

}  // namespace tarn
