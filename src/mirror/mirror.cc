#include "mirror/mirror.h"

#include <algorithm>

#include "catalog/databases.h"
#include "mirror/copy.h"
#include "mirror/log_follower.h"
#include "storage/path.h"
#include "table/schema/options.h"
#include "util/text.h"

namespace tarn::mirror {
namespace {

// Checks the source's address first: with the two swapped, a message would show it.
Result<std::string> CheckedWarehouse(const MirrorOptions& options) {
  ARROW_RETURN_NOT_OK(CheckAddress(options.source));
  if (options.warehouse.starts_with("postgres") && !IsLocal(options.warehouse)) {
    return Invalid("the warehouse must be a folder or an s3:// address");
  }
  return NormalizeLocation(options.warehouse);
}

Result<Slot> ClaimSlot(const MirrorOptions& options, const std::string& warehouse, Clock& clock) {
  ARROW_ASSIGN_OR_RAISE(Connection connection,
                        Connection::Open(options.source, Connection::Kind::kQueries, options.stop));
  return Slot::Claim(std::move(connection), options.slot, warehouse, clock);
}

// A *round* starts from what is stored at the source and in the tables. It copies the stale tables
// or, if there are none, follows the log. So any failure is mended by another round.
class MirrorRun {
 public:
  MirrorRun(const MirrorOptions& options, const Runtime& runtime)
      : options_(options), runtime_(WithDefaults(runtime)) {}

  Status Run() {
    ARROW_RETURN_NOT_OK(NameTables());
    ARROW_ASSIGN_OR_RAISE(slot_, ClaimSlot(options_, warehouse_, *runtime_.clock));
    while (!is_done_ && !options_.stop.stop_requested()) {
      const Status status = Round();
      if (status.ok() || Is(status, ErrorKind::kCancelled)) continue;
      ARROW_RETURN_NOT_OK(AwaitRetry(status));
    }
    if (is_done_ || !options_.until_end) return Status::OK();
    return Cancelled("stopped before the end; run it again to go on");
  }

 private:
  Status NameTables() {
    ARROW_ASSIGN_OR_RAISE(warehouse_, CheckedWarehouse(options_));
    ARROW_RETURN_NOT_OK(Options::CheckGiven(options_.table_options));
    if (options_.tables.empty()) return Invalid("name the tables to mirror with --tables");
    const Databases databases(warehouse_, runtime_);
    ARROW_RETURN_NOT_OK(databases.tables().Prepare(/*create=*/true));
    for (const std::string& text : options_.tables) {
      TableName name = TableName::Parse(text);
      if (std::ranges::count(names_, name) > 0) continue;
      ARROW_RETURN_NOT_OK(databases.FolderOf(name.schema, name.table));
      paths_.push_back(Format("{}/{}.db/{}", warehouse_, name.schema, name.table));
      names_.push_back(std::move(name));
    }
    return Status::OK();
  }

  Status AwaitRetry(const Status& failure) {
    constexpr std::array kPassing = {
        ErrorKind::kIo,      ErrorKind::kOutcomeUnknown, ErrorKind::kConflict,
        ErrorKind::kExpired, ErrorKind::kAlreadyExists,  ErrorKind::kTimedOut};
    if (std::ranges::count(kPassing, KindOf(failure)) == 0) return failure;
    slot_.reset();
    const int64_t now_ms = runtime_.clock->NowMs();
    if (now_ms - failed_ms_ > kLongestPauseMs * 4) {
      pause_ms_ = kShortestPauseMs;
      failure_.clear();
    }
    if (std::exchange(failure_, failure.message()) != failure.message()) {
      options_.on_notice(Format("Trying again after an error: {}", failure_));
    }
    options_.on_progress("Waiting to try again");
    for (int64_t ms = 0; ms < pause_ms_ && !options_.stop.stop_requested();
         ms += kShortestPauseMs) {
      runtime_.clock->Sleep(std::chrono::milliseconds(kShortestPauseMs));
    }
    pause_ms_ = std::min(2 * pause_ms_, kLongestPauseMs);
    failed_ms_ = now_ms;
    return Status::OK();
  }

  Result<std::vector<SourceTable>> DescribeAll(Slot& slot) {
    descriptions_.clear();
    std::vector<SourceTable> tables;
    for (const TableName& name : names_) {
      ARROW_ASSIGN_OR_RAISE(descriptions_.emplace_back(),
                            Describe(slot.connection(), name, slot.name()));
      tables.push_back(descriptions_.back().table);
    }
    for (size_t i = 0; i < tables.size(); ++i) {
      const auto has_it = [&](const SourceTable& it) { return it.HasPartition(tables[i].oid); };
      if (std::ranges::none_of(tables, has_it)) continue;
      return Invalid("{} is a partition of another table in --tables; name only one of them",
                     names_[i].text());
    }
    return tables;
  }

  // The transaction makes the source flush its log past the place, and so send it.
  Status NoteEnd(Slot& slot) {
    if (!options_.until_end || end_) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(
        const auto row,
        slot.connection().QueryRow("SELECT pg_current_wal_insert_lsn(), txid_current()"));
    end_ = ParseLsn(row[0]);
    return Status::OK();
  }

  Status Round() {
    if (slot_) {
      ARROW_RETURN_NOT_OK(slot_->Refresh());
    } else {
      ARROW_ASSIGN_OR_RAISE(slot_, ClaimSlot(options_, warehouse_, *runtime_.clock));
    }
    Slot& slot = *slot_;
    const Replica::Setup setup{
        options_, runtime_, slot.server(), slot.name(), slot.server_started_ms(), is_first_round_};
    ARROW_RETURN_NOT_OK(slot.CheckMayReplicate());
    ARROW_ASSIGN_OR_RAISE(const std::vector<SourceTable> tables, DescribeAll(slot));
    std::vector<std::unique_ptr<Replica>> replicas;
    for (size_t i = 0; i < names_.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(replicas.emplace_back(), Replica::Open(setup, names_[i], paths_[i]));
      ARROW_RETURN_NOT_OK(replicas.back()->CheckCanHold(tables[i]));
    }
    is_first_round_ = false;
    ARROW_ASSIGN_OR_RAISE(const auto removed, slot.Publish(names_, tables));
    for (const std::string& name : removed) {
      options_.on_notice(Format("{} is not in --tables, and is no longer mirrored.", name));
    }
    ARROW_RETURN_NOT_OK(DescribeAll(slot));
    ARROW_RETURN_NOT_OK(NoteEnd(slot));
    // Once a restored source's log is long enough, LastTaken shows it instead.
    const bool has_gone_back = std::ranges::any_of(
        replicas, [&](const auto& it) { return it->stored() > descriptions_.back().seen_at; });
    for (size_t i = 0; i < replicas.size(); ++i) {
      Replica& replica = *replicas[i];
      if (has_gone_back) ARROW_RETURN_NOT_OK(replica.MarkStale(kGoneBack));
      ARROW_RETURN_NOT_OK(replica.ExpectLogFrom(slot.confirmed()));
      // Else tables without a key whose rows keep changing would be copied without end.
      if (copied_.contains(names_[i]) && !replica.is_stale()) {
        descriptions_[i].table.SetEdits(replica.oldest().edits);
      }
      ARROW_RETURN_NOT_OK(replica.Follow(descriptions_[i]));
    }
    if (std::ranges::any_of(replicas, &Replica::is_stale)) return CopyStale(slot, replicas, setup);
    if (!options_.until_end) copied_.clear();
    ARROW_RETURN_NOT_OK(FollowLog(slot, replicas, end_, setup));
    is_done_ = end_ && std::ranges::all_of(replicas, [&](const auto& replica) {
                 return !replica->is_stale() && replica->stored() >= *end_;
               });
    return Status::OK();
  }

  Status CopyStale(Slot& slot, std::span<const std::unique_ptr<Replica>> replicas,
                   const Replica::Setup& setup) {
    options_.on_progress("Waiting for the source's open transactions to end");
    ARROW_ASSIGN_OR_RAISE(
        Connection connection,
        Connection::Open(options_.source, Connection::Kind::kReplication, options_.stop));
    SourceSnapshot snapshot{.connection = connection, .time_ms = runtime_.clock->NowMs()};
    ARROW_ASSIGN_OR_RAISE(snapshot.lsn, slot.BeginSnapshot(connection));
    // A slot that is left before a copy has it repeated when the source is next started.
    if (end_) end_ = snapshot.lsn;
    for (size_t i = 0; i < replicas.size(); ++i) {
      if (!replicas[i]->is_stale()) continue;
      const Description& source = descriptions_[i];
      if (!source.unlogged_columns.empty()) {
        options_.on_notice(Format("{}: left out, since PostgreSQL does not log their values: {}.",
                                  names_[i].text(), source.unlogged_columns));
      }
      if (!source.heirs.empty()) {
        options_.on_notice(Format(
            "{}: the rows of the tables that inherit from it are theirs alone; to mirror those, "
            "name them in --tables: {}.",
            names_[i].text(), source.heirs));
      }
      ARROW_RETURN_NOT_OK(CopyTable(snapshot, slot, source.table, *replicas[i], setup));
      copied_.insert(names_[i]);
    }
    return Status::OK();
  }

  static constexpr int64_t kShortestPauseMs = 50;
  static constexpr int64_t kLongestPauseMs = 5000;

  const MirrorOptions& options_;
  const Runtime runtime_;
  std::string warehouse_;
  std::vector<TableName> names_;
  std::vector<std::string> paths_;  // For each name, like the next.
  std::vector<Description> descriptions_;
  std::set<TableName> copied_;  // Since it last followed the log or, with an end, since it began.
  std::optional<Slot> slot_;
  std::optional<Lsn> end_;
  bool is_first_round_ = true;
  bool is_done_ = false;
  std::string failure_;
  int64_t failed_ms_ = 0;
  int64_t pause_ms_ = kShortestPauseMs;
};

}  // namespace

Status Mirror(const MirrorOptions& options, const Runtime& runtime) {
  return MirrorRun(options, runtime).Run();
}

Status RemoveMirror(const MirrorOptions& options, const Runtime& runtime) {
  ARROW_ASSIGN_OR_RAISE(const std::string warehouse, CheckedWarehouse(options));
  ARROW_ASSIGN_OR_RAISE(Slot slot, ClaimSlot(options, warehouse, *WithDefaults(runtime).clock));
  ARROW_ASSIGN_OR_RAISE(const bool existed, slot.Remove());
  options.on_notice(
      existed ? Format("Removed the slot {} and its publications. The tables stay.", slot.name())
              : Format("The source has no slot {}, so there is nothing to remove.", slot.name()));
  return Status::OK();
}

}  // namespace tarn::mirror
