#include "server/write_queue.h"

#include <absl/cleanup/cleanup.h>

#include <chrono>

namespace tarn::server {

Status WriteQueue::Run(int64_t bytes, absl::FunctionRef<bool()> give_up,
                       absl::FunctionRef<Status()> write) {
  if (!Enter(bytes, give_up)) {
    return TimedOut("more writes are queued than --max-queued-writes allows; try again");
  }
  const absl::Cleanup leave = [&] {
    const MutexLock lock(mutex_);
    bytes_ -= bytes;
    if (!waiting_.empty()) waiting_.front().notify_one();
  };
  return write();
}

int64_t WriteQueue::bytes() const {
  const MutexLock lock(mutex_);
  return bytes_;
}

bool WriteQueue::Enter(int64_t bytes, absl::FunctionRef<bool()> give_up) {
  const MutexLock lock(mutex_);
  const auto turn = waiting_.emplace(waiting_.end());
  bool entered = false;
  while (true) {
    entered = turn == waiting_.begin() && (bytes_ == 0 || bytes_ + bytes <= capacity_bytes_);
    if (entered || give_up()) break;
    turn->wait_for(mutex_, std::chrono::milliseconds(100));
  }
  if (entered) bytes_ += bytes;
  waiting_.erase(turn);
  if (!waiting_.empty()) waiting_.front().notify_one();
  return entered;
}

}  // namespace tarn::server
