// Writing one commit of any size.
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "tarn/predicate.h"
#include "tarn/table_info.h"

namespace tarn {

/// What a row does to its key. The numbers are Paimon's.
enum class RowKind : int8_t {
  kInsert = 0,        ///< +I
  kUpdateBefore = 1,  ///< -U
  kUpdateAfter = 2,   ///< +U
  kDelete = 3,        ///< -D
};

constexpr bool IsRetraction(RowKind kind) {
  return kind == RowKind::kUpdateBefore || kind == RowKind::kDelete;
}

/// At most one of `sync`, `overwrite`, `patch` and `delete_keys` may be set. Such a write depends
/// on the stored rows, and is judged again if another commit changes them first.
struct WriteOptions {
  /// Make the table equal to what is written: store only the rows that differ, and delete the
  /// keys that were not written. For deduplicating tables without a sequence field.
  bool sync = false;
  /// Check and count everything, and change nothing.
  bool dry_run = false;
  /// Fail with kConflict unless rows were last changed at or before this snapshot (0: never).
  /// Compactions since then do not count.
  std::optional<int64_t> if_unchanged_since;
  /// The same, but only for the rows that this write concerns: those with its keys, or in the
  /// range of keys that it syncs or overwrites. A plain write to an append table concerns all.
  std::optional<int64_t> if_snapshot;
  /// With `sync`: a SQL condition. Only the rows that meet it are made equal to what is written,
  /// and a written row that does not meet it is kInvalid.
  std::string where;
  /// Replace each partition that rows are written to; a table without partitions is one.
  bool overwrite = false;
  /// The columns that a batch lacks keep their stored values. Each batch may have other columns.
  bool patch = false;
  /// The rows are keys and their kinds kDelete. Their rows go, whatever the table's merge engine
  /// and `ignore-delete` would make of a -D.
  bool delete_keys = false;
  /// With `overwrite`: replace every partition, also if no row is written.
  bool truncate = false;
  /// Stored with the commit, which is then made even without rows. It fails with kConflict unless
  /// the position of that name is at `previous_offset` (empty: the table has none). So whoever
  /// resumes from Table::Positions() applies each change once, provided that no other engine
  /// expires the last of Tarn's snapshots: only those store positions. On resuming, commit a writer
  /// without rows, which shows any that a killed run had committed but left hidden.
  std::optional<SourcePosition> position;
  std::string previous_offset;
};

/// Which rows Table::DeleteWhere() and UpdateWhere() change. One of the conditions must be given.
struct ChangeOptions {
  std::string where;    ///< As in ScanOptions. `TRUE` is every row.
  Predicate predicate;  ///< Rows must meet both it and `where`.
  bool dry_run = false;
  /// Fail with kConflict if, after this snapshot, a key was written that the condition leaves open.
  std::optional<int64_t> if_snapshot;
};

struct CommitSummary {
  /// A snapshot that shows the write. With nothing to write, the latest one, or 0 if there is none.
  int64_t snapshot = 0;
  bool committed = false;
  int64_t rows_in = 0;        ///< Given to Write().
  int64_t repeated_keys = 0;  ///< Rows that were merged into another with the same key.
  int64_t rows_written = 0;   ///< Stored, deletes included.
  int64_t files = 0;
  int64_t bytes = 0;

  // What became of each row, in a write that depends on the stored ones.
  int64_t inserted = 0;
  int64_t updated = 0;
  int64_t deleted = 0;
  int64_t unchanged = 0;

  int64_t files_dropped = 0;  ///< Removed whole, without being rewritten.
  /// Dropped files were not read, so `deleted` counts a key once for each file that had it.
  bool deleted_is_upper_bound = false;
};

/// Collects rows, spilling to the cache directory past `write-buffer-size`, and commits them
/// all or not at all. For one thread at a time. Dropping it uncommitted leaves the table as it was.
class Writer {
 public:
  virtual ~Writer() = default;

  /// Adds rows. Columns match by name; missing ones are null. Values are converted to the
  /// table's types where nothing is lost. `kinds` has one entry per row, or none for all inserts.
  /// An unknown column, a null key or a value that does not fit is kInvalid, and adds nothing.
  virtual arrow::Status Write(const std::shared_ptr<arrow::RecordBatch>& rows,
                              std::span<const RowKind> kinds) = 0;

  /// Makes the rows durable and visible, and ends the writer. Races with other writers are
  /// retried, and the later commit wins. After kOutcomeUnknown the commit may have landed;
  /// after any other error it has not.
  virtual arrow::Result<CommitSummary> Commit() = 0;

  /// Instead of Commit(): writes the files and returns a description of them, as opaque bytes
  /// for Table::CommitPrepared() in any process.
  virtual arrow::Result<std::string> Prepare() = 0;
};

}  // namespace tarn
