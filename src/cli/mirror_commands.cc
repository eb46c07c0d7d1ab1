// mirror.
#include "cli/inputs.h"
#include "cli/terminal.h"
#include "mirror/mirror.h"
#include "util/text.h"

namespace tarn::cli {
namespace {

Result<mirror::MirrorOptions> MirrorOptionsOf(const Invocation& call) {
  mirror::MirrorOptions options{.source = call.operand(0),
                                .warehouse = call.operand(1),
                                .tables = call.Names("--tables"),
                                .slot = call.Text("--slot"),
                                .until_end = call.Has("--until-end"),
                                .on_notice = Say};
  if (options.warehouse.empty()) return Invalid("WAREHOUSE is empty");
  ARROW_ASSIGN_OR_RAISE(options.table_options, call.Settings("--option"));
  if (call.Has("--commit-every")) {
    const std::string text = call.Text("--commit-every");
    const auto time = ParseDuration(text);
    if (!time || ParseInt(text)) {
      return Invalid("--commit-every takes a time such as 200ms or 5s, not {}", Quote(text));
    }
    options.commit_every = *time;
  }
  for (const std::string_view flag : {"--commit-every", "--until-end", "--option"}) {
    if (call.Has("--remove") && call.Has(flag)) return Invalid("--remove does not take {}", flag);
  }
  return options;
}

Status RunMirror(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(mirror::MirrorOptions options, MirrorOptionsOf(call));
  if (call.Has("--remove")) return mirror::RemoveMirror(options);
  const StopOnSignal stop;
  Progress progress("Connecting");
  options.stop = stop.token();
  options.on_progress = [&](std::string_view activity) { progress.Set(std::string(activity)); };
  ARROW_RETURN_NOT_OK(mirror::Mirror(options));
  Say(options.until_end
          ? Format("Caught up in {}.", Duration(progress.seconds()))
          : "Stopped. The source keeps its log until the mirror runs again, or --remove.");
  return Status::OK();
}

const Registration kMirror({
    .name = "mirror",
    .section = Section::kWrite,
    .summary = "Keep tables equal to those of a PostgreSQL database",
    .operands = "SOURCE WAREHOUSE",
    .details = "Copies each table to WAREHOUSE/SCHEMA.db/TABLE, and then follows the source's log. "
               "Each change is applied once, whatever stops in between. SOURCE is a postgresql:// "
               "address; give its password in $PGPASSWORD or ~/.pgpass. The source needs "
               "wal_level=logical.\n"
               "While the mirror is stopped, the source keeps its log for it. --remove ends that.",
    .flags =
        {
            {"--tables", "TABLES", "All the tables to mirror, as TABLE or SCHEMA.TABLE", true},
            {"--commit-every", "TIME", "How often to commit; by default 1s"},
            {"--until-end", "", "Stop once it has all that was committed when it began"},
            {"--remove", "", "Drop the whole mirror's slot and publications; the tables stay"},
            {"--slot", "NAME", "The replication slot; by default named after the warehouse"},
            kOptionFlag,
        },
    .examples = {"tarn mirror postgresql://tarn@db/shop lake --tables orders,billing.invoices",
                 "tarn mirror postgresql://tarn@db/shop lake --remove"},
    .run = RunMirror,
});

}  // namespace
}  // namespace tarn::cli
