// What `tarn serve` was asked for.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/access.h"
#include "server/config_file.h"
#include "util/status.h"

struct ssl_ctx_st;  // NOLINT(readability-identifier-naming): OpenSSL's SSL_CTX.

namespace tarn::server {

/// A protocol on a port of its own.
enum class Protocol : uint8_t { kFlight, kRedis, kHttp };
inline constexpr std::array kProtocols = {Protocol::kFlight, Protocol::kRedis, Protocol::kHttp};

/// "flight", "redis" or "http".
std::string_view NameOf(Protocol protocol);

template <typename T>
class ByProtocol {
 public:
  T& operator[](Protocol protocol) { return values_[static_cast<size_t>(protocol)]; }
  const T& operator[](Protocol protocol) const { return values_[static_cast<size_t>(protocol)]; }

 private:
  std::array<T, kProtocols.size()> values_{};
};

struct Address {
  std::string host;  ///< An IPv6 address has no brackets here.
  int port = 0;      ///< 0 for any that is free.

  std::string Text() const;
};

/// Whether `host` is `localhost` or a loopback address. No name is resolved.
bool IsLoopback(const std::string& host);

/// The contents of two PEM files that are known to belong together.
struct TlsIdentity {
  std::string certificates;
  std::string key;

  /// Makes a server's context use them, and TLS 1.2 or later.
  Status Configure(ssl_ctx_st* context) const;

  bool operator==(const TlsIdentity& other) const = default;
};

struct Settings {
  std::string warehouse;  ///< A normal path.
  ByProtocol<std::optional<Address>> addresses;
  std::vector<User> users;  ///< Those at the start. Ask a Caller.
  std::string config_path;  ///< Empty for none.
  std::optional<TlsIdentity> tls;
  bool read_only = false;
  bool quiet = false;
  std::optional<std::chrono::milliseconds> maintenance_interval = std::chrono::seconds(30);
  std::vector<std::string> warm;
  std::chrono::milliseconds close_idle = std::chrono::minutes(5);
  bool logs_json = false;
  std::chrono::milliseconds slow_request = std::chrono::seconds(1);

  int64_t max_message_bytes = int64_t{64} << 20;  ///< Both before and after decompression.
  int64_t max_queued_write_bytes = int64_t{256} << 20;
  int64_t max_connections = 1024;                ///< For each protocol.
  int64_t max_request_bytes = int64_t{1} << 30;  ///< Of all requests together.

  Flags given;  ///< On the command line or in the file, to tell what has changed.
};

/// Reads the warehouse and then flags, each as one word: `--name=value` or `--name`. They go before
/// those in the file that `--config` names. With `stays_closed`, having no users opens no address.
Result<Settings> ParseSettings(std::span<const std::string> words, bool stays_closed = false);

}  // namespace tarn::server
