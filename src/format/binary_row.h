// Paimon's BinaryRow, and the hash of it that places a key in a bucket. No nested types.
#pragma once

#include <arrow/type_fwd.h>

#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>

#include "format/value.h"

namespace tarn {

/// The serialized form, field count first, as manifests hold partitions, keys and statistics.
std::string EncodeRow(std::span<const Type> types, std::span<const Value> values);
Result<Row> DecodeRow(std::span<const Type> types, std::string_view bytes);

/// Paimon's hash of each row of `columns`, whose types are ToArrow(types). Thread-safe, and on
/// the lookup path: it allocates nothing per row.
void HashRows(std::span<const Type> types, std::span<const std::shared_ptr<arrow::Array>> columns,
              std::span<int32_t> hashes);

/// The same for one row.
int32_t HashRow(std::span<const Type> types, std::span<const Value> values);

inline int32_t BucketOfHash(int32_t hash, int32_t buckets) { return std::abs(hash % buckets); }

}  // namespace tarn
