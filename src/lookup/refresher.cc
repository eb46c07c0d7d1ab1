#include "lookup/refresher.h"

#include <arrow/type.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "lookup/secondary_index.h"
#include "storage/path.h"
#include "util/log.h"
#include "util/packed.h"
#include "util/text.h"

namespace tarn {
namespace {

using std::chrono::milliseconds;

constexpr int64_t kNsPerMs = 1'000'000;
constexpr int64_t kInUseNs = 1000 * kNsPerMs;

// What a commit builds before it is acknowledged: a few hundredths of a second's work.
constexpr int64_t kMostBytesPrepared = 4 << 20;

int64_t IntervalNs(const Layout& layout, const LookupOptions& options) {
  constexpr std::string_view kOption = "lookup.continuous.discovery-interval";
  constexpr milliseconds kLongest = std::chrono::years(100);
  const milliseconds usual(layout.root.starts_with('/') ? 100 : 5000);
  const milliseconds interval = options.refresh_interval.value_or(
      layout.options.Has(kOption) ? layout.options.Duration(kOption) : usual);
  return std::clamp(interval, milliseconds(0), kLongest).count() * kNsPerMs;
}

// The shared pool may be full of one table's hung reads, or of calls that wait for this refresh.
Executor& RefreshExecutor(const Runtime& runtime) {
  struct OwnPool {
    std::shared_ptr<Executor> pool = Executor::Pool(Executor::DefaultIo()->threads());
  };
  return runtime.io_executor == Executor::DefaultIo() ? *PerProcess<OwnPool>().pool
                                                      : *runtime.io_executor;
}

// Ids are reused after a rollback, and when a table is dropped and made again.
bool SameCommit(const Snapshot& left, const Snapshot& right) {
  return left.id == right.id && left.delta.name == right.delta.name &&
         left.time_ms == right.time_ms;
}

// Callers give a key's columns by position, and times as numbers in their column's unit. A
// successor with another key would take them for other values.
Status CheckTakesSameKeys(const LookupPlan& successor, const LookupPlan& before) {
  const arrow::Schema& key = *successor.key_schema;
  if (key.field_names() != before.key_schema->field_names()) {
    return Invalid("the table was made anew with the key {}, not {}; open it again",
                   Quote(JoinNames(key.field_names())),
                   Quote(JoinNames(before.key_schema->field_names())));
  }
  for (int part = 0; part < key.num_fields(); ++part) {
    if (key.field(part)->type()->Equals(before.key_schema->field(part)->type())) continue;
    return Invalid("the table was made anew with another type for {}; open it again",
                   Quote(key.field(part)->name()));
  }
  return Status::OK();
}

// The plan of `earlier` if the table in `store` has taken the place of that one's, else null.
Result<PlanPtr> PlanOfReplacedTable(TableStore& store, const Refresher* earlier) {
  if (earlier == nullptr) return PlanPtr();
  const ReadPin pin;
  const PlanPtr& plan = earlier->Current(pin).shared_plan();
  const Status same = store.CheckIsSameTable(plan->layout());
  if (Is(same, ErrorKind::kNotFound)) return plan;
  ARROW_RETURN_NOT_OK(same);
  return PlanPtr();
}

// This process's commits, as far as they can change what a lookup answers.
const std::atomic<uint64_t>& CommitsThatMatter(const TableStore& store, bool any) {
  static constinit const std::atomic<uint64_t> kNone{0};
  return any ? store.commit_signal().count() : kNone;
}

// The refreshers that scopes share. Thread-safe.
class SharedRefreshers {
 public:
  using Key = std::tuple<std::string, Storage*, Clock*, Executor*, Executor*, Timer*, std::string,
                         CacheMode, std::optional<milliseconds>, std::optional<int64_t>,
                         std::optional<int64_t>, std::optional<milliseconds>, LookupShare>;

  static Key KeyOf(const TableStore& store, const LookupOptions& options) {
    const Runtime& runtime = store.location().runtime;
    return {store.root(),
            runtime.storage.get(),
            runtime.clock.get(),
            runtime.executor.get(),
            runtime.io_executor.get(),
            runtime.timer.get(),
            runtime.cache_directory,
            options.cache,
            options.refresh_interval,
            options.cache_bytes,
            options.memory_bytes,
            options.refresh_deadline,
            options.share};
  }

  // Null if there is none.
  std::shared_ptr<Refresher> Find(const Key& key) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    const auto found = refreshers_.find(key);
    return found == refreshers_.end() ? nullptr : found->second.lock();
  }

  // False if another thread has added one first.
  bool Add(const Key& key, const std::shared_ptr<Refresher>& refresher) TARN_EXCLUDES(mutex_) {
    const MutexLock lock(mutex_);
    std::erase_if(refreshers_, [](const auto& entry) { return entry.second.expired(); });
    return refreshers_.emplace(key, refresher).second;
  }

 private:
  Mutex mutex_;
  std::map<Key, std::weak_ptr<Refresher>> refreshers_ TARN_GUARDED_BY(mutex_);
};

}  // namespace

Result<std::shared_ptr<Refresher>> Refresher::Open(std::shared_ptr<TableStore> store,
                                                   const LookupOptions& options,
                                                   std::shared_ptr<TableStore> metadata,
                                                   const Refresher* earlier) {
  std::shared_ptr<Refresher> refresher(
      new Refresher(std::move(store), options, std::move(metadata)));
  ARROW_RETURN_NOT_OK(refresher->Start(earlier));
  return refresher;
}

Result<PinnedView> Refresher::FirstView(std::shared_ptr<TableStore> store, std::string_view at,
                                        const Refresher* earlier) {
  if (at.empty() || earlier == nullptr) return ViewAt(std::move(store), at);
  const ReadPin pin;
  const Version& version = earlier->Current(pin);
  ARROW_RETURN_NOT_OK(store->CheckIsSameTable(version.plan().layout()));
  ARROW_ASSIGN_OR_RAISE(LayoutPtr layout, store->LayoutOf(version.plan().layout().schema.id));
  return PinnedView{{std::move(store), std::move(layout)}, version.snapshot()};
}

Result<std::shared_ptr<Refresher>> Refresher::OpenShared(
    const std::shared_ptr<TableStore>& store, const LookupOptions& options,
    const std::shared_ptr<TableStore>& metadata) {
  auto& shared = PerProcess<SharedRefreshers>();
  const SharedRefreshers::Key key = SharedRefreshers::KeyOf(*store, options);
  LookupOptions whole_table = options;
  whole_table.columns.clear();
  while (true) {
    if (std::shared_ptr<Refresher> running = shared.Find(key)) {
      ARROW_RETURN_NOT_OK(running->Refresh());
      return running;
    }
    ARROW_ASSIGN_OR_RAISE(auto opened, Open(store, whole_table, metadata, nullptr));
    if (shared.Add(key, opened)) return opened;
  }
}

Refresher::Refresher(std::shared_ptr<TableStore> store, const LookupOptions& options,
                     std::shared_ptr<TableStore> metadata)
    : follows_(options.at.empty()),
      commits_(CommitsThatMatter(*store, follows_ || metadata != nullptr)),
      own_timer_(store->runtime().timer == Timer::System() ? nullptr
                                                           : store->runtime().timer.get()),
      store_(std::move(store)),
      metadata_(std::move(metadata)),
      options_(options),
      loader_([this] { EndFinishedStandIns(); }) {}

Refresher::~Refresher() {
  observer_.reset();
  loader_.Close();
  tasks_.Close();
  Reclaim();
}

Status Refresher::Start(const Refresher* earlier) {
  const MutexLock lock(mutex_);
  const int64_t started_ns = NowNs();
  seen_commits_ = commits_.load();
  ARROW_ASSIGN_OR_RAISE(const PlanPtr replaced,
                        PlanOfReplacedTable(*store_, follows_ ? earlier : nullptr));
  ARROW_ASSIGN_OR_RAISE(PinnedView pinned, FirstView(store_, options_.at, earlier));
  ARROW_ASSIGN_OR_RAISE(const PlanPtr plan, LookupPlan::Make(std::move(pinned.view), options_));
  if (replaced) ARROW_RETURN_NOT_OK(CheckTakesSameKeys(*plan, *replaced));
  ARROW_ASSIGN_OR_RAISE(Advanced first, StartAt(plan, std::move(pinned.snapshot)));
  {
    // The loader has no tasks yet, so closing it only cancels these builds.
    const std::stop_callback cancel(options_.stop, [this] { loader_.Close(); });
    ARROW_RETURN_NOT_OK(
        loader_.BuildAll(*plan, std::exchange(first.worth_building, {}), plan->directory->NowMs()));
  }
  if (options_.stop.stop_requested()) return Cancelled("the lookup is no longer wanted");
  ARROW_RETURN_NOT_OK(Serve(std::move(first)));
  ARROW_RETURN_NOT_OK(CheckMetadata());
  RecordRefresh(started_ns, Status::OK());
  if (plan->follows) observer_.emplace(store_->commit_signal(), [this] { PrepareForCommit(); });
  return Status::OK();
}

Result<bool> Refresher::CatchUp(Lookup::Wait wait) {
  const int64_t arrived_ns = NowNs();
  const uint64_t commits = commits_.load();
  in_use_until_ns_.store(arrived_ns + kInUseNs, std::memory_order_relaxed);
  const auto is_due = [&] { return commits > seen_commits_ || arrived_ns >= due_ns_; };
  if (!is_due()) {
    if (arrived_ns >= early_ns_) StartInBackground();
    return true;
  }
  // A write that was acknowledged here is worth any wait.
  const int64_t deadline_ns = deadline_ns_;
  while (deadline_ns > 0 && commits <= seen_commits_ && !is_void_) {
    StartInBackground();
    const MutexLock lock(status_mutex_);
    if (in_background_ && NowNs() - background_since_ns_ >= deadline_ns) overdue_ = true;
    if (overdue_ || !is_due()) return true;
    if (wait != Lookup::Wait::kYes) return false;
    if (!AwaitBackground(deadline_ns)) overdue_ = true;
    if (overdue_ || !is_due()) return true;
  }
  if (wait != Lookup::Wait::kYes) return false;
  const MutexLock lock(mutex_);
  if (!is_due()) return true;
  const Status status = RefreshLocked();
  // The old version may serve on, unless it is known to lack a write that was acknowledged here.
  if (!status.ok() && (commits > seen_commits_ || is_void_)) return status;
  return true;
}

void Refresher::StartInBackground() {
  if (in_background_) return;
  {
    const MutexLock lock(status_mutex_);
    if (in_background_.exchange(true)) return;
    background_since_ns_ = NowNs();
  }
  RefreshExecutor(store_->runtime()).Submit(tasks_.Add([this] {
    std::ignore = Refresh();  // It is recorded.
    const MutexLock lock(status_mutex_);
    in_background_ = overdue_ = false;
    background_ended_.notify_all();
  }));
}

// Whether the refresh in the background ends before it has run for `most_ns`.
bool Refresher::AwaitBackground(int64_t most_ns) {
  const int64_t since_ns = background_since_ns_;
  while (in_background_ && background_since_ns_ == since_ns) {
    const int64_t left_ns = since_ns + most_ns - NowNs();
    if (left_ns <= 0) return false;
    background_ended_.wait_for(status_mutex_, std::chrono::nanoseconds(left_ns));
  }
  return true;
}

Result<bool> Refresher::SettleDoubt(Lookup::Wait wait) {
  constexpr int64_t kDeadlinesForAMiss = 20;
  const MutexLock lock(status_mutex_);
  if (failing_) return failure_;
  if (!overdue_) return true;
  if (wait != Lookup::Wait::kYes) return false;
  if (AwaitBackground(kDeadlinesForAMiss * deadline_ns_)) return true;
  return TimedOut(
      "cannot tell that a key is absent from {}: its storage has not answered for {} ms",
      store_->root(), (NowNs() - background_since_ns_) / kNsPerMs);
}

Status Refresher::Refresh() {
  const MutexLock lock(mutex_);
  return RefreshLocked();
}

Status Refresher::RefreshLocked() {
  const int64_t started_ns = NowNs();
  const uint64_t commits = commits_.load();
  Status status = follows_ ? MoveToLatest(0) : CheckIsSameTable();
  status &= CheckMetadata();  // Also after a failure: it is how a scope learns of a drop.
  status = At(Format("cannot refresh lookups in {}", store_->root()), status);
  if (status.ok()) seen_commits_ = commits;
  RecordRefresh(started_ns, status);
  return status;
}

Status Refresher::CheckMetadata() {
  if (metadata_ == nullptr) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, metadata_->history().Latest());
  metadata_stamp_ = latest ? Checksum(latest->delta.name) : 0;
  return Status::OK();
}

Status Refresher::CheckIsSameTable() {
  const TableView& view = owner_->plan().view;
  Status same = view.store->CheckIsSameTable(*view.layout);
  if (Is(same, ErrorKind::kNotFound)) is_void_ = true;
  return same;
}

void Refresher::RecordRefresh(int64_t started_ns, const Status& outcome) {
  const int64_t interval_ns = IntervalNs(owner_->plan().layout(), options_);
  // A simulated timer has no waits in real time.
  const bool may_hang = !IsLocal(store_->root()) && interval_ns > 0 && own_timer_ == nullptr;
  const milliseconds deadline =
      options_.refresh_deadline.value_or(milliseconds(may_hang ? 500 : 0));
  deadline_ns_ = std::clamp<milliseconds>(deadline, {}, std::chrono::days(1)).count() * kNsPerMs;
  const MutexLock lock(status_mutex_);
  if (!outcome.ok() && failure_.ok()) LogWarning(outcome.message());
  failure_ = outcome;
  failing_ = !outcome.ok();
  is_void_ = Is(outcome, ErrorKind::kInvalid) || Is(outcome, ErrorKind::kUnsupported) ||
             (is_void_ && !outcome.ok());
  failures_ += outcome.ok() ? 0 : 1;
  if (outcome.ok()) confirmed_ns_ = started_ns;
  // A failure may have been slow, and must not be followed by the next at once.
  const int64_t from_ns = outcome.ok() ? started_ns : NowNs();
  due_ns_ = is_void_ ? 0 : from_ns + interval_ns;
  early_ns_ = is_void_ ? 0 : from_ns + interval_ns / 2;
}

Result<bool> Refresher::ContinuesHistory(const SnapshotPtr& latest) const {
  const SnapshotPtr& current = owner_->snapshot();
  if (current == nullptr || latest == nullptr) return current == latest;
  if (latest->id <= current->id) return SameCommit(*current, *latest);
  const Result<SnapshotPtr> stored = store_->history().Get(current->id);
  if (Is(stored.status(), ErrorKind::kExpired)) return false;
  ARROW_RETURN_NOT_OK(stored);
  return SameCommit(*current, **stored);
}

// For a history or a schema that does not continue the one served. The table is opened again,
// since it may even be another one in the same place.
Result<Advanced> Refresher::Reload() {
  const auto reopened = TableStore::Open(store_->location());
  if (Is(reopened.status(), ErrorKind::kNotFound)) is_void_ = true;
  ARROW_RETURN_NOT_OK(reopened);
  ARROW_ASSIGN_OR_RAISE(PinnedView latest, ViewAt(*reopened, ""));
  latest_known_ = IdOf(latest.snapshot);
  PlanPtr plan = owner_->shared_plan();
  if (ToJson(latest.view.layout->schema) != ToJson(plan->layout().schema)) {
    ARROW_ASSIGN_OR_RAISE(plan, LookupPlan::Make(std::move(latest.view), options_));
  }
  if (const Status fits = CheckTakesSameKeys(*plan, owner_->plan()); !fits.ok()) {
    const Status same = CheckIsSameTable();  // If so, the columns were only renamed or widened.
    ARROW_RETURN_NOT_OK(Is(same, ErrorKind::kNotFound) ? fits : same);
  }
  return ReloadAt(*owner_, std::move(plan), std::move(latest.snapshot));
}

Status Refresher::MoveToLatest(int64_t bytes_to_build) {
  const LookupPlan& plan = owner_->plan();
  Result<PinnedView> pinned = ViewAt(plan.view.store, "");
  const bool dropped = Is(pinned.status(), ErrorKind::kNotFound);
  if (!dropped) ARROW_RETURN_NOT_OK(pinned);
  if (dropped) is_void_ = true;
  PinnedView latest = std::move(pinned).ValueOr(PinnedView());
  latest_known_ = IdOf(latest.snapshot);
  ARROW_ASSIGN_OR_RAISE(const bool continues, ContinuesHistory(latest.snapshot));

  Advanced advanced;
  if (dropped || !continues || latest.view.layout->schema.id != plan.layout().schema.id) {
    ARROW_ASSIGN_OR_RAISE(advanced, Reload());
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
  ARROW_RETURN_NOT_OK(Serve(std::move(advanced)));
  ++refreshes_;
  return Status::OK();
}

Status Refresher::Serve(Advanced advanced) {
  Version& version = *advanced.version;
  for (const ServedFile& file : advanced.worth_building) {
    const bool has_stand_in =
        file.meta->source == FileSource::kCompact && !version.partitions_with_stand_ins.empty();
    loader_.BuildLater(version.shared_plan(), file,
                       has_stand_in ? Urgency::kNobodyWaits : Urgency::kKeysAreCold);
  }
  EndStandIns(version, [&](const CachedFile* file) { return loader_.IsQueued(file); });
  if (version.plan().secondary) {
    ARROW_ASSIGN_OR_RAISE(
        version.index,
        advanced.incremental
            ? version.index->Update({version, loader_}, advanced.changed_files)
            : SecondaryIndex::Build(version, owner_ ? std::stop_token() : options_.stop));
  }
  if (owner_ != nullptr && &owner_->plan() != &version.plan()) {
    earlier_evictions_ += owner_->plan().directory->evictions();
  }
  Publish(std::move(advanced.version));
  return Status::OK();
}

void Refresher::Publish(std::shared_ptr<const Version> version) {
  current_.store(version.get());
  Retire(std::exchange(owner_, std::move(version)), store_->runtime());
}

// If this fails, the next call tries again and reports it.
void Refresher::PrepareForCommit() {
  if (NowNs() >= in_use_until_ns_.load(std::memory_order_relaxed)) return;
  const MutexLock lock(mutex_);
  std::ignore = MoveToLatest(kMostBytesPrepared);
}

void Refresher::EndFinishedStandIns() {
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
    for (const ProbeSetPtr& probe_set : partition->probe_sets) {
      for (const ServedFile* file : probe_set->Files()) {
        stats.mapped_bytes += file->cached->mapped_bytes();
        if (const auto* keys = file->cached->keys_if_known())
          stats.mapped_bytes += keys->mapped_bytes();
      }
    }
  }
  stats.evictions = earlier_evictions_ + version.plan().directory->evictions();
  stats.memory_bytes = version.plan().memory.used_bytes();
  stats.refreshes = refreshes_;
  stats.snapshot = version.snapshot_id();
  stats.snapshot_lag = std::max<int64_t>(latest_known_ - stats.snapshot, 0);
  const MutexLock lock(status_mutex_);
  stats.failed_refreshes = failures_;
  stats.refresh_age_ms = follows_ ? (NowNs() - confirmed_ns_) / kNsPerMs : 0;
  stats.refresh_error = failure_;
}

}  // namespace tarn
