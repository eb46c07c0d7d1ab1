// What a mirror keeps at its source: a replication slot, and two publications named after it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "mirror/connection.h"
#include "mirror/source_table.h"
#include "tarn/runtime.h"

namespace tarn::mirror {

/// While it lives, no other mirror has this slot. For one thread.
class Slot {
 public:
  /// The slot need not exist. With an empty `name` it is named after the warehouse and database.
  /// kAlreadyExists if it stays in use for some seconds.
  static Result<Slot> Claim(Connection connection, const std::string& name,
                            const std::string& warehouse, Clock& clock);

  const std::string& name() const { return name_; }
  const std::string& server() const { return server_; }  ///< Its system identifier.
  Connection& connection() { return connection_; }       ///< For queries.
  int64_t server_started_ms() const { return server_started_ms_; }

  /// If a setting or a right is missing, the error has the statement that mends that.
  Status CheckMayReplicate();

  /// Makes the publications have exactly these tables, and gives the names of those that it took
  /// out. A slot that has lost its publications or its log is dropped.
  Result<std::vector<std::string>> Publish(std::span<const TableName> names,
                                           std::span<const SourceTable> tables);

  /// From where the source will send its log. Nothing if the slot does not exist.
  std::optional<Lsn> confirmed() const { return confirmed_; }

  /// Reads confirmed() again, which following the log has moved.
  Status Refresh() { return ReadState().status(); }

  /// Begins a transaction that sees the database as of the place that it returns. That creates the
  /// slot or, if it exists, one that ends with the connection.
  Result<Lsn> BeginSnapshot(Connection& replication);

  /// Has the changes since confirmed() sent.
  Status StartReplication(Connection& replication) const;

  /// Drops the slot and the publications, and says whether there were any.
  Result<bool> Remove();

 private:
  explicit Slot(Connection connection) : connection_(std::move(connection)) {}

  Result<bool> TryClaim();
  Result<bool> ReadState();  // Says whether the slot is idle.
  Status DropSlot();
  Result<std::string> StatementsToPublish(bool has_key, std::span<const TableName> names,
                                          std::span<const SourceTable> tables,
                                          std::vector<std::string>& removed);

  Connection connection_;
  std::string name_;
  std::string server_;
  int64_t server_started_ms_ = 0;
  std::optional<Lsn> confirmed_;
  bool has_lost_log_ = false;
};

}  // namespace tarn::mirror
