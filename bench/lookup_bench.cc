// Lookups through the public API, beside RocksDB, LMDB and a flat hash table. Every answer is
// checked, on the clock. `--case 'batch-hit$'` picks the cases whose names end so.
#include <arrow/memory_pool.h>
#include <malloc.h>
#include <parquet/arrow/reader.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "lookup_rig.h"
#include "tarn/cache.h"
#include "tarn/lookup.h"
#include "tarn/maintenance.h"
#include "tarn/table.h"

namespace tarn::bench {
namespace {

constexpr LookupTable kFourRuns{.name = "4-runs", .runs = 4};
constexpr LookupTable kEightBuckets{.name = "8-buckets", .buckets = 8};
constexpr LookupTable kDynamic{.name = "32-dynamic-buckets", .buckets = -32};
constexpr LookupTable kStringKeys{"string-keys", Shape::kStringKeys};
constexpr LookupTable kTenColumns{"ten-columns", Shape::kTenColumns};

struct LookupCase {
  const char* name;
  const LookupTable* table;
  Draw draw = Draw::kUniform;
  bool single = false;
  int most_threads = 1;
};

constexpr auto kLookupCases = std::to_array<LookupCase>({
    {"batch-hit", &kCompacted, Draw::kUniform, false, 2},
    {"single-hit", &kCompacted, Draw::kUniform, true, 2},
    {"batch-miss", &kCompacted, Draw::kAbsent},
    {"batch-hit-skewed", &kCompacted, Draw::kSkewed},
    {"batch-hit-4-runs", &kFourRuns},
    {"batch-hit-8-buckets", &kEightBuckets},
    {"single-hit-8-buckets", &kEightBuckets, Draw::kUniform, true},
    {"batch-hit-32-dynamic-buckets", &kDynamic},
    {"batch-hit-string-keys", &kStringKeys},
    {"single-hit-string-keys", &kStringKeys, Draw::kUniform, true},
    {"batch-hit-ten-columns", &kTenColumns},
});

// Watches how far the process's memory, less mapped files, rises above where it began.
class HeapWatch {
 public:
  HeapWatch() {
    arrow::default_memory_pool()->ReleaseUnused();
    malloc_trim(0);
    thread_ = std::jthread([this, before = AnonymousBytes()](const std::stop_token& stop) {
      for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
        peak_ = std::max(peak_.load(), AnonymousBytes() - before);
      }
    });
  }

  double peak_mb() const { return static_cast<double>(peak_) / (1 << 20); }

 private:
  static int64_t AnonymousBytes() {
    int64_t size = 0;
    int64_t resident = 0;
    int64_t of_files = 0;
    std::ifstream("/proc/self/statm") >> size >> resident >> of_files;
    return (resident - of_files) * getpagesize();
  }

  std::atomic<int64_t> peak_{0};
  std::jthread thread_;
};

class LookupBench : LookupRig {
 public:
  explicit LookupBench(const Context& context) : LookupRig(context) {}

  Status Run() {
    if (rows_ < kFourRuns.runs) return Invalid("--rows must be at least {}", kFourRuns.runs);
    if (Wants("build")) ARROW_RETURN_NOT_OK(Build("build", kCompacted));
    if (Wants("build-ten-columns")) ARROW_RETURN_NOT_OK(Build("build-ten-columns", kTenColumns));
    if (Wants("first-key")) ARROW_RETURN_NOT_OK(FirstKey());
    for (const LookupTable* table : {&kCompacted, &kStringKeys, &kTenColumns}) {
      ARROW_RETURN_NOT_OK(Compare(*table));
      questions_.clear();
    }
    if (Wants("batch-hit-by")) ARROW_RETURN_NOT_OK(ByOtherColumn());
    if (Wants("latency")) ARROW_RETURN_NOT_OK(Latency());
    ARROW_RETURN_NOT_OK(RunPastTheCache(context_));
    ARROW_RETURN_NOT_OK(RunOtherKeys(context_));
    return ClearCache("", runtime_).status();
  }

 private:
  Result<const Questions*> QuestionsFor(Shape shape, Draw draw) {
    Questions& questions = questions_[{shape, draw}];
    if (questions.empty()) {
      ARROW_ASSIGN_OR_RAISE(questions, Ask(shape, rows_, draw));
    }
    return &questions;
  }

  Status Measure(const std::string& system, const Contender& contender, const LookupCase& one) {
    ARROW_ASSIGN_OR_RAISE(const Questions* questions, QuestionsFor(one.table->shape, one.draw));
    std::map<std::string, double>& rates = rates_[one.name];
    for (int threads = 1; threads <= one.most_threads; ++threads) {
      ARROW_ASSIGN_OR_RAISE(const double rate,
                            At(Format("{} on {}", one.name, system),
                               KeysPerSecond(one.single ? contender.single : contender.batch,
                                             *questions, one.table->shape, threads)));
      Measurement measured{one.name, system, threads, rate};
      if (threads > 1) {
        measured.extra["times_one_thread"] = rate / rates[system];
      } else if (system == "tarn") {
        for (const auto& [peer, its] : rates) measured.extra["times_" + peer] = rate / its;
      }
      rates.try_emplace(system, rate);
      context_.report(measured);
    }
    return Status::OK();
  }

  // All cases on rows like those of `peers_table`. One store at a time is in memory.
  Status Compare(const LookupTable& peers_table) {
    const Shape shape = peers_table.shape;
    std::vector<LookupCase> cases;
    for (const LookupCase& one : kLookupCases) {
      if (one.table->shape == shape && Wants(one.name)) cases.push_back(one);
    }
    if (cases.empty()) return Status::OK();
    const auto race = [&](const char* system, const Result<Contender>& contender, bool all) {
      ARROW_RETURN_NOT_OK(contender);
      for (const LookupCase& one : cases) {
        if (all || one.table == &peers_table) ARROW_RETURN_NOT_OK(Measure(system, *contender, one));
      }
      return Status::OK();
    };
    const std::string rocks_folder = Format("{}/rocksdb-{}", folder_, peers_table.name);
    ARROW_RETURN_NOT_OK(race("rocksdb", OpenRocksDb(rocks_folder, shape, rows_), true));
    if (cases.front().table == &kCompacted) {
      ARROW_RETURN_NOT_OK(race("lmdb", OpenLmdb(folder_ + "/lmdb", rows_), false));
      const bool fits = rows_ * 256 < sysconf(_SC_PHYS_PAGES) * getpagesize() / 3;
      if (fits) ARROW_RETURN_NOT_OK(race("flat_table", MakeFlatTable(rows_), false));
    }
    std::shared_ptr<Lookup> lookup;
    for (const LookupTable* open = nullptr; const LookupCase& one : cases) {
      if (std::exchange(open, one.table) != one.table) {
        lookup = nullptr;
        ARROW_ASSIGN_OR_RAISE(const auto table, Open(*one.table));
        ARROW_ASSIGN_OR_RAISE(lookup, WarmLookup(*table));
      }
      ARROW_RETURN_NOT_OK(Measure("tarn", ContenderOf(lookup), one));
    }
    return Status::OK();
  }

  Status ReadParquet(const Table& table) const {
    ARROW_ASSIGN_OR_RAISE(const auto files, table.Files(""));
    int64_t rows = 0;
    for (const DataFileInfo& file : files) {
      parquet::arrow::FileReaderBuilder builder;
      parquet::ArrowReaderProperties properties;
      properties.set_batch_size(8192);
      properties.set_pre_buffer(false);
      ARROW_RETURN_NOT_OK(builder.properties(properties)->OpenFile(file.path));
      ARROW_ASSIGN_OR_RAISE(const auto reader, builder.Build());
      ARROW_ASSIGN_OR_RAISE(const auto batches, reader->GetRecordBatchReader());
      for (const auto& batch : *batches) {
        ARROW_RETURN_NOT_OK(batch);
        rows += (*batch)->num_rows();
      }
    }
    return rows == rows_ ? Status::OK() : Corrupt("read {} of {} rows", rows, rows_);
  }

  // Rows per second on one thread, against Arrow's reader on the same files. Then the memory that
  // building on all cores and serving take.
  Status Build(const std::string& name, const LookupTable& layout) {
    ARROW_ASSIGN_OR_RAISE(const Questions* questions, QuestionsFor(layout.shape, Draw::kUniform));
    std::vector<double> reads(3);
    std::vector<double> builds(3);
    for (size_t round = 0; round < reads.size(); ++round) {
      ARROW_ASSIGN_OR_RAISE(const auto table, Open(layout, Executor::Inline()));
      ARROW_ASSIGN_OR_RAISE(reads[round], Time([&] { return ReadParquet(*table); }));
      const auto start = Stopwatch::now();
      ARROW_ASSIGN_OR_RAISE(const auto lookup, WarmLookup(*table));
      builds[round] = SecondsFrom(start);
    }
    ARROW_ASSIGN_OR_RAISE(const auto table, Open(layout));
    const HeapWatch heap;
    ARROW_ASSIGN_OR_RAISE(const auto lookup, WarmLookup(*table));
    ARROW_RETURN_NOT_OK(KeysPerSecond(ContenderOf(lookup).batch, *questions, layout.shape, 2));

    ARROW_ASSIGN_OR_RAISE(const BatchPtr sample, RowsOf(layout.shape, questions->front().numbers));
    double raw_bytes = 0;
    for (const ArrayPtr& column : sample->columns()) {
      const int width = column->type()->byte_width();
      raw_bytes += width > 0 ? width * kKeysPerBatch
                             : static_cast<arrow::StringArray&>(*column).total_values_length();
    }
    const auto rows = static_cast<double>(rows_);
    const auto file_bytes = static_cast<double>(lookup->stats().mapped_bytes);
    const double read = Percentile(reads, 0.5);
    const double build = Percentile(builds, 0.5);
    context_.report({name, "parquet_read", 1, rows / read});
    context_.report({name,
                     "tarn",
                     1,
                     rows / build,
                     {{"times_read_time", build / read},
                      {"heap_mb", heap.peak_mb()},
                      {"times_raw_bytes", file_bytes / rows / (raw_bytes / kKeysPerBatch)}}});
    return Status::OK();
  }

  // Opening the table and finding one key, with no lookup file.
  Status FirstKey() const {
    ARROW_ASSIGN_OR_RAISE(const auto opened, Open(kCompacted));
    int64_t number = 0;
    ARROW_ASSIGN_OR_RAISE(
        const double seconds, MedianTime(21, [&]() -> Status {
          number = (number + 7919) % rows_;
          ARROW_ASSIGN_OR_RAISE(const auto table, Table::Open(opened->uri(), runtime_));
          ARROW_ASSIGN_OR_RAISE(const auto lookup, table->NewLookup({}));
          ARROW_ASSIGN_OR_RAISE(const BatchPtr row, RowsOf(Shape::kBase, {&number, 1}));
          ARROW_ASSIGN_OR_RAISE(const LookupResult result, lookup->Find(*row));
          return result.rows->Equals(*row) ? Status::OK() : Corrupt("wrong row for key {}", number);
        }));
    context_.report({"first-key", "tarn", 1, 1 / seconds, {{"median_ms", seconds * 1e3}}});
    return Status::OK();
  }

  Status ByOtherColumn() const {
    ARROW_ASSIGN_OR_RAISE(const auto table, Open(kTenColumns));
    ARROW_ASSIGN_OR_RAISE(const Questions questions,
                          Ask(kTenColumns.shape, rows_, Draw::kUniform, 9));
    const HeapWatch heap;
    const auto start = Stopwatch::now();
    ARROW_ASSIGN_OR_RAISE(const auto lookup, WarmLookup(*table, {.by = {"code"}}));
    const double seconds = SecondsFrom(start);
    ARROW_ASSIGN_OR_RAISE(const double rate, KeysPerSecond(ContenderOf(lookup).batch, questions,
                                                           kTenColumns.shape, 1));
    context_.report(
        {"batch-hit-by", "tarn", 1, rate, {{"load_s", seconds}, {"heap_mb", heap.peak_mb()}}});
    return Status::OK();
  }

  // Reports the latency of batches while `beside` runs on another thread, and returns the 99th
  // percentile. `beside` gives its number of commits.
  Result<double> Beside(const char* name, const Answerer& answer, double idle_p99,
                        const std::function<Result<int64_t>()>& beside) {
    ARROW_ASSIGN_OR_RAISE(const Questions* questions, QuestionsFor(Shape::kBase, Draw::kUniform));
    std::vector<double> micros;
    const auto start = Stopwatch::now();
    auto other = std::async(std::launch::async, beside);
    do {
      const auto asked = Stopwatch::now();
      ARROW_RETURN_NOT_OK(AskOne(answer, (*questions)[micros.size() % questions->size()]));
      micros.push_back(SecondsFrom(asked) * 1e6);
    } while (other.wait_for(std::chrono::seconds(0)) != std::future_status::ready);
    const double seconds = SecondsFrom(start);
    ARROW_ASSIGN_OR_RAISE(const int64_t commits, other.get());
    const double p99 = Percentile(micros, 0.99);
    Measurement measured{
        name,
        "tarn",
        1,
        static_cast<double>(micros.size() * kKeysPerBatch) / seconds,
        {{"p50_us", Percentile(micros, 0.5)}, {"p99_us", p99}, {"max_us", micros.back()}}};
    if (idle_p99 > 0) {
      measured.extra["times_idle_p99"] = p99 / idle_p99;
      measured.extra["commits_per_second"] = static_cast<double>(commits) / seconds;
    }
    context_.report(measured);
    return p99;
  }

  // A writer in this process, so that the reader must see each commit at once. It upserts 1,000
  // rows at a time and compacts as writers do by default; then it compacts the whole table.
  Status Latency() {
    namespace fs = std::filesystem;
    ARROW_ASSIGN_OR_RAISE(const auto original, Open(kCompacted));
    const std::string path = folder_ + "/tarn-written";
    std::error_code error;
    fs::remove_all(path, error);
    fs::copy(original->uri(), path, fs::copy_options::recursive, error);
    if (error) return IoError("cannot copy the table to {}: {}", path, error.message());
    ARROW_ASSIGN_OR_RAISE(const auto table,
                          Table::Open(path, {.executor = Executor::Inline(),
                                             .cache_directory = runtime_.cache_directory}));
    ARROW_RETURN_NOT_OK(table->Alter({.reset_options = {"write-only"}}));
    ARROW_ASSIGN_OR_RAISE(const auto lookup, WarmLookup(*table));
    sync();  // Or the kernel would be writing the copy out meanwhile.

    int64_t next = 0;
    const auto write = [&](std::chrono::milliseconds period, bool compact) -> Result<int64_t> {
      int64_t commits = 0;
      for (const auto start = Stopwatch::now(); SecondsFrom(start) < 3;) {
        const auto numbers = NumbersFrom(next, std::min(next + 1000, rows_));
        next = (numbers.back() + 1) % rows_;
        ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, RowsOf(Shape::kBase, numbers));
        ARROW_RETURN_NOT_OK(table->Upsert(rows));
        std::this_thread::sleep_until(start + ++commits * period);
      }
      if (!compact) return commits;
      const int64_t builds = lookup->stats().builds;
      ARROW_RETURN_NOT_OK(table->maintenance()->Compact({}));
      ARROW_ASSIGN_OR_RAISE(const auto files, table->Files(""));
      // The spell includes building the output's lookup files.
      while (lookup->stats().builds < builds + std::ssize(files))
        std::this_thread::sleep_for(period);
      return commits;
    };
    const auto rest = []() -> Result<int64_t> {
      std::this_thread::sleep_for(std::chrono::seconds(2));
      return 0;
    };
    const Answerer answer = ContenderOf(lookup).batch;
    using std::chrono::milliseconds;
    ARROW_ASSIGN_OR_RAISE(const double idle, Beside("latency-idle", answer, 0, rest));
    ARROW_RETURN_NOT_OK(
        Beside("latency-writing", answer, idle, [&] { return write(milliseconds(100), true); }));
    ARROW_RETURN_NOT_OK(Beside("latency-writing-flat-out", answer, idle,
                               [&] { return write(milliseconds(0), false); }));
    return Table::Drop(path, runtime_);
  }

  std::map<std::pair<Shape, Draw>, Questions> questions_;
  std::map<std::string, std::map<std::string, double>>
      rates_;  // On one thread, by case and system.
};

const Benchmark kLookupBenchmark("lookup", "keys found per second, beside RocksDB and LMDB",
                                 [](const Context& context) { return LookupBench(context).Run(); });

}  // namespace
}  // namespace tarn::bench
