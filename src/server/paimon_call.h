// One request to the Paimon REST catalog, and what its handlers share.
#pragma once

#include <absl/functional/function_ref.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "catalog/client_commits.h"
#include "format/json.h"
#include "server/granted_databases.h"
#include "server/server.h"

namespace tarn::server {

struct PaimonTable {
  std::string database;
  std::string name;
  std::string folder;  ///< Its name in the warehouse.
  TableLocation location;
  Result<std::shared_ptr<TableStore>> store;  ///< Or why Tarn cannot read the table.

  const History& history() const { return *location.history; }

  /// It tells the table from an earlier one of the same name, on every server alike.
  Result<std::string> Id() const;

  /// Refuses a table whose rows and columns are Tarn's alone to change.
  Status CheckOthersMayChange() const;
};

/// For one thread.
struct PaimonCall {
  ServerState& state;
  const Caller& caller;
  const GrantedDatabases databases;
  ClientCommits& commits;

  std::vector<std::string> names;  ///< Those in the path: the database, the table, and so on.
  std::map<std::string, std::string> query;
  Json body;

  /// What a failure is about, such as "TABLE", and its name. Clients choose their error by it.
  std::string resource_type;
  std::string resource_name;

  /// Notes the resource if `status` is an error, and returns it.
  Status About(std::string_view type, std::string_view name, Status status);

  /// Logs a change of a table or a database if `status` is OK, and returns it.
  Status Changed(std::string_view table, std::string change, Status status) const;

  /// The options of a database that must exist.
  Result<OptionMap> GetDatabase(const std::string& database);

  Result<PaimonTable> GetTable(const std::string& database, const std::string& name);
  /// The one that the path names.
  Result<PaimonTable> GetTable() { return GetTable(names[0], names[1]); }

  /// kInvalid, naming the first member of the body that was missing or of the wrong type.
  static Status Check(const JsonFields& fields);

  /// Removes the names that do not match the LIKE pattern in the query's `parameter`, if it has
  /// one.
  Status KeepMatching(const char* parameter, std::vector<std::string>& candidates) const;

  /// A reply whose `member` is the page that maxResults and pageToken ask for. `keys` are sorted,
  /// falling if `falling` is set. `describe` gives a key's item, or null to leave it out.
  Result<Json> Page(const char* member, const std::vector<std::string>& keys,
                    absl::FunctionRef<Result<Json>(const std::string&)> describe,
                    bool falling = false) const;
  /// Page() with the keys as the items.
  Result<Json> Page(const char* member, const std::vector<std::string>& keys) const;
};

/// Result's constructors cannot tell a JSON value from a status.
inline Result<Json> JsonResult(Json json) { return Result<Json>(std::move(json)); }
inline Result<Json> EmptyReply(const Status& status) {
  return status.ok() ? JsonResult(Json::object()) : Result<Json>(status);
}

struct PaimonRoute {
  std::string_view method;
  std::string_view path;  ///< After the prefix, with `*` for each name.
  Result<Json> (*answer)(PaimonCall& call);
  std::string_view parameters;        ///< Those that its query may have, with commas between.
  bool only_reads = method == "GET";  ///< Else the tables that it names need a write grant.
};

std::vector<PaimonRoute> PaimonTableRoutes();    ///< Databases and tables.
std::vector<PaimonRoute> PaimonHistoryRoutes();  ///< Snapshots, tags, partitions and consumers.

}  // namespace tarn::server
