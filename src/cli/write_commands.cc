// import.
#include <arrow/type.h>

#include "cli/inputs.h"
#include "cli/terminal.h"
#include "ingest/rejects_file.h"
#include "tarn/logical.h"
#include "text/batch_printer.h"
#include "util/text.h"

namespace tarn::cli {
namespace {

Result<ImportOptions> ImportOptionsOf(const Invocation& call, Progress& progress) {
  ImportOptions options;
  ARROW_ASSIGN_OR_RAISE(options.read, ReadOptionsOf(call, progress));
  options.read.source_table = call.Text("--source-table");
  options.key = call.Names("--key");
  options.partition_by = call.Names("--partition-by");
  ARROW_ASSIGN_OR_RAISE(options.table_options, call.Settings("--option"));
  if (call.Has("--buckets")) {
    const std::string buckets = call.Text("--buckets");
    if (!ParseInt(buckets)) return Invalid("--buckets takes a number, not {}", Quote(buckets));
    if (options.table_options.try_emplace("bucket", buckets).first->second != buckets) {
      return Invalid("--buckets and -o bucket disagree; give one of them");
    }
  }
  options.sync = call.Has("--sync");
  options.where = call.Text("--where");
  options.overwrite = call.Has("--overwrite");
  options.patch = call.Has("--patch");
  options.dry_run = call.Has("--dry-run");
  options.add_columns = call.Has("--add-columns");
  if (call.Has("--commit-every")) {
    ARROW_ASSIGN_OR_RAISE(options.commit_every, CommitEvery::Parse(call.Text("--commit-every")));
    options.on_commit = [](const CommitSummary& commit) {
      Say(Format("Committed {} as snapshot {}.", Counted(commit.rows_in, "row"), commit.snapshot));
    };
  }
  return options;
}

std::string DescribeColumns(const arrow::Schema& schema, bool all) {
  constexpr int kMostShown = 20;
  const int shown = all ? schema.num_fields() : std::min(schema.num_fields(), kMostShown);
  std::vector<std::string> columns;
  for (int i = 0; i < shown; ++i) {
    columns.push_back(Format("{} {}", schema.field(i)->name(), TypeName(*schema.field(i))));
  }
  if (shown < schema.num_fields())
    columns.push_back(Format("{} more", schema.num_fields() - shown));
  return JoinNames(columns);
}

void SayImported(const std::string& table, const ImportOptions& options,
                 const ImportSummary& summary, double seconds) {
  const bool dry = options.dry_run;
  const CommitSummary& written = summary.written;
  if (summary.created && summary.schema->num_fields() == 0) {
    Say(Format("{} {}, with a logical table for each metric.", dry ? "Would create" : "Created",
               table));
  } else if (summary.created) {
    Say(Format(
        "{} {}, {}: {}.", dry ? "Would create" : "Created", table,
        summary.key.empty() ? "an append table (no --key)" : "keyed by " + JoinNames(summary.key),
        DescribeColumns(*summary.schema, dry)));
  }
  if (!summary.added_columns.empty()) {
    Say(Format("{} {}: {}.", dry ? "Would add" : "Added",
               Counted(std::ssize(summary.added_columns), "column"),
               JoinNames(summary.added_columns)));
  }
  if (written.repeated_keys > 0) {
    Say(Format("{} repeated the key of an earlier row.", Counted(written.repeated_keys, "row")));
  }
  std::string what = Counted(written.rows_in, "row");
  if (options.sync) {
    what +=
        Format(" ({} inserted, {} updated, {} deleted, {} unchanged)", Grouped(written.inserted),
               Grouped(written.updated), Grouped(written.deleted), Grouped(written.unchanged));
  } else if (options.patch) {
    what +=
        Format(" ({} inserted, {} patched)", Grouped(written.inserted), Grouped(written.updated));
  } else if (options.overwrite && written.rows_in > 0) {
    // In a logical table it is a sync, which counts the rows that it meets again apart.
    what += Format(" in place of {}{}", written.deleted_is_upper_bound ? "at most " : "",
                   Grouped(written.deleted + written.updated + written.unchanged));
  }
  if (dry) {
    Say(Format("Would {} {}. This was a dry run: nothing changed.",
               options.sync ? "sync" : "import", what));
  } else {
    Say(Format("{} {} in {}; {}.", options.sync ? "Synced" : "Imported", what, Duration(seconds),
               written.committed ? Format("snapshot {}", written.snapshot) : "nothing to commit"));
  }
}

Status RunImport(Invocation& call) {
  const StopOnSignal stop;
  Progress progress("Importing");
  ARROW_ASSIGN_OR_RAISE(ImportOptions options, ImportOptionsOf(call, progress));
  options.stop = stop.token();
  ingest::RejectsFile rejects;
  const std::string rejects_path = call.Text("--rejects");
  if (call.Has("--rejects")) {
    ARROW_RETURN_NOT_OK(rejects.Attach(rejects_path, call.operands_from(1), options));
  }
  ARROW_ASSIGN_OR_RAISE(const ImportSummary summary,
                        ImportInto(call.operand(0), call.operands_from(1), options));
  SayImported(call.operand(0), options, summary, progress.seconds());
  if (rejects.count() > 0) {
    Say(Format("Set {} aside in {}.", Counted(rejects.count(), "bad row"), rejects_path));
  }
  return Status::OK();
}

const Registration kImport({
    .name = "import",
    .section = Section::kWrite,
    .summary = "Create a table from files, or upsert their rows",
    .operands = "TABLE FILE...",
    .details = "All the files are one commit, and a bad row leaves the table as it was. Of rows "
               "with one key, the last wins. Formats, separators, encodings and column types are "
               "detected. A FILE of - is standard input.",
    .flags =
        {
            {"--key", "COLS", "The primary key of a new table. Without it, rows are appended",
             true},
            {"--partition-by", "COLS", "The partition columns of a new table", true},
            {"--buckets", "N", "The buckets in each partition of a new table; -1 for dynamic"},
            kOptionFlag,
            {"--sync", "",
             "Make the table equal to the files: write what differs, delete the rest"},
            {"--where", "EXPR", "With --sync: only the rows that meet this SQL condition"},
            {"--overwrite", "", "Replace the partitions that the files have rows for"},
            {"--patch", "", "Keep the stored values of the columns that the files lack"},
            {"--dry-run", "", "Check and count everything, and change nothing"},
            {"--add-columns", "", "Add the columns that the table lacks"},
            {"--commit-every", "LIMIT",
             "Commit a running feed piece by piece: 5s, 1000 or 5s,1000"},
            {"--rejects", "FILE", "Add bad rows to this file, each with its reason, and go on"},
            {"--source-table", "NAME", "In a change feed of several tables, the one to take, or *"},
            kStoppedJobFlag,
        },
    .groups = {kFileGroup},
    .examples = {"tarn import lake/planes planes.csv --key tailnum",
                 "tarn import lake/planes latest.csv --sync --dry-run",
                 "tarn import lake/planes seats.csv --patch",
                 "tarn import lake/sales 2024-*.parquet --key day,id --partition-by day",
                 "kcat -C -u -t orders | tarn import lake/orders - --key id --commit-every 5s"},
    .run = RunImport,
});

}  // namespace
}  // namespace tarn::cli
