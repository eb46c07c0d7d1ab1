#include "table/metadata/ancestry.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <limits>
#include <utility>

#include "table/metadata/source_positions.h"
#include "util/parallel.h"

namespace tarn {

struct KnownAncestry {
  SnapshotPtr snapshot;
  int64_t memory_ms = 0;  // How far back it looked.
  Ancestry ancestry;
};

namespace {

constexpr const char* kJobsProperty = "tarn.other-jobs";  // A line for each.
constexpr const char* kBurstProperty = "tarn.burst";
constexpr const char* kThroughCatalogProperty = "tarn.through-catalog";
constexpr size_t kMostJobs = 16;
constexpr int64_t kMostSnapshotsAtOnce = 64;

// Batch writers give this, and so does a streaming job at the end of its input.
constexpr int64_t kFinalIdentifier = std::numeric_limits<int64_t>::max();

std::string_view PropertyText(const Snapshot& snapshot, const char* name) {
  const auto found = snapshot.properties.find(name);
  return found == snapshot.properties.end() ? std::string_view() : found->second;
}

std::string LineOf(const OtherJob& job) {
  return Format("{} {} {} {} {:d} {:d} {:d} {}\n", job.snapshot, job.time_ms, job.write_schema,
                job.compaction_schema, job.is_write_only, job.is_stopped, job.uses_catalog,
                absl::CEscape(job.user));
}

bool ParseJob(std::string_view line, OtherJob& job) {
  const std::vector<std::string_view> words = absl::StrSplit(line, absl::MaxSplits(' ', 7));
  return words.size() == 8 && absl::SimpleAtoi(words[0], &job.snapshot) &&
         absl::SimpleAtoi(words[1], &job.time_ms) &&
         absl::SimpleAtoi(words[2], &job.write_schema) &&
         absl::SimpleAtoi(words[3], &job.compaction_schema) &&
         absl::SimpleAtob(words[4], &job.is_write_only) &&
         absl::SimpleAtob(words[5], &job.is_stopped) &&
         absl::SimpleAtob(words[6], &job.uses_catalog) && absl::CUnescape(words[7], &job.user);
}

// `snapshot` is Tarn's.
Result<Ancestry> AncestryWrittenIn(const SnapshotPtr& snapshot) {
  Ancestry ancestry{.orphan_fence = OrphanFenceOf(snapshot)};
  for (const std::string_view line :
       absl::StrSplit(PropertyText(*snapshot, kJobsProperty), '\n', absl::SkipEmpty())) {
    if (!ParseJob(line, ancestry.jobs.emplace_back())) {
      return Corrupt("snapshot {}: its property {} cannot be read", snapshot->id, kJobsProperty);
    }
  }
  const std::pair<std::string_view, std::string_view> times =
      absl::StrSplit(PropertyText(*snapshot, kBurstProperty), ' ');
  CommitBurst& burst = ancestry.burst;
  if (!absl::SimpleAtoi(times.first, &burst.first_ms) ||
      !absl::SimpleAtoi(times.second, &burst.last_ms)) {
    burst = {};
  }
  ARROW_ASSIGN_OR_RAISE(ancestry.positions, PositionsStoredIn(*snapshot));
  if (!ancestry.positions.empty()) ancestry.positions_snapshot = snapshot->id;
  return ancestry;
}

// Goes back through other engines' commits until it meets an ancestry that is known.
class AncestryWalk {
 public:
  AncestryWalk(TableStore& store, std::shared_ptr<const KnownAncestry> known, int64_t oldest_ms)
      : store_(store), known_(std::move(known)), oldest_ms_(oldest_ms) {}

  Result<Ancestry> From(const SnapshotPtr& newest) {
    std::vector<Result<SnapshotPtr>> some = {newest};
    for (int64_t next = newest->id - 1, count = 1; !some.empty(); count *= 2) {
      for (const Result<SnapshotPtr>& snapshot : some) {
        // Damage there is for `tarn check` to report, and must not stop every write.
        if (Is(snapshot.status(), ErrorKind::kCorrupt)) continue;
        ARROW_RETURN_NOT_OK(snapshot);
        ARROW_ASSIGN_OR_RAISE(const bool goes_on, Visit(*snapshot));
        if (!goes_on) return std::move(found_);
      }
      count = std::min({count, kMostSnapshotsAtOnce, next});
      ARROW_ASSIGN_OR_RAISE(some, ReadBackFrom(next, count));
      next -= count;
    }
    return std::move(found_);
  }

 private:
  // Newest first; null for those that have expired.
  Result<std::vector<Result<SnapshotPtr>>> ReadBackFrom(int64_t id, int64_t count) const {
    const History& history = store_.history();
    if (count == kMostSnapshotsAtOnce) {  // Half the requests, unless one is missing.
      const auto all = history.GetRange(id - count + 1, id);
      if (all.ok()) return std::vector<Result<SnapshotPtr>>(all->rbegin(), all->rend());
    }
    std::vector<Result<SnapshotPtr>> some(count, SnapshotPtr());
    ARROW_RETURN_NOT_OK(ParallelFor(*store_.requests(), some.size(), [&](size_t i) {
      some[i] = history.Find(id - static_cast<int64_t>(i));
      return Status::OK();
    }));
    return some;
  }

  // Returns whether older snapshots have more to say.
  Result<bool> Visit(const SnapshotPtr& snapshot) {
    if (!snapshot) return false;
    if (known_ && known_->snapshot->id == snapshot->id &&
        known_->snapshot->delta.name == snapshot->delta.name) {
      AddOlder(known_->ancestry);
      return false;
    }
    if (IsTarns(*snapshot)) {
      ARROW_ASSIGN_OR_RAISE(const Ancestry older, AncestryWrittenIn(snapshot));
      AddOlder(older);
      return false;
    }
    AddFence(OrphanFenceOf(snapshot));  // Tarn's catalog passes it on.
    // Jobs are forgotten in time, but a position holds however old it is.
    if (snapshot->time_ms >= oldest_ms_) ARROW_RETURN_NOT_OK(AddCommit(*snapshot));
    return true;
  }

  // The entry for the job of which `older` is an earlier state. Null if there is no room.
  OtherJob* EntryFor(const OtherJob& older) {
    const auto found = std::ranges::find(found_.jobs, older.user, &OtherJob::user);
    if (found != found_.jobs.end()) return &*found;
    if (found_.jobs.size() == kMostJobs) return nullptr;
    OtherJob& job = found_.jobs.emplace_back(older);
    job.is_stopped |= std::ranges::count(ended_, job.user) > 0;
    return &job;
  }

  void AddFence(const OrphanFence& fence) {
    if (fence.id > found_.orphan_fence.id) found_.orphan_fence = fence;
  }

  void AddOlder(const Ancestry& older) {
    AddFence(older.orphan_fence);
    found_.burst = older.burst;
    found_.positions = older.positions;
    found_.positions_snapshot = older.positions_snapshot;
    for (const OtherJob& then : older.jobs) {
      OtherJob* job = EntryFor(then);
      if (job == nullptr) continue;
      if (job->compaction_schema < 0) job->compaction_schema = then.compaction_schema;
      if (job->write_schema >= 0 || then.write_schema < 0) continue;
      job->write_schema = then.write_schema;
      job->is_write_only = then.is_write_only;
    }
  }

  Status AddCommit(const Snapshot& commit) {
    const bool appends = commit.kind == CommitKind::kAppend;
    const bool compacts = commit.kind == CommitKind::kCompact;
    if (commit.commit_identifier == kFinalIdentifier) {
      if (appends || compacts) ended_.push_back(commit.commit_user);
      return Status::OK();
    }
    OtherJob* job =
        EntryFor({.user = commit.commit_user,
                  .snapshot = commit.id,
                  .time_ms = commit.time_ms,
                  .uses_catalog = PropertyText(commit, kThroughCatalogProperty) == "true"});
    if (job == nullptr) return Status::OK();
    if (compacts && job->compaction_schema < 0) {
      ARROW_ASSIGN_OR_RAISE(job->compaction_schema, SchemaOfAddedFiles(commit));
    }
    if (job->write_schema >= 0) return Status::OK();
    if (appends && commit.delta_records != 0) {
      ARROW_ASSIGN_OR_RAISE(job->write_schema, SchemaOfAddedFiles(commit));
    }
    if (job->write_schema < 0 && job->snapshot != commit.id) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(
        const LayoutPtr layout,
        store_.LayoutOf(job->write_schema >= 0 ? job->write_schema : commit.schema_id));
    job->is_write_only = layout->options.Flag("write-only");
    return Status::OK();
  }

  // The newest; -1 if it adds none.
  Result<int64_t> SchemaOfAddedFiles(const Snapshot& commit) const {
    const auto entries = store_.manifests().ReadEntries(commit.delta);
    if (Is(entries.status(), ErrorKind::kNotFound)) return commit.schema_id;  // It is expiring.
    ARROW_RETURN_NOT_OK(entries);
    int64_t newest = -1;
    for (const ManifestEntry& entry : *entries) {
      if (entry.kind == EntryKind::kAdd) newest = std::max(newest, entry.file->schema_id);
    }
    return newest;
  }

  TableStore& store_;
  const std::shared_ptr<const KnownAncestry> known_;
  const int64_t oldest_ms_;
  Ancestry found_;
  std::vector<std::string> ended_;  // The users of the final commits passed so far.
};

}  // namespace

void Ancestry::WriteTo(Snapshot& next) const {
  CarryOrphanFence(orphan_fence, next);
  CarryPositions(positions, next);
  if (jobs.empty()) return;
  std::string& lines = next.properties[kJobsProperty];
  for (const OtherJob& job : jobs) lines += LineOf(job);
  next.properties[kBurstProperty] = Format("{} {}", burst.first_ms, burst.last_ms);
}

Result<Ancestry> AncestryOf(const TableView& view, const SnapshotPtr& snapshot) {
  if (!snapshot) return Ancestry();
  const int64_t memory_ms = std::max(view.options().Number("tarn.other-job.timeout"),
                                     view.options().Number("tarn.other-job.restore-time"));
  const int64_t oldest_ms = view.runtime().clock->NowMs() - memory_ms;
  CommitterState& state = view.store->committer();
  std::shared_ptr<const KnownAncestry> known;
  {
    const MutexLock lock(state.ancestry_mutex);
    if (state.ancestry && state.ancestry->memory_ms == memory_ms) known = state.ancestry;
  }
  ARROW_ASSIGN_OR_RAISE(Ancestry ancestry,
                        AncestryWalk(*view.store, std::move(known), oldest_ms).From(snapshot));
  std::erase_if(ancestry.jobs, [&](const OtherJob& job) { return job.time_ms < oldest_ms; });
  if (!IsTarns(*snapshot)) {
    const MutexLock lock(state.ancestry_mutex);
    state.ancestry = std::make_shared<const KnownAncestry>(snapshot, memory_ms, ancestry);
  }
  return ancestry;
}

}  // namespace tarn
