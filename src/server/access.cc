#include "server/access.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>

#include "util/text.h"

namespace tarn::server {
namespace {

class RefusalDetail final : public arrow::StatusDetail {
 public:
  explicit RefusalDetail(Refusal why) : refusal(why) {}
  const char* type_id() const override { return "tarn::server::Refusal"; }
  std::string ToString() const override { return "refused"; }

  const Refusal refusal;
};

bool MatchesPattern(std::string_view pattern, std::string_view name) {
  const size_t first = pattern.find('*');
  if (first == pattern.npos) return pattern == name;
  const size_t last = pattern.rfind('*');
  if (!absl::ConsumePrefix(&name, pattern.substr(0, first)) ||
      !absl::ConsumeSuffix(&name, pattern.substr(last + 1))) {
    return false;
  }
  for (size_t star = first; star < last;) {
    const size_t next = pattern.find('*', star + 1);
    const std::string_view part = pattern.substr(star + 1, next - star - 1);
    const size_t at = name.find(part);
    if (at == name.npos) return false;
    name.remove_prefix(at + part.size());
    star = next;
  }
  return true;
}

std::string_view WithoutBranch(std::string_view name) {
  return name.substr(0, std::min(name.find("$branch_"), name.find("/branch/branch-")));
}

// A branch has its table's rows, so `*_public` must not open `secret$branch_a_public`.
bool MatchesTable(std::string_view pattern, std::string_view name) {
  if (!MatchesPattern(pattern, name)) return false;
  const std::string_view table = WithoutBranch(name);
  return table == name || MatchesPattern(WithoutBranch(pattern), table);
}

std::string_view WithoutLogicalName(std::string_view name) {
  return name.substr(0, name.find('#'));
}

bool IsAtTop(std::string_view name) { return !absl::StrContains(WithoutLogicalName(name), '/'); }

// `DB.db/NAME` for `DB.NAME`; empty for any other form.
std::string InDatabaseFolder(std::string_view name) {
  const size_t dot = WithoutLogicalName(name).find('.');
  if (dot == name.npos || !IsAtTop(name)) return "";
  return Format("{}.db/{}", name.substr(0, dot), name.substr(dot + 1));
}

template <typename Test>
bool IsGranted(const User* user, Right right, const Test& test) {
  return user != nullptr && ((right != Right::kWrite && test(user->read)) ||
                             (right != Right::kRead && test(user->write)));
}

}  // namespace

Status Refuse(Refusal refusal, std::string message) {
  return {arrow::StatusCode::Invalid, std::move(message), std::make_shared<RefusalDetail>(refusal)};
}

std::optional<Refusal> RefusalOf(const Status& status) {
  const auto* detail = dynamic_cast<const RefusalDetail*>(status.detail().get());
  return detail == nullptr ? std::nullopt : std::optional(detail->refusal);
}

void TableSet::Add(std::string_view pattern) {
  std::string in_folder = InDatabaseFolder(pattern);
  patterns_.push_back({std::string(pattern), /*only_at_top=*/!in_folder.empty()});
  if (in_folder.empty()) return;
  patterns_.push_back({std::move(in_folder)});
  if (absl::ConsumePrefix(&pattern, "default.")) {
    patterns_.push_back({std::string(pattern), /*only_at_top=*/true});
  }
}

bool TableSet::Has(std::string_view name) const {
  // Below the top, a '#' may be part of a folder's name.
  const bool is_at_top = !absl::StrContains(name, '/');
  return std::ranges::any_of(patterns_, [&](const Pattern& pattern) {
    return (is_at_top || !pattern.only_at_top) && MatchesTable(pattern.text, name);
  });
}

bool TableSet::HasLogical(std::string_view name) const {
  const size_t mark = name.find('#');
  return std::ranges::any_of(patterns_, [&](const Pattern& pattern) {
    const std::string_view text = pattern.text;
    const size_t own_mark = text.find('#');
    return own_mark != text.npos && (IsAtTop(name) || !pattern.only_at_top) &&
           MatchesTable(text.substr(0, own_mark), name.substr(0, mark)) &&
           MatchesPattern(text.substr(own_mark + 1), name.substr(mark + 1));
  });
}

bool TableSet::NamesLogicalTables() const {
  return std::ranges::any_of(patterns_,
                             [](const Pattern& it) { return absl::StrContains(it.text, '#'); });
}

bool TableSet::HasAllThatStartWith(std::string_view start) const {
  return std::ranges::any_of(patterns_, [&](const Pattern& pattern) {
    return !pattern.only_at_top && pattern.text.ends_with('*') &&
           MatchesPattern(pattern.text, start);
  });
}

bool TableSet::MayHaveOneThatStartsWith(std::string_view start) const {
  return Names(start) || std::ranges::any_of(patterns_, [&](const Pattern& pattern) {
           const size_t star = pattern.text.find('*');
           return !pattern.only_at_top && star != std::string::npos &&
                  start.starts_with(pattern.text.substr(0, star));
         });
}

bool TableSet::Names(std::string_view start) const {
  return std::ranges::any_of(
      patterns_, [&](const Pattern& pattern) { return pattern.text.starts_with(start); });
}

TokenDigest DigestOf(std::string_view token) {
  TokenDigest digest{};
  TARN_CHECK(SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(),
                    digest.data()) != nullptr);
  return digest;
}

User User::WithAllGrants(std::string name) {
  User user{.name = std::move(name), .is_configured = false};
  user.read.Add("*");
  user.write.Add("*");
  return user;
}

Users::Users(std::vector<User> users, bool read_only)
    : read_only_(read_only), anybody_(std::make_shared<User>(User::WithAllGrants(""))) {
  Replace(std::move(users));
}

void Users::Replace(std::vector<User> users) {
  const MutexLock lock(mutex_);
  if (!users.empty()) is_open_ = false;
  users_ = std::make_shared<const std::vector<User>>(std::move(users));
  ++version_;
}

std::shared_ptr<const User> Users::Find(const std::optional<TokenDigest>& token) const {
  std::shared_ptr<const std::vector<User>> users;
  {
    const MutexLock lock(mutex_);
    if (is_open_) return anybody_;
    users = users_;
  }
  if (!token) return nullptr;
  const User* found = nullptr;
  for (const User& user : *users) {
    if (CRYPTO_memcmp(user.token.data(), token->data(), token->size()) == 0) found = &user;
  }
  return found == nullptr ? nullptr : std::shared_ptr<const User>(users, found);
}

Caller Caller::Server() {
  static const auto kServer = std::make_shared<const User>(User::WithAllGrants(""));
  Caller server;
  server.user_ = kServer;
  return server;
}

void Caller::FindUser() const {
  seen_version_ = users_version();
  user_ = users_->Find(token_);
}

Status Caller::LogIn(std::string_view token) {
  const uint64_t version = users_version();
  const TokenDigest digest = DigestOf(token);
  std::shared_ptr<const User> user = users_->Find(digest);
  if (!user) return Refuse(Refusal::kNoLogin, "the token is not one that the server knows");
  token_ = digest;
  user_ = std::move(user);
  seen_version_ = version;
  ++logins_;
  return Status::OK();
}

Status Caller::LogInWithHeader(std::string_view header) {
  const size_t space = std::min(header.find(' '), header.size());
  const std::string_view scheme = header.substr(0, space);
  const std::string_view secret = absl::StripAsciiWhitespace(header.substr(space));
  if (absl::EqualsIgnoreCase(scheme, "Bearer")) return LogIn(secret);
  if (std::string pair; absl::EqualsIgnoreCase(scheme, "Basic") &&
                        absl::Base64Unescape(secret, &pair) && absl::StrContains(pair, ':')) {
    return LogIn(std::string_view(pair).substr(pair.find(':') + 1));
  }
  if (user() != nullptr) return Status::OK();
  return Refuse(Refusal::kNoLogin, "send the token, as 'Authorization: Bearer' or as a password");
}

bool Caller::May(Right right, std::string_view table, std::string_view physical) const {
  return IsGranted(user(), right, [&](const TableSet& tables) {
    if (physical.empty() || physical == table) return tables.Has(table);
    return tables.Has(physical) || tables.HasLogical(table);
  });
}

bool Caller::MayAll(Right right) const {
  return IsGranted(user(), right, [](const TableSet& it) { return it.HasAllThatStartWith(""); });
}

bool Caller::HasGrantNaming(std::string_view database) const {
  const std::string start = Format("{}.db/", database);
  return IsGranted(user(), Right::kDescribe, [&](const TableSet& tables) {
    return tables.Names(start) || tables.HasAllThatStartWith(start);
  });
}

bool Caller::HasLogicalGrant() const {
  return IsGranted(user(), Right::kDescribe,
                   [](const TableSet& it) { return it.NamesLogicalTables(); });
}

Status Caller::Check(Right right, std::string_view table, std::string_view physical) const {
  return Verdict(May(right, table, physical), right, "the table", table);
}

Status Caller::CheckGivenName(Right right, std::string_view name) const {
  const auto may = [&](std::string_view it) {
    return !it.empty() && (May(right, it) || May(right, it, WithoutLogicalName(it)));
  };
  return Verdict(MayAll(right) || may(name) || may(InDatabaseFolder(name)), right, "the table",
                 name);
}

Status Caller::CheckDatabase(Right right, std::string_view database) const {
  const std::string start = Format("{}.db/", database);
  const bool granted = IsGranted(user(), right, [&](const TableSet& tables) {
    if (right != Right::kDescribe) return tables.HasAllThatStartWith(start);
    return database == "default" || tables.MayHaveOneThatStartsWith(start);
  });
  return Verdict(granted, right, "the database", database);
}

Status Caller::CheckOptions(const Options& before, const Options& after) const {
  for (const char* name : {"tarn.offload.path", "data-file.external-paths"}) {
    const auto old = before.find(name);
    const auto now = after.find(name);
    if (now == after.end() || (old != before.end() && old->second == now->second)) continue;
    if (MayAll(Right::kWrite)) continue;
    return Refuse(Refusal::kNoGrant,
                  Format("the option {} leads out of the table, so only a user who may write '*' "
                         "can set it",
                         name));
  }
  return Status::OK();
}

Status Caller::Verdict(bool granted, Right right, std::string_view kind,
                       std::string_view name) const {
  static constexpr std::array<std::string_view, 3> kVerbs = {"use", "read", "write"};
  was_checked_ = true;
  const User* who = user();
  if (who == nullptr) {
    return Refuse(Refusal::kNoLogin, "the server no longer knows this token; log in again");
  }
  if (right == Right::kWrite && users_ != nullptr && users_->read_only_) return ReadOnlyError();
  if (granted) return Status::OK();
  return Refuse(Refusal::kNoGrant, Format("the user {} has no grant to {} {} {}", Quote(who->name),
                                          kVerbs[static_cast<size_t>(right)], kind, Quote(name)));
}

}  // namespace tarn::server
