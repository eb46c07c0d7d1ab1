// Finding a service's work without looking at the whole table, and without missing any.
//
//  1. A round examines the partitions that snapshots after its position touched, and the
//     leftovers that are due. Snapshot ids are given at commit, so no writer lands behind it.
//  2. A partition with work stays a leftover until a later look finds none. So it does not matter
//     why work was not done: a budget, a claim, a conflict, a failure or a crash.
//  3. If the position cannot be trusted, the round examines every partition and says why.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "services/strategy.h"
#include "tarn/maintenance.h"

namespace tarn {

/// A task, in few enough bytes that there can be one for every partition. It is worked out again
/// when its turn comes.
struct Choice {
  BucketId bucket;  ///< The first of its work.
  int64_t files = 0;
  int64_t bytes = 0;
  double priority = 0;

  static Choice Of(const Work& work) {
    return {work.buckets.front().id, work.files, work.bytes, work.priority};
  }
};

struct PlanOptions {
  bool full = false;
  bool dry_run = false;
  std::optional<int64_t> budget_bytes;
};

/// The tasks of one round, best first. It fills in the report's account of partitions, and unless
/// this is a dry run it moves the named position on.
Result<std::vector<Choice>> ChooseTasks(const Strategy& strategy, std::string_view position,
                                        const PlanOptions& options, ServiceReport& report);

using VerdictVisitor = std::function<Status(const std::string& partition, Verdict verdict)>;

/// Shows the strategy those of the partitions that have files, a bounded number at a time.
Status Examine(const Strategy& strategy, const SnapshotPtr& snapshot,
               std::span<const std::string> partitions, const VerdictVisitor& visit);
Status ExamineAll(const Strategy& strategy, const SnapshotPtr& snapshot,
                  const VerdictVisitor& visit);

/// The partitions in which a snapshot adds or removes files, perhaps more than once.
Status AddTouchedPartitions(TableStore& store, const Snapshot& snapshot,
                            const std::function<void(const std::string&)>& add);

/// For expiry, before it removes the snapshots below `earliest_kept`: moves every service's
/// position past them, and makes leftovers of the partitions that they touched.
Status FoldIntoLeftovers(TableStore& store, int64_t earliest_kept, int64_t latest);

}  // namespace tarn
