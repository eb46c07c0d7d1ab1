// Undoing, reshaping, erasing and copying whole tables. docs/restoring.md explains each.
//
//   ARROW_RETURN_NOT_OK(table->Rollback("before-load", {}));
//   ARROW_RETURN_NOT_OK(tarn::CopyTable("lake/planes", "s3://backups/planes", {}));
#pragma once

#include <arrow/result.h>

#include <chrono>
#include <cstdint>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/runtime.h"

namespace tarn {

// With `dry_run` each call checks and counts, and changes nothing. Once `stop` is requested it
// ends with kCancelled.

struct RollbackOptions {
  bool dry_run = false;
};

struct RollbackSummary {
  int64_t snapshot = 0;    ///< One that shows the result; the latest if nothing was committed.
  bool committed = false;  ///< False in a dry run, and if the table was in that state already.
  int64_t restored_snapshot = 0;  ///< The one that was asked for.
  int64_t previous_snapshot = 0;  ///< Roll back to this one to undo.
  int64_t files_restored = 0;
  int64_t files_removed = 0;
  /// A logical table shares its files, so it is given the rows that differ instead.
  int64_t rows_changed = 0;
};

struct RescaleOptions {
  bool dry_run = false;
  std::stop_token stop;
};

struct RescaleSummary {
  int64_t snapshot = 0;
  bool committed = false;  ///< False in a dry run, and if no partition had another count.
  int64_t partitions = 0;  ///< Those that had another count.
  int64_t input_files = 0;
  int64_t input_bytes = 0;
};

struct PurgeOptions {
  bool dry_run = false;
  std::stop_token stop;
  /// How long a consumer may take to acknowledge the changes that the purge would erase.
  std::chrono::milliseconds consumer_wait{5000};
};

struct PurgeSummary {
  int64_t snapshot = 0;     ///< The oldest that is left.
  int64_t input_files = 0;  ///< In the buckets that had something to erase.
  int64_t input_bytes = 0;
  int64_t snapshots_expired = 0;
  int64_t files_deleted = 0;  ///< From storage; 0 in a dry run.
  int64_t cache_files_deleted = 0;
  /// Folders on the cold tier that were left alone, since the table only borrows files there.
  std::vector<std::string> borrowed_folders;
};

struct CopyOptions {
  std::string at;  ///< As in ScanOptions.
  bool dry_run = false;
  std::stop_token stop;
};

struct CopySummary {
  int64_t snapshot = 0;     ///< The source's, which was copied; 0 if it has none.
  int64_t stored_rows = 0;  ///< Old versions and deletes included.
  int64_t files = 0;        ///< 0 for a logical table, which is copied row by row, like the next.
  int64_t bytes = 0;
};

/// Makes a new table at `to` from one snapshot of `from`, which is only read and may be in use.
/// The copy needs none of the source's files, and has none of its history, tags or consumers.
/// Both are addresses as in logical.h; only a logical table can become one. kAlreadyExists unless
/// `to` is empty. A call that fails removes what it made; after a crash, drop `to`.
arrow::Result<CopySummary> CopyTable(std::string_view from, std::string_view to,
                                     const CopyOptions& options, const Runtime& runtime = {});

struct RenameOptions {
  bool dry_run = false;
};

/// Gives a table another folder on the same disk, or a logical table another name in its physical
/// table, in one durable step. Open handles then fail as after a drop. kUnsupported, with the
/// remedy, on an object store and for a table that has used a cold tier.
arrow::Status RenameTable(std::string_view from, std::string_view to, const RenameOptions& options,
                          const Runtime& runtime = {});

struct ListedTable {
  std::string name;  ///< Its path under the warehouse.
  std::string uri;
};

/// The plain and physical tables under a folder, by name.
arrow::Result<std::vector<ListedTable>> ListTables(std::string_view warehouse,
                                                   const Runtime& runtime = {});

}  // namespace tarn
