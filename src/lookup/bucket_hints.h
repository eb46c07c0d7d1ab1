// Which bucket a key was last found in, for partitions in which a key does not tell its bucket.
//
// A hint only decides where a search starts. So it needs no lock, and may be wrong or forgotten.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "lookup/cache_content.h"
#include "lookup/memory_budget.h"

namespace tarn {

/// Thread-safe.
class BucketHints {
 public:
  /// For a partition of this size, with room to grow. Null if it is not worth the memory.
  static std::shared_ptr<BucketHints> Make(int64_t rows, int32_t last_bucket,
                                           const MemoryBudget& memory);

  bool Suits(int64_t rows, int32_t last_bucket) const {
    return rows <= most_rows_ && last_bucket <= bucket_mask_;
  }

  /// How many different results Find() has.
  size_t bucket_numbers() const { return bucket_mask_ + 1; }

  void Prefetch(uint64_t hash) const { __builtin_prefetch(&GroupOf(hash)); }

  /// 0 if there is no hint.
  uint16_t Find(uint64_t hash) const {
    const uint16_t tag = TagOf(hash);
    uint16_t found = 0;
#pragma GCC unroll 8
    for (const std::atomic<uint16_t>& place : GroupOf(hash)) {
      const uint16_t bucket = place.load(std::memory_order_relaxed) ^ tag;
      found = bucket <= bucket_mask_ ? bucket : found;
    }
    return found;
  }

  void Learn(uint64_t hash, int32_t bucket);

 private:
  using Group = std::array<std::atomic<uint16_t>, 8>;  // Each a tag above a bucket; 0 is free.

  Group& GroupOf(uint64_t hash) const { return groups_[CacheContent::HomeOf(hash, group_count_)]; }
  uint16_t TagOf(uint64_t hash) const {
    const auto tag = static_cast<uint16_t>(hash >> 16 & ~bucket_mask_);
    return tag == 0 ? static_cast<uint16_t>(bucket_mask_ + 1) : tag;
  }

  // From calloc, so that a part that is never used takes no memory.
  std::unique_ptr<Group[], void (*)(void*)> groups_{nullptr, nullptr};  // NOLINT(*-c-arrays)
  uint64_t group_count_ = 0;
  uint16_t bucket_mask_ = 0;
  int64_t most_rows_ = 0;
  MemoryBudget::Lease lease_;
};

}  // namespace tarn
