// A lookup file or a key file as all the Lookups of a process share it: absent, on disk, or mapped.
#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "lookup/cache_directory.h"
#include "lookup/key_file.h"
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

  /// A number that no other file has had in this process.
  uint64_t serial() const { return serial_; }

  /// The key file for the same data file, which lives as long as this one.
  CachedFile& keys() TARN_EXCLUDES(mutex_);
  CachedFile* keys_if_known() const { return keys_.load(std::memory_order_acquire); }

  // These give null unless it is mapped, and the result is valid while the caller's ReadPin lives.
  // `Content` is the file's kind.

  /// Also null if the file is *paged*: so much of it is out of memory that its pages must be asked
  /// for together. For a caller that may not wait, any page is too much.
  template <typename Content = LookupFile>
  const Content* Use(bool may_wait) {
    NoteUse();
    return static_cast<const Content*>(
        in_memory_[may_wait ? 1 : 0].load(std::memory_order_acquire));
  }
  template <typename Content = LookupFile>
  const Content* UseEvenIfPaged() {
    NoteUse();
    return static_cast<const Content*>(mapped_.load(std::memory_order_acquire));
  }

  /// Starts fetching what Use() leads to.
  void Prefetch() const {
    const auto* content = reinterpret_cast<const char*>(mapped_.load(std::memory_order_relaxed));
    for (size_t at = 0; content != nullptr && at < sizeof(LookupFile);
         at += LookupFile::kLineBytes) {
      __builtin_prefetch(content + at);
    }
  }

  /// Whether ReadIn() has work to do.
  bool could_be_read_in() const {
    return is_mapped() && in_memory_[0].load() == nullptr && Mapping::AllFitInMemory();
  }
  void ReadIn(const std::atomic<bool>& cancelled) TARN_EXCLUDES(mutex_);

  /// Tells other processes now, rather than at the next sweep, that it is in use.
  void RecordUse() const { directory_->Touch(path_); }

  bool is_mapped() const { return mapped_.load() != nullptr; }
  int64_t mapped_bytes() const TARN_EXCLUDES(mutex_);

  /// Maps the file if it is on disk, and returns whether it is mapped now. A damaged one is
  /// removed, and is kCorrupt.
  Result<bool> Open(const MemoryBudget& memory) TARN_EXCLUDES(mutex_);

  struct BuildPlan {
    CacheDirectory* directory = nullptr;  ///< Whose budget applies.
    int64_t idle_before_ms = 0;           ///< What may be evicted.
    int64_t estimated_bytes = 0;
    const MemoryBudget* memory = nullptr;
    const std::atomic<bool>* cancelled = nullptr;
  };

  /// LookupFile::Write() or KeyFile::Write(), with the data file's rows.
  using Writer = absl::FunctionRef<Result<int64_t>(const ScratchFile& file, uint64_t identity,
                                                   const CacheContent::Limits& limits)>;

  /// Builds and maps the file, unless it is there, another thread or process does it meanwhile,
  /// or there is no room. Returns the bytes that this call built and kept.
  Result<int64_t> Build(const BuildPlan& plan, Writer write) TARN_EXCLUDES(build_mutex_, mutex_);

  /// Unmaps and removes a file that failed a checksum. False if someone else has done so.
  bool Discard(const CacheContent* damaged) TARN_EXCLUDES(mutex_);

  /// Whether its data file has left the table. If so, the last reference removes it from the disk.
  void set_obsolete(bool obsolete) { obsolete_ = obsolete; }
  bool obsolete() const { return obsolete_; }

  /// Adds to the work spent on reading the data file directly, and returns what it was before.
  int64_t AddColdWork(int64_t work) { return cold_work_.fetch_add(work); }

  /// After a build that failed or found no room, when the next may start.
  std::atomic<int64_t>& next_build_ms() { return next_build_ms_; }

 private:
  class Registry;

  void NoteUse() {
    if (!used_.load(std::memory_order_relaxed)) used_.store(true, std::memory_order_relaxed);
  }

  Status Map(const ScratchFile& file, const MemoryBudget& memory) TARN_REQUIRES(mutex_);
  void CheckPages() TARN_REQUIRES(mutex_);
  void Unmap() TARN_REQUIRES(mutex_);
  Result<int64_t> BuildIn(const ScratchFile& build, const BuildPlan& plan, Writer write)
      TARN_REQUIRES(build_mutex_) TARN_EXCLUDES(mutex_);
  void Sweep() TARN_EXCLUDES(mutex_);

  // Read for every key, and seldom written.
  std::array<std::atomic<const CacheContent*>, 2> in_memory_{};  // Wholly; nearly.
  std::atomic<bool> used_{false};
  std::atomic<const CacheContent*> mapped_{nullptr};
  std::atomic<CachedFile*> keys_{nullptr};
  const uint64_t serial_;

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
  std::shared_ptr<const CacheContent> owner_ TARN_GUARDED_BY(mutex_);  // Of mapped_.
  std::shared_ptr<CachedFile> keys_owner_ TARN_GUARDED_BY(mutex_);
  int sweeps_ TARN_GUARDED_BY(mutex_) = 0;
  int idle_sweeps_ TARN_GUARDED_BY(mutex_) = 0;
};

}  // namespace tarn
