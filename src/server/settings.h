// What `tarn serve` was asked for.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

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
};

struct Settings {
  std::string warehouse;  ///< A normal path.
  ByProtocol<std::optional<Address>> addresses;
  std::string token;  ///< Empty for none.
  std::optional<TlsIdentity> tls;
  bool read_only = false;
  bool quiet = false;
  std::optional<std::chrono::milliseconds> maintenance_interval = std::chrono::seconds(30);

  int64_t max_message_bytes = int64_t{64} << 20;  ///< Both before and after decompression.
  int64_t max_queued_write_bytes = int64_t{256} << 20;
  int64_t max_connections = 1024;  ///< For each protocol.

  /// Takes a time that does not depend on where `given` differs from the token.
  bool IsToken(std::string_view given) const;

  /// Whether the value of an Authorization header is accepted: the token as `Bearer`, or as
  /// the password of `Basic`. Anything does if there is no token.
  bool Authorizes(std::string_view header) const;
};

/// Reads the warehouse and then flags, each as one word: `--name=value` or `--name`.
Result<Settings> ParseSettings(std::span<const std::string> words);

}  // namespace tarn::server
