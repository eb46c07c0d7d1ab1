// Compaction, clustering, offload and cleaning, at a cost that follows what changed.
//
//   ARROW_ASSIGN_OR_RAISE(auto reports, table->maintenance()->Run({}));
//   for (const auto& report : reports) ARROW_RETURN_NOT_OK(report.error);
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

namespace tarn {

/// In the order in which a round runs them.
enum class Service : uint8_t { kCompact, kCluster, kOffload, kClean };

/// "compact", "cluster", "offload" or "clean".
std::string_view NameOf(Service service);
arrow::Result<Service> ParseService(std::string_view name);

/// What one service did in a round, or in a dry run would do.
struct ServiceReport {
  Service service = Service::kCompact;
  bool enabled = true;  ///< False if the table's options give it nothing to do.
  bool full = false;    ///< Whether it looked at the whole table, and not only at what changed.
  std::string reason;   ///< Why it looked where it did.
  int64_t partitions_examined = 0;
  int64_t partitions_planned = 0;
  int64_t partitions_deferred = 0;  ///< With work that a budget or a pending plan held back.
  double plan_ms = 0;               ///< From the start of this service's turn.

  int64_t tasks = 0;
  int64_t input_files = 0;  ///< Of all tasks, like the next.
  int64_t input_bytes = 0;
  int64_t tasks_committed = 0;
  int64_t tasks_conflicted = 0;  ///< Another commit got there first, which is no error.
  int64_t tasks_failed = 0;

  // Cleaning only.
  int64_t snapshots_expired = 0;
  int64_t manifests_merged = 0;
  int64_t files_deleted = 0;  ///< By expiry; 0 in a dry run.
  int64_t orphans_deleted = 0;

  /// For people: a line for each of the first hundred tasks, and for each other step.
  std::vector<std::string> explanation;

  /// The first failure. The work that it stopped is carried over to the next round.
  arrow::Status error;

  /// Another engine's job does this work itself. Then it is not `enabled`, and `reason` names the
  /// job and says how to hand the work to Tarn.
  bool stands_back = false;
};

/// Decides which buckets to compact, in place of the one that `tarn.compaction.strategy` names.
class CompactionStrategy {
 public:
  /// A level-0 file, a whole higher level, or in an append table any one file.
  struct Run {
    int32_t level = 0;
    int64_t files = 0;
    int64_t rows = 0;
    int64_t bytes = 0;
    int64_t created_ms = 0;  ///< Of its newest file; 0 if unknown.
  };

  struct Candidate {
    std::string partition;  ///< As its directory, such as `day=2024-05-14`.
    int32_t bucket = 0;
    std::vector<Run> runs;  ///< Newest first.
  };

  struct Decision {
    /// How many of the newest runs to merge; 0 for none. Tarn adds any that the format requires.
    size_t runs = 0;
    double priority = 0;  ///< Under a budget, the highest go first.
    std::string reason;
    /// A bucket is asked about again when its partition changes, and at this time.
    std::optional<int64_t> ask_again_ms;
  };

  virtual ~CompactionStrategy() = default;

  /// Under a new name the next round looks at the whole table. Change it when the rules change.
  virtual std::string name() const = 0;

  /// Called from one thread at a time, perhaps more than once for a bucket in a round.
  virtual Decision Decide(const Candidate& candidate, int64_t now_ms) const = 0;
};

struct MaintenanceOptions {
  std::vector<Service> only;  ///< Empty for all.
  /// Look at every partition, and remove orphan files older than `tarn.orphans.grace`.
  bool full = false;
  bool dry_run = false;  ///< Plan and explain, but write nothing at all.
  /// The most that each service reads in the round, in place of `tarn.maintenance.budget`. The
  /// first task is always taken, so that work is never stuck.
  std::optional<int64_t> budget_bytes;
  std::shared_ptr<const CompactionStrategy> strategy;
  /// Once requested, no further task starts. Those that finish are committed.
  std::stop_token stop;
  /// Called after each commit, on the caller's thread.
  std::function<void(const ServiceReport& so_far)> progress;
};

struct CompactOptions {
  /// If set, every file of a keyed table is rewritten, and only the rows for which this gives
  /// true are kept. Followers see the others as deletes. Called from several threads at once.
  std::function<arrow::Result<std::shared_ptr<arrow::BooleanArray>>(const arrow::RecordBatch& rows)>
      keep;
  std::stop_token stop;
  std::function<void(const ServiceReport& so_far)> progress;
};

struct MaintenancePlan {
  std::string id;                  ///< Empty if there are no tasks.
  std::vector<std::string> tasks;  ///< Self-contained bytes, for Execute() in any process.
  ServiceReport report;
};

/// A plan that is neither committed nor cancelled. Other planners leave its files alone.
struct PendingPlan {
  std::string id;
  Service service = Service::kCompact;
  int64_t created_ms = 0;
  int64_t lease_ends_ms = 0;
  int64_t tasks = 0;
  int64_t files = 0;
  int64_t bytes = 0;
};

/// Thread-safe, and safe beside any number of writers and other maintainers: nobody waits, and of
/// two that rewrite one file only the first commits. No state is kept outside the table. Beside
/// another engine's job that compacts, rounds and plans stand back, and Compact() is kUnsupported.
class Maintenance {
 public:
  virtual ~Maintenance() = default;

  /// One round, with a report per service. One service's failure is in its report and does not
  /// stop the others. A dry run tells what work is owed.
  virtual arrow::Result<std::vector<ServiceReport>> Run(const MaintenanceOptions& options) = 0;

  /// Runs rounds, `interval` apart, until `options.stop` is requested. Only the first obeys
  /// `options.full`. After it, a failure to reach storage is logged and the round is tried again.
  virtual arrow::Status Watch(
      const MaintenanceOptions& options, std::chrono::milliseconds interval,
      const std::function<void(std::span<const ServiceReport>)>& report) = 0;

  /// Compacts everything now: to one sorted run per bucket, or in an append table to few files.
  /// Fails unless all that was there at the start has been dealt with.
  virtual arrow::Result<ServiceReport> Compact(const CompactOptions& options) = 0;

  // A round in steps, for other machines to execute. Of cleaning, this covers expired partitions.

  /// Claims the files of up to 10,000 tasks for `tarn.maintenance.lease`. Whatever is not
  /// committed is planned again later.
  virtual arrow::Result<MaintenancePlan> Plan(Service service,
                                              const MaintenanceOptions& options) = 0;

  /// Writes one task's files, durably, and returns bytes for Commit(). Readers see no change.
  virtual arrow::Result<std::string> Execute(std::string_view task) = 0;

  /// Commits the results of any of a plan's tasks, and ends the plan. Results that conflict with
  /// another commit, or were committed before, are counted in the report and left out.
  virtual arrow::Result<ServiceReport> Commit(std::string_view plan_id,
                                              std::span<const std::string> results) = 0;

  /// Frees a plan's files for other planners.
  virtual arrow::Status Cancel(std::string_view plan_id) = 0;

  /// Oldest first.
  virtual arrow::Result<std::vector<PendingPlan>> PendingPlans() = 0;
};

}  // namespace tarn
