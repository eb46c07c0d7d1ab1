// One offload task: copying files to the cold tier, and the changes that put the copies in their
// place.
#pragma once

#include <string>

#include "services/strategy.h"

namespace tarn {

/// Copying this much to an object store takes about as long as its round trips.
inline constexpr int64_t kSmallCopyBytes = int64_t{4} << 20;

struct FileCopy {
  std::string from;
  std::string to;
  int64_t size = -1;  ///< As the manifest has it; -1 for an extra file.
};

/// Copies in bounded memory, and reads the end back. The copy is durable once it is synced.
Status CopyFile(Storage& storage, const FileCopy& copy);

/// Copies the hot files that `bucket` has once `changes` (a compaction of it, or none) are made,
/// verifies the copies, and returns `changes` with those in their place. Everything on the cold
/// tier is durable on return. On an error it discards `changes`. Thread-safe.
Result<Changes> CopyToColdTier(const TableView& view, const Attempt& attempt,
                               const std::string& cold_root, const Bucket& bucket, Changes changes);

/// Deletion vectors go by file name, so they must follow the files that `changes` move. Returns the
/// index changes that do so for the vectors of the latest snapshot.
Result<Changes> MoveDeletionVectors(const TableView& view, const Changes& changes);

}  // namespace tarn
