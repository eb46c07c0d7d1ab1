// Writing one commit of any size.
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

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

struct WriteOptions {
  /// Make the table equal to what is written: store only the rows that differ, and delete the
  /// keys that were not written. For deduplicating tables without a sequence field.
  bool sync = false;
  /// Check and count everything, and change nothing.
  bool dry_run = false;
  /// Fail with kConflict unless rows were last changed at or before this snapshot (0: never).
  /// Compactions since then do not count. Not for deletion vectors or first-row.
  std::optional<int64_t> if_unchanged_since;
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

  // With WriteOptions::sync, what became of each key.
  int64_t inserted = 0;
  int64_t updated = 0;
  int64_t deleted = 0;
  int64_t unchanged = 0;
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
