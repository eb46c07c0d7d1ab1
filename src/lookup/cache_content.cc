#include "lookup/cache_content.h"

namespace tarn {

Status CacheContent::Load(const ScratchFile& file, const MemoryBudget& memory) {
  ARROW_ASSIGN_OR_RAISE(const size_t size, file.Size());
  if (size < 2 * kLineBytes || size % kLineBytes != 0) {
    return Corrupt("the cached file {} is cut short", file.path());
  }
  if (size <= kLargestCopied) lease_ = memory.TryLease(static_cast<int64_t>(size));
  if (lease_ != nullptr) {
    copy_.resize(size);
    bytes_ = copy_;
    return file.ReadAt(0, copy_).status();
  }
  ARROW_ASSIGN_OR_RAISE(mapping_, file.Map(size));
  mapping_.AdviseRandomReads();
  bytes_ = {mapping_.data(), size};
  return Status::OK();
}

}  // namespace tarn
