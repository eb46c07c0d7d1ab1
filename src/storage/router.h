// One Storage over both tiers.
#pragma once

#include <memory>

#include "tarn/storage.h"

namespace tarn {

/// Normalises each path, then hands it to `local` or to `remote` by its scheme.
std::shared_ptr<Storage> RouteByScheme(std::shared_ptr<Storage> local,
                                       std::shared_ptr<Storage> remote);

}  // namespace tarn
