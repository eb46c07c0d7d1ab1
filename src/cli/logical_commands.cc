// logical list, create, describe, alter and drop.

#include <arrow/type.h>

#include "cli/command.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/schema_commands.h"
#include "cli/terminal.h"
#include "tarn/logical.h"
#include "util/text.h"

namespace tarn::cli {
namespace {

Result<TableAddress> LogicalAddressOf(const Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(TableAddress address, ResolveAddress(call.operand(0)));
  if (address.logical) return address;
  return Invalid("{} names no logical table; write TABLE#NAME", Quote(call.operand(0)));
}

Status RunLogicalList(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const OutputFormat format, OutputFormatOf(call));
  ARROW_ASSIGN_OR_RAISE(const TableAddress address, ResolveAddress(call.operand(0)));
  if (address.logical) return Invalid("name only the physical table, {}", Quote(address.table));
  ARROW_ASSIGN_OR_RAISE(const auto tables, LogicalTables::Open(address.table));
  ARROW_ASSIGN_OR_RAISE(const auto listed, tables->List());
  Report report("name STRING, id BIGINT");
  for (const auto& [name, id] : listed) report.Add({name, id});
  ARROW_RETURN_NOT_OK(report.Print(format));
  if (format == OutputFormat::kTable) Say(Counted(std::ssize(listed), "logical table") + '.');
  return Status::OK();
}

const Registration kLogicalList({
    .name = "logical list",
    .section = Section::kOther,
    .summary = "List the logical tables of a physical table",
    .operands = "TABLE",
    .details = "Other commands take a logical table as TABLE#NAME.",
    .groups = {kOutputGroup},
    .examples = {"tarn logical list lake/metrics"},
    .run = RunLogicalList,
});

Status RunLogicalCreate(Invocation& call) {
  ARROW_RETURN_NOT_OK(LogicalAddressOf(call));
  ARROW_ASSIGN_OR_RAISE(arrow::FieldVector fields, FieldsOf(call, "--column"));
  if (fields.empty()) return Invalid("give the columns, each as --column NAME:TYPE");
  TableDefinition definition{arrow::schema(std::move(fields)), call.Names("--key")};
  if (definition.key.empty()) return Invalid("a logical table needs --key");
  ARROW_ASSIGN_OR_RAISE(definition.options, call.Settings("--option"));
  ARROW_RETURN_NOT_OK(CreateTable(call.operand(0), definition));
  Say(Format("Created {}, keyed by {}.", call.operand(0), JoinNames(definition.key)));
  return Status::OK();
}

const Registration kLogicalCreate({
    .name = "logical create",
    .section = Section::kOther,
    .summary = "Create an empty logical table",
    .operands = "TABLE#NAME",
    .details =
        "The physical table is created if need be. The key's columns are labels, except that "
        "a timestamp or a date at its end is the table's time. `tarn import` creates a "
        "logical table from a file.",
    .flags = {{"--column", "COL:TYPE", "A column", true},
              {"--key", "COLS", "Those of the columns that are the key", true},
              kOptionFlag},
    .examples = {"tarn logical create lake/metrics#cpu --column host:STRING --column load:DOUBLE "
                 "--key host"},
    .run = RunLogicalCreate,
});

Status RunLogicalDescribe(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const OutputFormat format, OutputFormatOf(call));
  ARROW_ASSIGN_OR_RAISE(const TableAddress address, LogicalAddressOf(call));
  ARROW_ASSIGN_OR_RAISE(const auto tables, LogicalTables::Open(address.table));
  ARROW_ASSIGN_OR_RAISE(const auto columns, tables->Describe(*address.logical));
  Report report("name STRING, type STRING, semantic_type STRING, stored_in STRING");
  for (const LogicalColumnInfo& column : columns) {
    report.Add({column.name, column.type, NameOf(column.semantic_type), column.stored_in});
  }
  return report.Print(format);
}

const Registration kLogicalDescribe({
    .name = "logical describe",
    .section = Section::kOther,
    .summary = "List a logical table's columns, and where each is stored",
    .operands = "TABLE#NAME",
    .groups = {kOutputGroup},
    .examples = {"tarn logical describe lake/metrics#cpu"},
    .run = RunLogicalDescribe,
});

Status RunLogicalAlter(Invocation& call) {
  ARROW_ASSIGN_OR_RAISE(const TableAddress address, LogicalAddressOf(call));
  ARROW_ASSIGN_OR_RAISE(const arrow::FieldVector tags, FieldsOf(call, "--add-tag"));
  if (tags.empty()) return RunAlter(call);
  for (const Flag& flag : kAlterFlags) {
    if (call.Has(flag.name)) return Invalid("give --add-tag and {} in two commands", flag.name);
  }
  ARROW_RETURN_NOT_OK(OpenTable(call));  // Define() would create one that is missing.
  ARROW_ASSIGN_OR_RAISE(const auto tables, LogicalTables::Open(address.table));
  const SchemaPtr schema = arrow::schema(tags);
  const LogicalDefinition wanted{*address.logical, {schema, schema->field_names()}};
  ARROW_RETURN_NOT_OK(tables->Define({&wanted, 1}));
  Say(Format("Altered {}: its labels include {}.", call.operand(0),
             JoinNames(schema->field_names())));
  return Status::OK();
}

const Registration kLogicalAlter({
    .name = "logical alter",
    .section = Section::kOther,
    .summary = "Change a logical table's columns or retention",
    .operands = "TABLE#NAME",
    .details = "No data is rewritten. A new label joins the key, and is null in the stored rows.",
    .flags = {{"--add-tag", "COL:TYPE", "Add a label: a column of the key", true}},
    .groups = {{"As in tarn alter", kAlterFlags}},
    .examples = {"tarn logical alter lake/metrics#cpu --add-tag rack:STRING",
                 "tarn logical alter lake/metrics#cpu --add idle:DOUBLE"},
    .run = RunLogicalAlter,
});

Status RunLogicalDrop(Invocation& call) {
  ARROW_RETURN_NOT_OK(LogicalAddressOf(call));
  return RunDrop(call);
}

const Registration kLogicalDrop({
    .name = "logical drop",
    .section = Section::kOther,
    .summary = "Delete a logical table",
    .operands = "TABLE#NAME",
    .details = "It is gone at once, and this cannot be undone. Maintenance frees its space.",
    .flags = {kYesFlag},
    .examples = {"tarn logical drop lake/metrics#cpu"},
    .run = RunLogicalDrop,
});

}  // namespace
}  // namespace tarn::cli
