// What compaction and clustering choose to rewrite, and that the rows stay as they are.
#include <set>

#include "support/maintained_table.h"

namespace tarn {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// `count` rows with new ids, and values in no order.
void WriteScatteredRows(MaintainedTable& table, int part, int count) {
  const auto random = Random::Seeded(table.Expected().size());
  std::string json;
  for (int i = 0; i < count; ++i) {
    json += Format("{}[{},{},{}]", i > 0 ? "," : "", part, table.NewId(), random->Next() >> 33);
  }
  table.Write(table.RowsOf(json));
}

std::set<std::string> FileNamesOf(const MaintainedTable& table) {
  std::set<std::string> names;
  for (const DataFileInfo& file : Must(table->Files(""))) names.insert(file.name);
  return names;
}

TEST(CompactServiceTest, MergesNewRunsAndLeavesALargeOldOne) {
  MaintainedTable table;
  WriteScatteredRows(table, 0, 5000);
  Must(table->maintenance()->Compact({}));
  const std::string large = *FileNamesOf(table).begin();
  table.AddRuns(0, 3);
  EXPECT_EQ(table.Round(Service::kCompact).tasks, 0);
  table.Delete(0, 1001);
  EXPECT_EQ(table.Round(Service::kCompact).input_files, 4);
  EXPECT_EQ(table.FilesIn(0), 2);
  EXPECT_TRUE(FileNamesOf(table).contains(large));
  EXPECT_EQ(table.Scan(), table.Expected());

  EXPECT_EQ(Must(table->maintenance()->Compact({})).tasks_committed, 1);
  EXPECT_EQ(Must(table->Summarize()).stored_rows, std::ssize(table.Expected()));
  EXPECT_EQ(Must(table->maintenance()->Compact({})).tasks, 0);
}

TEST(CompactServiceTest, EachStrategySpendsABudgetInItsOwnOrder) {
  for (const auto& [strategy, first] :
       {std::pair{"sorted-runs", 1}, {"io-budget", 2}, {"newest-first", 10}}) {
    SCOPED_TRACE(strategy);
    MaintainedTable table(
        {{"tarn.compaction.strategy", strategy}, {"tarn.maintenance.budget", "1 b"}});
    table.MakeDue(2);
    for (int run = 0; run < 7; ++run) WriteScatteredRows(table, 1, 200);
    for (int run = 0; run < 6; ++run) WriteScatteredRows(table, 10, 200);
    EXPECT_EQ(table.Round(Service::kCompact).tasks_committed, 1);
    EXPECT_EQ(table.FilesIn(first), 1);
  }
}

// Merges the buckets of one partition once their newest run is a minute old.
class QuietPartitionStrategy final : public CompactionStrategy {
 public:
  explicit QuietPartitionStrategy(size_t extra_runs = 0) : extra_runs_(extra_runs) {}
  std::string name() const override { return "quiet"; }

  Decision Decide(const Candidate& candidate, int64_t now_ms) const override {
    if (candidate.partition != "part=1" || candidate.runs.size() < 2) return {};
    const int64_t due_ms = candidate.runs.front().created_ms + 60'000;
    if (now_ms < due_ms) return {.ask_again_ms = due_ms};
    return {.runs = candidate.runs.size() + extra_runs_, .reason = "it has gone quiet"};
  }

 private:
  size_t extra_runs_;
};

TEST(CompactServiceTest, TakesAStrategyOfTheUsersOwn) {
  for (const bool keyed : {true, false}) {
    MaintainedTable table({}, keyed);
    table.AddRuns(1, 2);
    table.Round(Service::kCompact);
    table.MakeDue(2);
    const MaintenanceOptions options{.strategy = std::make_shared<QuietPartitionStrategy>()};
    const ServiceReport early = table.Round(Service::kCompact, options);
    EXPECT_TRUE(early.full);
    EXPECT_EQ(early.tasks, 0);
    EXPECT_EQ(table.Round(Service::kCompact, options).partitions_examined, 0);

    table.Sleep(std::chrono::minutes(1));
    const MaintenanceOptions greedy{.strategy = std::make_shared<QuietPartitionStrategy>(1)};
    EXPECT_ERROR(table.TryRound(Service::kCompact, greedy).error, kInvalid, "chose 3 of 2 runs");
    const ServiceReport due = table.Round(Service::kCompact, options);
    EXPECT_FALSE(due.full);
    EXPECT_THAT(due.explanation, ElementsAre(HasSubstr("it has gone quiet")));
    EXPECT_EQ(table.FilesIn(1), 1);
    EXPECT_EQ(table.FilesIn(2), MaintainedTable::kTrigger);
    EXPECT_EQ(table.Scan(), table.Expected());
  }
}

TEST(CompactServiceTest, HonoursTheOptionsForFullCompaction) {
  for (const auto& [name, value] : {std::pair{"compaction.optimization-interval", "1 h"},
                                    {"compaction.total-size-threshold", "1 mb"},
                                    {"compaction.force-up-level-0", "true"},
                                    {"full-compaction.delta-commits", "2"},
                                    {"changelog-producer", "full-compaction"}}) {
    SCOPED_TRACE(name);
    MaintainedTable table(MaintainedTable::Settings{{name, value}});
    table.AddRuns(0, 2);
    table.Round(Service::kCompact);
    table.Sleep(std::chrono::hours(1));
    table.Round(Service::kCompact);
    EXPECT_EQ(table.FilesIn(0), 1);
    EXPECT_EQ(table.Round(Service::kCompact).tasks, 0);
    EXPECT_EQ(table.Scan(), table.Expected());
  }
}

TEST(CompactServiceTest, APeriodicFullCompactionTakesWhatTheLastOneMissed) {
  MaintainedTable table(MaintainedTable::Settings{{"full-compaction.delta-commits", "2"}});
  table.AddRuns(1, 2);
  table.spy().Before(Once(StorageOp::kCreate, "/manifest/", [&] { table.AddRuns(2, 2); }));
  table.Round(Service::kCompact);
  table.AddRuns(1, 1);
  table.Round(Service::kCompact);
  EXPECT_EQ(table.FilesIn(1), 2);
  EXPECT_EQ(table.FilesIn(2), 2);

  table.AddRuns(1, 1);
  table.Round(Service::kCompact);
  EXPECT_EQ(table.FilesIn(1), 1);
  EXPECT_EQ(table.FilesIn(2), 1);
  EXPECT_EQ(table.Scan(), table.Expected());
}

TEST(CompactServiceTest, MergesSmallFilesAndKeepsTheOrderOfAFixedBucket) {
  MaintainedTable table({{"bucket", "1"}, {"bucket-key", "id"}, {"target-file-size", "16 kb"}},
                        /*keyed=*/false);
  table.MakeDue(0);
  WriteScatteredRows(table, 0, 10'000);
  table.MakeDue(0);
  table.AddRuns(1, 4);
  const auto before = Lines(Must(table->Scan({.where = "part = 0"})));
  const int64_t files = table.FilesIn(0);
  const ServiceReport report = table.Round(Service::kCompact);
  EXPECT_EQ(report.tasks_committed, 2);
  EXPECT_LE(table.FilesIn(0), files - 8);
  EXPECT_EQ(table.FilesIn(1), 4);
  EXPECT_TRUE(Lines(Must(table->Scan({.where = "part = 0"}))) == before);
  EXPECT_EQ(table.Round(Service::kCompact).tasks, 0);
}

TEST(CompactServiceTest, WritersKeepTheirOwnTableInShape) {
  for (const bool keyed : {true, false}) {
    MaintainedTable table({{"write-only", "false"}}, keyed);
    for (int i = 0; i < 30; ++i) {
      table.Sleep(std::chrono::hours(1));
      table.AddRuns(i % 2, 1);
      ASSERT_LT(table.FilesIn(i % 2), MaintainedTable::kTrigger);
    }
    EXPECT_EQ(table.Latest() - table.Earliest() + 1, 10);
    EXPECT_EQ(table.Scan(), table.Expected());
    EXPECT_THAT(table.Strays(), IsEmpty());
  }
}

TEST(CompactServiceTest, AWriteDuringARewriteHolds) {
  const std::vector<MaintainedTable::Settings> kinds = {
      {},
      {{"deletion-vectors.enabled", "true"}, {"num-sorted-run.compaction-trigger", "2"}},
      {{"changelog-producer", "lookup"}},
      {{"bucket", "-1"}}};
  for (size_t kind = 0; kind < 2 * kinds.size(); ++kind) {
    SCOPED_TRACE(kind);
    const MaintainedTable::Settings& settings = kinds[kind / 2];
    MaintainedTable table(settings);
    WriteScatteredRows(table, 0, 500);
    table.MakeDue(0);
    Must(table->Alter({.set_options = {{"write-only", kind % 2 == 0 ? "true" : "false"}}}));
    bool paused = false;
    table.spy().Before(Once(StorageOp::kCreate, "/manifest/", [&] {
      paused = true;
      table.Write(0, 1);
      table.Write(0, 1001);
      table.Delete(0, 1002);
    }));
    EXPECT_OK(table->maintenance()->Compact({}));
    EXPECT_TRUE(paused);
    EXPECT_EQ(table.Scan(), table.Expected());
    EXPECT_THAT(table.Strays(), IsEmpty());
  }
}

TEST(CompactServiceTest, ARowThatAnotherCompactionHasDroppedStaysDeleted) {
  MaintainedTable table;
  WriteScatteredRows(table, 0, 500);
  Must(table->maintenance()->Compact({}));
  const std::set<std::string> oldest = FileNamesOf(table);
  table.Write(0, 1);
  bool paused = false;
  table.spy().Before(Once(StorageOp::kCreate, "/manifest/", [&] {
    paused = true;
    // The oldest file is then no longer small, so the other compaction leaves it.
    Must(table.Other()->Alter({.set_options = {{"target-file-size", "1 kb"}}}));
    table.Delete(0, 1);
    Must(table.Other()->maintenance()->Compact({}));
    EXPECT_EQ(Must(table.Other()->Files("")).size(), 1);
    EXPECT_TRUE(oldest.contains(Must(table.Other()->Files("")).at(0).name));
  }));
  EXPECT_OK(table->maintenance()->Compact({}));
  EXPECT_TRUE(paused);
  EXPECT_EQ(table.Scan(), table.Expected());
  EXPECT_THAT(table.Strays(), IsEmpty());
}

TEST(ClusterServiceTest, AWriteDuringARewriteHolds) {
  MaintainedTable table({{"clustering.columns", "value"}, {"bucket", "-1"}}, /*keyed=*/false);
  table.AddRuns(0, 3);
  table.spy().Before(Once(StorageOp::kCreate, "/manifest/", [&] { table.Write(0, 1); }));
  const ServiceReport report = table.Round(Service::kCluster, {.budget_bytes = 1});
  EXPECT_EQ(report.input_files, 3);
  EXPECT_EQ(table.FilesIn(0), 2);
  EXPECT_EQ(table.Scan(), table.Expected());
  EXPECT_EQ(table.Round(Service::kCluster).tasks_committed, 1);
}

// How many of the table's data files a filtered scan opens, in percent.
int64_t PercentScanned(MaintainedTable& table, const std::string& where) {
  table.Restart();
  EXPECT_FALSE(Lines(Must(table->Scan({.where = where}))).empty());
  std::set<std::string> opened;
  for (const StorageCall& call : table.spy().Calls()) {
    if (call.path.ends_with(".parquet")) opened.insert(call.path);
  }
  return std::ssize(opened) * 100 / table.FilesIn(0);
}

TEST(ClusterServiceTest, AFilteredScanReadsFewerFiles) {
  MaintainedTable table({{"target-file-size", "2 kb"}, {"write-buffer-size", "64 kb"}},
                        /*keyed=*/false);
  for (int commit = 0; commit < 8; ++commit) {
    std::string json;
    for (uint32_t i = commit * 2000; i < (commit + 1) * 2000U; ++i) {
      json +=
          Format("{}[0,{},{}]", json.empty() ? "" : ",", i * 7919 % 16'000, (i * 2654435761U) >> 8);
    }
    table.Write(table.RowsOf(json));
  }
  const std::string by_id = "id BETWEEN 5000 AND 5200";
  const std::string by_value = "value BETWEEN 9000000 AND 9200000";
  EXPECT_GE(PercentScanned(table, by_id), 95);
  EXPECT_GE(PercentScanned(table, by_value), 95);
  EXPECT_FALSE(table.Round(Service::kCluster).enabled);

  Must(table->Alter(
      {.set_options = {{"clustering.columns", "id,value"}, {"clustering.strategy", "order"}}}));
  table.Round(Service::kCluster);
  EXPECT_LE(PercentScanned(table, by_id), 10);
  EXPECT_GE(PercentScanned(table, by_value), 95);

  Must(table->Alter({.set_options = {{"clustering.strategy", "zorder"}}}));
  EXPECT_THAT(table.Round(Service::kCluster).reason, HasSubstr("options changed"));
  EXPECT_LE(PercentScanned(table, by_id), 45);
  EXPECT_LE(PercentScanned(table, by_value), 45);
  EXPECT_TRUE(table.Scan() == table.Expected());
}

TEST(ClusterServiceTest, RedoesOnlyWhatNewDataCallsFor) {
  MaintainedTable table({{"clustering.columns", "value"}, {"bucket", "-1"}}, /*keyed=*/false);
  WriteScatteredRows(table, 0, 5000);
  WriteScatteredRows(table, 1, 10);
  EXPECT_EQ(table.Round(Service::kCluster).tasks_committed, 2);
  const std::set<std::string> sorted = FileNamesOf(table);
  for (int i = 0; i < 12; ++i) {
    table.AddRuns(0, 1);
    const ServiceReport report = table.Round(Service::kCluster);
    ASSERT_EQ(report.partitions_examined, 1);
    ASSERT_EQ(report.tasks_committed, 1);
  }
  EXPECT_THAT(FileNamesOf(table), testing::IsSupersetOf(sorted));
  EXPECT_LE(table.FilesIn(0), 5);
  EXPECT_EQ(table.Round(Service::kCompact).tasks, 0);

  Must(table->maintenance()->Compact({}));
  std::vector<int> values;
  for (const auto& line : Lines(Must(table->Scan({.columns = {"value"}, .where = "part = 0"})))) {
    values.push_back(std::stoi(line));
  }
  EXPECT_TRUE(std::ranges::is_sorted(values));
  EXPECT_EQ(table.Scan(), table.Expected());
}

TEST(MaintenanceStepsTest, OtherProcessesExecuteAndCommitAPlan) {
  for (const Service service : {Service::kCompact, Service::kCluster}) {
    const bool keyed = service == Service::kCompact;
    MaintainedTable table({}, keyed);
    if (!keyed) Must(table->Alter({.set_options = {{"clustering.columns", "id,value"}}}));
    table.MakeDue(0, 3);
    const auto maintenance = table->maintenance();
    const MaintenancePlan plan = Must(maintenance->Plan(service, {}));
    const PendingPlan pending = Must(table.Other()->maintenance()->PendingPlans()).at(0);
    EXPECT_EQ(pending.id, plan.id);
    EXPECT_EQ(pending.service, service);
    EXPECT_EQ(pending.tasks, 3);
    EXPECT_EQ(pending.files, 15);
    EXPECT_THAT(Must(maintenance->Plan(service, {})).tasks, IsEmpty());

    const int64_t before = table.Latest();
    const std::vector<std::string> results = table.Execute(plan);
    EXPECT_EQ(table.Latest(), before);
    EXPECT_ERROR(maintenance->Execute(results[0]), kInvalid, "task");
    EXPECT_ERROR(maintenance->Execute(plan.tasks[0].substr(0, 100)), kInvalid, "task");
    EXPECT_ERROR(maintenance->Commit(plan.id, plan.tasks), kInvalid, "result");
    EXPECT_ERROR(maintenance->Commit("abc", results), kInvalid, plan.id);
    EXPECT_ERROR(maintenance->Cancel("../services/compact"), kInvalid, "not the id of a plan");

    EXPECT_EQ(Must(maintenance->Commit(plan.id, std::span(results).first(2))).tasks_committed, 2);
    EXPECT_EQ(table.Latest(), before + 1);
    EXPECT_THAT(Must(maintenance->PendingPlans()), IsEmpty());
    const ServiceReport again = Must(maintenance->Commit(plan.id, results));
    EXPECT_EQ(again.tasks_conflicted, 2);
    EXPECT_EQ(again.tasks_committed, 1);
    EXPECT_EQ(table.Scan(), table.Expected());
    EXPECT_THAT(table.Strays(), IsEmpty());
  }
}

TEST(MaintenanceStepsTest, AResultGivenTwiceCountsOnce) {
  for (const bool keyed : {true, false}) {
    MaintainedTable table({}, keyed);
    table.MakeDue(0);
    MaintenancePlan plan = Must(table->maintenance()->Plan(Service::kCompact, {}));
    plan.tasks.push_back(plan.tasks[0]);  // As a scheduler that retries may have it.
    const ServiceReport report = Must(table->maintenance()->Commit(plan.id, table.Execute(plan)));
    EXPECT_EQ(report.tasks_committed, 1);
    EXPECT_EQ(report.tasks_conflicted, 1);
    EXPECT_EQ(table.Scan(), table.Expected());
  }
}

TEST(MaintenanceStepsTest, AResultWhoseFilesWereCleanedAwayIsLeftOut) {
  MaintainedTable table({{"tarn.maintenance.lease", "3 d"}, {"tarn.orphans.grace", "1 d"}});
  table.MakeDue(0);
  const MaintenancePlan plan = Must(table->maintenance()->Plan(Service::kCompact, {}));
  const std::vector<std::string> results = table.Execute(plan);
  table.Sleep(std::chrono::days(2));
  EXPECT_EQ(table.Round(Service::kClean, {.full = true}).orphans_deleted, 0);
  table.Sleep(std::chrono::days(2));
  EXPECT_EQ(table.Round(Service::kClean, {.full = true}).orphans_deleted, 1);
  EXPECT_EQ(Must(table->maintenance()->Commit(plan.id, results)).tasks_conflicted, 1);
  EXPECT_EQ(table.Scan(), table.Expected());
}

TEST(MaintenanceStepsTest, ADryRunExplainsAndWritesNothing) {
  MaintainedTable table({{"snapshot.num-retained.min", "1"}, {"consumer.expiration-time", "1 h"}});
  table.MakeDue(7);
  table.Put("part=7/bucket-0/data-lost.parquet", "x");
  table.Put("consumer/consumer-idle", R"({"nextSnapshot":1})");
  table.Sleep(std::chrono::days(2));
  const auto before = table.memory().Files();
  const auto reports = Must(table->maintenance()->Run({.full = true, .dry_run = true}));
  EXPECT_THAT(reports.at(0).explanation,
              ElementsAre(HasSubstr("part=7/bucket-0: merge 5 of 5 sorted runs")));
  EXPECT_THAT(reports.at(3).explanation,
              ElementsAre(HasSubstr("idle consumer"), "expire snapshots 1 to 4",
                          HasSubstr("data-lost.parquet")));
  EXPECT_TRUE(table.memory().Files() == before);
}

TEST(MaintenanceStepsTest, OptionsThatCannotBeHonouredAreRefused) {
  const MaintainedTable keyed;
  const MaintainedTable append({}, /*keyed=*/false);
  const auto set = [](const MaintainedTable& table, MaintainedTable::Settings options) {
    return table->Alter({.set_options = std::move(options)});
  };
  EXPECT_ERROR(set(keyed, {{"clustering.columns", "value"}}), kInvalid, "append tables");
  EXPECT_ERROR(set(append, {{"clustering.columns", "valeu"}}), kInvalid, "valeu");
  EXPECT_ERROR(set(append, {{"full-compaction.delta-commits", "2"}}), kInvalid, "with a key");
  EXPECT_ERROR(set(keyed, {{"partition.timestamp-pattern", "$day"}}), kInvalid, "part");
  EXPECT_ERROR(set(keyed, {{"partition.timestamp-formatter", "yy-MMM"}}), kUnsupported, "yy-MMM");
  EXPECT_ERROR(set(keyed, {{"snapshot.num-retained.min", "3"}, {"snapshot.num-retained.max", "2"}}),
               kInvalid, "at least");
  EXPECT_ERROR(keyed->maintenance()->Run({.budget_bytes = -1}), kInvalid, "budget");
}

}  // namespace
}  // namespace tarn
