// Giving logical fields their physical columns.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <string>
#include <vector>

#include "logical/descriptor.h"
#include "table/metadata/store.h"

namespace tarn::logical {

/// For one thread. A slot is named after its type's first word and a count, as in `double_0`.
class SlotAssigner {
 public:
  explicit SlotAssigner(TableView physical);

  /// Gives each field without a slot the first of its type that the table has never used.
  Status Assign(Descriptor& table);

  /// Adds the slots that Assign() made up. kConflict if the physical schema has changed meanwhile.
  Status Store() const;

 private:
  Result<std::string> NewSlot(const Type& type);

  TableView view_;
  absl::flat_hash_map<std::string, std::vector<std::string>> by_type_;
  SchemaChange change_;
};

}  // namespace tarn::logical
