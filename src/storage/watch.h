// Ways to wait for a directory to change.
#pragma once

#include <memory>
#include <string>

#include "tarn/storage.h"

namespace tarn {

/// By inotify; by looking at the directory's time while it is missing or inotify is used up.
std::unique_ptr<DirectoryWatch> WatchLocalDirectory(std::string directory);

/// For a store that cannot notify: Wait() ends at its timeout, or on Wake().
std::unique_ptr<DirectoryWatch> WatchByWaiting();

}  // namespace tarn
