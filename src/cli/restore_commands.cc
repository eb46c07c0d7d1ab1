// rollback, rescale, purge, copy, rename and list.
#include <absl/strings/ascii.h>

#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "tarn/restore.h"
#include "util/text.h"

namespace tarn::cli {
namespace {

constexpr Flag kOnlyTellFlag = {"--dry-run", "", "Say what would be done, and change nothing"};

std::string FilesAndSize(int64_t files, int64_t bytes) {
  return Format("{} ({})", Counted(files, "file"), ByteSize(bytes));
}

Status RunRollback(Invocation& call) {
  if (!call.Has("--to")) {
    return Invalid("say where to with --to: a snapshot id from `tarn log`, a tag or a time");
  }
  const bool dry_run = call.Has("--dry-run");
  const Progress progress("Rolling back");
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(call));
  ARROW_ASSIGN_OR_RAISE(const RollbackSummary done, table->Rollback(call.Text("--to"), {dry_run}));
  const std::string effect =
      done.rows_changed > 0
          ? Format("{} changed", Counted(done.rows_changed, "row"))
          : Format("{} restored, {} removed", Counted(done.files_restored, "file"),
                   Grouped(done.files_removed));
  if (dry_run) {
    Say(Format("Would roll back to snapshot {}: {}.", done.restored_snapshot, effect));
  } else if (!done.committed) {
    Say(Format("Nothing to roll back: the table is as it was at snapshot {}.",
               done.restored_snapshot));
  } else {
    Say(Format("Rolled back to snapshot {}, as snapshot {}: {}. To undo this, roll back to {}.",
               done.restored_snapshot, done.snapshot, effect, done.previous_snapshot));
  }
  return Status::OK();
}

const Registration kRollback({
    .name = "rollback",
    .section = Section::kWrite,
    .summary = "Restore a table's rows as they were, in a new commit",
    .operands = "TABLE",
    .details = "History is kept, so a rollback can be undone, and followers get the difference. "
               "Columns and options stay as they are now.",
    .flags = {{"--to", "WHEN", "A snapshot id, a tag or a time such as 2024-05-14T10:00 (UTC)"},
              kOnlyTellFlag},
    .examples = {"tarn rollback lake/planes --to 41",
                 "tarn rollback lake/planes --to before-cleanup --dry-run"},
    .run = RunRollback,
});

Status RunRescale(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const std::optional<int64_t> buckets, call.Count("--buckets"));
  if (!buckets) return Invalid("give the new number of buckets with --buckets");
  const StopOnSignal signals;
  const RescaleOptions options{call.Has("--dry-run"), signals.token()};
  const Progress progress("Rescaling");
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(call));
  ARROW_ASSIGN_OR_RAISE(const RescaleSummary done, table->Rescale(*buckets, options));
  const std::string work =
      Format("{} of {} into {}", FilesAndSize(done.input_files, done.input_bytes),
             Counted(done.partitions, "partition"), Counted(*buckets, "bucket"));
  if (done.partitions == 0) {
    Say(Format("Nothing to rewrite: all stored data has {}.", Counted(*buckets, "bucket")));
  } else if (options.dry_run) {
    Say(Format("Would rewrite {}.", work));
  } else {
    Say(Format("Rewrote {} in {}, as snapshot {}.", work, Duration(progress.seconds()),
               done.snapshot));
  }
  return Status::OK();
}

const Registration kRescale({
    .name = "rescale",
    .section = Section::kUpkeep,
    .summary = "Change the number of buckets, of the stored data too",
    .operands = "TABLE",
    .details = "Sets the option bucket, then rewrites every partition that has another count, in "
               "one commit. Tarn's writers, lookups and followers go on; other engines' writers "
               "must be stopped. If it is interrupted, run it again.",
    .flags = {{"--buckets", "N", "The new number of buckets in each partition"}, kOnlyTellFlag},
    .examples = {"tarn rescale lake/planes --buckets 8"},
    .run = RunRescale,
});

Status ConfirmPurge(const Invocation& call) {
  if (call.Has("--yes") || call.Has("--dry-run")) return Status::OK();
  const std::string name = Quote(call.operand(0));
  if (!IsTerminal(Stream::kIn) || !IsTerminal(Stream::kError)) {
    return Invalid("purging {} erases its history for good; add --yes to do so", name);
  }
  const std::string answer = absl::AsciiStrToLower(absl::StripAsciiWhitespace(Ask(
      Format("Erase the history of {} for good, so that no rollback is possible? [y/N]", name))));
  if (answer == "y" || answer == "yes") return Status::OK();
  return Cancelled("not confirmed; nothing was purged");
}

Status RunPurge(Invocation& call) {
  PurgeOptions options{.dry_run = call.Has("--dry-run")};
  if (call.Has("--wait")) {
    const std::string text = call.Text("--wait");
    const auto wait = ParseDuration(text);
    if (!wait || ParseInt(text).value_or(0) != 0) {
      return Invalid("--wait takes a time such as 30s, not {}", Quote(text));
    }
    options.consumer_wait = *wait;
  }
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(call));
  ARROW_RETURN_NOT_OK(ConfirmPurge(call));
  const StopOnSignal signals;
  options.stop = signals.token();
  const Progress progress("Purging");
  ARROW_ASSIGN_OR_RAISE(const PurgeSummary done, table->Purge(options));
  const std::string files = FilesAndSize(done.input_files, done.input_bytes);
  const std::string snapshots = Counted(done.snapshots_expired, "snapshot");
  const std::string cached = Counted(done.cache_files_deleted, "lookup file");
  Say(options.dry_run
          ? Format("Would compact {}, expire {} and delete {}.", files, snapshots, cached)
          : Format("Purged {}: compacted {}, expired {}, and deleted {} and {}.", call.operand(0),
                   files, snapshots, Counted(done.files_deleted, "file"), cached));
  for (const std::string& folder : done.borrowed_folders) {
    SayError(
        Format("{} was left alone: it belongs to the table that this one was copied or moved "
               "from, and may still hold erased rows",
               folder));
    call.AnswerNo();
  }
  return Status::OK();
}

const Registration kPurge({
    .name = "purge",
    .section = Section::kUpkeep,
    .summary = "Erase deleted and overwritten rows from storage, with all history",
    .operands = "TABLE",
    .details = "Afterwards they are in no data file, manifest, changelog or index on either tier, "
               "nor in this machine's cache. It fails, and names them, while a tag, a branch or a "
               "consumer needs old snapshots. For a logical table it purges the whole physical "
               "one.\nIt cannot reach other machines' caches, copies and backups, or the old "
               "versions in a versioned bucket.",
    .flags = {{"--yes", "", "Do not ask. A script needs it", false, "-y"},
              {"--wait", "TIME", "How long running consumers may take to catch up. 5s by default"},
              kOnlyTellFlag},
    .examples = {"tarn purge lake/customers --yes"},
    .run = RunPurge,
});

Status RunCopy(Invocation& call) {
  const StopOnSignal signals;
  const CopyOptions options{call.Text("--at"), call.Has("--dry-run"), signals.token()};
  const Progress progress("Copying");
  ARROW_ASSIGN_OR_RAISE(const CopySummary done,
                        CopyTable(call.operand(0), call.operand(1), options));
  Say(Format(
      "{} snapshot {} of {} to {}: {}.", options.dry_run ? "Would copy" : "Copied", done.snapshot,
      call.operand(0), call.operand(1),
      done.files > 0 ? FilesAndSize(done.files, done.bytes) : Counted(done.stored_rows, "row")));
  return Status::OK();
}

const Registration kCopy({
    .name = "copy",
    .section = Section::kUpkeep,
    .summary = "Make an independent table from one snapshot, to back up or restore",
    .operands = "TABLE NEW",
    .details = "Either may be on a disk or on S3, and TABLE may be in use. Cold files are copied "
               "too. History, tags and consumers are not.",
    .flags = {kAtFlag, kOnlyTellFlag},
    .examples = {"tarn copy lake/planes s3://backups/planes-2024-05-14",
                 "tarn copy lake/planes lake/planes-before --at before-cleanup"},
    .run = RunCopy,
});

Status RunRename(Invocation& call) {
  const bool dry_run = call.Has("--dry-run");
  ARROW_RETURN_NOT_OK(RenameTable(call.operand(0), call.operand(1), {dry_run}));
  Say(Format("{} {} to {}.", dry_run ? "Would rename" : "Renamed", call.operand(0),
             call.operand(1)));
  return Status::OK();
}

const Registration kRename({
    .name = "rename",
    .section = Section::kWrite,
    .summary = "Give a table another name",
    .operands = "TABLE NEW",
    .details = "It takes one step, and keeps history, tags and consumers. Programs that use the "
               "old name get an error. On S3, and once files were offloaded, use copy and drop.",
    .flags = {kOnlyTellFlag},
    .examples = {"tarn rename lake/planes lake/aircraft",
                 "tarn rename lake/metrics#cpu lake/metrics#processor"},
    .run = RunRename,
});

Status RunList(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const OutputFormat format, OutputFormatOf(call));
  ARROW_ASSIGN_OR_RAISE(const std::vector<ListedTable> tables, ListTables(call.operand(0)));
  Report report("name STRING, path STRING");
  for (const auto& [name, uri] : tables) report.Add({name, uri});
  ARROW_RETURN_NOT_OK(report.Print(format));
  if (format == OutputFormat::kTable) Say(Counted(std::ssize(tables), "table") + '.');
  return Status::OK();
}

const Registration kList({
    .name = "list",
    .section = Section::kInspect,
    .summary = "List the tables under a folder",
    .operands = "WAREHOUSE",
    .groups = {kOutputGroup},
    .examples = {"tarn list lake"},
    .run = RunList,
});

}  // namespace
}  // namespace tarn::cli
