#include "table/commit_observer.h"

#include <set>
#include <vector>

#include "util/mutex.h"
#include "util/per_process.h"

namespace tarn {

struct CommitObserver::State {
  const std::string root;
  Mutex mutex;
  std::function<void()> prepare TARN_GUARDED_BY(mutex);  // Empty once the observer is gone.
};

struct CommitObserver::Registry {
  Mutex mutex;
  std::set<std::pair<std::string, std::shared_ptr<State>>> states TARN_GUARDED_BY(mutex);
};

CommitObserver::CommitObserver(std::string root, std::function<void()> prepare)
    : state_(new State{.root = std::move(root), .prepare = std::move(prepare)}) {
  auto& registry = PerProcess<Registry>();
  const MutexLock lock(registry.mutex);
  registry.states.emplace(state_->root, state_);
}

CommitObserver::~CommitObserver() {
  {
    auto& registry = PerProcess<Registry>();
    const MutexLock lock(registry.mutex);
    registry.states.erase({state_->root, state_});
  }
  const MutexLock lock(state_->mutex);
  state_->prepare = nullptr;
}

void CommitObserver::NotifyAll(const std::string& root) {
  std::vector<std::shared_ptr<State>> states;
  {
    auto& registry = PerProcess<Registry>();
    const MutexLock lock(registry.mutex);
    for (auto entry = registry.states.lower_bound({root, nullptr});
         entry != registry.states.end() && entry->first == root; ++entry) {
      states.push_back(entry->second);
    }
  }
  for (const auto& state : states) {
    const MutexLock lock(state->mutex);
    if (state->prepare) state->prepare();
  }
}

}  // namespace tarn
