// alter and drop.

#include "cli/schema_commands.h"

#include <absl/strings/ascii.h>
#include <arrow/type.h>

#include "cli/progress.h"
#include "cli/terminal.h"
#include "format/types.h"
#include "table/schema/members.h"
#include "tarn/logical.h"
#include "util/text.h"

namespace tarn::cli {
namespace {

std::vector<std::string> Describe(const SchemaChange& change) {
  std::vector<std::string> steps;
  for (const auto& name : change.drop) steps.push_back("dropped " + name);
  for (const auto& [from, to] : change.rename)
    steps.push_back(Format("renamed {} to {}", from, to));
  for (const auto& field : change.widen) {
    steps.push_back(Format("widened {} to {}", field->name(), TypeName(*field)));
  }
  for (const auto& field : change.add) {
    steps.push_back(Format("added {} {}", field->name(), TypeName(*field)));
  }
  for (const auto& key : change.reset_options) steps.push_back("reset " + key);
  for (const auto& [key, value] : change.set_options) steps.push_back("set " + key + '=' + value);
  return steps;
}

const Registration kAlter({
    .name = "alter",
    .section = Section::kWrite,
    .summary = "Change a table's columns or options",
    .operands = "TABLE",
    .details = "No data is rewritten. Each flag may repeat, and all are applied as one step, in "
               "the order below. --add and --widen take a member of a nested column as COL.MEMBER.",
    .flags = {kAlterFlags.begin(), kAlterFlags.end()},
    .examples = {"tarn alter lake/planes --add retired:DATE --rename year=built",
                 "tarn alter lake/planes -o snapshot.time-retained=7d"},
    .run = RunAlter,
});

const Registration kDrop({
    .name = "drop",
    .section = Section::kWrite,
    .summary = "Delete a table, with its files on both tiers",
    .operands = "TABLE",
    .details = "This cannot be undone. If it is interrupted, run it again.",
    .flags = {kYesFlag},
    .examples = {"tarn drop lake/planes --yes"},
    .run = RunDrop,
});

}  // namespace

Result<arrow::FieldVector> FieldsOf(const Invocation& call, std::string_view flag) {
  ARROW_ASSIGN_OR_RAISE(const Invocation::Pairs pairs, call.Split(flag, ':'));
  arrow::FieldVector fields;
  for (const auto& [name, text] : pairs) {
    ARROW_ASSIGN_OR_RAISE(Type type, At(Format("{} {}", flag, Quote(name)), ParseType(text)));
    fields.push_back(ToArrow(Field{.name = name, .type = std::move(type)}));
  }
  return fields;
}

Status RunAlter(Invocation& call) {
  SchemaChange change{.drop = call.Names("--drop"), .reset_options = call.Texts("--reset")};
  ARROW_ASSIGN_OR_RAISE(change.rename, call.Split("--rename", '='));
  ARROW_ASSIGN_OR_RAISE(change.widen, FieldsOf(call, "--widen"));
  ARROW_ASSIGN_OR_RAISE(change.add, FieldsOf(call, "--add"));
  ARROW_ASSIGN_OR_RAISE(change.set_options, call.Settings("--option"));
  const std::vector<std::string> steps = Describe(change);
  if (steps.empty()) {
    if (call.Has(kStoppedJobFlag.name)) return Status::OK();
    return Invalid("nothing to alter; give --add, --rename, --widen, --drop, -o or --reset");
  }
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(call));
  ARROW_ASSIGN_OR_RAISE(const TableDefinition before, table->Definition());
  ARROW_ASSIGN_OR_RAISE(change, ResolveMemberPaths(*before.schema, std::move(change)));
  ARROW_RETURN_NOT_OK(table->Alter(change));
  Say(Format("Altered {}: {}.", call.operand(0), JoinNames(steps)));
  const auto buckets = change.set_options.find("bucket");
  if (buckets != change.set_options.end() && ParseInt(buckets->second) > 0 &&
      table->LatestSnapshot().ValueOr(0) > 0) {
    Say(
        Format("Existing data is left alone: only new partitions get that many buckets. To change "
               "the rest, "
               "run `tarn rescale {} --buckets {}`.",
               call.operand(0), buckets->second));
  }
  return Status::OK();
}

Status RunDrop(Invocation& call) {
  const std::string& name = call.operand(0);
  ARROW_ASSIGN_OR_RAISE(const TableAddress address, ResolveAddress(name));
  const bool can_ask = IsTerminal(Stream::kIn) && IsTerminal(Stream::kError);
  if (!call.Has("--yes") && can_ask) {
    const std::string answer = absl::AsciiStrToLower(
        absl::StripAsciiWhitespace(Ask(Format("Delete {} and all its {} for good? [y/N]",
                                              Quote(name), address.logical ? "rows" : "files"))));
    if (answer != "y" && answer != "yes") return Cancelled("not confirmed; nothing was dropped");
  } else if (!call.Has("--yes") && !address.logical) {
    return Invalid("dropping {} deletes all its files for good; add --yes to do so", Quote(name));
  }
  const Progress progress("Dropping");
  ARROW_RETURN_NOT_OK(DropTable(name));
  Say(Format("Dropped {}.", name));
  return Status::OK();
}

}  // namespace tarn::cli
