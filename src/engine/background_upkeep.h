// The compaction and expiry that writes call for, done behind the writer's back.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "table/metadata/store.h"

namespace tarn {

/// The upkeep owed by one table handle. It runs on the I/O executor, one pass at a time, and each
/// pass covers all commits so far. Thread-safe.
class BackgroundUpkeep {
 public:
  BackgroundUpkeep();
  ~BackgroundUpkeep();  ///< Calls Wait().
  BackgroundUpkeep(const BackgroundUpkeep&) = delete;
  BackgroundUpkeep& operator=(const BackgroundUpkeep&) = delete;

  /// Call it after each commit. It waits only while upkeep is too many commits behind.
  void NoteCommit(const TableView& view, std::span<const BucketId> buckets);

  /// Returns once the upkeep of the commits so far is done. Failures are logged.
  void Wait();

  /// Wait() for each of this process's handles on the table; with an empty `root`, on any table.
  static void WaitForAll(std::string_view root);

 private:
  class State;
  struct Registry;

  const std::shared_ptr<State> state_;
};

}  // namespace tarn
