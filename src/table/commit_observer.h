// Lets readers in this process get ready for a commit on the committer's time, and not their own.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace tarn {

/// Thread-safe. While it lives, `prepare` is called on the committing thread after each commit of
/// this process to the table, before TableStore::commit_count() rises. Calls do not overlap.
class CommitObserver {
 public:
  CommitObserver(std::string root, std::function<void()> prepare);
  /// Waits for a call that is under way.
  ~CommitObserver();
  CommitObserver(const CommitObserver&) = delete;
  CommitObserver& operator=(const CommitObserver&) = delete;

  static void NotifyAll(const std::string& root);

 private:
  struct State;
  struct Registry;

  const std::shared_ptr<State> state_;
};

}  // namespace tarn
