// Logical tables beside plain ones: creating many, opening one among many, and warm lookups.

#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/table.h>

#include <filesystem>

#include "harness.h"
#include "lookup_workload.h"
#include "tarn/logical.h"
#include "tarn/lookup.h"

namespace tarn::bench {
namespace {

constexpr int64_t kRowsPerTable = 10;

// Each with a field of its own name, and of one of three types.
Result<std::vector<LogicalRows>> SmallTables(int64_t count) {
  arrow::StringBuilder hosts;
  arrow::Int64Builder counts;
  arrow::DoubleBuilder loads;
  for (int64_t row = 0; row < kRowsPerTable; ++row) {
    ARROW_RETURN_NOT_OK(hosts.Append(Format("host-{}", row)) & counts.Append(row) &
                        loads.Append(static_cast<double>(row) / 8));
  }
  arrow::ArrayVector columns(3);
  ARROW_RETURN_NOT_OK(hosts.Finish(columns.data()) & counts.Finish(&columns[1]) &
                      loads.Finish(&columns[2]));
  std::vector<LogicalRows> tables;
  for (int64_t i = 0; i < count; ++i) {
    const ArrayPtr& field = columns[i % 3];
    const SchemaPtr schema = arrow::schema({arrow::field("host", arrow::utf8(), false),
                                            arrow::field(Format("field_{}", i), field->type())});
    tables.push_back({Format("table_{}", i),
                      arrow::RecordBatch::Make(schema, kRowsPerTable, {columns[0], field}),
                      {"host"}});
  }
  return tables;
}

Status Fill(const std::string& folder, std::span<const LogicalRows> tables) {
  ARROW_ASSIGN_OR_RAISE(const auto physical, LogicalTables::OpenOrCreate(folder));
  return physical->Write(tables).status();
}

Status FillPlain(const std::string& folder, std::span<const LogicalRows> tables) {
  for (const LogicalRows& one : tables) {
    ARROW_ASSIGN_OR_RAISE(const auto table,
                          Table::Create(folder + '/' + one.table, {one.rows->schema(), one.key}));
    ARROW_RETURN_NOT_OK(table->Upsert(one.rows));
  }
  return Status::OK();
}

Status Creating(const Context& context) {
  ARROW_ASSIGN_OR_RAISE(const auto tables, SmallTables(context.rows.value_or(10'000)));
  for (const auto& [system, fill] : {std::pair{"tarn", &Fill}, {"tarn-plain", &FillPlain}}) {
    const std::string folder = Format("{}/create-{}", context.directory, system);
    std::filesystem::remove_all(folder);
    ARROW_ASSIGN_OR_RAISE(const double seconds, Time([&] { return fill(folder, tables); }));
    double files = 0;
    double commits = 0;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
      files += entry.is_regular_file() ? 1 : 0;
      commits += entry.path().filename().native().starts_with("snapshot-") ? 1 : 0;
    }
    context.report({"create-and-fill",
                    system,
                    1,
                    static_cast<double>(tables.size()) / seconds,
                    {{"seconds", seconds}, {"files", files}, {"commits", commits}}});
    std::filesystem::remove_all(folder);
  }
  return Status::OK();
}

// Through a new handle each time, so that nothing is cached.
Status Opening(const Context& context, int64_t count) {
  const std::string folder = Format("{}/among-{}", context.directory, count);
  ARROW_RETURN_NOT_OK(MakeOnce(folder, [&] {
    ARROW_ASSIGN_OR_RAISE(const auto tables, SmallTables(count));
    return Fill(folder + "/t", tables);
  }));
  int64_t next = 0;
  ARROW_ASSIGN_OR_RAISE(
      const double seconds, MedianTime(201, [&] {
        next = (next + 7919) % count;
        ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(Format("{}/t#table_{}", folder, next)));
        ARROW_ASSIGN_OR_RAISE(const auto reader, table->Scan({}));
        ARROW_ASSIGN_OR_RAISE(const auto rows, reader->ToTable());
        return rows->num_rows() == kRowsPerTable ? Status::OK()
                                                 : Corrupt("table_{} has wrong rows", next);
      }));
  context.report(
      {Format("open-and-scan-among-{}", count), "tarn", 1, 1 / seconds, {{"ms", seconds * 1000}}});
  return Status::OK();
}

Status LookingUp(const Context& context, const char* system, const std::string& name) {
  const int64_t rows = context.rows.value_or(2'000'000);
  const std::string folder = Format("{}/lookup-{}-{}", context.directory, system, rows);
  const Runtime runtime{.cache_directory = folder + "/cache"};
  ARROW_RETURN_NOT_OK(MakeOnce(folder, [&] {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr first, RowsOf(Shape::kBase, NumbersFrom(0, 1)));
    ARROW_ASSIGN_OR_RAISE(
        const auto table,
        CreateTable(folder + name, {first->schema(), {first->column_name(0)}}, runtime));
    ARROW_ASSIGN_OR_RAISE(const auto writer, table->NewWriter({}));
    ARROW_RETURN_NOT_OK(
        ForEachChunk(Shape::kBase, NumbersFrom(0, rows),
                     [&](const BatchPtr& chunk) { return writer->Write(chunk, {}); }));
    return writer->Commit().status();
  }));
  ARROW_ASSIGN_OR_RAISE(const auto table, OpenTable(folder + name, runtime));
  ARROW_ASSIGN_OR_RAISE(const auto lookup, table->NewLookup({}));
  ARROW_RETURN_NOT_OK(lookup->Warm());
  ARROW_ASSIGN_OR_RAISE(const auto questions, Ask(Shape::kBase, rows, Draw::kUniform));
  ARROW_ASSIGN_OR_RAISE(const double seconds, MedianTime(5, [&] {
                          for (const Question& question : questions) {
                            ARROW_ASSIGN_OR_RAISE(const LookupResult result,
                                                  lookup->Find({question.keys}));
                            Checker checker(question, nullptr);
                            checker.See(*result.rows);
                            ARROW_RETURN_NOT_OK(checker.Verdict());
                          }
                          return Status::OK();
                        }));
  context.report(
      {"batch-hit", system, 1, static_cast<double>(questions.size()) * kKeysPerBatch / seconds});
  return Status::OK();
}

Status RunLogical(const Context& context) {
  if (context.Wants("create-and-fill")) ARROW_RETURN_NOT_OK(Creating(context));
  if (context.Wants("open-and-scan")) {
    for (const int64_t count : {1'000, 100'000}) ARROW_RETURN_NOT_OK(Opening(context, count));
  }
  if (!context.Wants("batch-hit")) return Status::OK();
  ARROW_RETURN_NOT_OK(LookingUp(context, "tarn", "/t#name"));
  return LookingUp(context, "tarn-plain", "/t");
}

const Benchmark kLogical("logical", "logical tables beside plain ones", RunLogical);

}  // namespace
}  // namespace tarn::bench
