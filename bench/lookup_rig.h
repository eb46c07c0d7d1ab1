// Tarn's tables, and the timing loops, that the parts of the lookup benchmark share.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "harness.h"
#include "lookup_workload.h"
#include "tarn/lookup.h"
#include "tarn/table.h"

namespace tarn::bench {

using Questions = std::vector<Question>;
using Stopwatch = std::chrono::steady_clock;

// How Tarn's table is laid out. The peers always have one sorted run.
struct LookupTable {
  const char* name;
  Shape shape = Shape::kBase;
  int runs = 1;     // Each over the whole range of keys, with its share of the rows.
  int buckets = 1;  // Negative for that many dynamic ones.
};

inline constexpr LookupTable kCompacted{"base"};

double SecondsFrom(Stopwatch::time_point start);
double Percentile(std::vector<double>& values, double share);

/// Fails on a wrong answer. With `whole`, every byte is compared.
Status AskOne(const Answerer& answer, const Question& question, BatchPtr whole = nullptr);

/// The median of five spells, after some batches that are compared in full.
Result<double> KeysPerSecond(const Answerer& answer, const Questions& questions, Shape shape,
                             int threads);

Contender ContenderOf(const std::shared_ptr<Lookup>& lookup);

/// With every lookup file built.
Result<std::shared_ptr<Lookup>> WarmLookup(const Table& table, LookupOptions options = {});

class LookupRig {
 protected:
  explicit LookupRig(const Context& context)
      : context_(context),
        rows_(context.rows.value_or(5'000'000)),
        folder_(Format("{}/lookup-{}", context.directory, rows_)),
        runtime_{.cache_directory = folder_ + "/cache"} {}

  bool Wants(const std::string& name) const { return context_.Wants(name + '$'); }

  /// With an empty cache.
  Result<std::shared_ptr<Table>> Open(const LookupTable& layout,
                                      std::shared_ptr<Executor> executor = nullptr) const;

  const Context& context_;
  const int64_t rows_;
  const std::string folder_;
  const Runtime runtime_;

 private:
  Status Fill(const LookupTable& layout, const std::string& path) const;
};

/// The cases in which the table is larger than the cache, or the cache than the memory.
Status RunPastTheCache(const Context& context);

/// The cases with prefixes of keys, and with many partitions.
Status RunOtherKeys(const Context& context);

}  // namespace tarn::bench
