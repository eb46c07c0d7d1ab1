// Making sure that every commit gets its turn. Nothing here bears on safety.
//
// A writer that has just committed has the table's state in memory, and so would win every race.
// One that keeps losing therefore puts a ticket in tarn/waiting/. Others that see it take tickets
// too, and all go in the order of theirs. Whoever waits renews its ticket by changing its size. One
// that stays unchanged for the time in its name is taken for a dead writer's and removed, wherever
// in the queue it is, so that many dead writers cost no more time than one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "table/metadata/store.h"

namespace tarn {

/// The attempts of one commit, however often its files are made again. For one thread.
class CommitRace {
 public:
  /// Work that changes no rows is over soon and spares others from repeating it, so it queues only
  /// once it has lost.
  CommitRace(TableView view, CommitKind kind);
  ~CommitRace();
  CommitRace(const CommitRace&) = delete;
  CommitRace& operator=(const CommitRace&) = delete;

  /// Call it before an attempt. It returns at once if it is this commit's turn already.
  void AwaitTurn();
  /// Gives up its place, so that long work does not hold others up.
  void LeaveQueue();

  /// The snapshot to build on: the last one seen, unless that is known to be out of date.
  Result<SnapshotPtr> Head();
  void MarkHeadStale() { is_head_stale_ = true; }

  /// Counts a loss. Past `commit.max-retries` it is kConflict, and gives `reason`.
  Status Lose(const Status& reason);
  int losses() const { return losses_; }

  /// Has files of a failed attempt deleted at the end, when nobody waits for that.
  void DeleteLater(std::vector<std::string> paths);

 private:
  int64_t NowMs() const { return view_.runtime().clock->NowMs(); }
  Result<std::vector<FileInfo>> ListTickets() const;
  Status TakeTicket();
  Status WaitUntilFirst();

  const TableView view_;
  const CommitKind kind_;
  const std::string directory_;
  const bool is_remote_;
  int losses_ = 0;
  bool is_head_stale_ = false;
  int64_t attempt_began_ms_;
  int64_t last_attempt_ms_ = 0;
  uint8_t renewals_ = 0;  // The size of its ticket.
  std::string place_;     // What orders its tickets; empty before the first.
  std::string ticket_;    // Empty unless it holds one.
  std::optional<int64_t> turn_ends_ms_;
  std::vector<std::string> litter_;
};

/// The path of a ticket that goes before all others, for the REST catalog to put there on behalf of
/// another engine's commit user.
std::string TicketOfOtherEngine(const std::string& root, std::string_view commit_user);

}  // namespace tarn
