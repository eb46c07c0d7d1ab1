#include "lookup/bucket_hints.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace tarn {

std::shared_ptr<BucketHints> BucketHints::Make(int64_t rows, int32_t last_bucket,
                                               const MemoryBudget& memory) {
  constexpr int32_t kMostBuckets = 2048;  // More leave too few bits for the tag.
  constexpr int64_t kMostRowsPerGroup = 5;
  if (last_bucket < 1 || last_bucket >= kMostBuckets) return nullptr;
  auto hints = std::make_shared<BucketHints>();
  hints->bucket_mask_ = std::bit_ceil<uint32_t>(last_bucket + last_bucket / 2 + 1) - 1;
  hints->most_rows_ = rows + rows / 2;
  hints->group_count_ = hints->most_rows_ / kMostRowsPerGroup + 1;
  hints->lease_ = memory.TryLease(static_cast<int64_t>(hints->group_count_ * sizeof(Group)));
  if (hints->lease_ == nullptr) return nullptr;
  // NOLINTNEXTLINE(cppcoreguidelines-no-malloc)
  hints->groups_ = {static_cast<Group*>(std::calloc(hints->group_count_, sizeof(Group))),
                    std::free};
  return hints->groups_ == nullptr ? nullptr : hints;
}

void BucketHints::Learn(uint64_t hash, int32_t bucket) {
  const uint16_t tag = TagOf(hash);
  Group& group = GroupOf(hash);
  auto* place = std::ranges::find_if(group, [&](const std::atomic<uint16_t>& candidate) {
    const uint16_t slot = candidate.load(std::memory_order_relaxed);
    return slot == 0 || (slot ^ tag) <= bucket_mask_;
  });
  if (place == group.end()) place = &group[hash % group.size()];
  place->store(tag | bucket, std::memory_order_relaxed);
}

}  // namespace tarn
