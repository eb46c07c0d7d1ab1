// The deadlines of HTTP connections. Each has a thread that blocks on its socket, so another thread
// shuts the socket down when its time is over.
#pragma once

#include <atomic>
#include <list>
#include <thread>

#include "server/server.h"

namespace tarn::server {

/// Thread-safe.
class HttpConnections {
 public:
  /// One connection, on its thread's stack. Close the socket only after this has ended.
  class Watched {
   public:
    /// It has kHeaderTime for its first request's header.
    Watched(HttpConnections& all, int socket);
    ~Watched();
    Watched(const Watched&) = delete;
    Watched& operator=(const Watched&) = delete;

    void AllowForHeader() { deadline_ = SteadyNow() + kHeaderTime; }
    /// A body or a reply may be slow, but not as slow as its client likes.
    void AllowForTransfer(size_t bytes, SteadyTime from = SteadyNow());
    void AllowAnyTime() { deadline_ = SteadyTime::max(); }
    void NoteLogin() { has_logged_in_ = true; }

   private:
    friend class HttpConnections;

    HttpConnections& all_;
    const int socket_;
    const SteadyTime opened_ = SteadyNow();
    std::atomic<SteadyTime> deadline_{opened_ + kHeaderTime};
    std::atomic<bool> has_logged_in_{false};
    bool is_shut_down_ = false;  // Under the mutex of all_.
    std::list<Watched*>::iterator place_;
  };

  explicit HttpConnections(ServerState& state);

  /// Ends the oldest connection that has had time to log in and has not. False if there is none.
  bool EndOneWithoutLogin() TARN_EXCLUDES(mutex_);

 private:
  void EndLateOnes(bool all) TARN_EXCLUDES(mutex_);

  Mutex mutex_;
  std::list<Watched*> open_ TARN_GUARDED_BY(mutex_);  // Oldest first.
  std::jthread watcher_;
};

}  // namespace tarn::server
