#include "catalog/rest_storage.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include "storage/router.h"
#include "storage/s3_storage.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn {
namespace {

// The settings for one kind of store. Engines spell one as s3.access-key, fs.s3a.access.key or
// fs.oss.accessKeyId, so each is known by its name without prefix, case or punctuation.
class StoreSettings {
 public:
  StoreSettings(const OptionMap& all, bool for_oss) {
    for (const auto& [key, value] : all) {
      const std::pair<std::string_view, std::string_view> parts =
          absl::StrSplit(absl::StripPrefix(key, "fs."), absl::MaxSplits('.', 1));
      if (for_oss ? parts.first != "oss" : parts.first != "s3" && parts.first != "s3a") continue;
      const std::string name =
          absl::AsciiStrToLower(absl::StrReplaceAll(parts.second, {{".", ""}, {"-", ""}}));
      values_[name] = value;
      if (absl::StrContains(name, "encryption") && !value.empty()) refused_ = key;
    }
  }

  std::string Get(std::initializer_list<const char*> names) const {
    for (const char* name : names) {
      if (const auto found = values_.find(name); found != values_.end()) return found->second;
    }
    return "";
  }

  // Files would be stored otherwise than the catalog wants.
  Status Check() const {
    if (refused_.empty()) return Status::OK();
    return Unsupported("Tarn cannot honour {}; make that the bucket's default", Quote(refused_));
  }

 private:
  OptionMap values_;
  std::string refused_;
};

struct StorageToken {
  StoreSettings settings;
  bool is_for_oss = false;
  S3Credentials credentials;
  int64_t renew_at_ms = 0;
};

// If the token has keys for both kinds of store, `prefers_oss` decides.
Result<StorageToken> FetchStorageToken(const RestTable& table, bool prefers_oss, Clock& clock) {
  constexpr int64_t kShortestUseMs = 1000;
  const RestReply reply = table.client->Get(table.path + "/token");
  ARROW_RETURN_NOT_OK(reply.status);
  OptionMap all;
  int64_t expires_ms = 0;
  JsonFields fields(reply.body);
  fields.Required("token", all);
  fields.Required("expiresAtMillis", expires_ms);
  ARROW_RETURN_NOT_OK(At("the storage token of " + table.client->uri(), fields.status()));
  const int64_t now_ms = clock.NowMs();
  const int64_t use_ms = std::max(kShortestUseMs, (std::max(expires_ms, now_ms) - now_ms) / 2);
  for (const bool for_oss : {prefers_oss, !prefers_oss}) {
    const StoreSettings settings(all, for_oss);
    const S3Credentials keys{settings.Get({"accesskey", "accesskeyid"}),
                             settings.Get({"secretkey", "secretaccesskey", "accesskeysecret"}),
                             settings.Get({"sessiontoken", "securitytoken"})};
    if (keys.access_key.empty() || keys.secret_key.empty()) continue;
    return StorageToken{settings, for_oss, keys, now_ms + use_ms};
  }
  return Unsupported(
      "the storage token of {} has neither s3.access-key and s3.secret-key, nor fs.oss.accessKeyId "
      "and fs.oss.accessKeySecret",
      table.client->uri());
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
      const Status fetched =
          FetchStorageToken(table_, first_.is_for_oss, *clock_).Value(&*state.token);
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

Result<std::shared_ptr<Storage>> StorageWithToken(const RestTable& table, std::string_view root,
                                                  const OptionMap& settings,
                                                  const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const StorageToken token,
                        FetchStorageToken(table, root.starts_with("oss:"), *runtime.clock));
  const StoreSettings catalogs(settings, token.is_for_oss);
  ARROW_RETURN_NOT_OK(At(table.client->uri(), token.settings.Check() & catalogs.Check()));
  const auto setting = [&](std::initializer_list<const char*> names) {
    const std::string own = token.settings.Get(names);
    return own.empty() ? catalogs.Get(names) : own;
  };
  S3Options options = S3Options::FromEnvironment();
  options.endpoint = setting({"endpoint"});
  if (!options.endpoint.empty() && !absl::StrContains(options.endpoint, "://")) {
    options.endpoint.insert(0, "https://");
  }
  options.region = setting({"region", "endpointregion"});
  if (const std::string by_path = setting({"pathstyleaccess"}); !by_path.empty()) {
    options.addressing_style = absl::EqualsIgnoreCase(by_path, "true") ? "path" : "virtual";
  }
  options.current_credentials = [renewed = std::make_shared<RenewedToken>(
                                     table, runtime.clock, token)] { return renewed->Current(); };
  return RouteByScheme(runtime.storage, MakeS3Storage(std::move(options)));
}

}  // namespace tarn
