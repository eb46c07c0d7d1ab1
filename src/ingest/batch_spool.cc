#include "ingest/batch_spool.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/byte_size.h>

namespace tarn::ingest {

Status BatchSpool::Add(BatchPtr batch) {
  constexpr int64_t kMostHeldBytes = 32 << 20;
  ARROW_ASSIGN_OR_RAISE(const int64_t bytes, arrow::util::ReferencedBufferSize(*batch));
  held_bytes_ += bytes;
  entries_.push_back({std::move(batch)});
  return held_bytes_ > kMostHeldBytes ? Spill() : Status::OK();
}

Result<BatchPtr> BatchSpool::Get(size_t number) const {
  const Entry& entry = entries_[number];
  return entry.batch ? entry.batch : entry.file->Read(entry.extent);
}

Status BatchSpool::Spill() {
  for (; spilled_ < entries_.size(); ++spilled_) {
    Entry& entry = entries_[spilled_];
    if (!schema_ || !schema_->Equals(*entry.batch->schema())) {
      ARROW_ASSIGN_OR_RAISE(auto file, SpillFile::Create(directory_, entry.batch->schema()));
      files_.push_back(std::move(file));
      schema_ = entry.batch->schema();
    }
    ARROW_ASSIGN_OR_RAISE(entry.extent, files_.back()->Append(*entry.batch));
    entry.file = files_.back().get();
    entry.batch.reset();
  }
  held_bytes_ = 0;
  return Status::OK();
}

}  // namespace tarn::ingest
