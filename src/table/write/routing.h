// Which partition and bucket a row belongs to.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "table/schema/layout.h"

namespace tarn {

struct RowPartitions {
  std::vector<std::string> distinct;  ///< Serialized BinaryRows.
  std::vector<uint32_t> of_row;       ///< Indexes into `distinct`; empty if that has one entry.
};

/// `columns` are those of the layout's partition key, in its order and with its types.
RowPartitions PartitionsOf(const Layout& layout, std::span<const ArrayPtr> columns);

/// The partition of every row of an unpartitioned table.
const std::string& NoPartition();

}  // namespace tarn
