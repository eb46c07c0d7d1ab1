#include "lookup_rig.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "tarn/cache.h"
#include "tarn/maintenance.h"

namespace tarn::bench {

double SecondsFrom(Stopwatch::time_point start) {
  return std::chrono::duration<double>(Stopwatch::now() - start).count();
}

double Percentile(std::vector<double>& values, double share) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share * static_cast<double>(values.size() - 1))];
}

Status AskOne(const Answerer& answer, const Question& question, BatchPtr whole) {
  Checker checker(question, std::move(whole));
  ARROW_RETURN_NOT_OK(answer(question.keys, checker));
  return checker.Verdict();
}

Result<double> KeysPerSecond(const Answerer& answer, const Questions& questions, Shape shape,
                             int threads) {
  for (const Question& question : std::span(questions).last(16)) {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr whole, RowsOf(shape, question.numbers));
    ARROW_RETURN_NOT_OK(AskOne(answer, question, question.stamps[0] == 0 ? nullptr : whole));
  }
  std::atomic<size_t> next{0};
  std::vector<double> rates(5);
  for (double& rate : rates) {
    const size_t first = next;
    const auto start = Stopwatch::now();
    const auto work = [&] {
      while (SecondsFrom(start) < 0.2) {
        ARROW_RETURN_NOT_OK(AskOne(answer, questions[next++ % questions.size()]));
      }
      return Status::OK();
    };
    std::vector<std::future<Status>> others(threads - 1);
    for (auto& other : others) other = std::async(std::launch::async, work);
    ARROW_RETURN_NOT_OK(work());
    for (auto& other : others) ARROW_RETURN_NOT_OK(other.get());
    rate = static_cast<double>((next - first) * kKeysPerBatch) / SecondsFrom(start);
  }
  return Percentile(rates, 0.5);
}

Contender ContenderOf(const std::shared_ptr<Lookup>& lookup) {
  const auto batch = [lookup](const ArrayPtr& keys, Checker& checker) -> Status {
    ARROW_ASSIGN_OR_RAISE(const LookupResult result, lookup->Find({keys}));
    checker.See(*result.rows);
    return Status::OK();
  };
  const auto single = [lookup](const ArrayPtr& keys, Checker& checker) -> Status {
    const bool text = keys->type_id() == arrow::Type::STRING;
    const auto* integers = keys->data()->GetValues<int64_t>(1);
    LookupRow row;
    for (int64_t key = 0; key < kKeysPerBatch; ++key) {
      const Cell cell = text ? Cell(BytesAt(*keys, key)) : Cell(integers[key]);
      ARROW_ASSIGN_OR_RAISE(const bool found, lookup->Get({&cell, 1}, row));
      checker.See(found ? std::get<std::string_view>(row.cells.back()) : "");
    }
    return Status::OK();
  };
  return {batch, single};
}

Result<std::shared_ptr<Lookup>> WarmLookup(const Table& table, LookupOptions options) {
  options.cache_bytes = int64_t{1} << 50;
  ARROW_ASSIGN_OR_RAISE(auto lookup, table.NewLookup(options));
  ARROW_RETURN_NOT_OK(lookup->Warm());
  return lookup;
}

Status LookupRig::Fill(const LookupTable& layout, const std::string& path) const {
  ARROW_ASSIGN_OR_RAISE(const BatchPtr none, RowsOf(layout.shape, {}));
  TableDefinition definition{.schema = none->schema(),
                             .key = {"id"},
                             .options = {{"bucket", std::to_string(std::max(layout.buckets, -1))},
                                         {"write-only", "true"}}};
  if (layout.buckets < 0) {
    definition.options["dynamic-bucket.target-row-num"] = Format("{}", rows_ / -layout.buckets + 1);
  }
  if (layout.runs > 1) definition.options["target-file-size"] = "16 gb";  // One file a run.
  ARROW_ASSIGN_OR_RAISE(const auto table, Table::Create(path, definition, runtime_));
  for (int run = 0; run < layout.runs; ++run) {
    ARROW_ASSIGN_OR_RAISE(const auto writer, table->NewWriter({}));
    ARROW_RETURN_NOT_OK(ForEachChunk(
        layout.shape, NumbersFrom(rows_ * run / layout.runs, rows_ * (run + 1) / layout.runs),
        [&](const BatchPtr& batch) { return writer->Write(batch, {}); }));
    ARROW_RETURN_NOT_OK(writer->Commit());
  }
  if (layout.runs == 1) ARROW_RETURN_NOT_OK(table->maintenance()->Compact({}));
  ARROW_ASSIGN_OR_RAISE(const TableSummary summary, table->Summarize());
  if (summary.max_sorted_runs == layout.runs) return Status::OK();
  return Invalid("{} has {} sorted runs, not {}", path, summary.max_sorted_runs, layout.runs);
}

Result<std::shared_ptr<Table>> LookupRig::Open(const LookupTable& layout,
                                               std::shared_ptr<Executor> executor) const {
  const std::string path = Format("{}/tarn-{}", folder_, layout.name);
  ARROW_RETURN_NOT_OK(MakeOnce(path, [&] { return Fill(layout, path); }));
  ARROW_RETURN_NOT_OK(ClearCache("", runtime_));
  return Table::Open(
      path, {.executor = std::move(executor), .cache_directory = runtime_.cache_directory});
}

}  // namespace tarn::bench
