#include "services/runner.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "services/claims.h"
#include "services/upkeep.h"
#include "util/log.h"
#include "util/mutex.h"
#include "util/parallel.h"
#include "util/random.h"
#include "util/text.h"

namespace tarn {
namespace {

// A batch is one commit, and the most that a crash can undo.
constexpr size_t kMaxBatchTasks = 1024;
constexpr int64_t kMaxBatchBytes = int64_t{4} << 30;

constexpr size_t kMaxExplanationLines = 100;

std::span<const Choice> NextBatch(std::span<const Choice> choices, size_t min_tasks) {
  size_t count = 0;
  for (int64_t bytes = 0; count < std::min(choices.size(), kMaxBatchTasks); ++count) {
    if (bytes >= kMaxBatchBytes && count >= min_tasks) break;
    bytes += choices[count].bytes;
  }
  return choices.first(count);
}

std::string PlaceOf(const Layout& layout, const Work& work) {
  const BucketId& bucket = work.buckets.front().id;
  const auto directory = work.buckets.size() == 1 ? layout.BucketDirectory(bucket)
                                                  : layout.PartitionDirectory(bucket.partition);
  return directory.ValueOr("a partition");
}

// A task that misses an input has merely lost a race if another commit has removed that input.
bool LostItsInput(const TableView& view, const Work& work) {
  const auto latest = view.store->history().Latest();
  if (!latest.ok() || !*latest) return false;
  const auto live =
      view.store->manifests().LiveFiles(**latest, {&work.buckets.front().id.partition, 1});
  if (!live.ok()) return Is(live.status(), ErrorKind::kNotFound);
  absl::flat_hash_set<std::string_view> names;
  for (const ManifestEntry& entry : *live) names.insert(entry.file->name);
  const auto indexes = view.store->manifests().IndexFiles(**latest);
  if (!indexes.ok()) return Is(indexes.status(), ErrorKind::kNotFound);
  for (const IndexFilePtr& index : **indexes) names.insert(index->name);
  return std::ranges::any_of(work.buckets, [&](const Bucket& bucket) {
    const auto is_gone = [&](const auto& file) { return !names.contains(file->name); };
    return std::ranges::any_of(bucket.deletion_indexes, is_gone) ||
           std::ranges::any_of(bucket.files, is_gone);
  });
}

// A task that was not started is kCancelled.
std::vector<Result<Changes>> ExecuteAll(const Strategy& strategy, const Batch& batch,
                                        const std::stop_token& stop, std::optional<Claim>& claim) {
  const TableView& view = strategy.view();
  std::vector<Result<Changes>> results(batch.work.size(), Cancelled("stopped"));
  Mutex claim_mutex;
  const auto execute = [&](size_t i) {
    if (stop.stop_requested()) return Status::OK();
    const Work& work = batch.work[i];
    results[i] = strategy.Execute(batch.attempt, work);
    if (Is(results[i].status(), ErrorKind::kNotFound) && LostItsInput(view, work)) {
      results[i] = Conflict("another commit removed its files");
    }
    const MutexLock lock(claim_mutex);
    return claim ? claim->Renew() : Status::OK();
  };
  std::vector<size_t> light;
  std::vector<size_t> heavy;
  for (size_t i = 0; i < results.size(); ++i)
    (strategy.IsLight(batch.work[i]) ? light : heavy).push_back(i);
  const auto execute_on = [&](Executor& executor, std::span<const size_t> tasks) {
    return ParallelFor(executor, tasks.size(), [&](size_t i) { return execute(tasks[i]); });
  };
  Status renewed = execute_on(*view.runtime().io_executor, light);
  if (renewed.ok()) renewed = execute_on(*view.runtime().executor, heavy);
  if (!renewed.ok()) LogWarning(Format("cannot renew a plan's lease: {}", renewed.message()));
  return results;
}

void ExecuteAndCommit(const Strategy& strategy, const Batch& batch, const RunOptions& options,
                      std::optional<Claim>& claim, std::vector<Choice>& conflicted,
                      ServiceReport& report) {
  std::vector<Result<Changes>> results = ExecuteAll(strategy, batch, options.stop, claim);
  std::vector<Changes> changes;
  std::vector<const Work*> executed;
  for (size_t i = 0; i < results.size(); ++i) {
    const Status status = results[i].status();
    if (status.ok()) {
      changes.push_back(*std::move(results[i]));
      executed.push_back(&batch.work[i]);
    } else if (Is(status, ErrorKind::kConflict)) {
      ++report.tasks_conflicted;
      conflicted.push_back(Choice::Of(batch.work[i]));
    } else if (!Is(status, ErrorKind::kCancelled)) {
      ++report.tasks_failed;
      report.error &= At(PlaceOf(*strategy.view().layout, batch.work[i]), status);
    }
  }
  Attempt attempt = batch.attempt;
  attempt.ends_run &= changes.size() == results.size();
  for (const size_t i : CommitTasks(strategy, attempt, changes, report)) {
    Discard(strategy.view(), changes[i]);
    conflicted.push_back(Choice::Of(*executed[i]));
  }
  report.error &= strategy.End(batch.attempt);
}

Status RunBatch(const Strategy& strategy, std::span<const Choice> choices, bool ends_run,
                const RunOptions& options, std::vector<Choice>& conflicted, ServiceReport& report) {
  const TableView& view = strategy.view();
  ARROW_ASSIGN_OR_RAISE(Batch batch,
                        PrepareBatch(strategy, choices, options.precedence, /*prune_claims=*/true));
  batch.attempt.ends_run = ends_run && batch.work.size() == choices.size();
  if (batch.work.empty()) return Status::OK();
  Explain(*view.layout, batch.work, report);

  std::optional<Claim> claim;
  if (options.precedence != Precedence::kWriter) {
    claim.emplace(view, report.service, batch.attempt.id, batch.work, /*tied_to_process=*/true);
    ARROW_RETURN_NOT_OK(claim->Renew());
  }
  Status status = strategy.Begin(batch.attempt);
  if (status.ok()) ExecuteAndCommit(strategy, batch, options, claim, conflicted, report);
  if (claim) status &= ReleaseClaim(*view.store, batch.attempt.id);
  return status;
}

}  // namespace

Result<Batch> PrepareBatch(const Strategy& strategy, std::span<const Choice> choices,
                           Precedence precedence, bool prune_claims) {
  const TableStore& store = *strategy.view().store;
  Claims claims;
  if (precedence != Precedence::kNow) {
    ARROW_ASSIGN_OR_RAISE(claims, Claims::Load(store, prune_claims));
  }
  std::map<BucketId, std::vector<size_t>> places;  // Of each bucket's choices, last first.
  for (size_t i = choices.size(); i > 0; --i) places[choices[i - 1].bucket].push_back(i - 1);
  std::vector<std::string> partitions;
  for (const auto& [bucket, unused] : places) {
    if (partitions.empty() || partitions.back() != bucket.partition) {
      partitions.push_back(bucket.partition);
    }
  }

  return RetryPastExpiry(store, [&]() -> Result<Batch> {
    ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, SnapshotToPlanOn(store, precedence));
    Batch batch{{NewUuid(*store.runtime().random), IdOf(latest)},
                std::vector<Work>(choices.size())};
    auto open = places;
    const auto take = [&](const std::string& /*partition*/, Verdict verdict) {
      std::ranges::stable_sort(verdict.work, std::greater<>(), &Work::priority);
      for (Work& work : verdict.work) {
        std::vector<size_t>& free = open[work.buckets.front().id];
        const bool cannot_wait = work.urgent && precedence == Precedence::kWriter;
        if (free.empty() || (!cannot_wait && claims.Holds(work))) continue;
        batch.work[free.back()] = std::move(work);
        free.pop_back();
      }
      return Status::OK();
    };
    ARROW_RETURN_NOT_OK(Examine(strategy, latest, partitions, take));
    std::erase_if(batch.work, [](const Work& work) { return work.buckets.empty(); });
    return batch;
  });
}

void Explain(const Layout& layout, std::span<const Work> work, ServiceReport& report) {
  for (const Work& task : work) {
    if (report.explanation.size() >= kMaxExplanationLines) return;
    report.explanation.push_back(Format("{}: {} ({}, {})", PlaceOf(layout, task), task.reason,
                                        Counted(task.files, "file"), Counted(task.bytes, "byte")));
  }
}

std::vector<size_t> CommitTasks(const Strategy& strategy, const Attempt& attempt,
                                std::span<const Changes> changes, ServiceReport& report) {
  std::vector<size_t> conflicted;
  std::vector<std::span<const Changes>> parts = {changes};
  while (!parts.empty()) {
    const auto part = parts.back();
    parts.pop_back();
    Changes all;
    for (const Changes& one : part) all.Append(one);
    Attempt its = attempt;
    its.ends_run &= part.size() == changes.size();
    const Status status = all.empty() ? Status::OK() : strategy.Commit(its, all);
    if (status.ok()) {
      report.tasks_committed += std::ssize(part);
    } else if (!Is(status, ErrorKind::kConflict)) {
      report.tasks_failed += std::ssize(part);
      report.error &= status;
    } else if (part.size() == 1) {
      ++report.tasks_conflicted;
      conflicted.push_back(part.data() - changes.data());
    } else {
      parts.push_back(part.subspan(part.size() / 2));
      parts.push_back(part.first(part.size() / 2));
    }
  }
  return conflicted;
}

std::vector<Choice> RunTasks(const Strategy& strategy, std::span<const Choice> choices,
                             const RunOptions& options, ServiceReport& report) {
  std::vector<Choice> conflicted;
  const int64_t committed_at_end = report.tasks_committed + std::ssize(choices);
  while (!choices.empty() && !options.stop.stop_requested()) {
    const auto batch = NextBatch(choices, strategy.view().runtime().executor->threads());
    choices = choices.subspan(batch.size());
    const bool ends_run = report.tasks_committed + std::ssize(batch) == committed_at_end;
    const Status status = RunBatch(strategy, batch, ends_run, options, conflicted, report);
    report.error &= status;
    if (options.progress) options.progress(report);
    if (!status.ok()) break;
  }
  return conflicted;
}

}  // namespace tarn
