#include "table/write/sharing.h"

#include <algorithm>
#include <functional>
#include <set>

#include "storage/path.h"
#include "text/print.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn {
namespace {

// The first job at work that passes `test`, or null.
template <typename Test>
const OtherJob* FindJobAtWork(const TableView& view, const Ancestry& ancestry, Test test) {
  const auto found = std::ranges::find_if(ancestry.jobs, [&](const OtherJob& job) {
    return IsAtWork(view, job) && std::invoke(test, job);
  });
  return found == ancestry.jobs.end() ? nullptr : &*found;
}

Status RefuseBeside(const TableView& view, const OtherJob& job, std::string_view problem,
                    std::string_view remedy) {
  return Unsupported(
      "another engine's streaming job is at work on {} (commit user {}, last commit at {}), and "
      "{}. {}. If the job has stopped, say so with `tarn alter TABLE --stopped-job USER`",
      view.store->root(), Quote(job.user), FormatTimeMs(job.time_ms), problem, remedy);
}

std::string_view HowToTakeOverUpkeep(const OtherJob& job) {
  return job.writes() ? "To hand compaction and expiry to Tarn, set write-only=true on the table "
                        "itself, not in a hint, and restart the job"
                      : "To hand compaction and expiry to Tarn, stop that job";
}

bool ChangesBucketCount(const Layout& layout, const Changes& changes) {
  std::set<int32_t> counts;
  if (changes.spilled.files > 0) counts.insert(layout.buckets);
  for (const ManifestEntry& entry : changes.entries) counts.insert(entry.total_buckets);
  return layout.buckets > 0 && counts.size() > 1;
}

// Long enough for one of the job's attempts to commit, which takes some twenty requests.
int64_t PauseMs(const TableView& view) {
  constexpr const char* kOption = "tarn.other-job.pause";
  if (view.options().Has(kOption)) return view.options().Number(kOption);
  return IsLocal(view.store->root()) ? 600 : 3000;
}

}  // namespace

bool IsAtWork(const TableView& view, const OtherJob& job) {
  const int64_t quiet_ms = std::max<int64_t>(view.runtime().clock->NowMs() - job.time_ms, 0);
  return !job.is_stopped && quiet_ms < view.options().Number("tarn.other-job.timeout");
}

int64_t RestorableUntilMs(const TableView& view, const OtherJob& job) {
  constexpr int64_t kLongestMs = int64_t{1000} * 365 * 24 * 3600 * 1000;
  return job.time_ms + std::min(view.options().Number("tarn.other-job.restore-time"), kLongestMs);
}

std::vector<OtherJob> RestorableJobs(const TableView& view, const Ancestry& ancestry) {
  const int64_t now_ms = view.runtime().clock->NowMs();
  std::vector<OtherJob> jobs = ancestry.jobs;
  std::erase_if(jobs, [&](const OtherJob& job) {
    return !IsAtWork(view, job) && now_ms >= RestorableUntilMs(view, job);
  });
  return jobs;
}

Status CheckMayAddRows(const TableView& view, const Ancestry& ancestry) {
  const Layout& layout = *view.layout;
  if (!layout.keyed()) return Status::OK();
  if (const OtherJob* job = FindJobAtWork(view, ancestry, &OtherJob::writes)) {
    constexpr const char* kRemedy =
        "Send the rows through that job, or use a table with fixed buckets and either "
        "sequence.field or sequence.snapshot-ordering=true";
    if (layout.dynamic_buckets()) {
      return RefuseBeside(view, *job, "it would store keys that Tarn adds again, in other buckets",
                          kRemedy);
    }
    if (layout.sequence_fields.empty() && !layout.orders_by_snapshot) {
      return RefuseBeside(view, *job, "its later updates could lose to rows that Tarn writes now",
                          kRemedy);
    }
  }
  // Such rows reach scans or the changelog only through a compaction. A writing job's leaves out
  // files that it does not know.
  const auto needs_compaction = [&](const OtherJob& job) {
    return job.maintains() &&
           (layout.hides_level0 || (layout.published_level() > 0 && job.writes()) ||
            (layout.lifts_level0 && !layout.options.Flag("write-only")));
  };
  const OtherJob* job = FindJobAtWork(view, ancestry, needs_compaction);
  if (job == nullptr) return Status::OK();
  return RefuseBeside(view, *job, "it would fail on the compaction that Tarn's rows need here",
                      HowToTakeOverUpkeep(*job));
}

Status CheckMayMaintain(const TableView& view, const Ancestry& ancestry) {
  const OtherJob* job = FindJobAtWork(view, ancestry, &OtherJob::maintains);
  if (job == nullptr) return Status::OK();
  return RefuseBeside(view, *job, "it compacts and expires for itself, so Tarn stands back",
                      HowToTakeOverUpkeep(*job));
}

Status CheckMayChangeBuckets(const TableView& view, const Ancestry& ancestry) {
  const OtherJob* job = FindJobAtWork(view, ancestry, [](const OtherJob&) { return true; });
  if (job == nullptr) return Status::OK();
  return RefuseBeside(view, *job, "it would fail on another number of buckets",
                      "Stop it with a savepoint first");
}

Status CheckMayGainDeletionVectors(const TableView& view, const Ancestry& ancestry) {
  const OtherJob* job = FindJobAtWork(view, ancestry, [](const OtherJob&) { return true; });
  if (job == nullptr) return Status::OK();
  return RefuseBeside(view, *job,
                      "it would go on without the deletion vectors that tarn.iceberg needs",
                      "Stop it with a savepoint first");
}

Status CheckMayCommit(const TableView& view, const Ancestry& ancestry, const Changes& changes,
                      CommitKind kind) {
  if (ancestry.jobs.empty()) return Status::OK();
  const auto has = [&](EntryKind wanted) {
    return std::ranges::count(changes.entries, wanted, &ManifestEntry::kind) > 0;
  };
  if (kind != CommitKind::kCompact && (changes.spilled.files > 0 || has(EntryKind::kAdd))) {
    ARROW_RETURN_NOT_OK(CheckMayAddRows(view, ancestry));
    if (kind == CommitKind::kOverwrite && ChangesBucketCount(*view.layout, changes)) {
      ARROW_RETURN_NOT_OK(CheckMayChangeBuckets(view, ancestry));
    }
  }
  const bool replaces = has(EntryKind::kDelete) || !changes.indexes.empty();
  return replaces ? CheckMayMaintain(view, ancestry) : Status::OK();
}

bool NeedsHighestSequence(const TableView& view, const Ancestry& ancestry) {
  return !view.layout->orders_by_snapshot &&
         FindJobAtWork(view, ancestry, &OtherJob::writes) == nullptr;
}

int64_t PauseBeforeCommitMs(const TableView& view, const Ancestry& ancestry) {
  const CommitBurst& burst = ancestry.burst;
  // The catalog gives a job that loses a race a place in the queue of commit_race.h.
  if (FindJobAtWork(view, ancestry, std::not_fn(&OtherJob::uses_catalog)) == nullptr) return 0;
  const int64_t pause_ms = PauseMs(view);
  if (burst.last_ms - burst.first_ms < pause_ms / 2) return 0;
  const int64_t paused_ms = view.runtime().clock->NowMs() - burst.last_ms;
  return pause_ms - std::clamp<int64_t>(paused_ms, 0, pause_ms);
}

void ExtendBurst(const TableView& view, Ancestry& ancestry) {
  CommitBurst& burst = ancestry.burst;
  const int64_t now_ms = view.runtime().clock->NowMs();
  // After a burst that is long enough, the caller has paused.
  const int64_t pause_ms = PauseMs(view);
  if (now_ms - burst.last_ms >= pause_ms || burst.last_ms - burst.first_ms >= pause_ms / 2 ||
      now_ms < burst.first_ms) {
    burst.first_ms = now_ms;
  }
  burst.last_ms = now_ms;
}

void WarnOfOverwrites(const TableView& view, const Ancestry& ancestry) {
  const OtherJob* job = FindJobAtWork(view, ancestry, std::not_fn(&OtherJob::uses_catalog));
  const bool is_in_catalog = !view.store->location().address.empty();
  if (job == nullptr || is_in_catalog || view.store->committer().has_warned.exchange(true)) return;
  LogWarning(Format(
      "another engine's streaming job (commit user {}) commits to {} through the file system. If "
      "it commits at the same moment as Tarn, it can overwrite Tarn's commit. To prevent that, "
      "give "
      "the job the REST catalog at /paimon of `tarn serve`; see docs/sharing.md",
      Quote(job->user), view.store->root()));
}

Status MarkJobStopped(const TableView& view, std::string_view user) {
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view.store->history().Latest());
  ARROW_ASSIGN_OR_RAISE(const Ancestry ancestry, AncestryOf(view, latest));
  std::vector<std::string> users;
  for (const OtherJob& job : ancestry.jobs) {
    users.push_back(job.user);
    if (job.user != user) continue;
    if (job.is_stopped) return Status::OK();
    return Commit(view, {}, {.kind = CommitKind::kCompact, .stopped_job = job.user}).status();
  }
  return NotFound("no streaming job with the commit user {} has lately committed to {}{}{}",
                  Quote(user), view.store->root(),
                  users.empty() ? "" : "; these have: ", JoinNames(users));
}

}  // namespace tarn
