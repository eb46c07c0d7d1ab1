// Carrying out a plan: claiming, executing and committing its tasks, in batches.
#pragma once

#include <functional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "services/planner.h"
#include "services/strategy.h"
#include "tarn/maintenance.h"

namespace tarn {

enum class Precedence : uint8_t {
  kRound,   ///< Claims its work, and leaves claimed work alone.
  kWriter,  ///< Claims nothing, and leaves claimed work alone unless it is urgent.
  kNow,     ///< Claims its work, whoever else has.
};

/// The latest snapshot. A writer has just made one, and does not ask storage again.
inline Result<SnapshotPtr> SnapshotToPlanOn(const TableStore& store, Precedence precedence) {
  return precedence == Precedence::kWriter ? store.history().LastSeen() : store.history().Latest();
}

struct RunOptions {
  Precedence precedence = Precedence::kRound;
  std::stop_token stop;
  std::function<void(const ServiceReport&)> progress;
};

/// Work as it stands at the latest snapshot.
struct Batch {
  Attempt attempt;
  std::vector<Work> work;
};

/// Works out the tasks again. Those that are no longer needed, or are now claimed, are left out.
Result<Batch> PrepareBatch(const Strategy& strategy, std::span<const Choice> choices,
                           Precedence precedence, bool prune_claims);

/// Adds lines for the tasks to the report's explanation, up to its limit.
void Explain(const Layout& layout, std::span<const Work> work, ServiceReport& report);

/// Counts the outcomes, and the first failure, in `report`. Returns the tasks that conflicted.
std::vector<Choice> RunTasks(const Strategy& strategy, std::span<const Choice> choices,
                             const RunOptions& options, ServiceReport& report);

/// Commits as many tasks' changes as it can, in as few snapshots, and counts the outcomes in
/// `report`. Returns the positions of those that conflicted.
std::vector<size_t> CommitTasks(const Strategy& strategy, const Attempt& attempt,
                                std::span<const Changes> changes, ServiceReport& report);

}  // namespace tarn
