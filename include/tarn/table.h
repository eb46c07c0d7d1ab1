// A table: the entry point to everything else.
//
//   ARROW_ASSIGN_OR_RAISE(auto planes, tarn::Table::Create("lake/planes",
//                                          {.schema = schema, .key = {"tailnum"}}));
//   ARROW_RETURN_NOT_OK(planes->Upsert(batch));
//   ARROW_ASSIGN_OR_RAISE(auto lookup, planes->NewLookup({}));  // See lookup.h.
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/error.h"
#include "tarn/predicate.h"
#include "tarn/restore.h"
#include "tarn/runtime.h"
#include "tarn/table_info.h"
#include "tarn/writer.h"

namespace tarn {

class Lookup;          // lookup.h
struct LookupOptions;  // lookup.h
class ChangeStream;    // stream.h
struct FollowOptions;  // stream.h
class Consumers;       // stream.h
class Maintenance;     // maintenance.h

struct TableDefinition {
  /// A field's metadata may give its exact Paimon type under the key `paimon.type`, such as
  /// `VARCHAR(10)`. Otherwise the narrowest type that holds every value is used.
  std::shared_ptr<arrow::Schema> schema;
  std::vector<std::string> key;           ///< Empty for an append table.
  std::vector<std::string> partition_by;  ///< In a keyed table, part of the key.
  std::map<std::string, std::string> options;
};

/// Applied as one step, in the order of the members.
struct SchemaChange {
  std::vector<std::string> drop;
  std::vector<std::pair<std::string, std::string>> rename;  ///< Old name, new name.
  /// Existing columns with new types that hold every old value. A nested one may gain members.
  arrow::FieldVector widen;
  arrow::FieldVector add;  ///< Null in the rows already stored.
  std::vector<std::string> reset_options;
  std::map<std::string, std::string> set_options;
};

struct ScanOptions {
  std::vector<std::string> columns;  ///< Empty for all.
  /// A SQL condition: comparisons, IN, BETWEEN, IS NULL, LIKE 'prefix%', AND, OR, NOT.
  /// A time may be given as `now() - INTERVAL '7 days'`.
  std::string where;
  /// A snapshot id, a tag or a time; empty for now. The past is read under its own schema.
  std::string at;
  std::optional<int64_t> limit;
  bool current_schema = false;  ///< Read `at` under today's schema instead.
  Predicate predicate;          ///< A condition as a tree. Rows must meet both it and `where`.
};

/// Thread-safe. A handle holds caches only: any number of handles and processes may use one
/// table, and each call sees what was committed before it began. Whatever a call returns may
/// outlive the handle. Its end, or that of its last Writer, calls WaitForUpkeep().
class Table {
 public:
  /// `uri` is a folder or `s3://bucket/path`. Fails with kAlreadyExists if a table is there, and
  /// names any option that it does not know or support.
  static arrow::Result<std::shared_ptr<Table>> Create(std::string_view uri,
                                                      const TableDefinition& definition,
                                                      const Runtime& runtime = {});

  /// Fails with kNotFound if no table is there, and with kUnsupported, naming the feature, if
  /// Tarn could not read it rightly.
  static arrow::Result<std::shared_ptr<Table>> Open(std::string_view uri,
                                                    const Runtime& runtime = {});

  /// Deletes the table's files on both tiers. If it is interrupted, call it again.
  static arrow::Status Drop(std::string_view uri, const Runtime& runtime = {});

  virtual ~Table() = default;

  /// Absolute, and fit to pass to OpenTable() or, if it is a folder, to Open().
  virtual const std::string& uri() const = 0;

  /// The current columns, key and options.
  virtual arrow::Result<TableDefinition> Definition() const = 0;

  /// The id of the latest snapshot; 0 before the first commit.
  virtual arrow::Result<int64_t> LatestSnapshot() const = 0;

  /// What writers have stored with WriteOptions::position, by name.
  virtual arrow::Result<std::vector<SourcePosition>> Positions() const;

  /// Changes columns or options without rewriting data.
  virtual arrow::Status Alter(const SchemaChange& change) = 0;

  // Writing

  /// Commits `rows`, as Writer::Write() takes them, and returns a snapshot that shows them. They
  /// are durable on return. Concurrent calls share a commit, and one's bad rows fail it alone.
  /// After any error but kOutcomeUnknown they have not landed, and never will.
  virtual arrow::Result<int64_t> Write(const std::shared_ptr<arrow::RecordBatch>& rows,
                                       std::span<const RowKind> kinds) = 0;

  /// Inserts or replaces rows; of rows with one key, the last wins.
  arrow::Result<int64_t> Upsert(const std::shared_ptr<arrow::RecordBatch>& rows);

  /// Deletes the rows with these keys, given as columns named like the key's, under any merge
  /// engine. With more columns than the key's, it is Write() of -D rows.
  virtual arrow::Result<int64_t> Delete(const std::shared_ptr<arrow::RecordBatch>& keys);

  // The next three are one commit each. A row that another commit changes meanwhile is judged
  // again, so they never bring back a deleted row or write an old value over a newer one.

  /// Upsert(), but the columns that `rows` lacks keep their stored values. See WriteOptions::patch.
  arrow::Result<CommitSummary> Patch(const std::shared_ptr<arrow::RecordBatch>& rows);

  /// Deletes the rows that meet a condition. Files that it covers whole are dropped unread.
  virtual arrow::Result<CommitSummary> DeleteWhere(const ChangeOptions& options);

  /// Gives those rows the `values`: one row, with the columns to set. They are converted as in
  /// Writer::Write(), and bypass the merge engine. Key and partition columns cannot be set.
  virtual arrow::Result<CommitSummary> UpdateWhere(
      const std::shared_ptr<arrow::RecordBatch>& values, const ChangeOptions& options);

  /// For one commit of any size.
  virtual arrow::Result<std::unique_ptr<Writer>> NewWriter(const WriteOptions& options) = 0;

  /// Commits what several writers prepared, as one snapshot. In a keyed table no two of them may
  /// have written one bucket; see Route(). Fails with kConflict if they must write again, and with
  /// kAlreadyCommitted if an earlier call did this. So after kOutcomeUnknown, call it again.
  virtual arrow::Result<CommitSummary> CommitPrepared(std::span<const std::string> prepared) = 0;

  /// For each row, a number that is equal for rows of one partition and bucket. `rows` needs
  /// the partition and bucket key columns. Only for tables with fixed buckets, and append tables.
  virtual arrow::Result<std::shared_ptr<arrow::Int64Array>> Route(
      const std::shared_ptr<arrow::RecordBatch>& rows) const = 0;

  // Reading

  /// Streams the rows of one snapshot in bounded memory, reading ahead on the executor.
  virtual arrow::Result<std::shared_ptr<arrow::RecordBatchReader>> Scan(
      const ScanOptions& options) const = 0;

  /// The number of rows that Scan() would give, from metadata where that is exact.
  virtual arrow::Result<int64_t> Count(const ScanOptions& options) const = 0;

  /// Cuts a scan into self-contained pieces that any process can pass to ScanSplit().
  virtual arrow::Result<std::vector<std::string>> PlanSplits(const ScanOptions& options) const = 0;
  virtual arrow::Result<std::shared_ptr<arrow::RecordBatchReader>> ScanSplit(
      std::string_view split) const = 0;

  /// Lookups by key, kept fresh as the table changes. Make one and share it between threads.
  virtual arrow::Result<std::shared_ptr<Lookup>> NewLookup(const LookupOptions& options) const = 0;

  /// The table's changes, in commit order.
  virtual arrow::Result<std::unique_ptr<ChangeStream>> Follow(
      const FollowOptions& options) const = 0;

  /// The stored positions of named followers.
  virtual std::shared_ptr<Consumers> consumers() const = 0;

  // Upkeep

  /// Unless the table has `write-only=true`, writes through this handle are followed by the
  /// compaction and expiry that they call for, in the background. This returns once that is done
  /// for the writes so far. maintenance(), Log(), Files() and Check() call it first.
  virtual void WaitForUpkeep() {}

  /// Compaction, clustering, offload and cleaning.
  virtual std::shared_ptr<Maintenance> maintenance() const = 0;

  /// Names a snapshot (`at` as in ScanOptions) and keeps it from expiry.
  virtual arrow::Result<TagInfo> AddTag(std::string_view name, std::string_view at) = 0;
  virtual arrow::Status RemoveTag(std::string_view name) = 0;
  virtual arrow::Result<std::vector<TagInfo>> Tags() const = 0;

  /// Restores the rows of a snapshot (`to` as ScanOptions::at) in a new commit, without reading
  /// data. History is kept, and followers get the difference. Columns and options stay as they are.
  /// After any error but kOutcomeUnknown it has not landed.
  virtual arrow::Result<RollbackSummary> Rollback(std::string_view to,
                                                  const RollbackOptions& options);

  /// Sets the option `bucket`, and then rewrites the partitions that have another count, in one
  /// commit. Writers and readers may go on. If it fails, call it again.
  virtual arrow::Result<RescaleSummary> Rescale(int64_t buckets, const RescaleOptions& options);

  /// Erases what was deleted, overwritten or dropped before the call from both tiers and from this
  /// machine's cache, and with it all history. Fails with kConflict, naming each, while a tag, a
  /// branch or a consumer needs that. A logical table purges its whole physical table.
  virtual arrow::Result<PurgeSummary> Purge(const PurgeOptions& options);

  /// The retained snapshots, oldest first.
  virtual arrow::Result<std::vector<SnapshotInfo>> Log() const = 0;

  /// The live data files (`at` as in ScanOptions).
  virtual arrow::Result<std::vector<DataFileInfo>> Files(std::string_view at) const = 0;

  /// Totals over the live files. Reads every manifest.
  virtual arrow::Result<TableSummary> Summarize() const = 0;

  /// Reads everything that the retained snapshots and tags refer to, and reports what is damaged.
  virtual arrow::Result<CheckReport> Check() const = 0;

  /// Beside another engine's streaming job, writes and compactions that would harm it fail with
  /// kUnsupported. This commits a note that the job with this commit user has stopped, which holds
  /// until it commits again. kNotFound if Summarize() lists no such job.
  virtual arrow::Status MarkJobStopped(std::string_view commit_user);
};

/// Table::WaitForUpkeep() for every handle in the process. exit() does this by itself; call it
/// before leaving in any other way. Thread-safe.
void FinishUpkeep();

}  // namespace tarn
