#include "server/memory_budget.h"

#include <arrow/array/data.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <thread>

namespace tarn::server {
namespace {

// How full the budget may be once a request has this much.
int64_t CeilingFor(int64_t bytes, int64_t capacity) {
  constexpr int64_t kLeftFreeForEachByte = 16;
  return capacity / 4 * 3 -
         std::min(kLeftFreeForEachByte * std::min(bytes, capacity), capacity / 8);
}

// Arrow's TotalBufferSize() builds a set of the buffers, which costs more than a small lookup.
int64_t BytesOfArray(const arrow::ArrayData& data) {
  int64_t bytes = data.dictionary ? BytesOfArray(*data.dictionary) : 0;
  for (const auto& buffer : data.buffers) bytes += buffer ? buffer->size() : 0;
  for (const auto& child : data.child_data) bytes += BytesOfArray(*child);
  return bytes;
}

class ReservedAnswer final : public AnswerMemory {
 public:
  ReservedAnswer(std::shared_ptr<MemoryBudget> budget, int64_t most_bytes)
      : budget_(std::move(budget)), most_bytes_(most_bytes), memory_(*budget_) {}

  Status Reserve(int64_t bytes, bool may_wait) override {
    constexpr int64_t kMostWithoutWaiting = 16 << 20;  // More would hold up an event loop.
    if (bytes > most_bytes_) return ReplyTooLong();
    if (may_wait) return memory_.Resize(bytes);
    if (bytes <= kMostWithoutWaiting && memory_.TryResize(bytes)) return Status::OK();
    return TimedOut("the answer must wait for memory");
  }

 private:
  const std::shared_ptr<MemoryBudget> budget_;
  const int64_t most_bytes_;
  Reservation memory_;
};

}  // namespace

AnswerMemory::Maker AnswersWithin(std::shared_ptr<MemoryBudget> budget, int64_t max_message_bytes) {
  // An answer and the work for it take several times its reply, and a join's come in megabytes.
  const int64_t most_bytes = std::max<int64_t>(8 * max_message_bytes, 32 << 20);
  return [budget = std::move(budget), most_bytes] {
    return std::make_shared<ReservedAnswer>(budget, most_bytes);
  };
}

int64_t BytesOf(const arrow::RecordBatch& rows) {
  int64_t bytes = 0;
  for (const auto& column : rows.column_data()) bytes += BytesOfArray(*column);
  return bytes;
}

bool Reservation::Move(int64_t bytes) {
  const int64_t more = std::max(bytes, kFreeBytes) - std::max(bytes_, kFreeBytes);
  const int64_t ceiling = CeilingFor(bytes, budget_.capacity_bytes_);
  int64_t used = budget_.used_bytes_;
  do {
    if (more > 0 && used + more > ceiling) return false;
  } while (!budget_.used_bytes_.compare_exchange_weak(used, used + more));
  bytes_ = bytes;
  return true;
}

Status Reservation::Resize(int64_t bytes, absl::FunctionRef<bool()> give_up) {
  if (TryResize(bytes)) return Status::OK();
  if (bytes > CeilingFor(bytes, budget_.capacity_bytes_)) {
    ++budget_.refusals_;
    return Invalid("the request needs {} MB, which is more than --max-request-memory allows one",
                   (bytes >> 20) + 1);
  }
  // Polling keeps a lock out of every release.
  while (!give_up()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (TryResize(bytes)) return Status::OK();
  }
  ++budget_.refusals_;
  return TimedOut("other requests hold the memory that --max-request-memory allows; try again");
}

Status Reservation::Resize(int64_t bytes) {
  if (TryResize(bytes)) return Status::OK();
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  return Resize(bytes, [&] { return std::chrono::steady_clock::now() > deadline; });
}

}  // namespace tarn::server
