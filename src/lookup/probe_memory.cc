#include "lookup/probe_memory.h"

#include <arrow/array/data.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>
#include <arrow/util/byte_size.h>

namespace tarn {

ProbeMemory& ProbeMemory::Unlimited() {
  static const auto* const kNone = new AnswerMemory::Maker();
  static auto* const kUnlimited = new ProbeMemory(*kNone, /*may_wait=*/false);
  return *kUnlimited;
}

Status ProbeMemory::Reserve() {
  constexpr int64_t kCopies = 2;  // Lists double as they grow, and rows are gathered once more.
  const MutexLock lock(mutex_);
  ARROW_RETURN_NOT_OK(refusal_);  // So that other threads do not wait in their turn.
  if (!reserved_) reserved_ = make_();
  refusal_ = reserved_->Reserve(kCopies * bytes_, may_wait_);
  must_wait_ = !may_wait_ && Is(refusal_, ErrorKind::kTimedOut);
  return refusal_;
}

std::shared_ptr<AnswerMemory> ProbeMemory::Take() {
  if (bytes_ <= kFreeBytes) return nullptr;
  const MutexLock lock(mutex_);
  return std::move(reserved_);
}

int64_t BytesOfRow(const arrow::RecordBatch& rows, int64_t row) {
  int64_t bytes = 0;
  for (const auto& column : rows.column_data()) {
    if (arrow::is_binary_like(column->type->id())) {
      const int32_t* offsets = column->GetValues<int32_t>(1) + row;
      bytes += int64_t{sizeof(int32_t)} + offsets[1] - offsets[0];
    } else if (const int width = column->type->byte_width(); width >= 0) {
      bytes += width;
    } else {
      bytes += arrow::util::ReferencedBufferSize(*column->Slice(row, 1)).ValueOr(0);
    }
  }
  return bytes;
}

}  // namespace tarn
