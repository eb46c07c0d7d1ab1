#include "services/iceberg.h"

#include "engine/table.h"

namespace tarn {

Result<std::optional<IcebergStatus>> DescribeIceberg(const Table& table) {
  const auto* stored = dynamic_cast<const StoredTable*>(&table);
  if (stored == nullptr) return std::nullopt;
  return IcebergStatusOf(stored->store());
}

}  // namespace tarn
