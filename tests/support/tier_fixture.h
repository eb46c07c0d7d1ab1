// A small table with a cold tier, for the tests of offload, drop and check.
#pragma once

#include <arrow/type.h>

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "support/memory_storage.h"
#include "support/testing.h"
#include "tarn/maintenance.h"
#include "tarn/table.h"

namespace tarn {

// Rows are (k, v), with k the key unless the table is an append table.
class TierTest : public testing::Test {
 protected:
  using Settings = std::map<std::string, std::string>;
  using Paths = std::set<std::string>;

  static constexpr const char* kTable = "/lake/t";
  static constexpr const char* kCold = "s3://cold/tier";

  TierTest() { Use(MemoryStorage::Make(clock_)); }

  // As a new process would, on this storage.
  void Use(std::shared_ptr<MemoryStorage> memory) {
    memory_ = std::move(memory);
    spy_ = SpyStorage::Make(memory_);
    runtime_ = {.storage = spy_,
                .clock = clock_,
                .random = Random::Seeded(++seed_),
                .executor = Executor::Inline(),
                .cache_directory = cache_.path(),
                .io_executor = Executor::Inline()};
  }

  static SchemaPtr Schema() {
    return arrow::schema({arrow::field("k", arrow::int64()), arrow::field("v", arrow::utf8())});
  }

  // Unless `settings` say otherwise: two buckets, and all upkeep left to the test.
  std::shared_ptr<Table> Create(Settings settings = {}, const std::string& path = kTable,
                                std::vector<std::string> key = {"k"}) const {
    settings.insert({{"bucket", key.empty() ? "-1" : "2"},
                     {"write-only", "true"},
                     {"snapshot.num-retained.min", "1"},
                     {"tarn.offload.path", kCold},
                     {"tarn.offload.after", "0s"}});
    std::erase_if(settings, [](const auto& setting) { return setting.second.empty(); });
    return Must(Table::Create(
        path, {.schema = Schema(), .key = std::move(key), .options = settings}, runtime_));
  }

  std::shared_ptr<Table> Open(const std::string& path = kTable) const {
    return Must(Table::Open(path, runtime_));
  }

  static BatchPtr Rows(int64_t begin, int64_t end, std::string_view value) {
    std::string json;
    for (int64_t k = begin; k < end; ++k)
      json += Format(R"({}[{}, "{}"])", k > begin ? "," : "", k, value);
    return BatchOf(Schema(), '[' + json + ']');
  }

  static std::vector<std::string> Scan(const Table& table, const std::string& at = "") {
    std::vector<std::string> lines = Lines(Must(table.Scan({.at = at})));
    std::ranges::sort(lines);
    return lines;
  }

  static Result<ServiceReport> Serve(Table& table, Service service, bool full = false) {
    ARROW_ASSIGN_OR_RAISE(auto reports,
                          table.maintenance()->Run({.only = {service}, .full = full}));
    ARROW_RETURN_NOT_OK(reports.at(0).error);
    return reports.at(0);
  }

  static void Maintain(Table& table, bool full = false) {
    for (const ServiceReport& report : Must(table.maintenance()->Run({.full = full}))) {
      Must(report.error);
    }
  }

  // Until only the latest snapshot and its files are left.
  void MaintainLongAfter(Table& table) const {
    for (int round = 0; round < 2; ++round) {
      clock_->Sleep(std::chrono::days(2));
      Maintain(table, /*full=*/true);
    }
  }

  static Paths Live(const Table& table, bool cold) {
    Paths paths;
    for (const DataFileInfo& file : Must(table.Files(""))) {
      if (file.cold == cold) paths.insert(file.path);
    }
    return paths;
  }

  Paths Stored(std::string_view part) const {
    Paths paths;
    for (const auto& [path, bytes] : memory_->Files()) {
      if (path.find(part) != std::string::npos) paths.insert(path);
    }
    return paths;
  }

  static std::vector<std::string> Damage(const Table& table) {
    std::vector<std::string> lines;
    for (const auto& [path, problem] : Must(table.Check()).damage)
      lines.push_back(path + ": " + problem);
    return lines;
  }

  // NOLINTBEGIN(*-non-private-member-variables-in-classes)
  const std::shared_ptr<FakeClock> clock_ = std::make_shared<FakeClock>();
  const TempDir cache_;
  uint64_t seed_ = 0;
  std::shared_ptr<MemoryStorage> memory_;
  std::shared_ptr<SpyStorage> spy_;
  Runtime runtime_;
  // NOLINTEND(*-non-private-member-variables-in-classes)
};

}  // namespace tarn
