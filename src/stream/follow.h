// The stream layer's entry points, to which Table forwards.
#pragma once

#include <memory>

#include "table/store.h"
#include "tarn/stream.h"

namespace tarn {

Result<std::unique_ptr<ChangeStream>> Follow(std::shared_ptr<TableStore> store,
                                             const FollowOptions& options);

std::shared_ptr<Consumers> ConsumersOf(std::shared_ptr<TableStore> store);

}  // namespace tarn
