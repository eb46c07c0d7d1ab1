// A connection to PostgreSQL, over libpq.
#pragma once

#include <chrono>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "util/status.h"

struct pg_conn;
struct pg_result;

namespace tarn::mirror {

/// For statements: a name in double quotes, and a text in single ones.
std::string SqlName(std::string_view name);
std::string SqlText(std::string_view text);

/// Refuses what is not a `postgresql://` address. No message repeats any part of it.
Status CheckAddress(const std::string& address);

/// An error is kIo if connecting again may help, and kCancelled once `stop` is requested. Values
/// come in one spelling, whatever the server's settings. For one thread at a time.
class Connection {
 public:
  /// Each row's values as text. A null is empty.
  using Rows = std::vector<std::vector<std::string>>;
  enum class Kind : bool { kQueries, kReplication };

  static Result<Connection> Open(const std::string& address, Kind kind, std::stop_token stop);

  /// The rows of the last of the statements. After one that starts a COPY or replication, there
  /// are none, and Receive() gets what follows.
  Result<Rows> Query(const std::string& statements);
  Status Run(const std::string& statements) { return Query(statements).status(); }
  /// For a statement that gives one row.
  Result<std::vector<std::string>> QueryRow(const std::string& statement);

  /// The next row of a COPY or message of replication, valid until the next call. Empty if none
  /// comes in time, or if has_ended().
  Result<std::string_view> Receive(std::chrono::milliseconds patience);
  bool has_ended() const { return has_ended_; }

  /// During replication.
  Status Send(std::string_view message);
  /// Ends it, and waits a moment for the source to have read all that was sent.
  void EndReplication();

  /// The SQLSTATE of the last error.
  const std::string& error_code() const { return error_code_; }
  int server_version() const;

 private:
  Connection() = default;

  Status AwaitInput(std::chrono::milliseconds patience);
  Result<Rows> AwaitResults();
  Status ErrorOf(const pg_result* result);

  std::shared_ptr<pg_conn> handle_;
  std::stop_token stop_;
  std::unique_ptr<char, void (*)(void*)> received_{nullptr, nullptr};
  bool has_ended_ = false;
  bool is_replicating_ = false;
  std::string error_code_;
};

}  // namespace tarn::mirror
