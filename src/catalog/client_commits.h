// Publishing the snapshots that clients of the REST catalog have made.
//
// The client has written the files and checked for conflicts. What is left is to make sure that
//  1. the snapshot follows the very one that the client checked against,
//  2. a request that comes again, to this server or another, gets the answer of the first, and
//  3. what it names is inside the table and durable, and no cleaning of orphans can have taken it.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "table/metadata/store.h"

namespace tarn {

/// Thread-safe. It keeps nothing that safety rests on.
class ClientCommits {
 public:
  /// False if another commit came first. `store` is null for a table that Tarn cannot read, of
  /// whose files only the manifest lists are then checked and synced. Errors are as for
  /// History::Publish().
  Result<bool> Publish(const TableLocation& table, const std::shared_ptr<TableStore>& store,
                       Snapshot snapshot, const std::optional<std::string>& base_uuid);

 private:
  // Other engines give up after a few lost races, and cannot queue (commit_race.h). So Tarn's
  // writers are made to wait for one that has lost, until it wins or its ticket runs out.
  void QueueFor(const TableLocation& table, const std::string& commit_user, bool has_lost);

  Mutex mutex_;
  std::set<std::string> tickets_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn
