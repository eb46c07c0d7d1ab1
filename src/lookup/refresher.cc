#include "lookup/refresher.h"

#include <algorithm>

#include "lookup/secondary_index.h"
#include "util/log.h"

namespace tarn {
namespace {

using std::chrono::milliseconds;

constexpr int64_t kNanosInAMs = 1'000'000;
constexpr int64_t kInUseNs = 1000 * kNanosInAMs;

// What a commit builds before it is acknowledged: a few hundredths of a second's work.
constexpr int64_t kMostBytesPrepared = 4 << 20;

int64_t IntervalNs(const Layout& layout, const LookupOptions& options) {
  constexpr std::string_view kOption = "lookup.continuous.discovery-interval";
  constexpr milliseconds kLongest = std::chrono::years(100);
  const milliseconds usual(layout.root.starts_with('/') ? 100 : 5000);
  const milliseconds interval = options.refresh_interval.value_or(
      layout.options.Has(kOption) ? layout.options.Duration(kOption) : usual);
  return std::clamp(interval, milliseconds(0), kLongest).count() * kNanosInAMs;
}

// Ids are reused after a rollback, and when a table is dropped and made again.
bool SameCommit(const Snapshot& left, const Snapshot& right) {
  return left.id == right.id && left.delta.name == right.delta.name &&
         left.time_ms == right.time_ms;
}

}  // namespace

Refresher::Refresher(std::shared_ptr<TableStore> store, const LookupOptions& options)
    : follows_(options.at.empty()),
      commits_(store->commit_count()),
      store_(std::move(store)),
      options_(options),
      loader_([this] { AfterBuild(); }) {}

Refresher::~Refresher() {
  observer_.reset();
  loader_.Close();
  tasks_.Close();
  Reclaim();
}

Status Refresher::Start() {
  const MutexLock lock(mutex_);
  const int64_t started_ns = NowNs();
  seen_commits_ = commits_.load();
  ARROW_ASSIGN_OR_RAISE(PinnedView pinned, ViewAt(store_, options_.at));
  ARROW_ASSIGN_OR_RAISE(const PlanPtr plan, LookupPlan::Make(std::move(pinned.view), options_));
  ARROW_ASSIGN_OR_RAISE(Advanced first, StartAt(plan, std::move(pinned.snapshot)));
  ARROW_RETURN_NOT_OK(
      loader_.BuildAll(*plan, std::exchange(first.worth_building, {}), plan->directory->NowMs()));
  ARROW_RETURN_NOT_OK(Adopt(std::move(first)));
  RecordCheck(started_ns, Status::OK());
  if (follows_) observer_.emplace(store_->root(), [this] { PrepareForCommit(); });
  return Status::OK();
}

Result<bool> Refresher::CatchUp(Lookup::Wait wait) {
  const int64_t arrived_ns = NowNs();
  const uint64_t commits = commits_.load();
  in_use_until_ns_.store(arrived_ns + kInUseNs, std::memory_order_relaxed);
  const auto is_due = [&] { return commits > seen_commits_ || arrived_ns >= due_ns_; };
  if (!is_due()) {
    if (arrived_ns >= early_ns_ && !refreshing_early_ && !refreshing_early_.exchange(true)) {
      tasks_.Submit(WaitingPool(), [this] {
        std::ignore = Refresh();  // It is recorded.
        refreshing_early_ = false;
      });
    }
    return true;
  }
  if (wait != Lookup::Wait::kYes) return false;
  const MutexLock lock(mutex_);
  if (!is_due()) return true;
  const Status status = RefreshLocked();
  // The old version may serve on, unless it is known to lack a write that was acknowledged here.
  if (!status.ok() && commits > seen_commits_) return status;
  return true;
}

Status Refresher::Refresh() {
  if (!follows_) return Status::OK();
  const MutexLock lock(mutex_);
  return RefreshLocked();
}

Status Refresher::RefreshLocked() {
  const int64_t started_ns = NowNs();
  const uint64_t commits = commits_.load();
  const Status status = At(Format("cannot refresh lookups in {}", store_->root()), MoveToLatest(0));
  if (status.ok()) seen_commits_ = commits;
  RecordCheck(started_ns, status);
  return status;
}

void Refresher::RecordCheck(int64_t started_ns, const Status& outcome) {
  const int64_t interval_ns = IntervalNs(owner_->plan().layout(), options_);
  const MutexLock lock(status_mutex_);
  if (!outcome.ok() && failure_.ok()) LogWarning(outcome.message());
  failure_ = outcome;
  failing_ = !outcome.ok();
  failures_ += outcome.ok() ? 0 : 1;
  if (outcome.ok()) confirmed_ns_ = started_ns;
  // A failure may have been slow, and must not be followed by the next at once.
  const int64_t from_ns = outcome.ok() ? started_ns : NowNs();
  due_ns_ = from_ns + interval_ns;
  early_ns_ = from_ns + interval_ns / 2;
}

Result<bool> Refresher::Descends(const SnapshotPtr& latest) const {
  const SnapshotPtr& current = owner_->snapshot();
  if (current == nullptr || latest == nullptr) return current == latest;
  if (latest->id <= current->id) return SameCommit(*current, *latest);
  const Result<SnapshotPtr> stored = store_->timeline().Get(current->id);
  if (Is(stored.status(), ErrorKind::kExpired)) return false;
  ARROW_RETURN_NOT_OK(stored);
  return SameCommit(*current, **stored);
}

// It may even be another table in the same place, of which the store knows nothing.
Result<Advanced> Refresher::StartAnew() {
  ARROW_ASSIGN_OR_RAISE(auto reopened, TableStore::Open(store_->root(), store_->runtime()));
  ARROW_ASSIGN_OR_RAISE(PinnedView latest, ViewAt(std::move(reopened), ""));
  latest_known_ = IdOf(latest.snapshot);
  PlanPtr plan = owner_->shared_plan();
  if (ToJson(latest.view.layout->schema) != ToJson(plan->layout().schema)) {
    ARROW_ASSIGN_OR_RAISE(plan, LookupPlan::Make(std::move(latest.view), options_));
  }
  return ReloadAt(*owner_, std::move(plan), std::move(latest.snapshot));
}

Status Refresher::MoveToLatest(int64_t bytes_to_build) {
  const LookupPlan& plan = owner_->plan();
  Result<PinnedView> pinned = ViewAt(plan.view.store, "");
  const bool dropped = Is(pinned.status(), ErrorKind::kNotFound);
  if (!dropped) ARROW_RETURN_NOT_OK(pinned);
  PinnedView latest = std::move(pinned).ValueOr(PinnedView());
  latest_known_ = IdOf(latest.snapshot);
  ARROW_ASSIGN_OR_RAISE(const bool descends, Descends(latest.snapshot));

  Advanced advanced;
  if (dropped || !descends || latest.view.layout->schema.id != plan.layout().schema.id) {
    ARROW_ASSIGN_OR_RAISE(advanced, StartAnew());
  } else if (IdOf(latest.snapshot) != owner_->snapshot_id()) {
    ARROW_ASSIGN_OR_RAISE(advanced, AdvanceTo(*owner_, std::move(latest.snapshot)));
  } else {
    return Status::OK();
  }
  for (const ServedFile& file : advanced.worth_building) {
    // A compaction's output has stand-ins, and can wait.
    if (file.meta->source == FileSource::kCompact || file.meta->size > bytes_to_build) continue;
    bytes_to_build -= file.meta->size;
    loader_.BuildOrLog(advanced.version->plan(), file);
  }
  ARROW_RETURN_NOT_OK(Adopt(std::move(advanced)));
  ++refreshes_;
  return Status::OK();
}

Status Refresher::Adopt(Advanced advanced) {
  Version& version = *advanced.version;
  for (const ServedFile& file : advanced.worth_building) {
    const bool has_stand_in =
        file.meta->source == FileSource::kCompact && !version.partitions_with_stand_ins.empty();
    loader_.BuildLater(version.shared_plan(), file,
                       has_stand_in ? UnhurriedPool() : BuildingPool());
  }
  EndStandIns(version, [&](const CachedFile* file) { return loader_.IsQueued(file); });
  if (version.plan().secondary) {
    ARROW_ASSIGN_OR_RAISE(version.index,
                          advanced.incremental
                              ? version.index->Update({version, loader_}, advanced.changed_files)
                              : SecondaryIndex::Build(version));
  }
  if (owner_ != nullptr && &owner_->plan() != &version.plan()) {
    earlier_evictions_ += owner_->plan().directory->evictions();
  }
  Publish(std::move(advanced.version));
  return Status::OK();
}

void Refresher::Publish(std::shared_ptr<const Version> version) {
  current_.store(version.get());
  Retire(std::exchange(owner_, std::move(version)));
}

// Any failure is left for the next call to meet and report.
void Refresher::PrepareForCommit() {
  if (NowNs() >= in_use_until_ns_.load(std::memory_order_relaxed)) return;
  const MutexLock lock(mutex_);
  std::ignore = MoveToLatest(kMostBytesPrepared);
}

void Refresher::AfterBuild() {
  const MutexLock lock(mutex_);
  if (owner_->partitions_with_stand_ins.empty()) return;
  auto version = std::make_shared<Version>(*owner_, owner_->snapshot());
  if (EndStandIns(*version, [&](const CachedFile* file) { return loader_.IsQueued(file); })) {
    Publish(std::move(version));
  }
}

Status Refresher::failure() const {
  const MutexLock lock(status_mutex_);
  return failure_;
}

void Refresher::AddTo(LookupStats& stats) const {
  loader_.AddTo(stats);
  const ReadPin pin;
  const Version& version = Current(pin);
  for (const auto& [name, partition] : version.Loaded()) {
    for (const ShardPtr& shard : partition->shards) {
      for (const ServedFile* file : shard->Files()) {
        stats.mapped_bytes += file->cached->mapped_bytes();
      }
    }
  }
  stats.evictions = earlier_evictions_ + version.plan().directory->evictions();
  stats.refreshes = refreshes_;
  stats.snapshot = version.snapshot_id();
  stats.snapshot_lag = std::max<int64_t>(latest_known_ - stats.snapshot, 0);
  const MutexLock lock(status_mutex_);
  stats.failed_refreshes = failures_;
  stats.refresh_age_ms = follows_ ? (NowNs() - confirmed_ns_) / kNanosInAMs : 0;
  stats.refresh_error = failure_;
}

}  // namespace tarn
