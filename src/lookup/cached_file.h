// A lookup file as all the Lookups of a process share it: absent, on disk, or mapped.
#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "lookup/cache_directory.h"
#include "lookup/lookup_file.h"
#include "util/mutex.h"

namespace tarn {

/// Thread-safe.
class CachedFile {
 public:
  /// The process's one object for the lookup file that `description` determines. While a
  /// `resident` reference lives, the file stays mapped even if it is evicted.
  static std::shared_ptr<CachedFile> Acquire(const std::shared_ptr<CacheDirectory>& directory,
                                             std::string_view description, bool resident);

  CachedFile(std::shared_ptr<CacheDirectory> directory, std::string path, uint64_t identity);
  ~CachedFile();

  /// Null unless it is mapped. The result is valid while the caller's ReadPin lives.
  const LookupFile* Use() {
    if (!used_.load(std::memory_order_relaxed)) used_.store(true, std::memory_order_relaxed);
    return mapped_.load(std::memory_order_acquire);
  }

  /// Tells other processes now, rather than at the next sweep, that it is in use.
  void RecordUse() const { directory_->Touch(path_); }

  bool is_mapped() const { return mapped_.load() != nullptr; }
  int64_t mapped_bytes() const TARN_EXCLUDES(mutex_);

  /// Maps the file if it is on disk, and returns whether it is mapped now. A damaged one is
  /// removed, and is kCorrupt.
  Result<bool> Open() TARN_EXCLUDES(mutex_);

  struct BuildPlan {
    CacheDirectory* directory = nullptr;  ///< Whose budget applies.
    int64_t idle_before_ms = 0;           ///< What may be evicted.
    int64_t estimated_bytes = 0;
    const RowFormat* format = nullptr;
    const std::atomic<bool>* cancelled = nullptr;
  };

  /// Builds and maps the file, unless it is there, another thread or process does it meanwhile,
  /// or there is no room. Returns the bytes that this call built and kept.
  Result<int64_t> Build(const BuildPlan& plan, absl::FunctionRef<Result<BatchStream>()> versions)
      TARN_EXCLUDES(build_mutex_, mutex_);

  /// Unmaps and removes a file that failed a checksum. False if someone else has done so.
  bool Discard(const LookupFile* damaged) TARN_EXCLUDES(mutex_);

  /// Whether its data file has left the table. If so, the last reference removes it from the disk.
  void set_obsolete(bool obsolete) { obsolete_ = obsolete; }
  bool obsolete() const { return obsolete_; }

  /// Adds to the work spent on reading the data file directly, and returns what it was before.
  int64_t AddColdWork(int64_t work) { return cold_work_.fetch_add(work); }

  /// After a failed build, when the next may start.
  std::atomic<int64_t>& next_build_ms() { return next_build_ms_; }

 private:
  class Registry;

  Status Map(const ScratchFile& file) TARN_REQUIRES(mutex_);
  void Unmap() TARN_REQUIRES(mutex_);
  Result<int64_t> BuildIn(const ScratchFile& build, const BuildPlan& plan, BatchStream versions)
      TARN_REQUIRES(build_mutex_) TARN_EXCLUDES(mutex_);
  void Sweep() TARN_EXCLUDES(mutex_);

  // Read for every key, and seldom written.
  std::atomic<const LookupFile*> mapped_{nullptr};
  std::atomic<bool> used_{false};

  const std::shared_ptr<CacheDirectory> directory_;
  const std::string path_;
  const uint64_t identity_;
  std::atomic<bool> obsolete_{false};
  std::atomic<int> residents_{0};
  std::atomic<int64_t> cold_work_{0};
  std::atomic<int64_t> next_build_ms_{0};

  Mutex build_mutex_;                                      // Taken before mutex_.
  int64_t known_bytes_ TARN_GUARDED_BY(build_mutex_) = 0;  // At least; from an earlier build.

  mutable Mutex mutex_;
  std::shared_ptr<const LookupFile> owner_ TARN_GUARDED_BY(mutex_);  // Of mapped_.
  int idle_sweeps_ TARN_GUARDED_BY(mutex_) = 0;
};

}  // namespace tarn
