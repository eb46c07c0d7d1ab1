#include "server/http_connections.h"

#include <sys/socket.h>

namespace tarn::server {

HttpConnections::Watched::Watched(HttpConnections& all, int socket) : all_(all), socket_(socket) {
  const MutexLock lock(all_.mutex_);
  place_ = all_.open_.insert(all_.open_.end(), this);
}

HttpConnections::Watched::~Watched() {
  const MutexLock lock(all_.mutex_);
  all_.open_.erase(place_);
}

void HttpConnections::Watched::AllowForTransfer(size_t bytes, SteadyTime from) {
  constexpr size_t kLeastBytesASecond = 64 << 10;
  deadline_ = from + kHeaderTime + std::chrono::seconds(bytes / kLeastBytesASecond);
}

HttpConnections::HttpConnections(ServerState& state)
    : watcher_([this, &state](const std::stop_token& stop) {
        SteadyTime drained_at = SteadyTime::max();
        while (SleepUnlessStopped(std::chrono::milliseconds(500), stop)) {
          if (state.draining) drained_at = std::min(drained_at, SteadyNow() + kDrainTime);
          EndLateOnes(/*all=*/SteadyNow() > drained_at);
        }
      }) {}

void HttpConnections::EndLateOnes(bool all) {
  const SteadyTime now = SteadyNow();
  const MutexLock lock(mutex_);
  for (Watched* connection : open_) {
    if (!all && now <= connection->deadline_.load()) continue;
    connection->is_shut_down_ = true;
    shutdown(connection->socket_, SHUT_RDWR);
  }
}

bool HttpConnections::EndOneWithoutLogin() {
  const SteadyTime latest = SteadyNow() - kLeastLoginTime;
  const MutexLock lock(mutex_);
  for (Watched* connection : open_) {
    if (connection->opened_ > latest) break;
    if (connection->has_logged_in_ || std::exchange(connection->is_shut_down_, true)) continue;
    shutdown(connection->socket_, SHUT_RDWR);
    return true;
  }
  return false;
}

}  // namespace tarn::server
