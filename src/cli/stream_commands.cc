// follow and consumer.
#include <arrow/record_batch.h>

#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "tarn/stream.h"

namespace tarn::cli {
namespace {

using std::chrono::seconds;

constexpr std::string_view kPositions = "earliest|latest|compacted|SNAPSHOT";
constexpr seconds kIdleCheck(1);
constexpr seconds kReaderPatience(2);
constexpr seconds kStopPatience(5);

// Prints a stream. A consumer moves only past rows that were written out and, in a pipe, taken by
// the reader: what a dying reader leaves in the pipe comes again.
class Follower {
 public:
  Follower(ChangeStream& stream, RowPrinter& printer, OutputFormat format, bool has_consumer)
      : stream_(stream),
        printer_(printer),
        has_consumer_(has_consumer),
        usable_as_it_comes_(format != OutputFormat::kParquet) {}

  Status Run() {
    ARROW_RETURN_NOT_OK(printer_.Flush());  // The header tells that the position is fixed.
    while (true) {
      const Result<ChangeBatch> changes = stream_.Next(kIdleCheck);
      if (Is(changes.status(), ErrorKind::kTimedOut)) {
        ARROW_RETURN_NOT_OK(Acknowledge());  // Snapshots without changes count too.
        ARROW_RETURN_NOT_OK(CheckReader());
      } else if (Is(changes.status(), ErrorKind::kCancelled)) {
        return Finish(/*complete=*/false);
      } else if (!changes.ok()) {
        return changes.status() & Acknowledge();
      } else if (!changes->rows) {
        return Finish(/*complete=*/true);
      } else {
        ARROW_RETURN_NOT_OK(Deliver(*changes));
      }
    }
  }

 private:
  Status Deliver(const ChangeBatch& changes) {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, WithChangeColumns(changes));
    ARROW_RETURN_NOT_OK(printer_.Write(rows));
    ARROW_RETURN_NOT_OK(printer_.Flush());
    return changes.ends_snapshot ? Acknowledge() : Status::OK();
  }

  Status Acknowledge() {
    if (!has_consumer_ || !usable_as_it_comes_) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const bool taken, AwaitReader(kReaderPatience));
    return taken ? stream_.Acknowledge() : Status::OK();
  }

  // Some readers begin only once the command has ended, so a complete run does not hold out for
  // one that is still there.
  Status Finish(bool complete) {
    ARROW_RETURN_NOT_OK(printer_.Finish());
    if (!has_consumer_) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const bool taken, AwaitReader(kReaderPatience));
    return taken || complete ? stream_.Acknowledge() : Status::OK();
  }

  ChangeStream& stream_;
  RowPrinter& printer_;
  const bool has_consumer_;
  const bool usable_as_it_comes_;
};

Status RunFollow(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const OutputFormat format, OutputFormatOf(call));
  if (call.Has("--diff") && call.Has("--changelog")) {
    return Invalid("give --diff or --changelog, not both");
  }
  FollowOptions options{.from = call.Text("--from"),
                        .consumer = call.Text("--consumer"),
                        .until_end = call.Has("--until-end")};
  if (call.Has("--diff")) options.mode = ChangeMode::kDiff;
  if (call.Has("--changelog")) options.mode = ChangeMode::kChangelog;

  const StopOnSignal stop(kStopPatience);  // A write to a stalled pipe cannot be stopped.
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(call));
  ARROW_ASSIGN_OR_RAISE(const auto stream, table->Follow(options));
  const std::stop_callback cancel(stop.token(), [&] { stream->Cancel(); });
  ARROW_ASSIGN_OR_RAISE(const SchemaPtr schema, WithChangeColumns(*stream->schema()));
  ARROW_ASSIGN_OR_RAISE(const auto printer, NewPrinter(format, schema));
  if (!options.until_end && IsTerminal(Stream::kError)) {
    Say(Format("Following {}; Ctrl-C stops.", call.operand(0)));
  }
  return Follower(*stream, *printer, format, !options.consumer.empty()).Run();
}

const Registration kFollow({
    .name = "follow",
    .section = Section::kRead,
    .summary = "Print a table's changes as they are committed",
    .operands = "TABLE",
    .details =
        "Each row has _op (+I, -U, +U or -D) and _snapshot. Applying them in order gives what "
        "scan shows. It runs until SIGINT or SIGTERM.\n"
        "A consumer resumes where it stopped, and snapshots do not expire before it has read "
        "them. After a crash, rows may come twice but none is lost.",
    .flags =
        {{"--from", kPositions,
          "Where to start. The default, compacted, gives every present row and then each change"},
         {"--consumer", "NAME", "Keep the position in the table under this name"},
         {"--until-end", "", "Stop after the snapshot that is the latest now"},
         {"--diff", "", "Give updates and deletes their old rows, and omit idle writes"},
         {"--changelog", "", "Give the stream that Paimon's Java reader gives"}},
    .groups = {kOutputGroup},
    .examples = {"tarn follow lake/planes --from latest --diff",
                 "tarn follow lake/planes --consumer billing --until-end --output jsonl"},
    .run = RunFollow,
});

Status RunConsumerList(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const OutputFormat format, OutputFormatOf(call));
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(call));
  ARROW_ASSIGN_OR_RAISE(const auto consumers, table->consumers()->List());
  Report report(
      "name STRING, next_snapshot BIGINT, lag_snapshots BIGINT, lag_ms BIGINT, state STRING, "
      "updated TIMESTAMP_LTZ(3)");
  for (const ConsumerInfo& one : consumers) {
    const char* state = one.expired ? "expired" : (one.loading ? "loading" : "following");
    report.Add({one.name, one.next_snapshot, one.lag_snapshots, one.lag_ms, state, one.updated_ms});
  }
  return report.Print(format);
}

const Registration kConsumerList({
    .name = "consumer list",
    .section = Section::kUpkeep,
    .summary = "List a table's consumers and how far behind they are",
    .operands = "TABLE",
    .details = "A consumer is loading until it has read the rows that it started from. One whose "
               "position has expired must be reset.",
    .groups = {kOutputGroup},
    .examples = {"tarn consumer list lake/planes"},
    .run = RunConsumerList,
});

Status RunConsumerReset(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(call));
  ARROW_ASSIGN_OR_RAISE(const ConsumerInfo moved,
                        table->consumers()->Reset(call.operand(1), call.Text("--to")));
  Say(Format("{} will resume with {} of snapshot {}.", moved.name,
             moved.loading ? "all the rows" : "the changes", moved.next_snapshot));
  return Status::OK();
}

const Registration kConsumerReset({
    .name = "consumer reset",
    .section = Section::kUpkeep,
    .summary = "Move a consumer's position",
    .operands = "TABLE NAME",
    .details = "Stop the consumer first.",
    .flags = {{"--to", kPositions, "As --from in follow; compacted by default"}},
    .examples = {"tarn consumer reset lake/planes billing --to latest"},
    .run = RunConsumerReset,
});

Status RunConsumerRemove(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(call));
  ARROW_RETURN_NOT_OK(table->consumers()->Remove(call.operand(1)));
  Say(Format("Removed the consumer {}.", call.operand(1)));
  return Status::OK();
}

const Registration kConsumerRemove({
    .name = "consumer remove",
    .section = Section::kUpkeep,
    .summary = "Forget a consumer, so that expiry no longer waits for it",
    .operands = "TABLE NAME",
    .examples = {"tarn consumer remove lake/planes billing"},
    .run = RunConsumerRemove,
});

}  // namespace
}  // namespace tarn::cli
