// What dropped logical tables leave behind in their physical table.
#pragma once

#include <vector>

#include "logical/physical.h"

namespace tarn::logical {

/// The tables that exist at one snapshot of the metadata, or are created after it. Immutable.
class LiveTables {
 public:
  static Result<LiveTables> Load(const MetadataStore& metadata, const SnapshotPtr& snapshot);

  bool Has(int64_t id) const;
  bool has_all() const { return std::ssize(ids_) + 1 >= next_id_; }

 private:
  std::vector<int64_t> ids_;  // Rising.
  int64_t next_id_ = 0;
};

/// Such a consumer can never move, so it would hold back expiry and purges for ever.
Status RemoveConsumersOfDropped(Physical& physical);

}  // namespace tarn::logical
