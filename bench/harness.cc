// tarn-bench: runs the benchmarks that registered themselves and prints what they measure.
#include "harness.h"

#include <getopt.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <vector>

#include "util/text.h"

namespace tarn::bench {
namespace {

struct Entry {
  const char* summary;
  Status (*run)(const Context&);
};

std::map<std::string, Entry>& Registry() {
  static std::map<std::string, Entry> registry;
  return registry;
}

struct Request {
  std::vector<std::string> names;
  Context context;
  bool jsonl = false;
  bool help = false;
};

void PrintLine(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);  // A run is long; show each figure as it comes.
}

void PrintUsage() {
  PrintLine(
      "Usage: tarn-bench NAME... [--rows N] [--case TEXT] [--data FOLDER] [--output table|jsonl]\n"
      "\n"
      "  --rows N       the size of the input; each benchmark has its own default\n"
      "  --case TEXT    run only the cases whose names contain TEXT\n"
      "  --data FOLDER  keep large inputs there between runs\n"
      "\n"
      "NAME is `all` or one of:");
  for (const auto& [name, entry] : Registry())
    PrintLine(Format("  {:<10} {}", name, entry.summary));
}

std::string JsonNumber(double value) { return std::isfinite(value) ? Format("{}", value) : "null"; }

// Names are the benchmarks' own identifiers, so none needs escaping.
std::string AsJson(const std::string& benchmark, const Measurement& measured) {
  std::string line = Format(
      R"({{"benchmark":"{}","case":"{}","system":"{}","threads":{},"per_second":{})", benchmark,
      measured.name, measured.system, measured.threads, JsonNumber(measured.per_second));
  for (const auto& [name, value] : measured.extra) {
    line += Format(R"(,"{}":{})", name, JsonNumber(value));
  }
  return line + '}';
}

std::string Rounded(double value) {
  if (value >= 1e9) return Format("{:.2f} G", value / 1e9);
  if (value >= 1e6) return Format("{:.2f} M", value / 1e6);
  if (value >= 1e4) return Format("{:.1f} k", value / 1e3);
  return Format("{:.4g}", value);
}

std::string AsTableRow(const Measurement& measured) {
  std::string line = Format("{:<32} {:<14} {:>7} {:>12}", measured.name, measured.system,
                            measured.threads, Rounded(measured.per_second));
  for (const auto& [name, value] : measured.extra) line += Format("  {}={}", name, Rounded(value));
  return line;
}

Status ApplyFlag(int flag, const std::string& value, Request& request) {
  switch (flag) {
    case 'r':
      request.context.rows = ParseInt(value);
      if (request.context.rows.value_or(0) > 0) return Status::OK();
      return Invalid("--rows takes a positive number, not {}", Quote(value));
    case 'c':
      request.context.only = value;
      return Status::OK();
    case 'd':
      request.context.directory = value;
      return Status::OK();
    case 'o':
      request.jsonl = value == "jsonl";
      if (request.jsonl || value == "table") return Status::OK();
      return Invalid("--output is table or jsonl, not {}", Quote(value));
    case 'h':
      request.help = true;
      return Status::OK();
    default:
      return Invalid("see tarn-bench --help");
  }
}

Result<Request> Parse(int count, char** arguments) {
  static constexpr std::array<option, 6> kFlags = {{{"rows", required_argument, nullptr, 'r'},
                                                    {"case", required_argument, nullptr, 'c'},
                                                    {"data", required_argument, nullptr, 'd'},
                                                    {"output", required_argument, nullptr, 'o'},
                                                    {"help", no_argument, nullptr, 'h'},
                                                    {}}};
  Request request;
  for (int flag = 0; (flag = getopt_long(count, arguments, "h", kFlags.data(), nullptr)) != -1;) {
    ARROW_RETURN_NOT_OK(ApplyFlag(flag, optarg != nullptr ? optarg : "", request));
  }
  std::vector<std::string> known;
  for (const auto& [name, entry] : Registry()) known.push_back(name);
  for (int i = optind; i < count; ++i) {
    const std::string name = arguments[i];
    if (name == "all") {
      request.names.insert(request.names.end(), known.begin(), known.end());
    } else if (Registry().contains(name)) {
      request.names.push_back(name);
    } else {
      return Invalid("no benchmark is named {}{}", Quote(name), DidYouMean(name, known));
    }
  }
  return request;
}

// Calls `work` with `wanted` as an absolute folder, or with a temporary one if that is empty.
Status InFolder(const std::string& wanted, const std::function<Status(const std::string&)>& work) {
  std::error_code error;
  if (!wanted.empty()) {
    std::filesystem::create_directories(wanted, error);
    if (error) return IoError("cannot create {}: {}", Quote(wanted), error.message());
    return work(std::filesystem::absolute(wanted));
  }
  std::string folder = std::filesystem::temp_directory_path(error) / "tarn-bench-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return IoError("cannot create {}", Quote(folder));
  Status status = work(folder);
  std::filesystem::remove_all(folder, error);
  return status;
}

Status Run(const std::string& name, const Request& request) {
  const Entry& entry = Registry().at(name);
  if (!request.jsonl) {
    PrintLine(Format("\n{}: {}\n{:<32} {:<14} {:>7} {:>12}", name, entry.summary, "case", "system",
                     "threads", "per second"));
  }
  Context context = request.context;
  context.report = [&](const Measurement& measured) {
    PrintLine(request.jsonl ? AsJson(name, measured) : AsTableRow(measured));
  };
  return At(name, InFolder(request.context.directory, [&](const std::string& folder) {
              context.directory = folder;
              return entry.run(context);
            }));
}

Status Main(int count, char** arguments) {
  ARROW_ASSIGN_OR_RAISE(const Request request, Parse(count, arguments));
  if (request.help || request.names.empty()) {
    PrintUsage();
    return request.help ? Status::OK() : Invalid("name a benchmark");
  }
  for (const std::string& name : request.names) ARROW_RETURN_NOT_OK(Run(name, request));
  return Status::OK();
}

}  // namespace

Benchmark::Benchmark(const char* name, const char* summary,
                     Status (*run)(const Context&)) noexcept {
  TARN_CHECK(Registry().emplace(name, Entry{summary, run}).second);
}

Result<double> Time(const std::function<Status()>& work) {
  const auto start = std::chrono::steady_clock::now();
  ARROW_RETURN_NOT_OK(work());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Result<double> MedianTime(int repeats, const std::function<Status()>& work) {
  std::vector<double> seconds(std::max(repeats, 1));
  for (double& one : seconds) {
    ARROW_ASSIGN_OR_RAISE(one, Time(work));
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace tarn::bench

int main(int count, char** arguments) {
  const arrow::Status status = tarn::bench::Main(count, arguments);
  if (status.ok()) return 0;
  std::fprintf(stderr, "tarn-bench: %s\n", status.message().c_str());
  return 2;
}
