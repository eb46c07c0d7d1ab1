// The directory of a partition, which every reader must compute alike.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "format/value.h"

namespace tarn {

struct PartitionNaming {
  std::string default_name;  ///< `partition.default-name`
  bool legacy = true;        ///< `partition.legacy-name`
};

/// One value as Java prints it for a directory, before escaping.
Result<std::string> PartitionText(const Type& type, const Value& value,
                                  const PartitionNaming& naming);

/// Such as `k1=v1/k2=v2`; empty without fields.
Result<std::string> PartitionPath(std::span<const Field> fields, std::span<const Value> values,
                                  const PartitionNaming& naming);

}  // namespace tarn
