#include "catalog/rest_storage.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include "storage/router.h"
#include "storage/s3_storage.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn {
namespace {

// Engines spell one setting as s3.access-key, fs.s3a.access.key or fs.s3.accessKeyId. `names` are
// without the prefix, in lower case and without punctuation.
std::string S3Setting(const OptionMap& settings, std::initializer_list<std::string_view> names) {
  for (const auto& [key, value] : settings) {
    std::string_view rest = absl::StripPrefix(key, "fs.");
    if (!absl::ConsumePrefix(&rest, "s3.") && !absl::ConsumePrefix(&rest, "s3a.")) continue;
    const std::string name =
        absl::AsciiStrToLower(absl::StrReplaceAll(rest, {{".", ""}, {"-", ""}}));
    if (std::ranges::count(names, name) > 0) return value;
  }
  return "";
}

struct StorageToken {
  OptionMap settings;
  S3Credentials credentials;
  int64_t renew_at_ms = 0;
};

Result<StorageToken> FetchStorageToken(const RestTable& table, Clock& clock) {
  constexpr int64_t kShortestUseMs = 1000;
  const RestReply reply = table.client->Get(table.path + "/token");
  ARROW_RETURN_NOT_OK(reply.status);
  StorageToken token;
  int64_t expires_ms = 0;
  JsonFields fields(reply.body);
  fields.Required("token", token.settings);
  fields.Required("expiresAtMillis", expires_ms);
  ARROW_RETURN_NOT_OK(At("the storage token of " + table.client->uri(), fields.status()));
  token.credentials = {
      S3Setting(token.settings, {"accesskey", "accesskeyid"}),
      S3Setting(token.settings, {"secretkey", "secretaccesskey", "accesskeysecret"}),
      S3Setting(token.settings, {"sessiontoken", "securitytoken"})};
  if (token.credentials.access_key.empty() || token.credentials.secret_key.empty()) {
    return Unsupported("the storage token of {} has no s3.access-key and s3.secret-key",
                       table.client->uri());
  }
  const int64_t now_ms = clock.NowMs();
  token.renew_at_ms =
      now_ms + std::max(kShortestUseMs, (std::max(expires_ms, now_ms) - now_ms) / 2);
  return token;
}

// Thread-safe.
class RenewedToken {
 public:
  RenewedToken(RestTable table, std::shared_ptr<Clock> clock, StorageToken first)
      : table_(std::move(table)), clock_(std::move(clock)), first_(std::move(first)) {}

  S3Credentials Current() const {
    constexpr int64_t kRetryMs = 5000;
    State& state = *state_;
    const MutexLock lock(state.mutex);
    if (!state.token) state.token = first_;
    if (clock_->NowMs() >= state.token->renew_at_ms) {
      const Status fetched = FetchStorageToken(table_, *clock_).Value(&*state.token);
      if (!fetched.ok()) {
        LogWarning(Format("cannot renew a storage token: {}", fetched.message()));
        state.token->renew_at_ms = clock_->NowMs() + kRetryMs;
      }
    }
    return state.token->credentials;
  }

 private:
  struct State {
    Mutex mutex;
    std::optional<StorageToken> token TARN_GUARDED_BY(mutex);
  };

  const RestTable table_;
  const std::shared_ptr<Clock> clock_;
  const StorageToken first_;  // What a forked child starts from.
  ProcessLocal<State> state_;
};

}  // namespace

Result<std::shared_ptr<Storage>> StorageWithToken(const RestTable& table, const OptionMap& settings,
                                                  const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const StorageToken token, FetchStorageToken(table, *runtime.clock));
  const auto setting = [&](std::initializer_list<std::string_view> names) {
    const std::string own = S3Setting(token.settings, names);
    return own.empty() ? S3Setting(settings, names) : own;
  };
  S3Options options = S3Options::FromEnvironment();
  options.endpoint = setting({"endpoint"});
  if (!options.endpoint.empty() && !absl::StrContains(options.endpoint, "://")) {
    options.endpoint.insert(0, "https://");
  }
  options.region = setting({"region", "endpointregion"});
  options.current_credentials = [renewed = std::make_shared<RenewedToken>(
                                     table, runtime.clock, token)] { return renewed->Current(); };
  return RouteByScheme(runtime.storage, MakeS3Storage(std::move(options)));
}

}  // namespace tarn
