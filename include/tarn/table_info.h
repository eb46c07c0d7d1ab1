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
