// What a table reports about itself.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tarn {

struct SnapshotInfo {
  int64_t id = 0;
  std::string kind;  ///< APPEND, COMPACT, OVERWRITE or ANALYZE.
  int64_t time_ms = 0;
  int64_t schema_id = 0;
  int64_t stored_rows = 0;  ///< In all live files, old versions and deletes included.
  int64_t delta_rows = 0;
  std::string user;
};

struct TagInfo {
  std::string name;
  SnapshotInfo snapshot;
};

struct DataFileInfo {
  std::string partition;  ///< As its directory, such as `day=2024-05-14`; empty if there is none.
  int32_t bucket = 0;
  int32_t level = 0;
  std::string name;
  int64_t rows = 0;
  int64_t bytes = 0;
  bool cold = false;  ///< Stored outside the table's folder.
  std::string path;
};

/// Another engine's streaming job, such as Flink's, that has lately committed to the table.
struct JobInfo {
  std::string user;  ///< Its commit user.
  int64_t last_snapshot = 0;
  int64_t last_commit_ms = 0;
  bool at_work = false;    ///< It has committed within `tarn.other-job.timeout`, and not stopped.
  bool writes = false;     ///< It adds rows.
  bool maintains = false;  ///< It compacts and expires. While it is at work, Tarn does neither.
  bool through_catalog = false;     ///< It commits through Tarn's REST catalog.
  int64_t restorable_until_ms = 0;  ///< Until then Tarn keeps what it needs to be restored.
};

/// How much of an outside source, such as a database's log, a table holds. It is stored in the
/// commit that brings the rows, and later commits carry it forward. A rollback drops it.
struct SourcePosition {
  std::string name;     ///< Letters, digits, `_` and `-`. A table has one position of each name.
  std::string offset;   ///< In the source's own terms. Not empty.
  int64_t time_ms = 0;  ///< The table has all that the source had committed by then.
  std::string state;    ///< Whatever else the writer needs to go on, as UTF-8.
};

/// How far a table is behind one of its sources.
struct SourceLag {
  std::string name;
  std::string offset;
  int64_t lag_ms = 0;  ///< Since the table was last known to hold all of the source.
};

struct TableSummary {
  int64_t earliest_snapshot = 0;  ///< 0 before the first commit, like the next.
  int64_t latest_snapshot = 0;
  int64_t latest_time_ms = 0;
  int64_t schema_id = 0;
  int64_t partitions = 0;
  int64_t buckets = 0;
  int64_t max_sorted_runs = 0;  ///< In any one bucket of a keyed table.
  int64_t stored_rows = 0;      ///< Old versions and deletes included.
  int64_t hot_files = 0;
  int64_t hot_bytes = 0;
  int64_t cold_files = 0;
  int64_t cold_bytes = 0;
  std::vector<JobInfo> other_jobs;  ///< The one that committed last comes first.
  std::vector<SourceLag> sources;   ///< By name. `tarn mirror` keeps one.
};

struct CheckReport {
  struct Damage {
    std::string path;
    std::string problem;
  };
  std::vector<Damage> damage;
  int64_t snapshots = 0;
  int64_t files = 0;
  int64_t rows = 0;
};

}  // namespace tarn
