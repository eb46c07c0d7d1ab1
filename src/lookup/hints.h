// Which bucket or partition a key was last found in, where the key itself does not tell.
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

/// From a key's hash to a small number. A `Slot` holds one, below a tag from the hash. Thread-safe.
template <typename Slot>
class Hints {
 public:
  /// For this many keys, with room to grow. Null if it is not worth the memory.
  static std::shared_ptr<Hints> Make(int64_t rows, int32_t last_number, const MemoryBudget& memory);

  bool Suits(int64_t rows, int32_t last_number) const {
    return rows <= most_rows_ && static_cast<uint32_t>(last_number) <= number_mask_;
  }

  /// How many different results Find() has.
  size_t numbers() const { return number_mask_ + 1; }

  void Prefetch(uint64_t hash) const { __builtin_prefetch(&GroupOf(hash)); }

  /// 0 if there is no hint.
  Slot Find(uint64_t hash) const {
    const Slot tag = TagOf(hash);
    Slot found = 0;
#pragma GCC unroll 8
    for (const std::atomic<Slot>& place : GroupOf(hash)) {
      const Slot number = place.load(std::memory_order_relaxed) ^ tag;
      found = number <= number_mask_ ? number : found;
    }
    return found;
  }

  void Learn(uint64_t hash, int32_t number);

 private:
  static constexpr int kSlotBits = 8 * sizeof(Slot);
  using Group = std::array<std::atomic<Slot>, 8>;  // 0 is a free slot.

  Group& GroupOf(uint64_t hash) const { return groups_[CacheContent::HomeOf(hash, group_count_)]; }
  Slot TagOf(uint64_t hash) const {
    const auto tag = static_cast<Slot>(hash >> (32 - kSlotBits) & ~number_mask_);
    return tag == 0 ? static_cast<Slot>(number_mask_ + 1) : tag;
  }

  // From calloc, so that a part that is never used takes no memory.
  std::unique_ptr<Group[], void (*)(void*)> groups_{nullptr, nullptr};  // NOLINT(*-c-arrays)
  uint64_t group_count_ = 0;
  Slot number_mask_ = 0;
  int64_t most_rows_ = 0;
  MemoryBudget::Lease lease_;
};

using BucketHints = Hints<uint16_t>;
using PartitionHints = Hints<uint32_t>;

}  // namespace tarn
