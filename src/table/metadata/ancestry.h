// What the commits up to a snapshot say about other engines' streaming jobs, and about sources.
//
// Each of Tarn's snapshots sums this up in its properties. So only the commits that other engines
// have made since the last of those are read, and a table that Tarn alone writes costs nothing.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "table/metadata/lineage.h"
#include "table/metadata/store.h"
#include "tarn/table_info.h"

namespace tarn {

/// Another engine's writer that commits again and again under one name, as a Flink job does.
struct OtherJob {
  std::string user;
  int64_t snapshot = 0;  ///< Its last commit, which it looks for when it is restored.
  int64_t time_ms = 0;
  bool is_stopped = false;  ///< It has ended, or a user has said so, since that commit.
  bool uses_catalog = false;

  // A job keeps the options that it started with, and its files name the schema that held them.
  int64_t write_schema = -1;       ///< Of the rows that it last wrote; -1 if it has written none.
  int64_t compaction_schema = -1;  ///< The same for its last compaction.
  bool is_write_only = false;      ///< Under `write_schema`, or else under its last commit's.

  /// A job that has made only empty commits may be about to.
  bool writes() const { return write_schema >= 0 || compaction_schema < 0; }

  /// Whether it compacts the table, and so expires its snapshots too.
  bool maintains() const {
    return (writes() && !is_write_only) ||
           (compaction_schema >= 0 && compaction_schema >= write_schema);
  }
};

/// Tarn's commits that have followed each other with no long pause.
struct CommitBurst {
  int64_t first_ms = 0;
  int64_t last_ms = 0;
};

struct Ancestry {
  std::vector<OtherJob> jobs;  ///< The one that committed last comes first.
  OrphanFence orphan_fence;
  CommitBurst burst;                      ///< The last one beside a job.
  std::vector<SourcePosition> positions;  ///< By name.
  int64_t positions_snapshot = 0;         ///< The newest that stores them; 0 if there are none.

  /// Puts it in the properties of `next`, after Inherit().
  void WriteTo(Snapshot& next) const;
};

/// As of `snapshot`, which may be null. It leaves out jobs whose last commit is older than both
/// `tarn.other-job.timeout` and `tarn.other-job.restore-time`. Thread-safe.
Result<Ancestry> AncestryOf(const TableView& view, const SnapshotPtr& snapshot);

}  // namespace tarn
