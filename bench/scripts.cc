// The benchmarks that are Python scripts in this folder. Each prints lines of JSON.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <vector>

#include "format/json.h"
#include "harness.h"

namespace tarn::bench {
namespace {

Status Relay(std::string_view line, const Context& context) {
  ARROW_ASSIGN_OR_RAISE(const Json json, ParseJson(line));
  Measurement measured{json.at("case"), json.at("system"), json.at("threads"),
                       json.at("per_second")};
  measured.extra = json.at("extra").get<std::map<std::string, double>>();
  context.report(measured);
  return Status::OK();
}

Status RunScript(std::string_view name, const Context& context) {
  std::vector<std::string> words = {TARN_PYTHON,
                                    Format("{}/bench/{}_bench.py", TARN_SOURCE_DIR, name),
                                    TARN_BUILD_DIR,
                                    context.directory,
                                    std::to_string(context.rows.value_or(0)),
                                    context.only};
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  setenv("PYTHONPATH", TARN_BUILD_DIR "/python:" TARN_SOURCE_DIR "/tools", /*replace=*/1);

  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return IoError("cannot make a pipe");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  for (const int end : ends) posix_spawn_file_actions_addclose(&actions, end);
  pid_t child = 0;
  const int error = posix_spawn(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  const std::unique_ptr<FILE, int (*)(FILE*)> output(fdopen(ends[0], "r"), fclose);
  if (error != 0) return IoError("cannot run {}", words[0]);

  Status status;
  for (std::array<char, 4096> line{}; fgets(line.data(), line.size(), output.get()) != nullptr;) {
    if (line[0] == '{') status &= Relay(line.data(), context);
  }
  int outcome = 0;
  waitpid(child, &outcome, 0);
  return outcome == 0 ? status : IoError("{} failed", words[1]);
}

const Benchmark kWrite("write",
                       "import, upsert and compaction beside DuckDB, pypaimon and delta-rs",
                       [](const Context& context) { return RunScript("write", context); });
const Benchmark kRepair("repair", "delete, update and dropping a partition, beside delta-rs",
                        [](const Context& context) { return RunScript("repair", context); });
const Benchmark kRescale("rescale", "rescale beside a full compaction, and rollback",
                         [](const Context& context) { return RunScript("rescale", context); });
const Benchmark kCommit("commit", "small commits on S3 and on disk, beside a bare PUT and delta-rs",
                        [](const Context& context) { return RunScript("commit", context); });
const Benchmark kScan("scan", "merged scans beside DuckDB and a plain read",
                      [](const Context& context) { return RunScript("scan", context); });
const Benchmark kSql("sql", "TPC-H in DuckDB and Polars on Tarn's tables, beside plain Parquet",
                     [](const Context& context) { return RunScript("sql", context); });
const Benchmark kIceberg("iceberg", "a commit with tarn.iceberg, beside deletion vectors alone",
                         [](const Context& context) { return RunScript("iceberg", context); });
const Benchmark kCommand("command", "`tarn get` and `tarn join` as whole processes",
                         [](const Context& context) { return RunScript("command", context); });
const Benchmark kPython("python", "the Python package beside C++ and sqlite3",
                        [](const Context& context) { return RunScript("python", context); });
const Benchmark kServer("server", "`tarn serve` beside Redis and Prometheus",
                        [](const Context& context) { return RunScript("server", context); });
const Benchmark kMirror("mirror", "`tarn mirror` beside PostgreSQL's COPY and pgbench",
                        [](const Context& context) { return RunScript("mirror", context); });
const Benchmark kSpark("spark", "a lookup join beside Spark's own join",
                       [](const Context& context) { return RunScript("spark", context); });
const Benchmark kFlink("flink", "Flink's lookup join, beside Paimon's connector",
                       [](const Context& context) { return RunScript("flink", context); });

}  // namespace
}  // namespace tarn::bench
