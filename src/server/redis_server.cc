// Sockets for RedisSession: an event loop for every other core, each with its share of the
// connections. The rest are for commits, builds and the other protocols. A session that has to wait
// for storage moves to a pool for that one step, so it stalls no other.
#include <asio/as_tuple.hpp>
#include <asio/co_spawn.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/post.hpp>
#include <asio/ssl/context.hpp>
#include <asio/ssl/stream.hpp>
#include <asio/steady_timer.hpp>
#include <asio/use_awaitable.hpp>
#include <asio/write.hpp>
#include <deque>
#include <list>
#include <thread>

#include "server/redis_session.h"
#include "server/server.h"
#include "util/log.h"

namespace tarn::server {
namespace {

using asio::ip::tcp;
using LoopExecutor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<tcp, LoopExecutor>;
using Timer =
    asio::basic_waitable_timer<std::chrono::steady_clock,
                               asio::wait_traits<std::chrono::steady_clock>, LoopExecutor>;
using Coroutine = asio::awaitable<void, LoopExecutor>;
using Next = RedisSession::Next;

constexpr asio::use_awaitable_t<LoopExecutor> kAwait;
constexpr auto kAwaitOutcome = asio::as_tuple(kAwait);
constexpr size_t kReadBytes = 16 << 10;
constexpr size_t kSendBytes = 64 << 10;   // Replies are gathered up to this.
constexpr size_t kCommitBytes = 4 << 20;  // Of one client's writes that share a commit.
constexpr size_t kBacklogChunkBytes = 64 << 10;
constexpr std::chrono::seconds kStallTime(10);
constexpr std::chrono::milliseconds kRetryPause(10);

std::string RemoteAddressOf(const Socket& socket) {
  asio::error_code ignored;
  const tcp::endpoint peer = socket.remote_endpoint(ignored);
  return Address{peer.address().to_string(), peer.port()}.Text();
}

// Many clients send a whole pipeline before they read a reply. So once a reply has to wait, a
// second coroutine takes over the reading, and keeps the commands in a backlog. They are smaller
// than their replies would be.
class RedisConnection {
 public:
  RedisConnection(ServerState& state, SharedReads& shared, int64_t id, Socket socket,
                  Traffic::ConnectionSlot slot, asio::ssl::context* tls)
      : state_(state),
        slot_(std::move(slot)),
        socket_(std::move(socket)),
        session_(state, shared, id, RemoteAddressOf(socket_)) {
    if (tls != nullptr) tls_.emplace(socket_, *tls);
  }

  // Ends with the connection.
  Coroutine Run(Executor& waiting) {
    try {
      co_await Serve(waiting);
    } catch (const std::exception& error) {
      LogDebug(error.what());
    }
    Close();
    while (reader_ == Reader::kRunning) co_await Pause(arrived_, kStallTime);
  }

  // Makes Run() end, if all that it does is wait for the next command.
  void CloseIfIdle() {
    asio::error_code error;
    if (phase_ == Phase::kReading && backlog_.empty() && socket_.available(error) == 0) Close();
  }

  void Close() {
    closed_ = true;
    taken_.cancel();
    asio::error_code ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_both, ignored);
  }

  // False if it has logged in, or has hardly had the time to.
  bool CloseIfWithoutLogin() {
    if (closed_ || session_.has_logged_in() || SteadyNow() - opened_ < kLeastLoginTime)
      return false;
    Close();
    return true;
  }

  // Neither those without a token nor those that have stalled may keep others out.
  void CloseIfLate(SteadyTime now) {
    if (!session_.has_logged_in() && now - opened_ > kHeaderTime) return Close();
    if (std::exchange(has_moved_, false) || phase_ == Phase::kWorking) moved_at_ = now;
    if (closed_ || now - moved_at_ < kStallTime) return;
    const bool holds_memory = session_.holds_memory() || backlog_memory_.is_counted();
    if (!backlog_is_full_ && !(holds_memory && state_.memory.is_tight())) return;
    state_.log.Add({.event = Event::kRequestRefused,
                    .level = LogLevel::kWarning,
                    .message = "closed a connection that has stalled while it holds memory",
                    .protocol = std::string(NameOf(Protocol::kRedis)),
                    .peer = RemoteAddressOf(socket_)});
    Close();
  }

 private:
  enum class Phase : uint8_t { kWorking, kReading, kSending };
  enum class Reader : uint8_t { kNotStarted, kRunning, kEnded };

  static asio::awaitable<std::tuple<asio::error_code>, LoopExecutor> Pause(
      Timer& timer, std::chrono::milliseconds most) {
    timer.expires_after(most);
    return timer.async_wait(kAwaitOutcome);
  }

  asio::awaitable<std::tuple<asio::error_code, size_t>, LoopExecutor> ReadSome(ByteBuffer& into) {
    char* room = into.Room(kReadBytes);
    const auto buffer = asio::buffer(room, into.room());
    return tls_ ? tls_->async_read_some(buffer, kAwaitOutcome)
                : socket_.async_read_some(buffer, kAwaitOutcome);
  }

  Coroutine Serve(Executor& waiting) {
    socket_.set_option(tcp::no_delay(true));
    socket_.set_option(asio::socket_base::keep_alive(true));
    socket_.non_blocking(true);
    if (tls_) co_await tls_->async_handshake(asio::ssl::stream_base::server, kAwait);
    ByteBuffer& input = session_.input();
    for (Next next = Next::kRead; next != Next::kClose && !closed_;) {
      if (next == Next::kRead) {
        if (state_.draining && backlog_.empty() && socket_.available() == 0) break;
        if (!session_.ReserveInput(kReadBytes) && !co_await AwaitRoomForInput()) break;
        phase_ = Phase::kReading;
        if (reader_ == Reader::kNotStarted) {
          const auto [error, size] = co_await ReadSome(input);
          if (error) break;
          input.EndAt(input.data() + input.size() + size);
        } else {
          while (backlog_.empty() && reader_ == Reader::kRunning)
            co_await Pause(arrived_, kStallTime);
          if (!TakeFromBacklog()) break;
        }
      }
      phase_ = Phase::kWorking;
      has_moved_ = true;
      if (next == Next::kCommit) TakeWhatHasCome();
      if (next == Next::kWait || next == Next::kCommit) {
        next = co_await AdvanceOn(waiting);
      } else {
        next = session_.Advance(Lookup::Wait::kNo);
      }
      if (next == Next::kShare) {
        co_await asio::post(socket_.get_executor(), kAwait);
        next = session_.Advance(Lookup::Wait::kNo);
      }
      // Commands without replies must not keep the loop to themselves either.
      if (next == Next::kAdvance && session_.output().size() < kSendBytes && ++turns_ % 256 != 0)
        continue;
      // Other connections whose commands have come are answered first. Their replies then leave
      // together, and a client that has several is woken once.
      if (next == Next::kRead) co_await asio::post(socket_.get_executor(), kAwait);
      const std::string_view rest = session_.output().substr(TrySend(session_.output()));
      if (!rest.empty()) {
        co_await Send(rest);
      } else if (next == Next::kAdvance) {
        co_await asio::post(socket_.get_executor(), kAwait);
      }
      session_.ClearOutput();
    }
  }

  asio::awaitable<bool, LoopExecutor> AwaitRoomForInput() {
    for (const SteadyTime deadline = SteadyNow() + Reservation::kPatience;
         SteadyNow() < deadline;) {
      co_await Pause(arrived_, kRetryPause);
      if (session_.ReserveInput(kReadBytes)) co_return true;
    }
    session_.Abandon(TimedOut("other requests hold the memory that --max-request-memory allows"));
    co_await Send(session_.output());
    co_return false;
  }

  // Throws if the connection has broken.
  Coroutine Send(std::string_view bytes) {
    phase_ = Phase::kSending;
    if (reader_ == Reader::kNotStarted && session_.has_logged_in()) {
      reader_ = Reader::kRunning;
      asio::co_spawn(socket_.get_executor(), FillBacklog(), [this](const std::exception_ptr&) {
        reader_ = Reader::kEnded;
        arrived_.cancel();
      });
    }
    taken_.cancel();
    while (!bytes.empty()) {
      bytes.remove_prefix(co_await (tls_ ? tls_->async_write_some(asio::buffer(bytes), kAwait)
                                         : socket_.async_write_some(asio::buffer(bytes), kAwait)));
      has_moved_ = true;
    }
    phase_ = Phase::kWorking;
  }

  Coroutine FillBacklog() {
    ByteBuffer received;
    while (!closed_) {
      const bool is_wanted = phase_ == Phase::kSending || backlog_bytes_ < kCommitBytes;
      const auto bytes = static_cast<int64_t>(backlog_bytes_ + kReadBytes);
      backlog_is_full_ = is_wanted && (bytes > state_.memory.capacity_bytes() / 4 ||
                                       !backlog_memory_.TryResize(bytes));
      if (!is_wanted || backlog_is_full_) {
        co_await Pause(taken_, 10 * kRetryPause);
        continue;
      }
      const auto [error, size] = co_await ReadSome(received);
      if (error) break;
      if (backlog_.empty() || backlog_.back().size() + size > kBacklogChunkBytes)
        backlog_.emplace_back();
      backlog_.back().append(received.data(), size);
      backlog_bytes_ += size;
      has_moved_ = true;
      arrived_.cancel();
    }
  }

  bool TakeFromBacklog() {
    if (backlog_.empty()) return false;
    session_.input().Append(backlog_.front());
    backlog_bytes_ -= backlog_.front().size();
    backlog_.pop_front();
    backlog_memory_.TryResize(static_cast<int64_t>(backlog_bytes_));
    taken_.cancel();
    return true;
  }

  void TakeWhatHasCome() {
    ByteBuffer& input = session_.input();
    const size_t most = std::min<size_t>(kCommitBytes, state_.settings.max_message_bytes / 16);
    while (input.size() < most && session_.ReserveInput(kBacklogChunkBytes)) {
      if (reader_ != Reader::kNotStarted || tls_) {
        if (!TakeFromBacklog()) return;
        continue;
      }
      asio::error_code error;  // The next read meets it again.
      char* room = input.Room(kBacklogChunkBytes);
      input.EndAt(room + socket_.read_some(asio::buffer(room, kBacklogChunkBytes), error));
      if (error) return;
    }
  }

  // Most replies fit in the socket's buffer, which saves a turn of the loop.
  size_t TrySend(std::string_view bytes) {
    asio::error_code ignored;  // The asynchronous write meets it again.
    return tls_ || bytes.empty() ? 0 : socket_.write_some(asio::buffer(bytes), ignored);
  }

  asio::awaitable<Next, LoopExecutor> AdvanceOn(Executor& waiting) {
    const auto start = [this, &waiting](auto handler) {
      waiting.Submit([this, work = asio::make_work_guard(socket_.get_executor()),
                      resume = std::make_shared<decltype(handler)>(std::move(handler))] {
        const Next next = CatchExceptions([this]() -> Result<Next> {
                            return session_.Advance(Lookup::Wait::kYes);
                          }).ValueOr(Next::kClose);
        asio::post(work.get_executor(), [resume, next] { (*resume)(next); });
      });
    };
    return asio::async_initiate<decltype(kAwait), void(Next)>(start, kAwait);
  }

  ServerState& state_;
  const Traffic::ConnectionSlot slot_;
  const SteadyTime opened_ = SteadyNow();
  Socket socket_;
  std::optional<asio::ssl::stream<Socket&>> tls_;
  RedisSession session_;
  Phase phase_ = Phase::kWorking;
  bool closed_ = false;
  uint32_t turns_ = 0;
  bool has_moved_ = false;  // Since the last CloseIfLate().
  SteadyTime moved_at_ = opened_;

  Reader reader_ = Reader::kNotStarted;
  std::deque<std::string> backlog_;
  size_t backlog_bytes_ = 0;
  bool backlog_is_full_ = false;
  Reservation backlog_memory_{state_.memory};
  // Each coroutine sleeps on one, and the other cancels it to wake that up.
  Timer arrived_{socket_.get_executor()};
  Timer taken_{socket_.get_executor()};
};

// All but the context belongs to the thread.
struct EventLoop {
  explicit EventLoop(ServerState& state) : shared_reads(state) {}

  SharedReads shared_reads;
  asio::io_context context{1};
  Timer timer{context};
  std::list<RedisConnection> connections;
  bool stopping = false;
  std::jthread thread;
};

std::deque<EventLoop> MakeEventLoops(ServerState& state) {
  std::deque<EventLoop> loops;
  while (std::ssize(loops) < std::max(Executor::Default()->threads() / 2, 1))
    loops.emplace_back(state);
  return loops;
}

// Twice a second, and at once when the server stops.
Coroutine WatchConnections(EventLoop& loop) {
  std::optional<SteadyTime> deadline;
  while (!loop.stopping || !loop.connections.empty()) {
    loop.timer.expires_after(std::chrono::milliseconds(loop.stopping ? 10 : 500));
    co_await loop.timer.async_wait(kAwaitOutcome);
    if (loop.stopping && !deadline) deadline = SteadyNow() + kDrainTime;
    const SteadyTime now = SteadyNow();
    for (RedisConnection& connection : loop.connections) {
      if (loop.stopping) connection.CloseIfIdle();
      if (deadline && now > *deadline) connection.Close();
      connection.CloseIfLate(now);
    }
  }
}

class RedisServer final : public ProtocolServer {
 public:
  explicit RedisServer(ServerState& state)
      : state_(state),
        loops_(MakeEventLoops(state)),
        acceptor_(loops_.front().context),
        waiting_(Executor::Pool(static_cast<int>(state.settings.max_connections))) {}

  ~RedisServer() override {
    // By way of the accepting loop, so that no other is handed a connection after it has stopped.
    asio::post(loops_.front().context, [this] {
      asio::error_code ignored;
      std::ignore = acceptor_.close(ignored);
      for (EventLoop& loop : loops_) {
        asio::post(loop.context, [&loop] {
          loop.stopping = true;
          loop.timer.cancel();
        });
      }
    });
    for (EventLoop& loop : loops_) loop.thread = {};
  }

  int port() const override { return port_; }

  // Throws what asio does.
  void Start(const Address& address) {
    if (const auto& identity = state_.settings.tls) {
      tls_.emplace(asio::ssl::context::tls_server);
      TARN_CHECK(identity->Configure(tls_->native_handle()).ok());
    }
    const tcp::endpoint endpoint =
        *tcp::resolver(loops_.front().context)
             .resolve(address.host, std::to_string(address.port), tcp::resolver::numeric_service)
             .begin();
    acceptor_.open(endpoint.protocol());
    acceptor_.set_option(asio::socket_base::reuse_address(true));
    acceptor_.bind(endpoint);
    acceptor_.listen();
    port_ = acceptor_.local_endpoint().port();
    Spawn(loops_.front(), Accept(), [] {});
    for (EventLoop& loop : loops_) {
      Spawn(loop, WatchConnections(loop), [] {});
      loop.thread = std::jthread([&loop] { loop.context.run(); });
    }
  }

 private:
  static void Spawn(EventLoop& loop, Coroutine work, std::function<void()> ended) {
    asio::co_spawn(loop.context.get_executor(), std::move(work),
                   [ended = std::move(ended)](const std::exception_ptr&) { ended(); });
  }

  Coroutine Accept() {
    for (int64_t id = 1; acceptor_.is_open(); ++id) {
      EventLoop& loop = loops_[id % loops_.size()];
      auto socket = std::make_shared<Socket>(loop.context);
      const auto [error] = co_await acceptor_.async_accept(*socket, kAwaitOutcome);
      if (!acceptor_.is_open()) break;
      if (!error) {
        asio::post(loop.context,
                   [this, &loop, id, socket] { Adopt(loop, id, std::move(*socket)); });
        continue;
      }
      LogWarning(Format("cannot accept a Redis connection: {}", error.message()));
      Timer pause(acceptor_.get_executor(), std::chrono::milliseconds(100));
      co_await pause.async_wait(kAwaitOutcome);
    }
  }

  void Adopt(EventLoop& loop, int64_t id, Socket socket) {
    Traffic& traffic = state_.activity.traffic[Protocol::kRedis];
    const int64_t most = state_.settings.max_connections;
    const bool made_room =
        traffic.connections >= most &&
        std::ranges::any_of(loop.connections, &RedisConnection::CloseIfWithoutLogin);
    Traffic::ConnectionSlot slot = traffic.Admit(made_room ? 2 * most : most);
    if (!slot) {
      constexpr std::string_view kFull = "-ERR max number of clients reached\r\n";
      asio::error_code ignored;
      if (!tls_) socket.write_some(asio::buffer(kFull), ignored);
      return;
    }
    const auto connection =
        loop.connections.emplace(loop.connections.end(), state_, loop.shared_reads, id,
                                 std::move(socket), std::move(slot), tls_ ? &*tls_ : nullptr);
    Spawn(loop, connection->Run(*waiting_),
          [&loop, connection] { loop.connections.erase(connection); });
  }

  ServerState& state_;
  std::optional<asio::ssl::context> tls_;
  std::deque<EventLoop> loops_;
  asio::basic_socket_acceptor<tcp, LoopExecutor> acceptor_;
  const std::shared_ptr<Executor> waiting_;
  int port_ = 0;
};

}  // namespace

Result<std::unique_ptr<ProtocolServer>> StartRedisServer(ServerState& state,
                                                         const Address& address) {
  try {
    auto listener = std::make_unique<RedisServer>(state);
    listener->Start(address);
    return listener;
  } catch (const std::system_error& error) {
    return IoError("cannot listen: {}", error.code().message());
  }
}

}  // namespace tarn::server
