#include "server/settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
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

bool IsFitForToken(std::string_view token) {
  return !token.empty() && token.size() <= kMaxTokenBytes &&
         std::ranges::all_of(token, absl::ascii_isprint);
}

Result<TokenDigest> ReadToken(const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const std::string text, ReadSecret(path));
  std::string_view token = absl::StripAsciiWhitespace(text);
  if (token.starts_with("\xEF\xBB\xBF")) token.remove_prefix(3);
  if (!IsFitForToken(token)) {
    return Invalid("{} must hold one line of 1 to {} ASCII characters", Quote(path),
                   kMaxTokenBytes);
  }
  return DigestOf(token);
}

Result<TokenDigest> TokenOf(const Flags& secrets) {
  if (secrets.size() != 1) return Invalid("give one of token, token-sha256 and token-file");
  const auto& [kind, text] = *secrets.begin();
  if (kind == "token-file") return ReadToken(text);
  if (kind == "token") {
    if (IsFitForToken(text) && absl::StripAsciiWhitespace(text) == text) return DigestOf(text);
    return Invalid("a token has 1 to {} ASCII characters, and no space at either end",
                   kMaxTokenBytes);
  }
  TokenDigest digest{};
  std::string bytes;
  if (!absl::HexStringToBytes(text, &bytes) || bytes.size() != digest.size()) {
    return Invalid("token-sha256 takes 64 hexadecimal digits");
  }
  std::ranges::copy(bytes, digest.begin());
  if (digest == DigestOf("")) return Invalid("token-sha256 is that of an empty token");
  return digest;
}

// Adds the file's users to the settings, and its flags to those that lack them.
Status TakeConfigFile(Flags& flags, Settings& settings) {
  ARROW_ASSIGN_OR_RAISE(const std::string text, ReadSecret(settings.config_path));
  ARROW_ASSIGN_OR_RAISE(ConfigFile config, ConfigFile::Parse(text, settings.config_path));
  flags.merge(config.flags);
  for (const ConfigFile::UserSection& section : config.users) {
    User& user = settings.users.emplace_back(User{.name = section.name});
    if (user.name.empty()) return Invalid("a user's name is empty");
    ARROW_ASSIGN_OR_RAISE(user.token, At("the user " + Quote(user.name), TokenOf(section.secrets)));
    for (const std::string& pattern : section.read) user.read.Add(pattern);
    for (const std::string& pattern : section.write) user.write.Add(pattern);
  }
  return Status::OK();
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
    User& holder = settings.users.emplace_back(User::WithAllGrants("--token-file"));
    ARROW_ASSIGN_OR_RAISE(holder.token, At("--token-file", ReadToken(*path)));
  }
  std::map<TokenDigest, std::string> holders;
  for (const User& user : settings.users) {
    if (holders.emplace(user.token, user.name).second) continue;
    return Invalid("{} and {} have the same token", Quote(holders[user.token]), Quote(user.name));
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

Status TakeAddresses(Flags& flags, bool is_open, Settings& settings) {
  bool any = false;
  for (const Protocol protocol : kProtocols) {
    const std::string flag = Format("--{}", NameOf(protocol));
    const auto text = TakeFlag(flags, flag);
    if (!text) continue;
    ARROW_ASSIGN_OR_RAISE(Address address, At(flag, ParseAddress(*text)));
    if (is_open && !IsLoopback(address.host)) {
      return Invalid(
          "{} {} could be reached from other machines, so it needs --token-file, or users in "
          "--config",
          flag, Quote(*text));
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
  // A request takes several times the size of its message. Each default gives way to the other.
  constexpr int64_t kMemoryPerMessage = 16;
  const bool has_memory = flags.contains("--max-request-memory");
  int64_t& memory = settings.max_request_bytes;
  int64_t& message = settings.max_message_bytes;
  ARROW_RETURN_NOT_OK(
      take("--max-request-memory", ParseBytes, 1 << 24, int64_t{1} << 40, "16mb or more", memory));
  message = std::min(message, memory / kMemoryPerMessage);
  ARROW_RETURN_NOT_OK(take("--max-message", ParseBytes, 1 << 16, 1 << 30, "64kb to 1gb", message));
  if (has_memory && memory < kMemoryPerMessage * message) {
    return Invalid("--max-request-memory must be at least {} times --max-message",
                   kMemoryPerMessage);
  }
  memory = std::max(memory, kMemoryPerMessage * message);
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

Status TakeDuration(Flags& flags, const std::string& flag, std::chrono::milliseconds& duration) {
  const auto text = TakeFlag(flags, flag);
  if (!text) return Status::OK();
  duration = ParseDuration(*text).value_or(std::chrono::milliseconds(0));
  if (duration.count() > 0 && duration <= std::chrono::years(1)) return Status::OK();
  return Invalid("{} takes a duration such as 30s, not {}", flag, Quote(*text));
}

Status TakeLogging(Flags& flags, Settings& settings) {
  settings.quiet = TakeFlag(flags, "--quiet").has_value();
  const std::string format = TakeFlag(flags, "--log-format").value_or("text");
  settings.logs_json = format == "json";
  if (!settings.logs_json && format != "text") {
    return Invalid("--log-format takes text or json, not {}", Quote(format));
  }
  return TakeDuration(flags, "--slow-request", settings.slow_request);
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

Result<Settings> ParseSettings(std::span<const std::string> words, bool stays_closed) {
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
  if (const auto path = TakeFlag(flags, "--config")) {
    settings.config_path = *path;
    ARROW_RETURN_NOT_OK(At("--config " + Quote(*path), TakeConfigFile(flags, settings)));
  }
  settings.given = flags;
  settings.warm = SplitList(TakeFlag(flags, "--warm").value_or(""));
  ARROW_RETURN_NOT_OK(TakeDuration(flags, "--close-idle", settings.close_idle));
  ARROW_RETURN_NOT_OK(TakeLogging(flags, settings));
  ARROW_RETURN_NOT_OK(TakeAccess(flags, settings));
  ARROW_RETURN_NOT_OK(TakeAddresses(flags, settings.users.empty() && !stays_closed, settings));
  ARROW_RETURN_NOT_OK(TakeLimits(flags, settings));
  ARROW_RETURN_NOT_OK(TakeMaintenance(flags, settings));
  if (!flags.empty()) return Invalid("there is no flag {}", Quote(flags.begin()->first));
  return settings;
}

}  // namespace tarn::server
