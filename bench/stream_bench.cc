// Following a table on the local disk: how soon a commit arrives, what waiting costs, and how fast
// a reader catches up. The peer for catching up is a scan of the same rows.
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <future>
#include <thread>

#include "harness.h"
#include "tarn/stream.h"
#include "tarn/table.h"
#include "util/batch_stream.h"

namespace tarn::bench {
namespace {

using Moment = std::chrono::steady_clock::time_point;

struct NamedMode {
  const char* name;
  ChangeMode mode;
};
constexpr std::array kStreamModes{NamedMode{"upserts", ChangeMode::kUpserts},
                                  NamedMode{"diff", ChangeMode::kDiff}};

double Quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[static_cast<size_t>(share * static_cast<double>(values.size()))];
}

class StreamBenchmark {
 public:
  explicit StreamBenchmark(const Context& context) : context_(context) {}

  Status Run() {
    std::filesystem::remove_all(path_);
    ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, RowsFor(0, rows_, 1));
    ARROW_ASSIGN_OR_RAISE(table_, Table::Create(path_, {.schema = rows->schema(),
                                                        .key = {"id"},
                                                        .options = {{"bucket", "4"}}}));
    ARROW_RETURN_NOT_OK(table_->Upsert(rows));
    ARROW_RETURN_NOT_OK(CatchUp());
    for (const NamedMode& mode : kStreamModes) {
      for (const int64_t keys : {1, 100}) ARROW_RETURN_NOT_OK(Delivery(mode, keys));
    }
    ARROW_RETURN_NOT_OK(Idle());
    std::filesystem::remove_all(path_);
    return Status::OK();
  }

 private:
  // New values for every `step`th key in [begin, end): a number and 32 hex digits.
  Result<BatchPtr> RowsFor(int64_t begin, int64_t end, int64_t step) const {
    arrow::Int64Builder keys;
    arrow::Int64Builder numbers;
    arrow::StringBuilder text;
    for (int64_t key = begin; key < end; key += step) {
      ARROW_RETURN_NOT_OK(keys.Append(key));
      ARROW_RETURN_NOT_OK(numbers.Append(static_cast<int64_t>(random_->Next() >> 1)));
      ARROW_RETURN_NOT_OK(text.Append(Format("{:016x}{:016x}", random_->Next(), random_->Next())));
    }
    const int64_t rows = keys.length();
    arrow::ArrayVector columns(3);
    ARROW_RETURN_NOT_OK(keys.Finish(columns.data()) & numbers.Finish(&columns[1]) &
                        text.Finish(&columns[2]));
    return arrow::RecordBatch::Make(
        arrow::schema({arrow::field("id", arrow::int64()), arrow::field("n", arrow::int64()),
                       arrow::field("text", arrow::utf8())}),
        rows, columns);
  }

  Status Drain(const FollowOptions& options, int64_t expected) const {
    ARROW_ASSIGN_OR_RAISE(const auto stream, table_->Follow(options));
    while (true) {
      ARROW_ASSIGN_OR_RAISE(const ChangeBatch changes, stream->Next());
      if (!changes.rows)
        return expected == 0 ? Status::OK() : Corrupt("{} rows are missing", expected);
      expected -= changes.rows->num_rows();
    }
  }

  Status ScanAll() const {
    ARROW_ASSIGN_OR_RAISE(const auto reader, table_->Scan({}));
    for (const auto& batch : *reader) ARROW_RETURN_NOT_OK(batch);
    return Status::OK();
  }

  Status Rate(const std::string& name, const char* system, int64_t rows,
              const std::function<Status()>& work) const {
    if (!context_.Wants(name)) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const double seconds, MedianTime(5, work));
    context_.report(
        {name, system, Executor::Default()->threads(), static_cast<double>(rows) / seconds});
    return Status::OK();
  }

  // All the rows, and then one commit that updates a tenth of them.
  Status CatchUp() const {
    ARROW_RETURN_NOT_OK(Rate("load", "tarn-scan", rows_, [&] { return ScanAll(); }));
    ARROW_RETURN_NOT_OK(
        Rate("load", "tarn", rows_, [&] { return Drain({.until_end = true}, rows_); }));
    ARROW_ASSIGN_OR_RAISE(const BatchPtr updates, RowsFor(0, rows_, 10));
    ARROW_RETURN_NOT_OK(table_->Upsert(updates));
    for (const NamedMode& mode : kStreamModes) {
      const int64_t keys = updates->num_rows();
      ARROW_RETURN_NOT_OK(Rate(Format("catch-up-{}", mode.name), "tarn", keys, [&] {
        return Drain({.from = "2", .mode = mode.mode, .until_end = true},
                     mode.mode == ChangeMode::kDiff ? 2 * keys : keys);
      }));
    }
    return Status::OK();
  }

  // Commits of scattered keys, one at a time, to a waiting consumer that shares no cache with the
  // writer and learns of them through the file system alone. The time runs from the start of the
  // write, so it includes the commit.
  Status Delivery(const NamedMode& mode, int64_t keys) const {
    constexpr int kCommits = 60;
    const std::string name = Format("delivery-{}-of-{}", mode.name, keys);
    if (!context_.Wants(name)) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto reader, Table::Open(path_));
    ARROW_ASSIGN_OR_RAISE(const auto stream,
                          reader->Follow({.from = "latest", .consumer = name, .mode = mode.mode}));
    const auto receive = [&]() -> Result<Moment> {
      for (ChangeBatch changes; !changes.ends_snapshot;) {
        ARROW_ASSIGN_OR_RAISE(changes, stream->Next(std::chrono::seconds(10)));
      }
      const Moment now = std::chrono::steady_clock::now();
      ARROW_RETURN_NOT_OK(stream->Acknowledge());
      return now;
    };
    std::vector<double> ms;
    for (int i = 0; i < kCommits; ++i) {
      const int64_t step = std::max<int64_t>(rows_ / keys, 1);
      ARROW_ASSIGN_OR_RAISE(const BatchPtr rows,
                            RowsFor(static_cast<int64_t>(random_->Next() % step), rows_, step));
      auto arrival = std::async(std::launch::async, receive);
      std::this_thread::sleep_for(std::chrono::milliseconds(10));  // Until it waits.
      const Moment start = std::chrono::steady_clock::now();
      ARROW_RETURN_NOT_OK(table_->Upsert(rows));
      ARROW_ASSIGN_OR_RAISE(const Moment delivered, arrival.get());
      ms.push_back(std::chrono::duration<double, std::milli>(delivered - start).count());
    }
    context_.report({name,
                     "tarn",
                     1,
                     1000 / Quantile(ms, 0.5),
                     {{"median_ms", Quantile(ms, 0.5)}, {"p95_ms", Quantile(ms, 0.95)}}});
    return table_->consumers()->Remove(name);
  }

  Status Idle() const {
    constexpr std::chrono::seconds kWait(3);
    if (!context_.Wants("idle")) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto stream, table_->Follow({.from = "latest"}));
    const std::clock_t before = std::clock();
    const Status status = stream->Next(kWait).status();
    if (!Is(status, ErrorKind::kTimedOut)) return status & Corrupt("an idle table gave changes");
    const double cpu_ms = 1000.0 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC;
    context_.report({"idle", "tarn", 1, 0, {{"cpu_ms_per_second", cpu_ms / kWait.count()}}});
    return Status::OK();
  }

  const Context& context_;
  const int64_t rows_ = context_.rows.value_or(2'000'000);
  const std::string path_ = context_.directory + "/stream";
  const std::shared_ptr<Random> random_ = Random::Seeded(1);
  std::shared_ptr<Table> table_;
};

const Benchmark kStream("stream", "commit to delivery, idle cost and catching up of a follower",
                        [](const Context& context) { return StreamBenchmark(context).Run(); });

}  // namespace
}  // namespace tarn::bench
