// Users' files: importing them, reading one as Arrow, and parsing typed keys.
//
// A file is read rightly or refused. Every refusal is ErrorKind::kInvalid and names the file, line,
// column and value, and the remedy as the command-line flag noted beside each option below.
// docs/importing.md has the rules.
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "tarn/runtime.h"
#include "tarn/writer.h"

namespace tarn {

struct ReadProgress {
  std::string_view file;
  bool inspecting = false;  ///< In the first of two passes, which finds the columns' types.
  int64_t bytes = 0;        ///< Of this file, as stored.
  int64_t total_bytes = 0;  ///< 0 if unknown.
  int64_t rows = 0;         ///< Of this file.
};

/// How to read a file. What is left empty is detected; a value not listed here is refused.
struct ReadOptions {
  /// `--format`: csv, tsv, json, jsonl, parquet, arrow, debezium, canal or maxwell.
  std::string format;
  /// `--compression`: none, gzip or zstd.
  std::string compression;
  /// `--encoding`: any name that iconv knows, such as windows-1250.
  std::string encoding;
  /// `--separator`: one character, or comma, semicolon, tab or bar.
  std::string separator;
  /// `--quote`: the character that encloses fields, or none. The default is `"`.
  std::string quote;
  /// `--line-end`: lf (which takes CRLF too) or cr. The other character is then data.
  std::string line_end;
  /// `--skip-lines`: how many lines stand above the header.
  std::optional<int64_t> skip_lines;
  /// `--header`: the column names of a CSV file that has no header line.
  std::vector<std::string> header;
  /// `--keep-blank-rows`: a row without values is a row of nulls, instead of being skipped.
  bool keep_blank_rows = false;
  /// `--keep-empty-columns`: a trailing separator makes a column, instead of being ignored.
  bool keep_empty_columns = false;
  /// `--trim`: remove the spaces around unquoted text. Numbers and dates never keep them.
  bool trim = false;
  /// `--null`: text that is null in every column but the key's, in place of the usual rule (`NA`
  /// and the like are null except in text and keys). An empty unquoted field is always null.
  std::vector<std::string> nulls;
  /// `--decimal`: the decimal mark, `.` or `,` (also spelt point and comma).
  std::string decimal;
  /// `--date-order`: dmy or mdy, for dates such as 01/02/2024.
  std::string date_order;
  /// `--type COL=TYPE`: SQL types, by column name, in place of inferred ones.
  std::map<std::string, std::string> types;
  /// `--source-table`: in a change feed of several tables, the one to take, as `NAME` or
  /// `DATABASE.NAME`; `*.NAME` for that of every database, or `*` for all.
  std::string source_table;

  /// Gets single lines for the user, such as what was detected in a file. Like the next, it may
  /// be empty, and is called only on the thread that is inside Import(), ReadFile() or ReadNext().
  std::function<void(std::string_view line)> on_notice;
  std::function<void(const ReadProgress&)> on_progress;
};

/// When a running feed is committed: at whichever limit comes first.
struct CommitEvery {
  std::optional<std::chrono::milliseconds> time;  ///< Since the first uncommitted row arrived.
  std::optional<int64_t> rows;

  /// "1000" and "1000 rows" are rows; "5s" and "1 min" are times; "5s,1000" is both.
  static arrow::Result<CommitEvery> Parse(std::string_view text);
};

/// A record that an import has set aside.
struct RejectedRow {
  std::string file;
  int64_t line = 0;
  std::string reason;
  std::string text;  ///< As the file has it, without the line end.
};

struct ImportOptions {
  ReadOptions read;

  // These define a new table. If the table exists, those that are given must agree with it.
  std::vector<std::string> key;                      ///< `--key`. Empty for an append table.
  std::vector<std::string> partition_by;             ///< `--partition-by`
  std::map<std::string, std::string> table_options;  ///< `-o`; `--buckets` is the option `bucket`.

  bool sync = false;     ///< `--sync`: make the table equal to the files.
  bool dry_run = false;  ///< `--dry-run`: check and count everything, and change nothing.
  /// `--add-columns`: add the columns that the table lacks. Change feeds do so unasked.
  bool add_columns = false;

  /// `--commit-every`: commit one input (CSV, JSON Lines or a change feed) piece by piece as it
  /// arrives. A bad row ends the import, and the pieces before its own stay.
  std::optional<CommitEvery> commit_every;
  /// Called after each such commit.
  std::function<void(const CommitSummary&)> on_commit;

  /// A running feed commits the whole rows that it has received and returns normally. Any other
  /// import fails with kCancelled and changes nothing.
  std::stop_token stop;

  std::string where;       ///< `--where`: with `sync`, the only rows to make equal to the files.
  bool overwrite = false;  ///< `--overwrite`: replace the partitions that the files have rows for.
  bool patch = false;      ///< `--patch`: the columns that a file lacks keep their stored values.

  /// `--rejects`: gets each bad record of CSV, JSON Lines or a change feed before the others are
  /// committed, and the import goes on without it. An error that it returns ends the import.
  std::function<arrow::Status(const RejectedRow&)> on_reject;
};

struct ImportSummary {
  bool created = false;                   ///< The table is new or, in a dry run, would be.
  std::shared_ptr<arrow::Schema> schema;  ///< The table's columns afterwards.
  std::vector<std::string> key;
  std::vector<std::string> added_columns;  ///< To a table that existed.
  int64_t commits = 0;
  CommitSummary written;  ///< The counts of all commits, and the last one's snapshot.
};

/// Writes the rows of `files` to the table at `table_uri` as one commit, creating the table if
/// there is none. A file is a path, an `s3://` URL, or `-` for standard input. Of rows with one
/// key the last wins. On failure no row is written, and no new table or column is left behind.
/// Memory use does not grow with the size of the files.
arrow::Result<ImportSummary> Import(std::string_view table_uri, std::span<const std::string> files,
                                    const ImportOptions& options, const Runtime& runtime = {});

/// A column of a file whose values are to be looked up in a table.
struct ProbeColumn {
  std::string name;  ///< Matches whatever the letter case and surrounding spaces.
  std::shared_ptr<arrow::DataType> type;  ///< Of the table's column.
};

/// Streams the rows of a file, for `join`. The reader's columns are the file's own, named, typed
/// and valued as an import would store them, and then one more for each of `probes`, in order:
/// that column's values as the given type, null where a value cannot be of that type and so can
/// match nothing. These last columns have names that none of the file's has.
arrow::Result<std::shared_ptr<arrow::RecordBatchReader>> ReadFile(
    const std::string& file, std::span<const ProbeColumn> probes, const ReadOptions& options,
    const Runtime& runtime = {});

/// Streams only the columns of a file that `key` names, as its types and in its order, for
/// `get --keys` and `delete --keys`. A row that can be no key (a part is null, or cannot be of
/// its type) is left out, and counted in a notice. The schema is `key`.
arrow::Result<std::shared_ptr<arrow::RecordBatchReader>> ReadKeys(
    const std::string& file, const std::shared_ptr<arrow::Schema>& key, const ReadOptions& options,
    const Runtime& runtime = {});

/// Reads keys that were typed on a command line or sent to a server. Thread-safe, and cheap
/// enough to call for each request.
class KeyParser {
 public:
  /// `key` has the key's columns, in order.
  static arrow::Result<KeyParser> Make(std::shared_ptr<arrow::Schema> key);

  /// One row per text. A key of one column is the text as it stands; a key of several is one CSV
  /// record. A value that cannot be of its column's type becomes null, which matches nothing.
  /// A record with the wrong number of fields is kInvalid. The columns are named like the key's.
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> Parse(
      std::span<const std::string_view> texts) const;

  /// The same, except that a value that cannot be of its column's type is kInvalid.
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> ParseStrictly(
      std::span<const std::string_view> texts) const;

 private:
  struct Columns;
  explicit KeyParser(std::shared_ptr<const Columns> columns) : columns_(std::move(columns)) {}

  std::shared_ptr<const Columns> columns_;
};

}  // namespace tarn
