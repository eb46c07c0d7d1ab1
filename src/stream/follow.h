// The stream layer's entry points, to which Table forwards.
#pragma once

#include <memory>

#include "table/filter/filter.h"
#include "table/metadata/store.h"
#include "tarn/stream.h"

namespace tarn {

/// Only the rows that `key_scope` keeps, which may mention the key's columns alone. If it leaves
/// any out, columns that are added to the table meanwhile are ignored, and do not end the stream.
Result<std::unique_ptr<ChangeStream>> Follow(std::shared_ptr<TableStore> store,
                                             const FollowOptions& options, const Filter& key_scope);

std::shared_ptr<Consumers> ConsumersOf(std::shared_ptr<TableStore> store);

}  // namespace tarn
