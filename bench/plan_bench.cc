// Whether planning, committing and a cold lookup cost the same however many partitions there are.
//
// Each figure comes from fresh processes, which time themselves from before they open the table.
// The sizes take turns, so that a busy moment on the machine falls on all of them.
#include <arrow/array/builder_primitive.h>
#include <arrow/record_batch.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>

#include "format/manifest.h"
#include "format/stats.h"
#include "harness.h"
#include "services/services.h"
#include "table/write/commit.h"
#include "tarn/lookup.h"
#include "tarn/table.h"
#include "util/random.h"
#include "util/text.h"

namespace tarn::bench {
namespace {

namespace fs = std::filesystem;

constexpr const char* kJobVariable = "TARN_BENCH_PLAN_JOB";
constexpr int64_t kChanged = 100;
constexpr int kScatteredCommits = 1000;
constexpr int kRepeats = 11;
constexpr int kMaxOpenFiles = 256;
constexpr std::array kMetadataFolders = {"schema", "snapshot", "manifest", "tarn"};

struct BenchTable {
  std::string path;
  int64_t partitions = 0;
  int64_t next_id = 1;

  std::string Pristine() const { return path + ".metadata"; }
};

struct Sample {
  double ms = 0;
  double entries = 0;
  double peak_mb = 0;
};

SchemaPtr TableSchemaOf() {
  return arrow::schema({arrow::field("part", arrow::int64()), arrow::field("id", arrow::int64()),
                        arrow::field("value", arrow::int64())});
}

// A row for each partition, whose value is the partition.
Result<BatchPtr> RowsFor(const std::vector<int64_t>& partitions, int64_t id) {
  arrow::Int64Builder builder;
  ARROW_RETURN_NOT_OK(builder.AppendValues(partitions));
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr parts, builder.Finish());
  ARROW_RETURN_NOT_OK(builder.AppendValues(std::vector(partitions.size(), id)));
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr ids, builder.Finish());
  return arrow::RecordBatch::Make(TableSchemaOf(), parts->length(), {parts, ids, parts});
}

Status WriteRows(Table& table, const std::vector<int64_t>& partitions, int64_t id) {
  ARROW_ASSIGN_OR_RAISE(const auto writer, table.NewWriter({}));
  ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, RowsFor(partitions, id));
  ARROW_RETURN_NOT_OK(writer->Write(rows, {}));
  return writer->Commit().status();
}

// The jobs, each of which runs in a process of its own.

Status ImportJob(const std::string& path, int64_t partitions) {
  const rlimit limit{kMaxOpenFiles, kMaxOpenFiles};
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0) return IoError("cannot limit open files");
  ARROW_ASSIGN_OR_RAISE(const auto table,
                        Table::Create(path, {.schema = TableSchemaOf(),
                                             .key = {"part", "id"},
                                             .partition_by = {"part"},
                                             .options = {{"bucket", "1"},
                                                         {"write-only", "true"},
                                                         {"snapshot.time-retained", "36500 d"}}}));
  std::vector<int64_t> all(partitions);
  std::iota(all.begin(), all.end(), 0);
  return WriteRows(*table, all, 0);
}

Status PlanJob(const std::string& path, std::string_view job, Sample& sample) {
  ARROW_ASSIGN_OR_RAISE(const auto store, TableStore::Open(path, {}));
  const bool full = job == "full-scan";
  ServiceReport report;
  if (job == "plan") {
    ARROW_ASSIGN_OR_RAISE(auto plan, MaintenanceOf(store)->Plan(Service::kCompact, {}));
    report = std::move(plan.report);
  } else {
    ARROW_ASSIGN_OR_RAISE(
        auto plan, MaintenanceOf(store)->Plan(Service::kCompact, {.full = full, .dry_run = true}));
    report = std::move(plan.report);
  }
  sample.entries = static_cast<double>(store->manifests().reads().entries);
  if (report.tasks == kChanged && report.full == full) return Status::OK();
  return Invalid("planned {} tasks: {}", report.tasks, report.reason);
}

Status LookupJob(const std::string& path, int64_t partition) {
  ARROW_ASSIGN_OR_RAISE(const auto table, Table::Open(path, {.cache_directory = path + ".cache"}));
  ARROW_ASSIGN_OR_RAISE(const auto lookup, table->NewLookup({.columns = {"value"}}));
  LookupRow row;
  ARROW_ASSIGN_OR_RAISE(const bool found, lookup->Get({partition, int64_t{0}}, row));
  if (found && row.cells.at(0) == Cell(partition)) return Status::OK();
  return Invalid("a wrong answer for partition {}", partition);
}

Status DoJob(const std::string& path, std::string_view job, int64_t number, Sample& sample) {
  if (job == "import") return ImportJob(path, number);
  if (job == "cold-lookup") return LookupJob(path, number);
  if (job != "commit") return PlanJob(path, job, sample);
  ARROW_ASSIGN_OR_RAISE(const auto table, Table::Open(path));
  return WriteRows(*table, {number}, -1);
}

double PeakMegabytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

// `request` is the job, its number and the table's path, which also names the file for the sample.
Status ServeJob(std::string_view request) {
  const size_t first = request.find(' ');
  const size_t second = request.find(' ', first + 1);
  const int64_t number = ParseInt(request.substr(first + 1, second - first - 1)).value_or(0);
  const std::string path(request.substr(second + 1));
  Sample sample;
  ARROW_ASSIGN_OR_RAISE(const double seconds, Time([&] {
                          return DoJob(path, request.substr(0, first), number, sample);
                        }));
  std::ofstream(path + ".sample") << seconds * 1000 << ' ' << sample.entries << ' '
                                  << PeakMegabytes();
  return Status::OK();
}

Result<Sample> InFreshProcess(const BenchTable& table, std::string_view job, int64_t number) {
  std::string request = Format("{}={} {} {}", kJobVariable, job, number, table.path);
  std::vector<char*> environment = {request.data()};
  for (char** variable = environ; *variable != nullptr; ++variable)
    environment.push_back(*variable);
  environment.push_back(nullptr);
  std::array<std::string, 3> words = {"tarn-bench", "plan", "--output=jsonl"};
  const std::array<char*, 4> arguments = {words[0].data(), words[1].data(), words[2].data()};
  pid_t child = 0;
  int outcome = -1;
  if (posix_spawn(&child, "/proc/self/exe", nullptr, nullptr, arguments.data(),
                  environment.data()) != 0 ||
      waitpid(child, &outcome, 0) != child || outcome != 0) {
    return IoError("the job {} failed", Quote(request));
  }
  Sample sample;
  std::ifstream(table.path + ".sample") >> sample.ms >> sample.entries >> sample.peak_mb;
  return sample;
}

// Getting the tables into shape.

Status ReplaceFolder(const std::string& from, const std::string& to) {
  std::error_code error;
  fs::remove_all(to, error);
  fs::create_directories(to, error);
  if (fs::exists(from)) fs::copy(from, to, fs::copy_options::recursive, error);
  return error ? IoError("cannot copy {}: {}", from, error.message()) : Status::OK();
}

Status CopyMetadata(const std::string& from, const std::string& to) {
  for (const char* folder : kMetadataFolders) {
    ARROW_RETURN_NOT_OK(ReplaceFolder(Format("{}/{}", from, folder), Format("{}/{}", to, folder)));
  }
  return Status::OK();
}

// No snapshot expires, so a table is as good as new once it has its first metadata back.
Status BuildOrRestore(const Context& context, const BenchTable& table) {
  if (fs::exists(table.Pristine())) return CopyMetadata(table.Pristine(), table.path);
  fs::remove_all(table.path);
  ARROW_ASSIGN_OR_RAISE(const Sample sample, InFreshProcess(table, "import", table.partitions));
  context.report({.name = Format("import-{}", table.partitions),
                  .system = "tarn",
                  .threads = Executor::Default()->threads(),
                  .per_second = static_cast<double>(table.partitions) * 1000 / sample.ms,
                  .extra = {{"ms", sample.ms}, {"peak_mb", sample.peak_mb}}});
  ARROW_RETURN_NOT_OK(CopyMetadata(table.path, table.Pristine() + ".partial"));
  fs::rename(table.Pristine() + ".partial", table.Pristine());
  return Status::OK();
}

Status CommitScattered(BenchTable& table) {
  ARROW_ASSIGN_OR_RAISE(const auto handle, Table::Open(table.path));
  const auto random = Random::Seeded(1);
  for (int i = 0; i < kScatteredCommits; ++i) {
    const auto partition = static_cast<int64_t>(random->Next() % table.partitions);
    ARROW_RETURN_NOT_OK(WriteRows(*handle, {partition}, table.next_id++));
  }
  return Status::OK();
}

// Java's merge at its worst: manifests of 8 MB, each with partitions from all over the table.
Status MergeUnsorted(const BenchTable& table) {
  ARROW_ASSIGN_OR_RAISE(const auto store, TableStore::Open(table.path, {}));
  ARROW_ASSIGN_OR_RAISE(const TableView view, CurrentView(store));
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, store->history().Latest());
  std::vector<ManifestEntry> entries;
  ARROW_RETURN_NOT_OK(store->manifests().VisitLiveFiles(*latest, nullptr, [&](auto some) {
    std::ranges::move(some, std::back_inserter(entries));
    return Status::OK();
  }));
  std::ranges::shuffle(entries, std::mt19937(table.partitions));

  CommitRequest request{.kind = CommitKind::kCompact};
  ARROW_ASSIGN_OR_RAISE(const auto old, store->manifests().ManifestsOf(*latest));
  for (const ManifestMeta& manifest : old) request.replaced_manifests.push_back(manifest.name);
  const std::vector<ColumnStats> stats = {{int64_t{0}, table.partitions - 1, 0}};
  ARROW_ASSIGN_OR_RAISE(const std::string whole, EncodeManifest(entries));
  const size_t count = (whole.size() >> 23) + 1;
  for (size_t i = 0; i < count; ++i) {
    const size_t begin = entries.size() * i / count;
    const auto part = std::span(entries).subspan(begin, (entries.size() * (i + 1) / count) - begin);
    ARROW_ASSIGN_OR_RAISE(const std::string bytes, EncodeManifest(part));
    const std::string name = Format("manifest-{}-0", NewUuid(*store->runtime().random));
    ARROW_RETURN_NOT_OK(store->storage().PutIfAbsent(store->manifests().PathOf(name), bytes));
    request.merged_manifests.push_back(
        {.name = name,
         .size = std::ssize(bytes),
         .added_files = std::ssize(part),
         .partition_stats = EncodeStats(view.layout->TypesOf(view.layout->partition_key), stats)});
  }
  return Commit(view, {}, request).status();
}

// Runs compaction, which also indexes new manifests, then makes the scattered partitions due.
Status ChangeSome(BenchTable& table) {
  ARROW_ASSIGN_OR_RAISE(const auto handle, Table::Open(table.path));
  ARROW_ASSIGN_OR_RAISE(const auto reports,
                        handle->maintenance()->Run({.only = {Service::kCompact}}));
  ARROW_RETURN_NOT_OK(reports.at(0).error);
  std::vector<int64_t> changed;
  for (int64_t i = 0; i < kChanged; ++i) changed.push_back(i * table.partitions / kChanged);
  for (int run = 0; run < 4; ++run)
    ARROW_RETURN_NOT_OK(WriteRows(*handle, changed, table.next_id++));
  return Status::OK();
}

Status SetWriteOnly(const BenchTable& table, const char* value) {
  ARROW_ASSIGN_OR_RAISE(const auto handle, Table::Open(table.path));
  return handle->Alter({.set_options = {{"write-only", value}}});
}

// One sample, after which the table is fit for the next.
Result<Sample> TakeSample(const BenchTable& table, std::string_view job, int repeat) {
  const std::string own = table.path + "/tarn/";
  const std::string kept = table.path + ".services";
  fs::remove_all(table.path + ".cache");
  if (job == "plan") ARROW_RETURN_NOT_OK(ReplaceFolder(own + "services", kept));
  ARROW_ASSIGN_OR_RAISE(
      const Sample sample,
      InFreshProcess(table, job, ((repeat * table.partitions / kRepeats) + 3) % table.partitions));
  if (job == "plan") {
    ARROW_RETURN_NOT_OK(ReplaceFolder(kept, own + "services"));
    fs::remove_all(own + "plans");
  }
  return sample;
}

Status Measure(const Context& context, std::span<const BenchTable> tables, std::string_view job,
               std::string_view state, int repeats) {
  std::vector<std::vector<Sample>> samples(tables.size());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (size_t i = 0; i < tables.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(samples[i].emplace_back(), TakeSample(tables[i], job, repeat));
    }
  }
  for (auto& some : samples) std::ranges::sort(some, {}, &Sample::ms);
  for (size_t i = 0; i < tables.size(); ++i) {
    const Sample& median = samples[i][repeats / 2];
    Measurement measured{.name = Format("{}-{}-{}", state, job, tables[i].partitions),
                         .system = "tarn",
                         .per_second = 1000 / median.ms,
                         .extra = {{"ms", median.ms},
                                   {"peak_mb", median.peak_mb},
                                   {"times_smallest", median.ms / samples[0][repeats / 2].ms}}};
    if (median.entries > 0) measured.extra["entries_decoded"] = median.entries;
    context.report(measured);
  }
  return Status::OK();
}

Status MeasureState(const Context& context, std::span<BenchTable> tables, std::string_view state) {
  for (BenchTable& table : tables) ARROW_RETURN_NOT_OK(ChangeSome(table));
  ARROW_RETURN_NOT_OK(Measure(context, tables, "plan", state, kRepeats));
  ARROW_RETURN_NOT_OK(Measure(context, tables, "dry-run", state, kRepeats));
  ARROW_RETURN_NOT_OK(Measure(context, tables, "full-scan", state, 3));
  ARROW_RETURN_NOT_OK(Measure(context, tables, "cold-lookup", state, kRepeats));
  // With all that a default table's writer does after its commit.
  for (const BenchTable& table : tables) ARROW_RETURN_NOT_OK(SetWriteOnly(table, "false"));
  ARROW_RETURN_NOT_OK(Measure(context, tables, "commit", state, kRepeats));
  for (const BenchTable& table : tables) ARROW_RETURN_NOT_OK(SetWriteOnly(table, "true"));
  return Status::OK();
}

Status RunPlanBenchmark(const Context& context) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  if (const char* request = std::getenv(kJobVariable)) return ServeJob(request);
  const int64_t largest = context.rows.value_or(640'000);
  if (largest < kChanged) return Invalid("--rows, the most partitions, is {} at least", kChanged);
  std::vector<BenchTable> tables;
  for (const int64_t size : {int64_t{1000}, int64_t{64'000}, largest}) {
    if (size > largest || (!tables.empty() && tables.back().partitions == size)) continue;
    tables.push_back({Format("{}/plan-{}", context.directory, size), size});
    ARROW_RETURN_NOT_OK(BuildOrRestore(context, tables.back()));
  }

  if (context.Wants("imported")) ARROW_RETURN_NOT_OK(MeasureState(context, tables, "imported"));
  if (context.Wants("scattered")) {
    for (BenchTable& table : tables) ARROW_RETURN_NOT_OK(CommitScattered(table));
    ARROW_RETURN_NOT_OK(MeasureState(context, tables, "scattered"));
  }
  if (context.Wants("unsorted")) {
    for (const BenchTable& table : tables) ARROW_RETURN_NOT_OK(MergeUnsorted(table));
    ARROW_RETURN_NOT_OK(Measure(context, tables, "cold-lookup", "unsorted-unindexed", 1));
    ARROW_RETURN_NOT_OK(MeasureState(context, tables, "unsorted"));
  }
  return Status::OK();
}

const Benchmark kPlan("plan", "planning, commits and cold lookups by the number of partitions",
                      RunPlanBenchmark);

}  // namespace
}  // namespace tarn::bench
