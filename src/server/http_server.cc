// cpp-httplib around HttpRoutes, with a thread for each connection.
#define CPPHTTPLIB_OPENSSL_SUPPORT
#define CPPHTTPLIB_LISTEN_BACKLOG SOMAXCONN
#define CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND 200'000
#include <httplib.h>

#include <thread>

#include "server/http_routes.h"
#include "server/server.h"

namespace tarn::server {
namespace {

using Handled = httplib::Server::HandlerResponse;

constexpr time_t kSilenceSeconds = 10;  // Within a request or a reply.
constexpr time_t kIdleSeconds = 60;     // Between requests.

// Where the library does not see them: it would refuse snappy, and take a form apart.
constexpr std::array kHiddenHeaders = {"Content-Encoding", "Content-Type"};
constexpr std::string_view kHiddenPrefix = "Given ";  // No header that was sent has a space.

// A connection past the limit is closed at once.
class ConnectionThreads final : public httplib::TaskQueue {
 public:
  explicit ConnectionThreads(ServerState& state)
      : state_(state), pool_(Executor::Pool(static_cast<int>(state.settings.max_connections))) {}

  bool enqueue(std::function<void()> serve) override {
    std::shared_ptr slot =
        state_.activity.traffic[Protocol::kHttp].Admit(state_.settings.max_connections);
    if (slot) pool_->Submit([slot, serve = std::move(serve)] { serve(); });
    return slot != nullptr;
  }

  void shutdown() override { pool_.reset(); }

 private:
  ServerState& state_;
  std::shared_ptr<Executor> pool_;
};

std::unique_ptr<httplib::Server> MakeHttpServer(const std::optional<TlsIdentity>& tls) {
  if (!tls) return std::make_unique<httplib::Server>();
  return std::make_unique<httplib::SSLServer>([&](httplib::tls::ctx_t context) {
    return tls->Configure(static_cast<SSL_CTX*>(context)).ok();
  });
}

class HttpServer final : public ProtocolServer {
 public:
  explicit HttpServer(ServerState& state)
      : state_(state), routes_(state), server_(MakeHttpServer(state.settings.tls)) {
    server_->new_task_queue = [&state] { return new ConnectionThreads(state); };
    // The library's own choice, SO_REUSEPORT, would let a second server take the same port.
    server_->set_socket_options([](socket_t socket) {
      const int yes = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
    });
    server_->set_tcp_nodelay(true)
        .set_payload_max_length(state.settings.max_message_bytes)
        .set_read_timeout(kSilenceSeconds)
        .set_write_timeout(kSilenceSeconds)
        .set_keep_alive_timeout(kIdleSeconds)
        .set_keep_alive_max_count(std::numeric_limits<int32_t>::max())
        .set_default_headers({
            {"Cache-Control", "no-store"},
            {"X-Content-Type-Options", "nosniff"},
            {"Content-Security-Policy",
             "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
             "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"},
        });
    server_->set_pre_routing_handler(
        [this](const httplib::Request& request, httplib::Response& response) {
          if (request.method == "POST") {
            HideHeaders(const_cast<httplib::Request&>(request));
            return Handled::Unhandled;
          }
          Answer(request, response, nullptr);
          return Handled::Handled;
        });
    server_->Post("[^]*", [this](const httplib::Request& request, httplib::Response& response,
                                 const httplib::ContentReader& reader) {
      Answer(request, response, &reader);
    });
    // The library asks the client to close after any error, even a key that has no row.
    server_->set_post_routing_handler([](const httplib::Request& request,
                                         httplib::Response& response) {
      const bool whole = request.method == "GET" ? response.status == 404 : request.body_consumed_;
      if (whole && !request.has_header("Connection")) response.headers.erase("Connection");
    });
  }

  ~HttpServer() override { server_->stop(); }

  int port() const override { return port_; }

  Status Start(const Address& address) {
    port_ = address.port == 0 ? server_->bind_to_any_port(address.host) : address.port;
    if (port_ < 0 || (address.port != 0 && !server_->bind_to_port(address.host, port_))) {
      return CannotListen();
    }
    listener_ = std::jthread([this] { server_->listen_after_bind(); });
    server_->wait_until_ready();
    return Status::OK();
  }

 private:
  static void HideHeaders(httplib::Request& request) {
    for (const char* name : kHiddenHeaders) {
      std::string value = request.get_header_value(name);
      request.headers.erase(name);
      request.headers.emplace(std::string(kHiddenPrefix) + name, std::move(value));
    }
  }

  Result<std::string> ReadBody(const httplib::Request& request, const httplib::Response& response,
                               const httplib::ContentReader& reader) const {
    const size_t length = request.get_header_value_u64("Content-Length");
    std::string body;
    if (std::cmp_less_equal(length, state_.settings.max_message_bytes)) {
      body.reserve(length);
      const auto append = [&](const char* bytes, size_t size) {
        body.append(bytes, size);
        return true;
      };
      if (reader(append)) return body;
      if (response.status != 413) return Invalid("the body is cut short");
    }
    return Unsupported("the body is larger than --max-message allows");
  }

  void Answer(const httplib::Request& request, httplib::Response& response,
              const httplib::ContentReader* reader) {
    const std::string_view target = request.target;
    const size_t mark = std::min(target.find('?'), target.size());
    HttpReply reply = routes_.Answer({
        .method = request.method,
        .path = target.substr(0, mark),
        .query = target.substr(std::min(mark + 1, target.size())),
        .header =
            [&](const char* name) {
              return request.get_header_value(
                  request.has_header(name) ? name : std::string(kHiddenPrefix) + name);
            },
        .body = [&] { return ReadBody(request, response, *reader); },
    });
    response.status = reply.status;
    for (const auto& [name, value] : reply.headers) response.set_header(name, value);
    if (reply.status != 204) response.set_content(std::move(reply.body), std::string(reply.type));
  }

  ServerState& state_;
  HttpRoutes routes_;
  const std::unique_ptr<httplib::Server> server_;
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
