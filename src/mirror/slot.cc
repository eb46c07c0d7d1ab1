#include "mirror/slot.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include <algorithm>

#include "mirror/source_catalog.h"
#include "util/text.h"

namespace tarn::mirror {
namespace {

constexpr std::string_view kNoPrivilege = "42501";
constexpr std::string_view kLimitReached = "53400";

Status CheckSlotName(std::string_view name) {
  constexpr size_t kLongest = 50;  // PostgreSQL's 63, less room for suffixes.
  const auto is_plain = [](char c) {
    return absl::ascii_islower(c) || absl::ascii_isdigit(c) || c == '_';
  };
  if (name.size() <= kLongest && std::ranges::all_of(name, is_plain)) return Status::OK();
  return Invalid("--slot takes up to {} small letters, digits and _, not {}", kLongest,
                 Quote(name));
}

Status NeedsRestartWith(std::string_view lack, std::string_view setting) {
  return Invalid("the source {}; run there, and then restart it: ALTER SYSTEM SET {};", lack,
                 setting);
}

}  // namespace

Result<Slot> Slot::Claim(Connection connection, const std::string& name,
                         const std::string& warehouse, Clock& clock) {
  ARROW_RETURN_NOT_OK(CheckSlotName(name));
  if (connection.server_version() < 13) {
    return Unsupported("a mirror needs PostgreSQL 13 or later, and the source is {}",
                       connection.server_version());
  }
  Slot slot(std::move(connection));
  ARROW_ASSIGN_OR_RAISE(
      const auto row,
      slot.connection_.QueryRow(
          Format("SELECT system_identifier, 'tarn_' || left(encode(sha256(convert_to("
                 "current_database() || ' {}', 'UTF8')), 'hex'), 16), (1000 * "
                 "extract(epoch FROM pg_postmaster_start_time()))::int8 FROM pg_control_system()",
                 absl::BytesToHexString(warehouse))));
  slot.server_ = row[0];
  slot.server_started_ms_ = ParseInt(row[2]).value_or(0);
  slot.name_ = name.empty() ? row[1] : name;
  // The source takes a moment to notice that a mirror has died.
  for (int tries = 0; tries < 60; ++tries) {
    ARROW_ASSIGN_OR_RAISE(const bool is_ours, slot.TryClaim());
    if (is_ours) return slot;
    clock.Sleep(std::chrono::milliseconds(50));
  }
  return AlreadyExists("another mirror is using the slot {}; stop it first", slot.name_);
}

// A slot is in use only while it sends, so a lock guards the time of copying.
Result<bool> Slot::TryClaim() {
  ARROW_ASSIGN_OR_RAISE(const auto locked,
                        connection_.QueryRow(Format(
                            "SELECT pg_try_advisory_lock(hashtextextended('tarn {}', 0))", name_)));
  if (locked[0] != "t") return false;
  return ReadState();
}

Result<bool> Slot::ReadState() {
  confirmed_.reset();
  has_lost_log_ = false;
  ARROW_ASSIGN_OR_RAISE(
      const Connection::Rows rows,
      connection_.Query(Format(
          "SELECT active, confirmed_flush_lsn, wal_status, database = current_database() AND "
          "plugin = 'pgoutput' FROM pg_replication_slots WHERE slot_name = '{}'",
          name_)));
  if (rows.empty()) return true;
  if (rows[0][3] != "t") {
    return Invalid("the slot {} serves another database or program; name another with --slot",
                   name_);
  }
  confirmed_ = ParseLsn(rows[0][1]).value_or(0);
  has_lost_log_ = rows[0][2] == "lost" || confirmed_ == 0;
  return rows[0][0] != "t";
}

Status Slot::CheckMayReplicate() {
  ARROW_ASSIGN_OR_RAISE(const auto row, connection_.QueryRow(R"(
    SELECT pg_is_in_recovery(), current_setting('wal_level'), current_setting('max_wal_senders'),
      rolsuper OR rolreplication OR EXISTS (SELECT FROM pg_roles r
        WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'MEMBER')), quote_ident(user)
    FROM pg_roles WHERE rolname = user)"));
  if (row[0] == "t") return Unsupported("the source is a standby; mirror its primary");
  if (row[1] != "logical") return NeedsRestartWith("has no logical log", "wal_level = logical");
  if (row[2] == "0") return NeedsRestartWith("allows no replication", "max_wal_senders = 10");
  if (row[3] == "t") return Status::OK();
  return Invalid("the user may not replicate; at the source, run: ALTER ROLE {} REPLICATION;",
                 row[4]);
}

Status Slot::DropSlot() {
  if (!std::exchange(confirmed_, std::nullopt)) return Status::OK();
  return connection_.Run(Format("SELECT pg_drop_replication_slot('{}')", name_));
}

Result<std::string> Slot::StatementsToPublish(bool has_key, std::span<const TableName> names,
                                              std::span<const SourceTable> tables,
                                              std::vector<std::string>& removed) {
  const std::string publication = PublicationOf(name_, has_key);
  const bool has_generated = connection_.server_version() >= 18;
  const std::string options =
      Format("(publish = 'insert, {}truncate', publish_via_partition_root = true{})",
             has_key ? "update, delete, " : "",
             has_generated ? ", publish_generated_columns = stored" : "");
  ARROW_ASSIGN_OR_RAISE(const Connection::Rows sound,
                        connection_.Query(Format(
                            "SELECT pubinsert AND pubtruncate AND pubviaroot AND pubupdate = {0} "
                            "AND pubdelete = {0} AND NOT puballtables{1} FROM pg_publication "
                            "WHERE pubname = '{2}'",
                            has_key, has_generated ? " AND pubgencols = 's'" : "", publication)));
  if (!sound.empty() && sound[0][0] != "t") {
    return Invalid(
        "the publication {} is not as the mirror makes it; name another with --slot, or at the "
        "source run: DROP PUBLICATION {};",
        publication, SqlName(publication));
  }
  std::string statements;
  if (sound.empty()) {
    has_lost_log_ = true;  // The log from before a publication cannot be read through it.
    statements = Format(" CREATE PUBLICATION {} WITH {};", SqlName(publication), options);
  }
  ARROW_ASSIGN_OR_RAISE(
      const Connection::Rows members,
      connection_.Query(Format("SELECT prrelid, prrelid::regclass, concat(to_jsonb(r)->>'prqual', "
                               "to_jsonb(r)->>'prattrs')"
                               " FROM pg_publication_rel r JOIN pg_publication p ON p.oid = "
                               "prpubid WHERE pubname = '{}'",
                               publication)));
  std::set<Oid> kept;
  for (const auto& member : members) {
    const auto table = std::ranges::find(tables, ParseInt(member[0]), &SourceTable::oid);
    if (table == tables.end()) removed.push_back(member[1]);
    if (table != tables.end() && table->key.empty() != has_key && member[2].empty()) {
      kept.insert(table->oid);
    } else {
      statements +=
          Format(" ALTER PUBLICATION {} DROP TABLE ONLY {};", SqlName(publication), member[1]);
    }
  }
  for (size_t i = 0; i < tables.size(); ++i) {
    if (tables[i].key.empty() == has_key || kept.contains(tables[i].oid)) continue;
    statements +=
        Format(" ALTER PUBLICATION {} ADD TABLE ONLY {};", SqlName(publication), names[i].sql());
  }
  return statements;
}

Result<std::vector<std::string>> Slot::Publish(std::span<const TableName> names,
                                               std::span<const SourceTable> tables) {
  std::vector<std::string> removed;
  std::string statements;
  for (const bool has_key : {true, false}) {
    ARROW_ASSIGN_OR_RAISE(const std::string more,
                          StatementsToPublish(has_key, names, tables, removed));
    statements += more;
  }
  if (std::exchange(has_lost_log_, false)) ARROW_RETURN_NOT_OK(DropSlot());
  if (statements.empty()) return removed;
  const Status status = connection_.Run(statements);
  if (!status.ok() && connection_.error_code() == kNoPrivilege) {
    return Invalid("{}; as a user who may, run:{}", status.message(), statements);
  }
  ARROW_RETURN_NOT_OK(status);
  return removed;
}

Result<Lsn> Slot::BeginSnapshot(Connection& replication) {
  ARROW_ASSIGN_OR_RAISE(const auto process, replication.QueryRow("SELECT pg_backend_pid()"));
  ARROW_RETURN_NOT_OK(replication.Run("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ"));
  const std::string slot =
      confirmed_ ? SqlName(name_ + '_' + process[0]) + " TEMPORARY" : SqlName(name_);
  const auto created = replication.QueryRow(
      Format("CREATE_REPLICATION_SLOT {} LOGICAL pgoutput USE_SNAPSHOT", slot));
  if (!created.ok() && replication.error_code() == kLimitReached) {
    ARROW_ASSIGN_OR_RAISE(
        const auto more,
        connection_.QueryRow("SELECT current_setting('max_replication_slots')::int + 2"));
    return NeedsRestartWith("has no free replication slot", "max_replication_slots = " + more[0]);
  }
  ARROW_RETURN_NOT_OK(created);
  const std::optional<Lsn> start = ParseLsn(created->at(1));
  if (!start) return IoError("PostgreSQL did not say where the new slot starts");
  if (!confirmed_) confirmed_ = start;
  return *start;
}

Status Slot::StartReplication(Connection& replication) const {
  return replication.Run(
      Format("START_REPLICATION SLOT {} LOGICAL 0/0 (proto_version '1', publication_names '{},{}')",
             SqlName(name_), PublicationOf(name_, true), PublicationOf(name_, false)));
}

Result<bool> Slot::Remove() {
  const bool had_slot = confirmed_.has_value();
  ARROW_RETURN_NOT_OK(DropSlot());
  ARROW_ASSIGN_OR_RAISE(
      const Connection::Rows publications,
      connection_.Query(Format("SELECT pubname FROM pg_publication WHERE pubname IN ('{}', '{}')",
                               PublicationOf(name_, true), PublicationOf(name_, false))));
  std::string statements;
  for (const auto& row : publications)
    statements += Format(" DROP PUBLICATION {};", SqlName(row[0]));
  const Status status = connection_.Run(statements);
  if (!status.ok() && connection_.error_code() == kNoPrivilege) {
    return Invalid("the slot is gone, but {}; as a user who may, run:{}", status.message(),
                   statements);
  }
  ARROW_RETURN_NOT_OK(status);
  return had_slot || !publications.empty();
}

}  // namespace tarn::mirror
