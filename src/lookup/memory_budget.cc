#include "lookup/memory_budget.h"

#include <cstdlib>

#include "util/lru.h"
#include "util/machine.h"
#include "util/per_process.h"
#include "util/text.h"

namespace tarn {

// It goes with the last Lookup, and the hot rows with it.
struct MemoryBudget::Shared {
  HotRows hot_rows;
  std::atomic<int64_t> leased_bytes{0};
  std::atomic<int64_t> reader_bytes{0};
  Mutex mutex;
  Lru<const ReaderPlace*, FileReader> readers TARN_GUARDED_BY(mutex);

  int64_t fixed_bytes() const { return leased_bytes + reader_bytes; }
};

MemoryBudget::MemoryBudget(int64_t bytes) : bytes_(bytes) {
  struct Current {
    Mutex mutex;
    std::weak_ptr<Shared> shared TARN_GUARDED_BY(mutex);
  };
  Current& current = PerProcess<Current>();
  const MutexLock lock(current.mutex);
  shared_ = current.shared.lock();
  if (shared_ == nullptr) current.shared = shared_ = std::make_shared<Shared>();
}

Result<int64_t> MemoryBudget::DefaultBytes() {
  const char* setting = std::getenv("TARN_CACHE_MEMORY");
  if (setting == nullptr || *setting == 0) return Machine().memory_bytes / 8;
  if (const auto bytes = ParseBytes(setting)) return *bytes;
  return Invalid("TARN_CACHE_MEMORY is {}, which is not a size such as 2gb", Quote(setting));
}

int64_t MemoryBudget::used_bytes() const {
  return shared_->fixed_bytes() + shared_->hot_rows.bytes();
}

MemoryBudget::Lease MemoryBudget::TryLease(int64_t bytes) const {
  return shared_->fixed_bytes() + bytes > bytes_ / 2 ? nullptr : LeaseAnyway(bytes);
}

MemoryBudget::Lease MemoryBudget::LeaseAnyway(int64_t bytes) const {
  shared_->leased_bytes += bytes;
  return {shared_.get(), [shared = shared_, bytes](const void*) { shared->leased_bytes -= bytes; }};
}

bool MemoryBudget::IsCrowded() const { return shared_->fixed_bytes() > bytes_ / 4 * 3; }

const HotRows& MemoryBudget::hot_rows() const { return shared_->hot_rows; }

void MemoryBudget::AddHotRows(std::span<const HotRows::Item> items, const Runtime& runtime) const {
  shared_->hot_rows.Add(items, bytes_ - shared_->fixed_bytes(), runtime);
}

void MemoryBudget::ReaderPlace::Close() {
  if (!filled_) return;
  const MutexLock lock(shared_->mutex);
  shared_->readers.Erase(this);
  shared_->reader_bytes = shared_->readers.bytes();
  filled_ = false;
}

Result<FileReader> MemoryBudget::ReaderPlace::Open(const TableView& view, const BucketId& bucket,
                                                   const FilePtr& file) {
  if (filled_) {
    const MutexLock lock(shared_->mutex);
    if (const FileReader* open = shared_->readers.Find(this)) return *open;
  }
  ARROW_ASSIGN_OR_RAISE(FileReader reader, FileReader::Open(view, bucket, file));
  // The file's end, its parsed footer, and where its pages are.
  const int64_t bytes = std::min<int64_t>(file->size, 128 << 10) + (16 << 10) + file->size / 80;
  if (bytes > capacity_bytes_) return reader;
  const MutexLock lock(shared_->mutex);
  filled_ = true;
  shared_->readers.Trim(capacity_bytes_ - bytes);
  shared_->readers.Put(this, reader, bytes);
  shared_->reader_bytes = shared_->readers.bytes();
  return reader;
}

}  // namespace tarn
