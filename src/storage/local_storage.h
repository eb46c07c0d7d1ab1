// Storage on a POSIX file system.
#pragma once

#include <memory>

#include "tarn/storage.h"

namespace tarn {

/// Takes normal local paths only. A process that dies inside Put() or PutIfAbsent() may leave a
/// file named `.tmp-*` beside the target; listings show it, so that a cleaner can remove it.
std::shared_ptr<Storage> MakeLocalStorage();

}  // namespace tarn
