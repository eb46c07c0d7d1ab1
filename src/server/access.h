// Who may do what. Every protocol asks a Caller, and the Warehouse opens no table without one.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "util/mutex.h"
#include "util/status.h"

namespace tarn::server {

enum class Right : uint8_t {
  kDescribe,  ///< To know of a table, its columns and its history. Either grant gives it.
  kRead,
  kWrite,
};

/// Why a request was turned away. It rides in a kInvalid status.
enum class Refusal : uint8_t { kNoLogin, kNoGrant, kReadOnly };
Status Refuse(Refusal refusal, std::string message);
std::optional<Refusal> RefusalOf(const Status& status);

inline Status ReadOnlyError() {
  return Refuse(Refusal::kReadOnly, "this server was started with --read-only");
}

/// Tables, by patterns in which `*` stands for any text. `DB.NAME` is the folder `DB.db/NAME`, and
/// `default.NAME` is also the folder `NAME`.
class TableSet {
 public:
  void Add(std::string_view pattern);

  /// `name` is as the catalog lists it.
  bool Has(std::string_view name) const;
  /// For `TABLE#NAME`, by the patterns that have a `#`. Else `*_public` would open a part of
  /// `secret`.
  bool HasLogical(std::string_view name) const;
  bool HasAllThatStartWith(std::string_view start) const;
  bool MayHaveOneThatStartsWith(std::string_view start) const;
  /// Whether a pattern spells `start` out.
  bool Names(std::string_view start) const;
  bool NamesLogicalTables() const;

 private:
  struct Pattern {
    std::string text;
    bool only_at_top = false;  // Of the warehouse.
  };
  std::vector<Pattern> patterns_;
};

using TokenDigest = std::array<unsigned char, 32>;
TokenDigest DigestOf(std::string_view token);

struct User {
  std::string name;
  TokenDigest token{};
  TableSet read;
  TableSet write;
  bool is_configured = true;  ///< Not the holder of --token-file, or a client of an open server.

  /// One who may read and write every table.
  static User WithAllGrants(std::string name);
};

/// The users, which may be replaced while the server runs. Thread-safe.
class Users {
 public:
  /// With none, anybody may do anything.
  Users(std::vector<User> users, bool read_only);

  /// It holds for the next request of every client, and for the next batch of every stream. A
  /// server that has had users never becomes open.
  void Replace(std::vector<User> users) TARN_EXCLUDES(mutex_);

  bool is_open() const { return is_open_; }

 private:
  friend class Caller;

  // Null if it is nobody's. The time that it takes does not depend on the tokens.
  std::shared_ptr<const User> Find(const std::optional<TokenDigest>& token) const
      TARN_EXCLUDES(mutex_);

  const bool read_only_;
  const std::shared_ptr<const User> anybody_;
  std::atomic<bool> is_open_{true};
  std::atomic<uint64_t> version_{1};
  mutable Mutex mutex_;
  std::shared_ptr<const std::vector<User>> users_ TARN_GUARDED_BY(mutex_);
};

/// One client. Until it logs in it may do nothing, unless the server is open. For one thread at a
/// time.
class Caller {
 public:
  /// `protocol` and `peer` are for the log.
  Caller(const Users& users, std::string_view protocol, std::string peer)
      : users_(&users), protocol_(protocol), peer_(std::move(peer)) {}

  /// For the server's own work. It may do anything.
  static Caller Server();

  /// After a failure the caller is who it was.
  Status LogIn(std::string_view token);
  /// With the value of an Authorization header: `Bearer`, or the password of `Basic`.
  Status LogInWithHeader(std::string_view header);

  /// Null if it has not logged in, or its token has been withdrawn.
  const User* user() const {
    if (seen_version_ != users_version()) FindUser();
    return user_.get();
  }

  /// Until this changes, a Check() that has passed would pass again.
  uint64_t grants_version() const { return users_version() + logins_; }

  /// For a table as the catalog lists it. A logical table also passes by its `physical` one.
  bool May(Right right, std::string_view table, std::string_view physical = "") const;
  Status Check(Right right, std::string_view table, std::string_view physical = "") const;

  /// For a name that a client gave, before storage is asked what it stands for. So a refusal does
  /// not tell whether there is such a table.
  Status CheckGivenName(Right right, std::string_view name) const;

  /// kDescribe needs a grant that could cover a table of the database, and the others one that
  /// covers them all.
  Status CheckDatabase(Right right, std::string_view database) const;

  bool MayAll(Right right) const;

  /// Whether a grant spells the database out, or covers all of it.
  bool HasGrantNaming(std::string_view database) const;

  /// Whether a grant is for some logical tables, and not for their physical one.
  bool HasLogicalGrant() const;

  /// An option that makes the server use files outside the table needs the grant to write `*`.
  using Options = std::map<std::string, std::string>;
  Status CheckOptions(const Options& before, const Options& after) const;

  /// Says that the request touches no table, or shows only those that May() lets through.
  void NeedsNoGrant() const { was_checked_ = true; }

  /// Whether that or a check was called. HTTP sends no success without it.
  bool was_checked() const { return was_checked_; }

  std::string_view protocol() const { return protocol_; }
  const std::string& peer() const { return peer_; }

 private:
  Caller() = default;

  // Relaxed: the users themselves are read under their mutex.
  uint64_t users_version() const {
    return users_ == nullptr ? 0 : users_->version_.load(std::memory_order_relaxed);
  }
  void FindUser() const;
  Status Verdict(bool granted, Right right, std::string_view kind, std::string_view name) const;

  const Users* users_ = nullptr;  // Null for the server itself.
  std::string_view protocol_;
  std::string peer_;
  std::optional<TokenDigest> token_;
  uint64_t logins_ = 0;
  mutable std::shared_ptr<const User> user_;
  mutable uint64_t seen_version_ = 0;
  mutable bool was_checked_ = false;
};

}  // namespace tarn::server
