#include "server/shared_reads.h"

#include <algorithm>

namespace tarn::server {

const RowFinder* SharedReads::Batch::Rows() {
  if (!answered_) {
    answered_ =
        CatchExceptions([&] { return finder_.Find(keys_, Lookup::Wait::kNo); }).ValueOr(false);
  }
  return *answered_ ? &finder_ : nullptr;
}

void SharedReads::Leave::operator()(Batch* batch) const {
  if (--batch->members_ > 0) return;
  batch->finder_.Clear();
  batch->keys_.clear();
  batch->answered_.reset();
}

SharedReads::Member SharedReads::Join(const ServedTable& table,
                                      std::span<const std::string_view> keys) {
  constexpr size_t kMostKeys = 1024;  // Their rows stay in the processor's cache.
  constexpr size_t kKeptBatches = 32;
  const size_t most = table.KeysPerProbe(kMostKeys);
  const auto open = std::ranges::find_if(batches_, [&](const auto& it) {
    const bool has_room = it->members_ == 0 || it->keys_.size() + keys.size() <= most;
    return !it->answered_ && has_room && it->table_ == table.name();
  });
  Batch* batch = open == batches_.end() ? nullptr : open->get();
  if (batch == nullptr) {
    if (batches_.size() >= kKeptBatches) {
      std::erase_if(batches_, [](const auto& it) { return it->members_ == 0; });
    }
    batch = batches_.emplace_back(std::make_unique<Batch>(state_, server_, table.name())).get();
  }
  const auto first_row = static_cast<uint32_t>(batch->keys_.size());
  batch->keys_.insert(batch->keys_.end(), keys.begin(), keys.end());
  ++batch->members_;
  return {std::unique_ptr<Batch, Leave>(batch), first_row};
}

}  // namespace tarn::server
