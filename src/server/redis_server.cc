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
constexpr size_t kSendBytes = 64 << 10;  // Replies are gathered up to this.
constexpr std::chrono::seconds kLoginTime(10);

class RedisConnection {
 public:
  RedisConnection(ServerState& state, int64_t id, Socket socket, Traffic::ConnectionSlot slot,
                  asio::ssl::context* tls)
      : state_(state), slot_(std::move(slot)), socket_(std::move(socket)), session_(state, id) {
    if (tls != nullptr) tls_.emplace(socket_, *tls);
  }

  // Ends with the connection, by an exception if that broke.
  Coroutine Run(Executor& waiting) {
    socket_.set_option(tcp::no_delay(true));
    socket_.set_option(asio::socket_base::keep_alive(true));
    socket_.non_blocking(true);
    if (tls_) co_await tls_->async_handshake(asio::ssl::stream_base::server, kAwait);
    ByteBuffer& input = session_.input();
    ByteBuffer& output = session_.output();
    for (Next next = Next::kRead; next != Next::kClose;) {
      if (next == Next::kRead) {
        if (state_.draining && socket_.available() == 0) break;
        char* room = input.Room(kReadBytes);
        const auto buffer = asio::buffer(room, input.room());
        reading_ = true;
        const auto [error, size] = co_await (tls_ ? tls_->async_read_some(buffer, kAwaitOutcome)
                                                  : socket_.async_read_some(buffer, kAwaitOutcome));
        reading_ = false;
        if (error) break;
        input.EndAt(room + size);
      }
      if (next == Next::kWait) {
        next = co_await AdvanceOn(waiting);
      } else {
        next = session_.Advance(Lookup::Wait::kNo);
      }
      if (next == Next::kAdvance && output.size() < kSendBytes) continue;
      // Nothing more is read until the client takes its replies.
      const std::string_view rest = output.view().substr(TrySend(output.view()));
      if (!rest.empty()) {
        co_await (tls_ ? asio::async_write(*tls_, asio::buffer(rest), kAwait)
                       : asio::async_write(socket_, asio::buffer(rest), kAwait));
      } else if (next == Next::kAdvance) {
        co_await asio::post(socket_.get_executor(), kAwait);
      }
      output.DropFront(output.size());
    }
  }

  // Makes Run() end, if all that it does is wait for the next command.
  void CloseIfIdle() {
    asio::error_code error;
    if (reading_ && socket_.available(error) == 0) Close();
  }

  void Close() {
    asio::error_code ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_both, ignored);
  }

  // So that those without the token cannot hold all the places.
  bool MissedLogin() const {
    return !session_.authenticated() && SteadyNow() - opened_ > kLoginTime;
  }

 private:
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
  bool reading_ = false;
};

// All but the context belongs to the thread.
struct EventLoop {
  asio::io_context context{1};
  Timer timer{context};
  std::list<RedisConnection> connections;
  bool stopping = false;
  std::jthread thread;
};

// Twice a second, and at once when the server stops.
Coroutine WatchConnections(EventLoop& loop) {
  std::optional<SteadyTime> deadline;
  while (!loop.stopping || !loop.connections.empty()) {
    loop.timer.expires_after(std::chrono::milliseconds(loop.stopping ? 10 : 500));
    co_await loop.timer.async_wait(kAwaitOutcome);
    if (loop.stopping && !deadline) deadline = SteadyNow() + kDrainTime;
    for (RedisConnection& connection : loop.connections) {
      if (loop.stopping) connection.CloseIfIdle();
      if (connection.MissedLogin() || (deadline && SteadyNow() > *deadline)) connection.Close();
    }
  }
}

class RedisServer final : public ProtocolServer {
 public:
  explicit RedisServer(ServerState& state)
      : state_(state),
        loops_(std::max(Executor::Default()->threads() / 2, 1)),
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
    Traffic::ConnectionSlot slot =
        state_.activity.traffic[Protocol::kRedis].Admit(state_.settings.max_connections);
    if (!slot) {
      constexpr std::string_view kFull = "-ERR max number of clients reached\r\n";
      asio::error_code ignored;
      if (!tls_) socket.write_some(asio::buffer(kFull), ignored);
      return;
    }
    const auto connection =
        loop.connections.emplace(loop.connections.end(), state_, id, std::move(socket),
                                 std::move(slot), tls_ ? &*tls_ : nullptr);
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
