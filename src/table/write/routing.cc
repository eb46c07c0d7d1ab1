#include "table/write/routing.h"

#include <absl/container/flat_hash_map.h>
#include <arrow/array/array_base.h>

#include "format/binary_row.h"
#include "table/merge/keys.h"

namespace tarn {

RowPartitions PartitionsOf(const Layout& layout, std::span<const ArrayPtr> columns) {
  if (columns.empty()) return {.distinct = {NoPartition()}};
  const std::vector<Type> types = layout.TypesOf(layout.partition_key);
  const EncodedKeys keys = EncodedKeys::Of(columns);
  RowPartitions partitions;
  partitions.of_row.resize(keys.size());
  absl::flat_hash_map<std::string, uint32_t> by_bytes;
  const auto look_up = [&](int64_t row) {
    Row values;
    for (const ArrayPtr& column : columns) values.push_back(ValueAt(*column, row));
    const auto [entry, added] = by_bytes.try_emplace(EncodeRow(types, values), by_bytes.size());
    if (added) partitions.distinct.push_back(entry->first);
    return entry->second;
  };

  // Encoded keys are a cheap name for a partition, but do not tell nulls from values.
  std::vector<const arrow::Array*> with_nulls;
  for (const ArrayPtr& column : columns) {
    if (column->null_count() > 0) with_nulls.push_back(column.get());
  }
  absl::flat_hash_map<std::pair<uint64_t, std::string_view>, uint32_t> by_key;
  for (int64_t row = 0; row < std::ssize(keys); ++row) {
    if (std::ranges::any_of(with_nulls, [&](const auto* column) { return column->IsNull(row); })) {
      partitions.of_row[row] = look_up(row);
      continue;
    }
    const auto [entry, added] = by_key.try_emplace(
        {keys.prefixes()[row], keys.is_short() ? std::string_view() : keys.bytes(row)});
    if (added) entry->second = look_up(row);
    partitions.of_row[row] = entry->second;
  }
  if (partitions.distinct.size() == 1) partitions.of_row.clear();
  return partitions;
}

const std::string& NoPartition() {
  static const auto* const kEmptyRow = new std::string(EncodeRow({}, {}));
  return *kEmptyRow;
}

}  // namespace tarn
