// What the benchmarks share. Each is a file NAME_bench.cc that defines a `Benchmark` object.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "util/status.h"

namespace tarn::bench {

struct Measurement {
  std::string name;    ///< Printed as `case`.
  std::string system;  ///< "tarn", "rocksdb", ...
  int threads = 1;
  double per_second = 0;
  std::map<std::string, double> extra;  ///< Further figures, with the unit in the name.
};

struct Context {
  std::optional<int64_t> rows;  ///< `--rows`; each benchmark has its own default.
  std::string only;             ///< `--case`: run the cases whose names contain this.
  /// `--data`: a folder in which large inputs are kept between runs; else a temporary one.
  std::string directory;
  std::function<void(const Measurement&)> report;

  bool Wants(const std::string& name) const { return name.find(only) != std::string::npos; }
};

/// Registers itself under `name` as the program starts. A wrong answer is an error.
struct Benchmark {
  Benchmark(const char* name, const char* summary, Status (*run)(const Context&)) noexcept;
};

/// The seconds that one call takes.
Result<double> Time(const std::function<Status()>& work);

/// The median seconds of `repeats` calls.
Result<double> MedianTime(int repeats, const std::function<Status()>& work);

}  // namespace tarn::bench
