// Checking and converting the keys that callers give to a Lookup.
#pragma once

#include <absl/functional/function_ref.h>

#include <span>

#include "format/types.h"
#include "tarn/lookup.h"
#include "util/batch_stream.h"

namespace tarn {

/// `keys` in the types of the columns `key` of `fields`. A value that does not fit becomes null.
Result<arrow::ArrayVector> CastKeys(std::span<const Field> fields, std::span<const int> key,
                                    const arrow::ArrayVector& keys);

/// The columns of `keys` that `key_schema` names, in its order.
Result<arrow::ArrayVector> KeysByName(const arrow::Schema& key_schema,
                                      const arrow::RecordBatch& keys);

/// One key as a batch. A value that does not fit becomes null.
Result<arrow::ArrayVector> BatchOfKey(const arrow::Schema& key_schema, std::span<const Cell> key);

/// Lookup::ProbeOne() for any key, by giving `probe` a batch of one.
Result<Lookup::Outcome> ProbeOneAsBatch(
    const arrow::Schema& key_schema, std::span<const Cell> key, LookupRow& row,
    absl::FunctionRef<Result<LookupResult>(const arrow::ArrayVector&)> probe);

}  // namespace tarn
