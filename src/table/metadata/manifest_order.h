// The order in which manifests and their indexes keep partitions.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/file_meta.h"
#include "format/value.h"

namespace tarn {

/// Appends bytes that sort as values of one type do, NULL first. None is the start of another.
void AppendOrdered(const Value& value, std::string& out);

/// Bytes that sort as the partition's values do, column by column. The last two are a hash.
Result<std::string> PartitionOrderKey(std::span<const Type> types, std::string_view partition);

/// The entries of one partition, in the order in which they were committed.
struct PartitionEntries {
  std::string key;  ///< Its PartitionOrderKey().
  std::vector<ManifestEntry> entries;
};

/// Sorted by key.
Result<std::vector<PartitionEntries>> GroupByPartition(std::span<const Type> types,
                                                       std::vector<ManifestEntry> entries);

/// The part of the rising `keys` that a manifest with these statistics may hold.
std::span<const std::string> KeysWithin(std::span<const std::string> keys,
                                        std::span<const ColumnStats> stats);

/// Removes each DELETE that has its ADD among `entries`, and that ADD, wherever it stands.
void CancelDeleted(std::vector<ManifestEntry>& entries);

}  // namespace tarn
