// Following a table for a client: what Flight and HTTP share.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <string>
#include <string_view>

#include "server/server.h"
#include "tarn/stream.h"

namespace tarn::server {

/// One client's stream of changes. For one thread at a time; the caller outlives it.
class Follower {
 public:
  static Result<std::shared_ptr<Follower>> Open(ServerState& state, const Caller& caller,
                                                std::string_view table,
                                                const FollowOptions& options);

  ChangeStream& stream() { return *stream_; }

  /// ChangeStream::Next(). While no commit comes it calls `on_idle` ten times a second. It ends
  /// with the error of that, and once the server stops or the grant is withdrawn.
  Result<ChangeBatch> Next(absl::FunctionRef<Status()> on_idle);

 private:
  Follower(ServerState& state, const Caller& caller)
      : state_(state), caller_(caller), memory_(state.memory) {}

  ServerState& state_;
  const Caller& caller_;
  Reservation memory_;
  ServedTablePtr table_;
  std::unique_ptr<ChangeStream> stream_;
};

/// Moves a consumer past a snapshot, never backwards, and returns its position as JSON.
Result<std::string> AcknowledgeSnapshot(ServerState& state, const Caller& caller,
                                        std::string_view table, const std::string& consumer,
                                        int64_t snapshot);

}  // namespace tarn::server
