#include "cli/inputs.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include "cli/terminal.h"
#include "format/types.h"
#include "tarn/logical.h"
#include "util/text.h"

namespace tarn::cli {
namespace {

void Show(const ReadProgress& read, Progress& progress) {
  std::optional<double> fraction;
  if (read.total_bytes > 0) {
    fraction = static_cast<double>(read.bytes) / static_cast<double>(read.total_bytes);
  }
  const std::string_view name =
      read.file == "-" ? "standard input" : read.file.substr(read.file.rfind('/') + 1);
  progress.Set(Format("{} {}: {}", read.inspecting ? "Inspecting" : "Reading", name,
                      Counted(read.rows, "row")),
               fraction);
}

}  // namespace

Result<std::shared_ptr<Table>> OpenTable(const Invocation& call) {
  return tarn::OpenTable(call.operand(0));
}

Status MarkStoppedJobs(const Invocation& call) {
  if (!call.Has(kStoppedJobFlag.name)) return Status::OK();
  if (call.Has("--dry-run")) {
    return Invalid("--stopped-job commits a note, so it does not go with --dry-run");
  }
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(call));
  for (const std::string& user : call.Texts(kStoppedJobFlag.name)) {
    ARROW_RETURN_NOT_OK(table->MarkJobStopped(user));
    Say(Format("The job {} counts as stopped until it commits again.", Quote(user)));
  }
  return Status::OK();
}

Result<ReadOptions> ReadOptionsOf(const Invocation& call, Progress& progress) {
  ReadOptions options;
  options.format = call.Text("--format");
  options.compression = call.Text("--compression");
  options.encoding = call.Text("--encoding");
  options.separator = call.Text("--separator");
  options.quote = call.Text("--quote");
  options.line_end = call.Text("--line-end");
  ARROW_ASSIGN_OR_RAISE(options.skip_lines, call.Count("--skip-lines"));
  options.header = call.Names("--header");
  options.keep_blank_rows = call.Has("--keep-blank-rows");
  options.keep_empty_columns = call.Has("--keep-empty-columns");
  options.trim = call.Has("--trim");
  options.nulls = call.Texts("--null");
  options.decimal = call.Text("--decimal");
  options.date_order = call.Text("--date-order");
  ARROW_ASSIGN_OR_RAISE(options.types, call.Settings("--type"));
  options.on_notice = Say;
  options.on_progress = [&progress](const ReadProgress& read) { Show(read, progress); };
  return options;
}

Result<std::vector<std::string_view>> TypedKeys(const Invocation& call) {
  const std::span<const std::string> keys = call.operands_from(1);
  if (call.Has("--keys")) {
    if (!keys.empty()) return Invalid("give keys or --keys FILE, not both");
  } else if (keys.empty()) {
    return Invalid("no key is given; put keys after the table's name, or use --keys FILE");
  } else {
    for (const Flag& flag : kFileFlags) {
      if (call.Has(flag.name)) return Invalid("{} applies only to a --keys file", flag.name);
    }
  }
  return std::vector<std::string_view>(keys.begin(), keys.end());
}

Result<BatchStream> KeysFromFile(const Invocation& call, const SchemaPtr& key, Progress& progress) {
  ARROW_ASSIGN_OR_RAISE(const ReadOptions options, ReadOptionsOf(call, progress));
  ARROW_ASSIGN_OR_RAISE(auto reader, ReadKeys(call.Text("--keys"), key, options));
  return BatchStream([reader] { return reader->Next(); });
}

void SayMissing(const KeyParser& parser, std::span<const std::string_view> missing) {
  constexpr size_t kMostNamed = 5;
  for (const std::string_view& key : missing.first(std::min(missing.size(), kMostNamed))) {
    const Status parsed = parser.ParseStrictly({&key, 1}).status();
    Say(Format("No row has the key {}{}{}.", Quote(key), parsed.ok() ? "" : ": ",
               parsed.message()));
  }
  if (missing.size() > kMostNamed) {
    Say(Format("No row has {}.", Counted(std::ssize(missing.subspan(kMostNamed)), "further key")));
  }
}

std::string TypeName(const arrow::Field& field) {
  Result<Type> type = FromArrow(field);
  if (!type.ok()) return field.type()->ToString();
  type->nullable = true;
  return ToString(*type);
}

}  // namespace tarn::cli
