#include "lookup/hints.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace tarn {

template <typename Slot>
std::shared_ptr<Hints<Slot>> Hints<Slot>::Make(int64_t rows, int32_t last_number,
                                               const MemoryBudget& memory) {
  constexpr int32_t kMostNumbers = 1 << (kSlotBits - 5);  // More leave too few bits for the tag.
  constexpr int64_t kMostRowsPerGroup = 5;
  if (last_number < 1 || last_number >= kMostNumbers) return nullptr;
  auto hints = std::make_shared<Hints>();
  hints->number_mask_ = std::bit_ceil<uint32_t>(last_number + last_number / 2 + 1) - 1;
  hints->most_rows_ = rows + rows / 2;
  hints->group_count_ = hints->most_rows_ / kMostRowsPerGroup + 1;
  hints->lease_ = memory.TryLease(static_cast<int64_t>(hints->group_count_ * sizeof(Group)));
  if (hints->lease_ == nullptr) return nullptr;
  // NOLINTNEXTLINE(cppcoreguidelines-no-malloc)
  hints->groups_ = {static_cast<Group*>(std::calloc(hints->group_count_, sizeof(Group))),
                    std::free};
  return hints->groups_ == nullptr ? nullptr : hints;
}

template <typename Slot>
void Hints<Slot>::Learn(uint64_t hash, int32_t number) {
  const Slot tag = TagOf(hash);
  Group& group = GroupOf(hash);
  auto* place = std::ranges::find_if(group, [&](const std::atomic<Slot>& candidate) {
    const Slot slot = candidate.load(std::memory_order_relaxed);
    return slot == 0 || (slot ^ tag) <= number_mask_;
  });
  if (place == group.end()) place = &group[hash % group.size()];
  place->store(tag | static_cast<Slot>(number), std::memory_order_relaxed);
}

template class Hints<uint16_t>;
template class Hints<uint32_t>;

}  // namespace tarn
