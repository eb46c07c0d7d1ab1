// What several commands take: a table, a point in its history, a file to read, keys.
#pragma once

#include <array>

#include "cli/command.h"
#include "cli/progress.h"
#include "tarn/import.h"
#include "tarn/table.h"
#include "util/batch_stream.h"

namespace tarn::cli {

inline constexpr Flag kAtFlag = {
    "--at", "WHEN", "As of a snapshot id, a tag or a time such as 2024-05-14T10:00 (UTC)"};
inline constexpr Flag kKeysFlag = {"--keys", "FILE",
                                   "Take the keys from a file whose header names their columns"};
/// A command need only list it: MarkStoppedJobs() is called before the command runs.
inline constexpr Flag kStoppedJobFlag = {
    "--stopped-job", "USER",
    "First note that another engine's job with this commit user has stopped", true};
inline constexpr Flag kOptionFlag = {"--option", "KEY=VALUE", "Set a table option", true, "-o"};

inline constexpr std::array<Flag, 15> kFileFlags = {{
    {"--format", "csv|tsv|json|jsonl|parquet|arrow|debezium|canal|maxwell|prometheus",
     "What the file is"},
    {"--type", "COL=TYPE", "A column's SQL type, such as zip=STRING or 'price=DECIMAL(10,2)'",
     true},
    {"--null", "TEXT",
     "Text that means null outside the key. By default NA and the like do, except in text columns",
     true},
    {"--separator", "CHAR", "One character, or comma, semicolon, tab or bar"},
    {"--quote", "CHAR", "The character that encloses fields, or none"},
    {"--decimal", "MARK", "The decimal mark: point or comma"},
    {"--date-order", "ORDER", "dmy or mdy, for dates such as 01/02/2024"},
    {"--skip-lines", "N", "How many lines stand above the header"},
    {"--header", "COLS", "The column names of a file that has no header line"},
    {"--encoding", "NAME", "Any that iconv knows, such as windows-1250"},
    {"--compression", "NAME", "none, gzip or zstd"},
    {"--line-end", "NAME", "lf (which takes CRLF too) or cr"},
    {"--trim", "", "Remove the spaces around unquoted text"},
    {"--keep-blank-rows", "", "Read a row without values as nulls, instead of skipping it"},
    {"--keep-empty-columns", "", "Read a trailing separator as one more column"},
}};
inline constexpr FlagGroup kFileGroup = {"Reading a file (detected unless given)", kFileFlags};

/// The table that the first operand names.
Result<std::shared_ptr<Table>> OpenTable(const Invocation& call);

/// Acts on kStoppedJobFlag, if it is given.
Status MarkStoppedJobs(const Invocation& call);

/// From kFileFlags. Notices go to the user, and progress to `progress`, which must outlive reading.
Result<ReadOptions> ReadOptionsOf(const Invocation& call, Progress& progress);

/// The keys after the table's name, or none if they come from kKeysFlag. One way must be used.
Result<std::vector<std::string_view>> TypedKeys(const Invocation& call);

/// The keys in the file that kKeysFlag names.
Result<BatchStream> KeysFromFile(const Invocation& call, const SchemaPtr& key, Progress& progress);

/// Tells the user which of the typed keys have no row, and why if one is not of the key's type.
void SayMissing(const KeyParser& parser, std::span<const std::string_view> missing);

/// Such as `DECIMAL(10, 2)`.
std::string TypeName(const arrow::Field& field);

}  // namespace tarn::cli
