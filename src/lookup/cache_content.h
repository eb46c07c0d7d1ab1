// What the two kinds of file in the cache share: their bytes, mapped or copied to the heap.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "lookup/memory_budget.h"
#include "storage/scratch_file.h"

namespace tarn {

/// Immutable and thread-safe.
class CacheContent {
 public:
  static constexpr size_t kLineBytes = 64;

  /// Copying a file this small costs less than a mapping, of which a process has only so many.
  static constexpr int64_t kLargestCopied = 16 << 10;

  /// For writing one.
  struct Limits {
    int64_t file_bytes = 0;
    size_t index_memory_bytes = 48 << 20;  ///< A larger index is made in several passes.
    const std::atomic<bool>* cancelled = nullptr;
  };

  virtual ~CacheContent() = default;

  size_t bytes() const { return bytes_.size(); }

  /// Null if it is on the heap.
  const Mapping* mapping() const { return lease_ == nullptr ? &mapping_ : nullptr; }

  /// Which of `lines` a key's hash leads to.
  static uint64_t HomeOf(uint64_t hash, uint64_t lines) { return (hash >> 32) * lines >> 32; }

  /// For the checksum of a file's line or block. Never 0, from which zeros would have the sum 0.
  static uint32_t LineSeed(uint32_t file_seed, uint64_t line) {
    return (file_seed + static_cast<uint32_t>(line)) | 1U << 31;
  }

 protected:
  /// kCorrupt unless the file is at least two whole lines. The last of them is its footer.
  Status Load(const ScratchFile& file, const MemoryBudget& memory);

  const char* data() const { return bytes_.data(); }
  const char* footer() const { return data() + bytes() - kLineBytes; }

 private:
  std::string_view bytes_;
  Mapping mapping_;
  std::string copy_;
  MemoryBudget::Lease lease_;  // For the copy.
};

}  // namespace tarn
