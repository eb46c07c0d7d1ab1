// How readers in this process learn of its own commits without asking storage.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "util/mutex.h"
#include "util/process_local.h"

namespace tarn {

/// One for each table that the process has open, shared by all its handles. Thread-safe.
class CommitSignal {
 public:
  static std::shared_ptr<CommitSignal> Of(const std::string& root);

  /// Rises after each commit or schema change, before it is acknowledged.
  const std::atomic<uint64_t>& count() const { return count_; }
  void Count() { ++count_; }

  /// Call it after a commit and before Count().
  void CallObservers() const;

 private:
  friend class CommitObserver;

  struct Callback {
    Mutex mutex;
    std::function<void()> prepare TARN_GUARDED_BY(mutex);  // Empty once the observer is gone.
  };
  struct Observers {
    Mutex mutex;
    std::set<std::shared_ptr<Callback>> callbacks TARN_GUARDED_BY(mutex);
  };

  std::atomic<uint64_t> count_{0};
  ProcessLocal<Observers> observers_;
};

/// Lets a reader get ready for a commit on the committer's time, and not its own. While it lives,
/// `prepare` is called on the committing thread. Calls do not overlap.
class CommitObserver {
 public:
  /// `signal` must outlive it.
  CommitObserver(CommitSignal& signal, std::function<void()> prepare);
  /// Waits for a call that is under way.
  ~CommitObserver();
  CommitObserver(const CommitObserver&) = delete;
  CommitObserver& operator=(const CommitObserver&) = delete;

 private:
  CommitSignal& signal_;
  const std::shared_ptr<CommitSignal::Callback> callback_;
};

}  // namespace tarn
