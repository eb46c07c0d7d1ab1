// The planner looks only at what changed, and misses no partition. Every round here runs on a
// newly opened table, as after a restart.
#include <random>
#include <thread>

#include "format/manifest.h"
#include "format/stats.h"
#include "services/services.h"
#include "support/maintained_table.h"
#include "table/write/commit.h"

namespace tarn {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr int kPlannedPartitions = 12;

// Gives each partition one run, and the planner a position.
void StartPlanning(MaintainedTable& table, int partitions = kPlannedPartitions) {
  table.Write(0, 0, partitions);
  const ServiceReport first = table.Round(Service::kCompact);
  EXPECT_TRUE(first.full);
  EXPECT_THAT(first.reason, HasSubstr("no record"));
  EXPECT_EQ(first.partitions_examined, partitions);
}

// An incremental round plans so many partitions, and leaves nothing for a full scan to find.
void ExpectCatchesUp(const MaintainedTable& table, int64_t planned) {
  const ServiceReport report = table.Round(Service::kCompact);
  EXPECT_FALSE(report.full) << report.reason;
  EXPECT_EQ(report.partitions_planned, planned);
  EXPECT_EQ(report.tasks_committed, planned);
  EXPECT_EQ(table.OwedTasks(), 0);
  EXPECT_EQ(table.Scan(), table.Expected());
}

void DeletePlannerFiles(const MaintainedTable& table, std::string_view part) {
  for (const std::string& path : table.Stored(part)) Must(table.memory().Delete(path));
}

// As another engine does: one manifest in no order, and no index.
void MergeManifestsUnsorted(const MaintainedTable& table) {
  const TableView view = Must(CurrentView(table.Store()));
  ManifestStore& store = view.store->manifests();
  const SnapshotPtr latest = Must(view.store->history().Latest());
  std::vector<ManifestEntry> entries;
  Must(store.VisitLiveFiles(*latest, nullptr, [&](const std::vector<ManifestEntry>& some) {
    entries.insert(entries.end(), some.begin(), some.end());
    return Status::OK();
  }));
  std::ranges::shuffle(entries, std::mt19937(latest->id));
  const std::string bytes = Must(EncodeManifest(entries));
  const std::string name = Format("manifest-{}-0", view.runtime().random->Next());
  table.Put("manifest/" + name, bytes);

  const std::vector<ColumnStats> stats = {{int64_t{0}, int64_t{INT32_MAX}, 0}};
  CommitRequest request{.kind = CommitKind::kCompact};
  request.merged_manifests = {
      {.name = name,
       .size = std::ssize(bytes),
       .added_files = std::ssize(entries),
       .partition_stats = EncodeStats(view.layout->TypesOf(view.layout->partition_key), stats)}};
  for (const ManifestMeta& old : Must(store.ManifestsOf(*latest))) {
    request.replaced_manifests.push_back(old.name);
  }
  Must(Commit(view, {}, request));
}

// As another engine may: a new snapshot with an old one's files, and an empty delta.
void RestoreAsOverwrite(const MaintainedTable& table, int64_t id) {
  const auto store = table.Store();
  Snapshot snapshot = *Must(store->history().Get(id));
  std::vector<std::string> created;
  snapshot.base =
      Must(store->manifests().WriteList(Must(store->manifests().ManifestsOf(snapshot)), created));
  snapshot.delta = Must(store->manifests().WriteList({}, created));
  snapshot.id = table.Latest() + 1;
  snapshot.kind = CommitKind::kOverwrite;
  snapshot.delta_records = 0;
  ASSERT_TRUE(Must(store->history().Publish(snapshot)));
}

TEST(PlannerTest, PlansLaterWhatIsWrittenUnderAPendingPlan) {
  MaintainedTable table;
  StartPlanning(table);
  table.MakeDue(3);
  const MaintenancePlan plan = Must(table->maintenance()->Plan(Service::kCompact, {}));
  table.MakeDue(3);
  for (int round = 0; round < 2; ++round) {  // The second sees no new snapshot.
    const ServiceReport held = table.Round(Service::kCompact);
    EXPECT_EQ(held.tasks, 0);
    EXPECT_EQ(held.partitions_deferred, 1);
  }
  table.Restart();
  EXPECT_EQ(Must(table->maintenance()->Commit(plan.id, table.Execute(plan))).tasks_committed, 1);
  EXPECT_EQ(table.FilesIn(3), 1 + MaintainedTable::kTrigger);
  ExpectCatchesUp(table, 1);
}

TEST(PlannerTest, TakesOverAPlanWhoseLeaseEnds) {
  MaintainedTable table;
  StartPlanning(table);
  table.MakeDue(3);
  const MaintenancePlan plan = Must(table->maintenance()->Plan(Service::kCompact, {}));
  const std::vector<std::string> late = table.Execute(plan);
  EXPECT_EQ(table.Round(Service::kCompact).tasks, 0);
  table.Sleep(std::chrono::minutes(10));
  ExpectCatchesUp(table, 1);
  EXPECT_THAT(table.Stored("tarn/plans"), IsEmpty());
  EXPECT_EQ(Must(table->maintenance()->Commit(plan.id, late)).tasks_conflicted, 1);
  EXPECT_EQ(table.Scan(), table.Expected());
}

// The commits run inside the round's own storage calls, so a wait would be a deadlock.
TEST(PlannerTest, MissesNoCommitMadeAtAnyPointOfARound) {
  MaintainedTable table;
  StartPlanning(table, 3);
  table.AddRuns(1, MaintainedTable::kTrigger - 2);
  const auto slow = Must(table->NewWriter({}));
  const BatchPtr rows = table.NewRows(1, 1);
  Must(slow->Write(rows, {}));
  const std::vector<std::string> prepared = {Must(slow->Prepare())};
  table.Expect(rows);
  table.Round(Service::kCompact);
  table.MakeDue(2);

  const auto start = table.memory().Clone();
  for (int64_t nth = 1;; ++nth) {
    SCOPED_TRACE(nth);
    table.Restore(*start, table.NowMs());
    table.spy().Reset();
    bool committed = false;
    table.spy().Before([&](const StorageCall& call) {
      if (call.number != nth) return Status::OK();
      committed = true;
      return table.Other()->CommitPrepared(prepared).status();
    });
    const ServiceReport first = table.Round(Service::kCompact);
    if (!committed) break;
    const ServiceReport second = table.Round(Service::kCompact);
    ASSERT_FALSE(first.full || second.full);
    ASSERT_EQ(first.tasks_committed + second.tasks_committed, 2);
    ASSERT_EQ(table.OwedTasks(), 0);
    ASSERT_EQ(table.Scan(), table.Expected());
  }
}

TEST(PlannerTest, ScansOnceWithTheReasonWhenItsPositionIsLost) {
  using Loss = std::function<void(MaintainedTable&)>;
  const std::vector<std::pair<const char*, Loss>> losses = {
      {"expired before the planner read it",
       [](MaintainedTable& table) {
         table.AddRuns(4, 2);
         table.ExpireBelow(table.Latest());
       }},
      {"rolled back",
       [](MaintainedTable& table) {
         table.Round(Service::kCompact);
         table.RollBackTo(table.Latest() - 1);
       }},
      {"rolled back",
       [](MaintainedTable& table) {
         table.Round(Service::kCompact);
         table.RollBackTo(table.Latest() - 1);
         table.AddRuns(4, 2);  // The position's id is in use again.
       }},
      {"without listing them",
       [](MaintainedTable& table) {
         table.Round(Service::kCompact);
         RestoreAsOverwrite(table, table.Latest() - 1);
       }},
      {"no record", [](MaintainedTable& table) { DeletePlannerFiles(table, "/tarn/"); }},
      {"unreadable", [](MaintainedTable& table) { table.Put("tarn/services/compact", "junk"); }},
      {"unreadable", [](MaintainedTable& table) { table.Put("tarn/services/compact", ""); }},
      {"options changed", [](MaintainedTable& table) {
         Must(table->Alter({.set_options = {{"num-sorted-run.compaction-trigger", "4"}}}));
       }}};
  for (const auto& [reason, lose] : losses) {
    SCOPED_TRACE(reason);
    MaintainedTable table;
    StartPlanning(table);
    table.MakeDue(3);
    lose(table);
    const ServiceReport report = table.Round(Service::kCompact);
    EXPECT_TRUE(report.full);
    EXPECT_THAT(report.reason, HasSubstr(reason));
    EXPECT_EQ(report.partitions_examined, kPlannedPartitions);
    EXPECT_EQ(table.FilesIn(3), 1);
    table.MakeDue(5);
    ExpectCatchesUp(table, 1);
  }
}

TEST(PlannerTest, StaysIncrementalAcrossItsOwnExpiry) {
  MaintainedTable table({{"snapshot.num-retained.min", "1"}, {"snapshot.num-retained.max", "1"}});
  StartPlanning(table);
  table.MakeDue(3);
  table.AddRuns(4, 2);
  table.Round(Service::kClean);
  EXPECT_EQ(table.Earliest(), table.Latest());
  ExpectCatchesUp(table, 1);
}

TEST(PlannerTest, CarriesOverWhatABudgetCuts) {
  MaintainedTable table;
  StartPlanning(table);
  table.MakeDue(0, 4);
  for (int64_t left = 3; left >= 2; --left) {
    const ServiceReport report = table.Round(Service::kCompact, {.budget_bytes = 1});
    EXPECT_EQ(report.tasks_committed, 1);
    EXPECT_EQ(report.partitions_deferred, left);
    EXPECT_EQ(table.OwedTasks(), left);
  }
  ExpectCatchesUp(table, 2);
}

TEST(PlannerTest, CarriesOverMoreLeftoversThanItsRecordHolds) {
  constexpr int kMany = 300;
  for (const bool lose_them : {false, true}) {
    MaintainedTable table({{"num-sorted-run.compaction-trigger", "2"}, {"write-only", "true"}});
    StartPlanning(table, kMany);
    table.AddRuns(0, 1, kMany);
    table.Round(Service::kCompact, {.budget_bytes = 1});
    ASSERT_EQ(table.Stored("services/compact-").size(), 1);
    if (lose_them) DeletePlannerFiles(table, "services/compact-");
    const ServiceReport report = table.Round(Service::kCompact, {.budget_bytes = 1});
    EXPECT_EQ(report.full, lose_them) << report.reason;
    EXPECT_EQ(report.partitions_deferred, kMany - 2);
    EXPECT_EQ(table.Stored("services/compact-").size(), 1);
  }
}

TEST(PlannerTest, CarriesOverATaskThatFails) {
  MaintainedTable table;
  StartPlanning(table);
  table.MakeDue(1, 3);
  table.spy().Before(Failing(StorageOp::kCreate, "part=2/"));
  const ServiceReport report = table.TryRound(Service::kCompact);
  EXPECT_ERROR(report.error, kIo, "part=2/bucket-0");
  EXPECT_EQ(report.tasks_failed, 1);
  EXPECT_EQ(report.tasks_committed, 2);
  table.Restart();
  ExpectCatchesUp(table, 1);
}

TEST(PlannerTest, CarriesOverTheWorkOfARoundThatDies) {
  MaintainedTable table;
  StartPlanning(table);
  table.MakeDue(1, 3);
  table.spy().Before(
      Once(StorageOp::kCreate, "part=2/", [&] { table.spy().FailCall(1, Fault::kLasting); }));
  EXPECT_ERROR(table.TryRound(Service::kCompact).error, kIo, "");
  table.Restart();
  EXPECT_EQ(Must(table->maintenance()->PendingPlans()).size(), 1);
  table.Sleep(std::chrono::minutes(10));
  ExpectCatchesUp(table, 3);
}

TEST(PlannerTest, CommitsWhatIsFinishedWhenItIsStopped) {
  MaintainedTable table;
  StartPlanning(table);
  table.MakeDue(1, 3);
  std::stop_source stop;
  table.spy().Before(Once(StorageOp::kCreate, "part=", [&] { stop.request_stop(); }));
  int64_t committed = 0;
  EXPECT_OK(
      table->maintenance()->Watch({.stop = stop.get_token()}, std::chrono::hours(1),
                                  [&](auto round) { committed += round[0].tasks_committed; }));
  EXPECT_EQ(committed, 1);
  ExpectCatchesUp(table, 2);
}

TEST(PlannerTest, FollowsAnotherEnginesCommits) {
  MaintainedTable table;
  StartPlanning(table);
  table.MakeDue(3);
  MergeManifestsUnsorted(table);
  table.MakeDue(5);
  table.Put("snapshot/LATEST", "2");
  ExpectCatchesUp(table, 2);
}

TEST(PlannerTest, TwoMaintainersCommitEachTaskOnce) {
  for (const bool sees_claim : {true, false}) {
    MaintainedTable table;
    StartPlanning(table);
    table.MakeDue(1, 2);
    ServiceReport second;
    table.spy().Before(Once(StorageOp::kCreate, "part=", [&] {
      table.MakeDue(7);
      if (!sees_claim) DeletePlannerFiles(table, "tarn/plans");
      second = Must(table.Other()->maintenance()->Run({.only = {Service::kCompact}})).at(0);
    }));
    const ServiceReport first = table.Round(Service::kCompact);
    EXPECT_EQ(second.tasks_committed, sees_claim ? 1 : 3);
    EXPECT_EQ(first.tasks_committed, sees_claim ? 2 : 0);
    EXPECT_EQ(first.tasks_conflicted, sees_claim ? 0 : 2);
    ExpectCatchesUp(table, 0);
    EXPECT_THAT(table.Strays(), IsEmpty());
  }
}

TEST(PlannerConcurrencyTest, MaintainersRunBesideWriters) {
  MaintainedTable table({{"snapshot.num-retained.min", "3"}, {"snapshot.num-retained.max", "3"}});
  Runtime runtime = table.RuntimeOn(table.SharedMemory());
  runtime.executor = Executor::Pool(2);
  {
    const auto maintain = [&](const std::stop_token& stop) {
      const auto maintenance = Must(Table::Open(MaintainedTable::kRoot, runtime))->maintenance();
      EXPECT_OK(maintenance->Watch({.stop = stop}, std::chrono::milliseconds(1), [](auto round) {
        for (const ServiceReport& report : round) EXPECT_OK(report.error);
      }));
    };
    const std::jthread one(maintain);
    const std::jthread two(maintain);
    for (int i = 0; i < 80; ++i) table.Write(i % 3, i % 7, 3);
  }
  table.Round(Service::kCompact);
  EXPECT_EQ(table.OwedTasks(), 0);
  EXPECT_EQ(table.Scan(), table.Expected());
  table.Sleep(std::chrono::days(2));
  table.Round(Service::kClean, {.full = true});
  EXPECT_THAT(table.Strays(), IsEmpty());
}

// All that can happen to a planner, in an order that the seed decides.
class PlannerHistory {
 public:
  explicit PlannerHistory(uint64_t seed)
      : random_(Random::Seeded(seed)),
        service_(seed % 3 == 2 ? Service::kCluster : Service::kCompact),
        table_(SettingsFor(seed % 3), /*keyed=*/seed % 3 == 0) {
    table_.Write(0, 0, kPartitions);
    table_.Round(service_);
  }

  void Step() {
    const int choice = Below(20);
    if (choice < 7) return table_.AddRuns(Below(kPartitions), 1 + Below(2), 1 + Below(2));
    if (choice < 9) return StepSlowWriter();
    if (choice < 12) return StepPlan();
    if (choice < 17) return RunTroubledRound();
    if (choice < 18) return table_.Sleep(std::chrono::minutes(1 + Below(20)));
    if (choice < 19) return Must(table_.Round(Service::kClean).error);
    ActAsAnotherEngine();
  }

  // An incremental plan finds all that a full scan does, and falls back on one only with cause.
  void Check() {
    const auto maintenance = table_.Other()->maintenance();
    const auto seen = Must(maintenance->Plan(service_, {.dry_run = true})).report;
    const auto all = Must(maintenance->Plan(service_, {.full = true, .dry_run = true})).report;
    ASSERT_TRUE(may_scan_ || !seen.full) << seen.reason;
    may_scan_ = seen.full;
    ASSERT_EQ(seen.explanation, all.explanation) << seen.reason;
  }

  void Finish() {
    table_.Sleep(std::chrono::minutes(10));
    table_.Round(service_);
    EXPECT_FALSE(table_.Round(service_).full);
    EXPECT_EQ(table_.OwedTasks(service_), 0);
    EXPECT_EQ(table_.Scan(), table_.Expected());
    table_.Sleep(std::chrono::days(2));
    table_.Round(Service::kClean, {.full = true});
    EXPECT_THAT(table_.Strays(), IsEmpty());
  }

 private:
  static constexpr int kPartitions = 6;

  static MaintainedTable::Settings SettingsFor(uint64_t kind) {
    MaintainedTable::Settings settings = {{"snapshot.num-retained.min", "2"},
                                          {"snapshot.num-retained.max", "3"},
                                          {"num-sorted-run.compaction-trigger", "3"},
                                          {"compaction.optimization-interval", "15 min"},
                                          {"compaction.min.file-num", "3"}};
    if (kind == 2) settings["clustering.columns"] = "value";
    return settings;
  }

  int Below(int64_t limit) { return static_cast<int>(random_->Next() % limit); }

  void StepSlowWriter() {
    if (!slow_rows_) {
      slow_rows_ = table_.NewRows(Below(kPartitions), table_.NewId());
      const auto writer = Must(table_.Other()->NewWriter({}));
      Must(writer->Write(slow_rows_, {}));
      prepared_ = Must(writer->Prepare());
      return;
    }
    Must(table_.Other()->CommitPrepared({&prepared_, 1}));
    table_.Expect(std::exchange(slow_rows_, nullptr));
  }

  void StepPlan() {
    const auto maintenance = table_.Other()->maintenance();
    if (plan_id_.empty()) {
      MaintenancePlan plan = Must(maintenance->Plan(service_, {}));
      plan.tasks.resize(Below(std::ssize(plan.tasks) + 1));  // The others' machines die.
      results_ = table_.Execute(plan);
      plan_id_ = plan.id;
    } else if (const std::string id = std::exchange(plan_id_, ""); Below(4) > 0) {
      Must(maintenance->Commit(id, results_));
    }
  }

  void RunTroubledRound() {
    MaintenanceOptions options{.only = {service_}};
    if (Below(2) == 0) options.budget_bytes = Below(8000);
    table_.Restart();
    const int64_t nth = table_.spy().Counts().calls + 1 + Below(80);
    const int trouble = Below(4);
    if (trouble == 0) table_.spy().FailCall(1 + Below(80), static_cast<Fault>(Below(4)));
    table_.spy().Before([&](const StorageCall& call) {
      if (call.number != nth) return Status::OK();
      if (trouble == 1) table_.MakeDue(Below(kPartitions));
      if (trouble == 2) {
        for (const auto& report : Must(table_.Other()->maintenance()->Run({}))) Must(report.error);
        may_scan_ = true;  // An older position may replace one that expiry has moved.
      }
      return Status::OK();
    });
    const auto reports = table_->maintenance()->Run(options);
    if (!table_.spy().fault_fired()) Must(Must(reports).at(0).error);
    table_.Restart();
  }

  void ActAsAnotherEngine() {
    const int64_t some = table_.Earliest() + Below(table_.Latest() - table_.Earliest() + 1);
    const int choice = Below(4);
    if (choice == 0) return MergeManifestsUnsorted(table_);
    may_scan_ = true;
    if (choice == 1) table_.ExpireBelow(some);
    if (choice == 2) table_.RollBackTo(some);
    if (choice == 3) DeletePlannerFiles(table_, "/tarn/");
  }

  const std::shared_ptr<Random> random_;
  const Service service_;
  MaintainedTable table_;
  bool may_scan_ = false;
  BatchPtr slow_rows_;
  std::string prepared_;
  std::string plan_id_;
  std::vector<std::string> results_;
};

TEST(PlannerTest, IncrementalRoundsLeaveNothingThatAFullScanFinds) {
  for (uint64_t seed = 0; seed < 24 && !HasFailure(); ++seed) {
    PlannerHistory history(seed + (24 * GTEST_FLAG_GET(random_seed)));
    for (int step = 0; step < 60 && !HasFailure(); ++step) {
      SCOPED_TRACE(Format("seed {}, step {}", seed, step));
      history.Step();
      history.Check();
    }
    SCOPED_TRACE(seed);
    history.Finish();
  }
}

TEST(PlannerTest, RoundsWithNothingToDoRecordTheirProgress) {
  MaintainedTable table({{"clustering.columns", "value"},
                         {"partition.expiration-time", "30 d"},
                         {"partition.expiration-strategy", "update-time"}},
                        /*keyed=*/false);
  table.Write(0, 0, 600);
  Must(table->maintenance()->Run({}));
  Must(table->Alter({.reset_options = {"clustering.columns"}}));
  std::vector<int64_t> calls;
  for (int round = 0; round < 32; ++round) {
    table.Write(1000 + round, 0);
    table.Restart();
    for (const Service service : {Service::kCompact, Service::kClean}) {
      const ServiceReport report = table.Round(service);
      ASSERT_FALSE(report.full) << report.reason;
      ASSERT_EQ(report.tasks, 0);
      if (round > 0) ASSERT_EQ(report.partitions_examined, 1);
    }
    calls.push_back(table.spy().Counts().calls);
  }
  EXPECT_LE(std::ranges::max(std::span(calls).last(16)),
            std::ranges::max(std::span(calls).subspan(1, 15)));

  table.Restart();
  const auto before = table.memory().Files();
  for (const auto& report : Must(table->maintenance()->Run({}))) {
    EXPECT_EQ(report.partitions_examined, 0);
  }
  EXPECT_EQ(table.spy().Counts().bytes_written, 0);
  EXPECT_EQ(table.spy().Counts("bucket-").calls, 0);
  EXPECT_TRUE(table.memory().Files() == before);
}

// What planning reads after the same five partitions have changed.
ManifestReads ReadsOfPlanning(MaintainedTable& table) {
  table.Round(Service::kCompact);
  for (int run = 1; run < MaintainedTable::kTrigger; ++run) {
    table.Write(table.RowsOf(
        Format("[3,{0},0],[130,{0},0],[256,{0},0],[399,{0},0],[511,{0},0]", table.NewId())));
  }
  const auto store = table.Store();
  const MaintenancePlan plan = Must(MaintenanceOf(store)->Plan(Service::kCompact, {}));
  EXPECT_EQ(plan.report.partitions_examined, 5);
  EXPECT_EQ(plan.tasks.size(), 5);
  Must(table->maintenance()->Cancel(plan.id));
  return store->manifests().reads();
}

TEST(PlannerTest, ReadsWhatChangedHoweverLargeTheTable) {
  for (const int partitions : {600, 4000}) {
    SCOPED_TRACE(partitions);
    MaintainedTable table;
    table.Write(0, 0, partitions);
    const ManifestReads imported = ReadsOfPlanning(table);
    EXPECT_EQ(imported.manifests, 4);  // The four commits', and an entry for each file.
    EXPECT_EQ(imported.entries, 25);

    for (int i = 0; i < 50; ++i) table.AddRuns(1 + (i * 10), 1);
    const ManifestReads scattered = ReadsOfPlanning(table);
    EXPECT_LE(scattered.manifests, 20);
    EXPECT_LE(scattered.entries, 150);  // At most what was committed since the import.

    table.Round(Service::kCompact);
    MergeManifestsUnsorted(table);
    const ManifestReads unsorted = ReadsOfPlanning(table);
    EXPECT_EQ(unsorted.manifests, 4);
    EXPECT_EQ(unsorted.entries, 25);

    Must(table->Alter({.set_options = {{"write-only", "false"}}}));
    table.Restart();
    Must(table->Upsert(table.NewRows(77, 1)));
    EXPECT_LT(table.spy().Counts("manifest").bytes_read, 48 << 10);
  }
}

}  // namespace
}  // namespace tarn
