// Making local files survive a power loss.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <span>
#include <string>
#include <tuple>

#include "util/mutex.h"
#include "util/status.h"

namespace tarn {

/// A file is durable once its bytes, its entry and the entry of every directory above it are.
/// Whoever made a directory may have died before syncing it, so each one is synced on first
/// sight, not on creation. Thread-safe.
class LocalSyncer {
 public:
  /// Bytes and entries.
  Status SyncFiles(std::span<const std::string> paths);

  /// Entries only.
  Status SyncEntries(std::span<const std::string> paths) TARN_EXCLUDES(mutex_);

 private:
  // Device, inode and time of birth: a directory that is removed and made again is a new one.
  using Identity = std::tuple<uint64_t, uint64_t, int64_t, uint32_t>;

  bool IsAnchored(const Identity& directory) TARN_EXCLUDES(mutex_);

  Mutex mutex_;
  // Directories that are durably reachable from the root. Forgetting one costs only time.
  absl::flat_hash_set<Identity> anchored_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn
