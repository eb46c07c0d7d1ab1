#include "server/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <memory>
#include <system_error>

#include "storage/path.h"
#include "util/text.h"

namespace tarn::server {
namespace {

constexpr std::array kDefaultPorts = {8815, 6380, 8080};
constexpr size_t kMaxTokenBytes = 4096;
constexpr size_t kMaxSecretFileBytes = 1 << 20;

using Flags = std::map<std::string, std::string, std::less<>>;

std::optional<std::string> TakeFlag(Flags& flags, const std::string& name) {
  auto node = flags.extract(name);
  return node.empty() ? std::nullopt : std::optional(std::move(node.mapped()));
}

Result<Address> ParseAddress(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = colon == std::string_view::npos ? "" : text.substr(0, colon);
  const std::optional<int64_t> port = ParseInt(text.substr(colon + 1));
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (!port || *port < 0 || *port > 65535 || (!bracketed && host.find(':') != host.npos)) {
    return Invalid("{} is not HOST:PORT, such as 127.0.0.1:6380 or [::1]:6380", Quote(text));
  }
  // One address for the name, so that every protocol listens on the same.
  if (host.empty() || host == "localhost") host = "127.0.0.1";
  return Address{std::string(host), static_cast<int>(*port)};
}

// Not through Storage: a secret may come from a pipe.
Result<std::string> ReadSecret(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxSecretFileBytes, '\0');
  if (file) file.read(text.data(), std::ssize(text));
  if (file.good()) return Invalid("{} is too large", Quote(path));
  if (!file.eof()) {
    return Invalid("cannot read {}: {}", Quote(path), std::generic_category().message(errno));
  }
  return text.substr(0, file.gcount());
}

Result<std::string> ReadToken(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const std::string text, ReadSecret(path));
  std::string_view token = absl::StripAsciiWhitespace(text);
  if (token.starts_with("\xEF\xBB\xBF")) token.remove_prefix(3);
  if (token.empty() || token.size() > kMaxTokenBytes ||
      !std::ranges::all_of(token, absl::ascii_isprint)) {
    return Invalid("{} must hold one line of 1 to {} ASCII characters", Quote(path),
                   kMaxTokenBytes);
  }
  return std::string(token);
}

Result<TlsIdentity> ReadTlsIdentity(const std::string& certificate_path,
                                    const std::string& key_path) {
  TlsIdentity tls;
  ARROW_ASSIGN_OR_RAISE(tls.certificates, At("--tls-cert", ReadSecret(certificate_path)));
  ARROW_ASSIGN_OR_RAISE(tls.key, At("--tls-key", ReadSecret(key_path)));
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> trial(SSL_CTX_new(TLS_server_method()),
                                                                SSL_CTX_free);
  ARROW_RETURN_NOT_OK(tls.Configure(trial.get()));
  return tls;
}

Status TakeAccess(Flags& flags, Settings& settings) {
  if (const auto path = TakeFlag(flags, "--token-file")) {
    ARROW_ASSIGN_OR_RAISE(settings.token, At("--token-file", ReadToken(*path)));
  }
  const auto certificate = TakeFlag(flags, "--tls-cert");
  const auto key = TakeFlag(flags, "--tls-key");
  if (certificate.has_value() != key.has_value()) {
    return Invalid("--tls-cert and --tls-key go together");
  }
  if (certificate) {
    ARROW_ASSIGN_OR_RAISE(settings.tls, ReadTlsIdentity(*certificate, *key));
  }
  return Status::OK();
}

Status TakeAddresses(Flags& flags, Settings& settings) {
  bool any = false;
  for (const Protocol protocol : kProtocols) {
    const std::string flag = Format("--{}", NameOf(protocol));
    const auto text = TakeFlag(flags, flag);
    if (!text) continue;
    ARROW_ASSIGN_OR_RAISE(Address address, At(flag, ParseAddress(*text)));
    if (settings.token.empty() && !IsLoopback(address.host)) {
      return Invalid("{} {} could be reached from other machines, so it needs --token-file", flag,
                     Quote(*text));
    }
    settings.addresses[protocol] = std::move(address);
    any = true;
  }
  if (any) return Status::OK();
  for (const Protocol protocol : kProtocols) {
    settings.addresses[protocol] = {"127.0.0.1", kDefaultPorts[static_cast<size_t>(protocol)]};
  }
  return Status::OK();
}

Status TakeLimits(Flags& flags, Settings& settings) {
  const auto take = [&](const std::string& flag, auto parse, int64_t least, int64_t most,
                        std::string_view range, int64_t& limit) {
    const auto text = TakeFlag(flags, flag);
    if (!text) return Status::OK();
    limit = parse(*text).value_or(-1);
    if (limit >= least && limit <= most) return Status::OK();
    return Invalid("{} takes {}, not {}", flag, range, Quote(*text));
  };
  ARROW_RETURN_NOT_OK(take("--max-message", ParseBytes, 1 << 16, 1 << 30, "64kb to 1gb",
                           settings.max_message_bytes));
  ARROW_RETURN_NOT_OK(take("--max-queued-writes", ParseBytes, 1, int64_t{1} << 40,
                           "a size such as 256mb", settings.max_queued_write_bytes));
  return take("--max-connections", ParseInt, 1, 100'000, "1 to 100000", settings.max_connections);
}

Status TakeMaintenance(Flags& flags, Settings& settings) {
  settings.read_only = TakeFlag(flags, "--read-only").has_value();
  const auto text = TakeFlag(flags, "--maintain-every");
  if (text == "off" || (!text && settings.read_only)) {
    settings.maintenance_interval.reset();
  } else if (text) {
    if (settings.read_only) return Invalid("--maintain-every does not go with --read-only");
    const auto interval = ParseDuration(*text);
    if (!interval || interval->count() <= 0 || *interval > std::chrono::years(1)) {
      return Invalid("--maintain-every takes a duration such as 30s, or off, not {}", Quote(*text));
    }
    settings.maintenance_interval = interval;
  }
  return Status::OK();
}

std::array<unsigned char, SHA256_DIGEST_LENGTH> DigestOf(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  TARN_CHECK(SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                    digest.data()) != nullptr);
  return digest;
}

}  // namespace

std::string_view NameOf(Protocol protocol) {
  static constexpr std::array<std::string_view, 3> kNames = {"flight", "redis", "http"};
  return kNames[static_cast<size_t>(protocol)];
}

std::string Address::Text() const {
  return host.find(':') == host.npos ? Format("{}:{}", host, port) : Format("[{}]:{}", host, port);
}

bool IsLoopback(const std::string& host) {
  in_addr four{};
  in6_addr six{};
  if (inet_pton(AF_INET, host.c_str(), &four) == 1) return ntohl(four.s_addr) >> 24 == 127;
  if (inet_pton(AF_INET6, host.c_str(), &six) == 1) return IN6_IS_ADDR_LOOPBACK(&six);
  return absl::EqualsIgnoreCase(host, "localhost");
}

Status TlsIdentity::Configure(SSL_CTX* context) const {
  const auto input = [](const std::string& pem) {
    return std::unique_ptr<BIO, decltype(&BIO_free)>(
        BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
  };
  const auto no_password = [](char*, int, int, void*) { return 0; };
  const auto chain = input(certificates);
  const auto next_certificate = [&] {
    return std::unique_ptr<X509, decltype(&X509_free)>(
        PEM_read_bio_X509(chain.get(), nullptr, no_password, nullptr), X509_free);
  };
  const auto own = next_certificate();
  if (!own || SSL_CTX_use_certificate(context, own.get()) != 1) {
    return Invalid("--tls-cert holds no usable PEM certificate");
  }
  while (const auto issuer = next_certificate()) SSL_CTX_add1_chain_cert(context, issuer.get());
  ERR_clear_error();  // The end of the chain counts as one.
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> secret(
      PEM_read_bio_PrivateKey(input(key).get(), nullptr, no_password, nullptr), EVP_PKEY_free);
  if (!secret) return Invalid("--tls-key holds no unencrypted PEM key");
  if (SSL_CTX_use_PrivateKey(context, secret.get()) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    return Invalid("--tls-key is not the key of --tls-cert");
  }
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  return Status::OK();
}

bool Settings::IsToken(std::string_view given) const {
  return CRYPTO_memcmp(DigestOf(given).data(), DigestOf(token).data(), SHA256_DIGEST_LENGTH) == 0;
}

bool Settings::Authorizes(std::string_view header) const {
  if (token.empty()) return true;
  const size_t space = header.find(' ');
  if (space == header.npos) return false;
  const std::string_view scheme = header.substr(0, space);
  const std::string_view secret = absl::StripAsciiWhitespace(header.substr(space));
  if (absl::EqualsIgnoreCase(scheme, "Bearer")) return IsToken(secret);
  std::string pair;
  if (!absl::EqualsIgnoreCase(scheme, "Basic") || !absl::Base64Unescape(secret, &pair)) {
    return false;
  }
  const size_t colon = pair.find(':');
  return colon != pair.npos && IsToken(std::string_view(pair).substr(colon + 1));
}

Result<Settings> ParseSettings(std::span<const std::string> words) {
  if (words.empty() || words[0] == "--help") {
    return Invalid("this program is started by `tarn serve`; see `tarn serve --help`");
  }
  Flags flags;
  for (const std::string& word : words.subspan(1)) {
    const size_t equals = word.find('=');
    flags[word.substr(0, equals)] = equals == word.npos ? "" : word.substr(equals + 1);
  }
  Settings settings;
  ARROW_ASSIGN_OR_RAISE(settings.warehouse, NormalizeLocation(words[0]));
  settings.quiet = TakeFlag(flags, "--quiet").has_value();
  ARROW_RETURN_NOT_OK(TakeAccess(flags, settings));
  ARROW_RETURN_NOT_OK(TakeAddresses(flags, settings));
  ARROW_RETURN_NOT_OK(TakeLimits(flags, settings));
  ARROW_RETURN_NOT_OK(TakeMaintenance(flags, settings));
  if (!flags.empty()) return Invalid("there is no flag {}", Quote(flags.begin()->first));
  return settings;
}

}  // namespace tarn::server
