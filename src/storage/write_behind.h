// Uploading small files while their writer goes on, so that a commit's files share one round trip.
#pragma once

#include <memory>
#include <string>

#include "tarn/runtime.h"
#include "tarn/storage.h"

namespace tarn {

/// `storage`, except that Close() on a small file under `directory` only starts its upload, on
/// `executor`. Every later call that names the file waits for that. If the upload failed, so does
/// each of those calls, Sync() above all, until the file is deleted.
std::shared_ptr<Storage> WriteBehind(std::shared_ptr<Storage> storage,
                                     std::shared_ptr<Executor> executor, std::string directory);

}  // namespace tarn
