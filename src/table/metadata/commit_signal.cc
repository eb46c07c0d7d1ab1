#include "table/metadata/commit_signal.h"

#include <map>

#include "util/fork.h"

namespace tarn {

std::shared_ptr<CommitSignal> CommitSignal::Of(const std::string& root) {
  struct Registry {
    ForkSafeMutex mutex;
    std::map<std::string, std::weak_ptr<CommitSignal>> signals TARN_GUARDED_BY(mutex);
    size_t sweep_at TARN_GUARDED_BY(mutex) = 0;
  };
  static auto* const kRegistry = new Registry;
  const MutexLock lock(kRegistry->mutex);
  if (kRegistry->signals.size() > kRegistry->sweep_at) {
    std::erase_if(kRegistry->signals, [](const auto& entry) { return entry.second.expired(); });
    kRegistry->sweep_at = 2 * kRegistry->signals.size();
  }
  auto signal = kRegistry->signals[root].lock();
  if (!signal) kRegistry->signals[root] = signal = std::make_shared<CommitSignal>();
  return signal;
}

void CommitSignal::CallObservers() const {
  Observers& observers = *observers_;
  std::set<std::shared_ptr<Callback>> callbacks;
  {
    const MutexLock lock(observers.mutex);
    callbacks = observers.callbacks;
  }
  for (const auto& callback : callbacks) {
    const MutexLock lock(callback->mutex);
    if (callback->prepare) callback->prepare();
  }
}

CommitObserver::CommitObserver(CommitSignal& signal, std::function<void()> prepare)
    : signal_(signal), callback_(new CommitSignal::Callback{.prepare = std::move(prepare)}) {
  CommitSignal::Observers& observers = *signal_.observers_;
  const MutexLock lock(observers.mutex);
  observers.callbacks.insert(callback_);
}

CommitObserver::~CommitObserver() {
  {
    CommitSignal::Observers& observers = *signal_.observers_;
    const MutexLock lock(observers.mutex);
    observers.callbacks.erase(callback_);
  }
  const MutexLock lock(callback_->mutex);
  callback_->prepare = nullptr;
}

}  // namespace tarn
