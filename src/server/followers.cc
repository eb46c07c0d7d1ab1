#include "server/followers.h"

#include <arrow/record_batch.h>

#include <algorithm>

#include "util/text.h"

namespace tarn::server {

Result<std::shared_ptr<Follower>> Follower::Open(ServerState& state, const Caller& caller,
                                                 std::string_view table,
                                                 const FollowOptions& options) {
  std::shared_ptr<Follower> follower(new Follower(state, caller));
  ARROW_ASSIGN_OR_RAISE(follower->table_, state.warehouse.Open(caller, Right::kRead, table));
  if (state.settings.read_only && !options.consumer.empty()) return ReadOnlyError();
  // It starts by reading every row.
  if (options.from != "latest" && !ParseInt(options.from)) {
    ARROW_RETURN_NOT_OK(follower->memory_.Resize(follower->table_->ScanBytes(state.memory)));
  }
  ARROW_ASSIGN_OR_RAISE(follower->stream_, follower->table_->table()->Follow(options));
  return follower;
}

Result<ChangeBatch> Follower::Next(absl::FunctionRef<Status()> on_idle) {
  constexpr std::chrono::milliseconds kPulse(100);
  constexpr int64_t kBatchesHeld = 4;  // It reads ahead, and the one being sent is copied.
  while (!state_.draining) {
    Result<ChangeBatch> changes = stream_->Next(kPulse);
    ARROW_RETURN_NOT_OK(table_->Check(caller_, Right::kRead));
    if (Is(changes.status(), ErrorKind::kTimedOut)) {
      memory_.Release();
      ARROW_RETURN_NOT_OK(on_idle());
      continue;
    }
    if (changes.ok() && changes->rows) {
      const int64_t held =
          std::min(kBatchesHeld * BytesOf(*changes->rows), state_.memory.capacity_bytes() / 2);
      ARROW_RETURN_NOT_OK(
          memory_.Resize(std::max(held, changes->ends_snapshot ? 0 : memory_.bytes())));
    }
    return changes;
  }
  return Cancelled("the server is stopping");
}

Result<std::string> AcknowledgeSnapshot(ServerState& state, const Caller& caller,
                                        std::string_view table, const std::string& consumer,
                                        int64_t snapshot) {
  ARROW_ASSIGN_OR_RAISE(const auto served, state.warehouse.Open(caller, Right::kRead, table));
  if (state.settings.read_only) return ReadOnlyError();
  const std::shared_ptr<Consumers> consumers = served->table()->consumers();
  ARROW_ASSIGN_OR_RAISE(std::vector<ConsumerInfo> all, consumers->List());
  const auto found = std::ranges::find(all, consumer, &ConsumerInfo::name);
  if (found == all.end()) return NotFound("there is no consumer {}", Quote(consumer));
  if (snapshot >= found->next_snapshot) {
    ARROW_ASSIGN_OR_RAISE(*found, consumers->Reset(consumer, std::to_string(snapshot + 1)));
  }
  return Format(R"({{"next_snapshot":{}}})", found->next_snapshot);
}

}  // namespace tarn::server
