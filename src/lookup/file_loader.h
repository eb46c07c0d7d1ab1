// Deciding which data files get a lookup file or a key file, and building those.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "lookup/background.h"
#include "lookup/probe_set.h"
#include "util/mutex.h"

namespace tarn {

/// A data file this small is built sooner than a background thread would get to it.
inline constexpr int64_t kSmallDataFileBytes = 1 << 20;

/// Thread-safe; one per Lookup.
class FileLoader {
 public:
  /// `after_build` is called in a task of its own when a background build has ended, well or not.
  explicit FileLoader(std::function<void()> after_build) : after_build_(std::move(after_build)) {}

  /// Cancels the background builds and waits for them.
  void Close() { tasks_.Close(); }

  /// Whether `file` is now mapped, for a caller that wants `keys` keys from it. It is built at
  /// once if reading their pages would cost about as much, and in the background once such reads
  /// have added up to that. A failed build is only logged, since the pages may still be read.
  /// Where a lookup file finds no room, here and below, a key file is built in its place.
  bool TryMap(const PlanPtr& plan, const ServedFile& file, size_t keys);

  /// Builds those that are missing, in parallel. It may evict files last used before `since_ms`.
  Status BuildAll(const LookupPlan& plan, std::span<const ServedFile> files, int64_t since_ms);

  void BuildOrLog(const LookupPlan& plan, const ServedFile& file);
  void BuildLater(const PlanPtr& plan, const ServedFile& file, Urgency urgency)
      TARN_EXCLUDES(mutex_);
  bool IsQueued(const CachedFile* file) const TARN_EXCLUDES(mutex_);

  /// For a lookup file or a key file of `file` that failed a checksum.
  void Discard(const ServedFile& file, CachedFile& cached, const CacheContent* damaged);

  /// Counts one read of a data file's pages.
  void CountColdRead(size_t keys) {
    ++cold_reads_;
    cold_keys_ += static_cast<int64_t>(keys);
  }

  void AddTo(LookupStats& stats) const;

 private:
  bool Open(const LookupPlan& plan, CachedFile& file);
  Status BuildRows(const LookupPlan& plan, const ServedFile& file, int64_t idle_before_ms);
  Status BuildKeys(const LookupPlan& plan, const ServedFile& file, int64_t idle_before_ms);
  Status Build(const LookupPlan& plan, CachedFile& file, int64_t estimated_bytes,
               int64_t idle_before_ms, CachedFile::Writer write);

  const std::function<void()> after_build_;
  std::atomic<int64_t> cold_reads_{0};
  std::atomic<int64_t> cold_keys_{0};
  std::atomic<int64_t> builds_{0};
  std::atomic<int64_t> built_bytes_{0};
  std::atomic<int64_t> damaged_files_{0};
  std::atomic<bool> warned_{false};
  mutable Mutex mutex_;
  absl::flat_hash_set<const CachedFile*> queued_ TARN_GUARDED_BY(mutex_);
  TaskGroup tasks_;
};

}  // namespace tarn
