#include "engine/background_upkeep.h"

#include <absl/functional/function_ref.h>

#include <cstdlib>
#include <exception>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "services/iceberg.h"
#include "services/services.h"
#include "storage/path.h"
#include "util/log.h"
#include "util/per_process.h"

namespace tarn {
namespace {

// Each commit that upkeep has yet to cover may be one more sorted run for readers to merge.
int64_t MostCommitsBehind(const Options& options) {
  constexpr const char* kStopTrigger = "num-sorted-run.stop-trigger";
  constexpr int64_t kUsualLimit = 128;
  return options.Has(kStopTrigger) ? std::max<int64_t>(options.Number(kStopTrigger), 1)
                                   : kUsualLimit;
}

void RunAndLog(const TableView& view, absl::FunctionRef<Status()> work) {
  Status status;
  try {
    status = work();
  } catch (const std::exception& error) {  // Nothing above a pool thread could catch it.
    status = MakeError(ErrorKind::kOther, error.what());
  }
  if (status.ok()) return;
  LogWarning(Format("the write to {} stands, but its upkeep failed: {}", view.store->root(),
                    status.message()));
}

}  // namespace

class BackgroundUpkeep::State {
 public:
  // Returns the number of the commit, and whether a task must be started for it.
  std::pair<int64_t, bool> Add(const TableView& view, std::span<const BucketId> buckets) {
    const MutexLock lock(mutex_);
    view_ = view;
    buckets_.insert(buckets.begin(), buckets.end());
    return {++commits_, !std::exchange(has_task_, true)};
  }

  void RunUntilIdle() {
    const MutexLock lock(mutex_);
    while (compacted_ < commits_) RunOrAwaitPass(/*must_expire=*/false);
    has_task_ = false;
  }

  void CompactThrough(int64_t commit) {
    const MutexLock lock(mutex_);
    while (compacted_ < commit) RunOrAwaitPass(/*must_expire=*/false);
  }

  void Finish() {
    const MutexLock lock(mutex_);
    for (const int64_t commit = commits_; expired_ < commit;) RunOrAwaitPass(/*must_expire=*/true);
  }

 private:
  // An expiry takes some 30 requests, however few snapshots go. So on an object store it waits
  // for several commits, or a minute.
  bool IsExpiryDue(int64_t now_ms) const TARN_REQUIRES(mutex_) {
    constexpr int64_t kCommitsPerExpiry = 32;
    constexpr int64_t kLongestPauseMs = 60'000;
    return IsLocal(view_.store->root()) || commits_ - expired_ >= kCommitsPerExpiry ||
           now_ms - last_expiry_ms_ >= kLongestPauseMs;
  }

  void RunOrAwaitPass(bool must_expire) TARN_REQUIRES(mutex_) {
    if (is_running_) return pass_ended_.wait(mutex_);
    is_running_ = true;
    const TableView view = view_;
    const std::vector<BucketId> buckets(buckets_.begin(), buckets_.end());
    buckets_.clear();
    const int64_t through = commits_;
    const int64_t now_ms = view.runtime().clock->NowMs();
    const int64_t to_expire = must_expire || IsExpiryDue(now_ms) ? through - expired_ : 0;
    mutex_.unlock();
    if (!buckets.empty()) RunAndLog(view, [&] { return CompactAfterWrites(view, buckets); });
    if (to_expire > 0) RunAndLog(view, [&] { return ExpireAfterWrites(view, to_expire); });
    mutex_.lock();
    // After a later write, that has shown the compaction or the next pass will.
    if (commits_ == through) {
      mutex_.unlock();
      RunAndLog(view, [&] { return PublishIceberg(view.store, {.from_memory = true}); });
      mutex_.lock();
    }
    compacted_ = through;
    expired_ += to_expire;
    if (to_expire > 0) last_expiry_ms_ = now_ms;
    is_running_ = false;
    pass_ended_.notify_all();
  }

  Mutex mutex_;
  Condition pass_ended_;
  TableView view_ TARN_GUARDED_BY(mutex_);              // Of the last commit.
  std::set<BucketId> buckets_ TARN_GUARDED_BY(mutex_);  // Written since the last pass began.
  // How many commits there were, and how many of them each part of upkeep has covered.
  int64_t commits_ TARN_GUARDED_BY(mutex_) = 0;
  int64_t compacted_ TARN_GUARDED_BY(mutex_) = 0;
  int64_t expired_ TARN_GUARDED_BY(mutex_) = 0;
  int64_t last_expiry_ms_ TARN_GUARDED_BY(mutex_) = 0;
  bool has_task_ TARN_GUARDED_BY(mutex_) = false;
  bool is_running_ TARN_GUARDED_BY(mutex_) = false;
};

// The handles that have committed, with their tables' roots.
struct BackgroundUpkeep::Registry {
  Mutex mutex;
  std::map<std::shared_ptr<State>, std::string> roots TARN_GUARDED_BY(mutex);
};

BackgroundUpkeep::BackgroundUpkeep() : state_(std::make_shared<State>()) {}

BackgroundUpkeep::~BackgroundUpkeep() {
  Wait();
  auto& registry = PerProcess<Registry>();
  const MutexLock lock(registry.mutex);
  registry.roots.erase(state_);
}

void BackgroundUpkeep::NoteCommit(const TableView& view, std::span<const BucketId> buckets) {
  const auto [commit, needs_task] = state_->Add(view, buckets);
  if (commit == 1) {
    // For a handle that is never destroyed: upkeep must end before Arrow's globals do.
    [[maybe_unused]] static const int kWaitsAtExit = std::atexit([] { WaitForAll(""); });
    auto& registry = PerProcess<Registry>();
    const MutexLock lock(registry.mutex);
    registry.roots.emplace(state_, view.store->root());
  }
  if (needs_task) {
    view.runtime().io_executor->Submit([weak = std::weak_ptr(state_)] {
      if (const auto state = weak.lock()) state->RunUntilIdle();
    });
  }
  state_->CompactThrough(commit - MostCommitsBehind(view.options()));
}

void BackgroundUpkeep::Wait() { state_->Finish(); }

void BackgroundUpkeep::WaitForAll(std::string_view root) {
  std::vector<std::shared_ptr<State>> states;
  {
    auto& registry = PerProcess<Registry>();
    const MutexLock lock(registry.mutex);
    for (const auto& [state, its_root] : registry.roots) {
      if (root.empty() || IsWithin(its_root, root)) states.push_back(state);
    }
  }
  for (const auto& state : states) state->Finish();
}

}  // namespace tarn
