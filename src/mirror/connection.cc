#include "mirror/connection.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <libpq-fe.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <thread>

namespace tarn::mirror {
namespace {

// A setting that this version of PostgreSQL lacks is passed over. A copy or a commit may take
// long, so there are no time limits, and TCP finds a dead peer instead.
constexpr const char* kSessionSettings = R"(
  SELECT pg_catalog.set_config(name, value, false) FROM pg_catalog.pg_settings JOIN (VALUES
    ('search_path', ''), ('standard_conforming_strings', 'on'), ('row_security', 'off'),
    ('DateStyle', 'ISO'), ('IntervalStyle', 'iso_8601'), ('TimeZone', 'UTC'), ('lc_monetary', 'C'),
    ('extra_float_digits', '3'), ('bytea_output', 'hex'), ('jit', 'off'),
    ('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'),
    ('idle_in_transaction_session_timeout', '0'), ('idle_session_timeout', '0'),
    ('wal_sender_timeout', '0'), ('synchronous_commit', 'local'),
    ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3')
  ) AS wanted(name, value) USING (name))";

constexpr std::chrono::milliseconds kStopCheckInterval{100};

std::string FirstLineOf(std::string_view message) {
  return std::string(message.substr(0, message.find('\n')));
}

}  // namespace

std::string SqlName(std::string_view name) {
  return '"' + absl::StrReplaceAll(name, {{"\"", "\"\""}}) + '"';
}

std::string SqlText(std::string_view text) {
  return '\'' + absl::StrReplaceAll(text, {{"'", "''"}}) + '\'';
}

Status CheckAddress(const std::string& address) {
  const std::unique_ptr<PQconninfoOption, void (*)(PQconninfoOption*)> options(
      PQconninfoParse(address.c_str(), nullptr), PQconninfoFree);
  bool is_sound =
      options && (address.starts_with("postgresql://") || address.starts_with("postgres://"));
  // With a bare @ or / in a password, libpq takes its parts for these, and its errors show them.
  for (const PQconninfoOption* it = options.get(); is_sound && it->keyword != nullptr; ++it) {
    const std::string_view keyword = it->keyword;
    const std::string_view value = it->val != nullptr ? it->val : "";
    if (keyword == "host" || keyword == "dbname") is_sound = !absl::StrContains(value, '@');
    if (keyword == "port") is_sound = value.find_first_not_of("0123456789,") == std::string::npos;
  }
  if (is_sound) return Status::OK();
  return Invalid(
      "the source must be an address such as postgresql://USER@HOST:5432/DATABASE; give the "
      "password in $PGPASSWORD or ~/.pgpass, or write its signs as %40, %2F and so on");
}

Result<Connection> Connection::Open(const std::string& address, Kind kind, std::stop_token stop) {
  // The address overrides the entries before it, and is overridden by those after it.
  const auto parameters = std::to_array<std::pair<const char*, const char*>>({
      {"connect_timeout", "10"},
      {"keepalives_idle", "30"},
      {"tcp_user_timeout", "60000"},
      {"fallback_application_name", "tarn mirror"},
      {"dbname", address.c_str()},
      {"client_encoding", "UTF8"},
      {"replication", kind == Kind::kReplication ? "database" : "false"},
      {nullptr, nullptr},
  });
  std::vector<const char*> keywords;
  std::vector<const char*> values;
  for (const auto& [keyword, value] : parameters) {
    keywords.push_back(keyword);
    values.push_back(value);
  }
  Connection connection;
  connection.stop_ = std::move(stop);
  connection.handle_.reset(PQconnectdbParams(keywords.data(), values.data(), 1), PQfinish);
  PGconn* handle = connection.handle_.get();
  if (PQstatus(handle) != CONNECTION_OK) return IoError("{}", FirstLineOf(PQerrorMessage(handle)));
  PQsetNoticeProcessor(handle, [](void*, const char*) {}, nullptr);
  ARROW_RETURN_NOT_OK(connection.Run(kSessionSettings));
  return connection;
}

int Connection::server_version() const { return PQserverVersion(handle_.get()) / 10'000; }

Status Connection::ErrorOf(const PGresult* result) {
  const char* code = PQresultErrorField(result, PG_DIAG_SQLSTATE);
  error_code_ = code != nullptr ? code : "";
  if (code == nullptr) return IoError("{}", FirstLineOf(PQerrorMessage(handle_.get())));
  const std::string message =
      Format("PostgreSQL says: {}", PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY));
  // Lost connections, deadlocks, lack of room, slots in use or lost, shutdowns, and I/O.
  constexpr std::array kPassing = {"08", "40", "531", "532", "533", "55", "57", "58"};
  const bool may_pass =
      std::ranges::any_of(kPassing, [&](const char* it) { return error_code_.starts_with(it); });
  return MakeError(may_pass ? ErrorKind::kIo : ErrorKind::kInvalid, message);
}

Status Connection::AwaitInput(std::chrono::milliseconds patience) {
  if (stop_.stop_requested()) return Cancelled("stopped");
  pollfd socket{.fd = PQsocket(handle_.get()), .events = POLLIN};
  if (socket.fd >= 0 && poll(&socket, 1, 0) == 0) {
    // The source sends each change by itself, and would spend its time waking us for each.
    if (is_replicating_) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    poll(&socket, 1, static_cast<int>(patience.count()));
  }
  return PQconsumeInput(handle_.get()) == 1 ? Status::OK() : ErrorOf(nullptr);
}

Result<Connection::Rows> Connection::AwaitResults() {
  Rows rows;
  Status status;
  while (true) {
    while (PQisBusy(handle_.get()) == 1) ARROW_RETURN_NOT_OK(AwaitInput(kStopCheckInterval));
    const std::unique_ptr<PGresult, void (*)(PGresult*)> result(PQgetResult(handle_.get()),
                                                                PQclear);
    if (!result) break;
    const ExecStatusType kind = PQresultStatus(result.get());
    is_replicating_ = kind == PGRES_COPY_BOTH;
    if (kind == PGRES_COPY_OUT || kind == PGRES_COPY_BOTH || kind == PGRES_COPY_IN) break;
    if (kind == PGRES_FATAL_ERROR && status.ok()) status = ErrorOf(result.get());
    rows.assign(PQntuples(result.get()), {});
    for (int row = 0; row < std::ssize(rows); ++row) {
      for (int column = 0; column < PQnfields(result.get()); ++column) {
        rows[row].emplace_back(PQgetvalue(result.get(), row, column));
      }
    }
  }
  ARROW_RETURN_NOT_OK(status);
  return rows;
}

Result<Connection::Rows> Connection::Query(const std::string& statements) {
  has_ended_ = false;
  if (PQsendQuery(handle_.get(), statements.c_str()) != 1) return ErrorOf(nullptr);
  Result<Rows> rows = AwaitResults();
  if (Is(rows.status(), ErrorKind::kCancelled)) {  // Else the statement would go on waiting.
    const std::unique_ptr<PGcancel, void (*)(PGcancel*)> request(PQgetCancel(handle_.get()),
                                                                 PQfreeCancel);
    std::array<char, 256> ignored{};
    PQcancel(request.get(), ignored.data(), ignored.size());
  }
  return rows;
}

Result<std::vector<std::string>> Connection::QueryRow(const std::string& statement) {
  ARROW_ASSIGN_OR_RAISE(Rows rows, Query(statement));
  if (rows.size() != 1) return IoError("PostgreSQL gave {} rows rather than one", rows.size());
  return std::move(rows[0]);
}

Result<std::string_view> Connection::Receive(std::chrono::milliseconds patience) {
  char* data = nullptr;
  int size = PQgetCopyData(handle_.get(), &data, /*async=*/1);
  if (size == 0) {
    ARROW_RETURN_NOT_OK(AwaitInput(patience));
    size = PQgetCopyData(handle_.get(), &data, /*async=*/1);
  }
  received_ = {data, PQfreemem};
  if (size >= 0) return std::string_view(data, size);
  if (size < -1) return ErrorOf(nullptr);
  has_ended_ = true;
  ARROW_RETURN_NOT_OK(AwaitResults());
  return std::string_view();
}

Status Connection::Send(std::string_view message) {
  const bool is_sent =
      PQputCopyData(handle_.get(), message.data(), static_cast<int>(message.size())) == 1 &&
      PQflush(handle_.get()) == 0;
  return is_sent ? Status::OK() : ErrorOf(nullptr);
}

void Connection::EndReplication() {
  stop_ = {};
  if (PQputCopyEnd(handle_.get(), nullptr) != 1) return;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  while (!has_ended_ && std::chrono::steady_clock::now() < deadline) {
    if (!Receive(kStopCheckInterval).ok()) return;
  }
}

}  // namespace tarn::mirror
