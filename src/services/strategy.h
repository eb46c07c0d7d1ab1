// What tells one table service from another. The planner decides which partitions a strategy is
// shown, and the runner claims, executes and commits the work that it asks for.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "table/read/bucket.h"
#include "table/write/commit.h"

namespace tarn {

/// One task: what is committed whole or not at all.
struct Work {
  /// Not empty, and of one partition. Their files are claimed, and are all that Execute() gets.
  std::vector<Bucket> buckets;
  std::string detail;   ///< Whatever else Execute() needs; it may run in another process.
  int64_t files = 0;    ///< How many it replaces.
  int64_t bytes = 0;    ///< How many it reads, which counts against a budget.
  double priority = 0;  ///< The highest go first; among equals, the greatest partition.
  std::string reason;   ///< For people, such as "merge 5 sorted runs".
  bool urgent = false;  ///< A writer does it even if a pending plan has claimed the files.
};

struct Verdict {
  std::vector<Work> work;
  /// When time alone may bring more work. A partition is also shown again once it has changed,
  /// and in every round while it has work.
  std::optional<int64_t> due_ms;

  void DueAt(int64_t time_ms) { due_ms = std::min(due_ms.value_or(time_ms), time_ms); }
};

/// Some work on its way to a commit.
struct Attempt {
  std::string id;         ///< A fresh UUID, which is also its pending plan's.
  int64_t snapshot = 0;   ///< The one that the work was planned on.
  bool ends_run = false;  ///< With this commit, every task of its run will have been done.
};

/// Thread-safe. Made anew for each round, and in each process that executes or commits a plan.
class Strategy {
 public:
  explicit Strategy(TableView view) : view_(std::move(view)) {}
  virtual ~Strategy() = default;

  const TableView& view() const { return view_; }

  /// Everything but files and time that Examine() depends on. A change causes a full scan.
  virtual std::string Fingerprint() const = 0;

  /// `partition` is all the buckets of one partition. Reads no data and writes nothing. Once its
  /// work is committed it must soon ask for no more.
  virtual Result<Verdict> Examine(std::span<const Bucket> partition, int64_t now_ms) const = 0;

  /// Called once, before any of the attempt's work is executed.
  virtual Status Begin(const Attempt& /*attempt*/) const { return Status::OK(); }

  /// Only `work.buckets` and `work.detail` are set for certain.
  virtual Result<Changes> Execute(const Attempt& attempt, const Work& work) const = 0;

  /// Whether executing it takes little memory and mostly waits on the network, so that more such
  /// tasks should run at once than there are cores.
  virtual bool IsLight(const Work& /*work*/) const { return false; }

  /// Commits the changes of some tasks. After kConflict it is called again for each half of them,
  /// so one attempt may make several snapshots.
  virtual Status Commit(const Attempt& attempt, const Changes& changes) const;

  /// Called after the attempt's last Commit(), unless the process dies or the plan is cancelled.
  virtual Status End(const Attempt& /*attempt*/) const { return Status::OK(); }

 private:
  TableView view_;
};

/// A fingerprint: those of these options that the table sets, with their values.
std::string FingerprintOf(const Options& options, std::initializer_list<std::string_view> names);

int64_t TotalBytes(std::span<const FilePtr> files);

/// When `wait` will have passed since the newest of these files was written; it may be too early
/// only if it is after `now_ms`. Other engines state a file's time in their own zone, so where that
/// could make it due too soon, storage is asked when it was written.
Result<int64_t> DueAfterWrite(const TableView& view, const BucketId& bucket,
                              std::span<const FilePtr> files, std::chrono::milliseconds wait,
                              int64_t now_ms);

/// When the newest of them says that it was written; 0 if none says.
int64_t NewestCreationMs(std::span<const FilePtr> files);

/// The sum, or the end of time if that overflows.
int64_t TimeAfter(int64_t time_ms, std::chrono::milliseconds wait);

}  // namespace tarn
