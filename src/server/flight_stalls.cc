#include "server/flight_stalls.h"

#include <grpc/grpc.h>
#include <grpcpp/server_context.h>

#include <map>
#include <thread>

namespace tarn::server {
namespace {

namespace hooks = grpc::experimental;

// Thread-safe. gRPC destroys it after its last call.
class StallWatch final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit StallWatch(ServerState& state)
      : state_(state), watcher_([this](const std::stop_token& stop) {
          while (SleepUnlessStopped(std::chrono::milliseconds(500), stop)) EndStalledCalls();
        }) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo* call) override {
    return new Sends(*this, *call->server_context());
  }

 private:
  class Sends final : public hooks::Interceptor {
   public:
    Sends(StallWatch& watch, grpc::ServerContextBase& call) : watch_(watch), call_(call) {}

    void Intercept(hooks::InterceptorBatchMethods* step) override {
      using Point = hooks::InterceptionHookPoints;
      if (step->QueryInterceptionHookPoint(Point::PRE_SEND_MESSAGE)) {
        const MutexLock lock(watch_.mutex_);
        watch_.sending_since_[&call_] = SteadyNow();
      } else if (step->QueryInterceptionHookPoint(Point::POST_SEND_MESSAGE)) {
        const MutexLock lock(watch_.mutex_);
        watch_.sending_since_.erase(&call_);
      }
      step->Proceed();
    }

   private:
    StallWatch& watch_;
    grpc::ServerContextBase& call_;
  };

  void EndStalledCalls() TARN_EXCLUDES(mutex_) {
    constexpr std::chrono::seconds kLongestSend(10);
    // Up to a third, there is room for any scan to start.
    if (state_.memory.used_bytes() <= state_.memory.capacity_bytes() / 3) return;
    const SteadyTime now = SteadyNow();
    const MutexLock lock(mutex_);
    for (auto& [call, since] : sending_since_) {
      if (now - since < kLongestSend) continue;
      since = now;
      state_.log.Add({.event = Event::kRequestRefused,
                      .level = LogLevel::kWarning,
                      .message = "ended a call that has stalled while memory is short",
                      .protocol = std::string(NameOf(Protocol::kFlight)),
                      .peer = call->peer()});
      // TryCancel() would give the client no cause.
      grpc_call_cancel_with_status(call->c_call(), GRPC_STATUS_UNAVAILABLE,
                                   "the call was not read for 10 seconds while other requests "
                                   "needed the memory that --max-request-memory allows; try again",
                                   nullptr);
    }
  }

  ServerState& state_;
  Mutex mutex_;
  // A call lives while it is here, since its thread needs the mutex to finish the send.
  std::map<grpc::ServerContextBase*, SteadyTime> sending_since_ TARN_GUARDED_BY(mutex_);
  std::jthread watcher_;
};

}  // namespace

std::unique_ptr<hooks::ServerInterceptorFactoryInterface> NewStallWatch(ServerState& state) {
  return std::make_unique<StallWatch>(state);
}

}  // namespace tarn::server
