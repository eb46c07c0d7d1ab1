// cpp-httplib around HttpRoutes, with a thread for each connection.
#define CPPHTTPLIB_OPENSSL_SUPPORT
#define CPPHTTPLIB_LISTEN_BACKLOG SOMAXCONN
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 200'000
#include <absl/cleanup/cleanup.h>
#include <httplib.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <thread>

#include "server/http_connections.h"
#include "server/http_routes.h"
#include "server/server.h"

namespace tarn::server {
namespace {

constexpr time_t kSilenceSeconds = 60;  // Between requests, and of a follower that takes nothing.

// Where the library does not see them: it would refuse snappy, and take a form apart.
constexpr std::array kHiddenHeaders = {"Content-Encoding", "Content-Type"};
constexpr std::string_view kHiddenPrefix = "Given ";  // No header that was sent has a space.

// A connection past the limit takes the place of one that has not logged in, or is closed at once.
class ConnectionThreads final : public httplib::TaskQueue {
 public:
  ConnectionThreads(ServerState& state, HttpConnections& connections)
      : state_(state),
        connections_(connections),
        pool_(Executor::Pool(static_cast<int>(state.settings.max_connections))) {}

  bool enqueue(std::function<void()> serve) override {
    Traffic& traffic = state_.activity.traffic[Protocol::kHttp];
    const int64_t most = state_.settings.max_connections;
    const bool made_room = traffic.connections >= most && connections_.EndOneWithoutLogin();
    std::shared_ptr slot = traffic.Admit(made_room ? 2 * most : most);
    if (slot) pool_->Submit([slot, serve = std::move(serve)] { serve(); });
    return slot != nullptr;
  }

  void shutdown() override { pool_.reset(); }

 private:
  ServerState& state_;
  HttpConnections& connections_;
  std::shared_ptr<Executor> pool_;
};

// One request, from its first byte until its reply has been sent.
struct HttpExchange {
  HttpConnections::Watched& connection;
  const socket_t socket;
  Caller caller;
  Reservation memory;
  bool closes = false;

  // Also where bytes are unread, as TLS's notice of the end is.
  bool ClientHasLeft() const {
    pollfd watched{.fd = socket, .events = POLLRDHUP};
    return poll(&watched, 1, 0) > 0;
  }

  bool AwaitReceipt() const {
    const SteadyTime deadline = SteadyNow() + std::chrono::seconds(kSilenceSeconds);
    for (int unsent = 0; !ClientHasLeft() && SteadyNow() < deadline;) {
      if (ioctl(socket, SIOCOUTQ, &unsent) == 0 && unsent == 0) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return false;
  }
};

// The library's handlers are told nothing of their connection, but run on its thread.
thread_local HttpExchange* current_exchange = nullptr;

class HttpServer final : public ProtocolServer, private httplib::Server {
 public:
  explicit HttpServer(ServerState& state) : state_(state), routes_(state), connections_(state) {
    if (state.settings.tls) {
      tls_.reset(SSL_CTX_new(TLS_server_method()));
      TARN_CHECK(state.settings.tls->Configure(tls_.get()).ok());
    }
    new_task_queue = [this] { return new ConnectionThreads(state_, connections_); };
    // The library's own choice, SO_REUSEPORT, would let a second server take the same port.
    set_socket_options([](socket_t socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    });
    set_tcp_nodelay(true)
        .set_payload_max_length(state.settings.max_message_bytes)
        .set_read_timeout(kSilenceSeconds)
        .set_write_timeout(kSilenceSeconds)
        .set_keep_alive_timeout(kSilenceSeconds)
        .set_keep_alive_max_count(std::numeric_limits<int32_t>::max())
        .set_default_headers({
            {"Cache-Control", "no-store"},
            {"X-Content-Type-Options", "nosniff"},
            {"Content-Security-Policy",
             "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
             "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
        });
    set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (request.method == "POST") return HandlerResponse::Unhandled;
      Answer(request, response, nullptr);
      return HandlerResponse::Handled;
    });
    Post("[^]*",
         [this](const httplib::Request& request, httplib::Response& response,
                const httplib::ContentReader& reader) { Answer(request, response, &reader); });
    // The library asks the client to close after any error, even a key that has no row.
    set_post_routing_handler([](const httplib::Request& request, httplib::Response& response) {
      if (!request.body_consumed_ && response.status >= 400) {
        current_exchange->closes = true;
      } else if (request.get_header_value("Connection") != "close") {
        response.headers.erase("Connection");
      }
    });
  }

  ~HttpServer() override {
    stop();
    listener_ = {};
  }

  int port() const override { return port_; }

  Status Start(const Address& address) {
    port_ = address.port == 0 ? bind_to_any_port(address.host) : address.port;
    if (port_ < 0 || (address.port != 0 && !bind_to_port(address.host, port_))) {
      return CannotListen();
    }
    listener_ = std::jthread([this] { listen_after_bind(); });
    wait_until_ready();
    return Status::OK();
  }

 private:
  // In place of the library's own, which has no deadline for a header, and loses a request that
  // arrives with the one before it.
  bool process_and_close_socket(socket_t socket) override {
    const absl::Cleanup close = [socket] {
      httplib::detail::shutdown_socket(socket);
      httplib::detail::close_socket(socket);
    };
    HttpConnections::Watched connection(connections_, socket);
    if (!tls_) {
      httplib::detail::SocketStream stream(socket, kSilenceSeconds, 0, kSilenceSeconds, 0);
      ServeRequests(stream, connection);
      return true;
    }
    const std::unique_ptr<void, decltype(&httplib::tls::free_session)> session(
        httplib::tls::create_session(tls_.get(), socket), httplib::tls::free_session);
    if (!session ||
        !httplib::tls::accept_nonblocking(session.get(), socket, kSilenceSeconds, 0, nullptr)) {
      return false;
    }
    httplib::detail::SSLSocketStream stream(socket, session.get(), kSilenceSeconds, 0,
                                            kSilenceSeconds, 0);
    ServeRequests(stream, connection);
    connection.AllowForHeader();
    SSL_shutdown(static_cast<SSL*>(session.get()));
    return true;
  }

  void ServeRequests(httplib::Stream& stream, HttpConnections::Watched& connection) {
    Address peer;
    stream.get_remote_ip_and_port(peer.host, peer.port);
    for (bool closed = false; !closed; connection.AllowAnyTime()) {
      if (!stream.is_readable() &&
          !httplib::detail::keep_alive(svr_sock_, stream.socket(), kSilenceSeconds)) {
        return;
      }
      connection.AllowForHeader();
      HttpExchange exchange{connection, stream.socket(),
                            Caller(state_.users, NameOf(Protocol::kHttp), peer.Text()),
                            Reservation(state_.memory)};
      current_exchange = &exchange;
      const bool answered = process_request(stream, peer.host, peer.port, "", 0,
                                            /*close_connection=*/false, closed, PrepareRequest);
      current_exchange = nullptr;
      closed |= !answered || exchange.closes || state_.draining;
    }
  }

  static void PrepareRequest(httplib::Request& request) {
    for (const char* name : kHiddenHeaders) {
      std::string value = request.get_header_value(name);
      request.headers.erase(name);
      request.headers.emplace(std::string(kHiddenPrefix) + name, std::move(value));
    }
    request.ranges.clear();
    // Else the library takes whatever follows a DELETE for its body.
    request.body_consumed_ = !request.has_header("Transfer-Encoding") &&
                             request.get_header_value_u64("Content-Length") == 0;
  }

  // Memory is reserved as the bytes come, so announcing a large body takes none.
  Result<std::string> ReadBody(const httplib::Request& request, const httplib::Response& response,
                               const httplib::ContentReader& reader) const {
    HttpExchange& exchange = *current_exchange;
    const size_t length = request.get_header_value_u64("Content-Length");
    const Status too_large = Unsupported("the body is larger than --max-message allows");
    if (std::cmp_greater(length, state_.settings.max_message_bytes)) return too_large;
    std::string body;
    body.reserve(length);
    const SteadyTime started = SteadyNow();
    const int64_t held = exchange.memory.bytes();
    Status room;
    exchange.connection.AllowForTransfer(0);
    const auto append = [&](const char* bytes, size_t size) {
      room = exchange.memory.Resize(held + static_cast<int64_t>(body.size() + size));
      if (room.ok()) body.append(bytes, size);
      exchange.connection.AllowForTransfer(body.size(), started);
      return room.ok();
    };
    const bool is_whole = reader(append);
    exchange.connection.AllowAnyTime();
    ARROW_RETURN_NOT_OK(room);
    if (is_whole) return body;
    return response.status == 413 ? too_large : Invalid("the body is cut short");
  }

  void Answer(const httplib::Request& request, httplib::Response& response,
              const httplib::ContentReader* reader) {
    HttpExchange& exchange = *current_exchange;
    exchange.connection.AllowAnyTime();
    if (exchange.caller.LogInWithHeader(request.get_header_value("Authorization")).ok()) {
      exchange.connection.NoteLogin();
    }
    const std::string_view target = request.target;
    const size_t mark = std::min(target.find('?'), target.size());
    const std::string_view path = target.substr(0, mark);
    HttpReply reply = routes_.Answer({
        .method = request.method,
        .path = path,
        .query = target.substr(std::min(mark + 1, target.size())),
        .header =
            [&](const char* name) {
              return request.get_header_value(
                  request.has_header(name) ? name : std::string(kHiddenPrefix) + name);
            },
        .body = [&] { return ReadBody(request, response, *reader); },
        .has_left = [&] { return exchange.ClientHasLeft(); },
        .caller = exchange.caller,
        .memory = exchange.memory,
    });
    response.status = reply.status;
    for (const auto& [name, value] : reply.headers) response.set_header(name, value);
    if (reply.stream)
      return SetStream(Format("{} {}", request.method, path), std::move(reply), response);
    exchange.memory.TryResize(2 * std::ssize(reply.body));  // The library copies it.
    exchange.connection.AllowForTransfer(reply.body.size());
    if (reply.status != 204) response.set_content(std::move(reply.body), std::string(reply.type));
  }

  void SetStream(std::string request, HttpReply reply, httplib::Response& response) {
    const auto send = [this, request = std::move(request), stream = std::move(reply.stream)](
                          size_t /*offset*/, httplib::DataSink& sink) {
      const HttpExchange& exchange = *current_exchange;
      const Status status = stream({
          .write = [&](std::string_view text) { return sink.write(text.data(), text.size()); },
          .await_receipt = [&] { return exchange.AwaitReceipt(); },
          .is_open = [&] { return !exchange.ClientHasLeft(); },
      });
      if (status.ok()) sink.done();
      if (!Is(status, ErrorKind::kCancelled))
        state_.log.AddRequest(exchange.caller, request, std::nullopt, status);
      return status.ok();
    };
    response.set_chunked_content_provider(std::string(reply.type), send);
  }

  ServerState& state_;
  HttpRoutes routes_;
  HttpConnections connections_;
  std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> tls_{nullptr, SSL_CTX_free};
  int port_ = 0;
  std::jthread listener_;  // It ends once every connection has.
};

}  // namespace

Result<std::unique_ptr<ProtocolServer>> StartHttpServer(ServerState& state,
                                                        const Address& address) {
  auto listener = std::make_unique<HttpServer>(state);
  ARROW_RETURN_NOT_OK(listener->Start(address));
  return std::unique_ptr<ProtocolServer>(std::move(listener));
}

}  // namespace tarn::server
