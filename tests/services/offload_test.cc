#include <arrow/record_batch.h>

#include "support/maintained_table.h"
#include "support/minio.h"
#include "support/tier_fixture.h"
#include "tarn/lookup.h"
#include "tarn/stream.h"
#include "util/parallel.h"

namespace tarn {
namespace {

using std::chrono::hours;
using std::chrono::minutes;
using testing::Contains;
using testing::Each;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::SizeIs;

constexpr bool kHot = false;
constexpr bool kOnColdTier = true;

class OffloadTest : public TierTest {
 protected:
  static std::vector<std::string> Followed(const Table& table, const std::string& from) {
    const auto stream = Must(table.Follow({.from = from, .until_end = true}));
    std::vector<std::string> lines;
    for (auto changes = Must(stream->Next()); changes.rows; changes = Must(stream->Next())) {
      std::ranges::copy(Lines(changes.rows), std::back_inserter(lines));
    }
    std::ranges::sort(lines);
    return lines;
  }

  void ExpectOnlyLiveColdFiles(const Table& table) const {
    EXPECT_EQ(Stored("s3://"), Live(table, kOnColdTier));
    EXPECT_THAT(Stored("/lake/t/bucket-"), IsEmpty());
    EXPECT_THAT(Stored("/attempts/"), IsEmpty());
  }

  // Plans and executes an offload as other machines would, and leaves its commit to the test.
  static std::pair<std::string, std::vector<std::string>> Prepare(Table& table) {
    const MaintenancePlan plan = Must(table.maintenance()->Plan(Service::kOffload, {}));
    std::vector<std::string> results;
    for (const std::string& task : plan.tasks)
      results.push_back(Must(table.maintenance()->Execute(task)));
    return {plan.id, results};
  }

  // Offloads 100 rows, but commits only days later, just before a cleaner makes the given call.
  Result<ServiceReport> CommitWhileCleaning(Table& table, StorageOp op, const std::string& part) {
    Must(table.Upsert(Rows(0, 100, "a")));
    const auto prepared = Prepare(table);
    clock_->Sleep(std::chrono::days(2));
    Result<ServiceReport> late;
    bool raced = false;
    spy_->Before(Once(op, part, [&] {
      raced = true;
      late = Open()->maintenance()->Commit(prepared.first, prepared.second);
    }));
    Must(Serve(table, Service::kClean, /*full=*/true));
    EXPECT_TRUE(raced);
    return late;
  }

  void CopyFolder(const std::string& from, const std::string& to, bool keep) const {
    for (const auto& [path, bytes] : memory_->Files()) {
      if (!path.starts_with(from + '/')) continue;
      Must(memory_->PutIfAbsent(to + path.substr(from.size()), bytes));
      if (!keep) Must(memory_->Delete(path));
    }
  }
};

TEST_F(OffloadTest, MovesFilesWithNoReaderNoticing) {
  const auto table = Create();
  Must(table->Upsert(Rows(0, 100, "a")));
  const int64_t last_write = Must(table->Upsert(Rows(50, 150, "b")));
  const auto rows = Scan(*table);
  Maintain(*table);

  EXPECT_THAT(Live(*table, kHot), IsEmpty());
  EXPECT_THAT(Live(*table, kOnColdTier), SizeIs(2));
  EXPECT_EQ(Scan(*Open()), rows);
  EXPECT_EQ(Scan(*Open(), Format("{}", last_write)), rows);
  EXPECT_THAT(Followed(*table, Format("{}", last_write + 1)), IsEmpty());
  EXPECT_THAT(Damage(*table), IsEmpty());

  const size_t snapshots = Must(table->Log()).size();
  spy_->Reset();
  Maintain(*table);
  EXPECT_THAT(Must(table->Log()), SizeIs(snapshots));
  EXPECT_EQ(spy_->Counts("s3://").calls, 0);

  MaintainLongAfter(*table);
  ExpectOnlyLiveColdFiles(*table);
}

TEST_F(OffloadTest, WaitsForClustering) {
  const auto table = Create({{"clustering.columns", "k"}, {"write-only", "false"}}, kTable, {});
  for (int64_t k = 6; k > 0; --k) Must(table->Upsert(Rows(k, k + 1, "a")));
  Must(Serve(*table, Service::kOffload));
  EXPECT_THAT(Live(*table, kOnColdTier), IsEmpty());

  Maintain(*table);
  EXPECT_THAT(Live(*table, kHot), IsEmpty());
  EXPECT_EQ(Lines(Must(table->Scan({}))), Lines(Rows(1, 7, "a")));
}

TEST_F(OffloadTest, StateOutlivesItsHistory) {
  auto table = Create({{"tarn.offload.path", ""}});
  Must(table->Upsert(Rows(0, 1000, "old")));
  Must(table->maintenance()->Compact({}));
  MaintainLongAfter(*table);
  ASSERT_THAT(Must(table->Log()), SizeIs(1));

  table = Open();
  Must(table->Upsert(Rows(1000, 1010, "new")));
  Must(table->maintenance()->Compact({}));
  const auto rows = Followed(*table, "compacted");
  EXPECT_THAT(rows, SizeIs(1010));
  EXPECT_EQ(rows, Scan(*table));

  Must(table->Alter({.set_options = {{"tarn.offload.path", kCold}}}));
  MaintainLongAfter(*table);
  ExpectOnlyLiveColdFiles(*table);
  EXPECT_EQ(Followed(*Open(), "compacted"), rows);
}

TEST_F(OffloadTest, FollowsAFullCompactionWithNoFurtherCommand) {
  auto table = Create({{"tarn.offload.after", ""}});
  Must(table->Upsert(Rows(0, 100, "a")));
  Maintain(*table);
  EXPECT_THAT(Live(*table, kOnColdTier), IsEmpty()) << "it is neither compacted nor idle";
  Must(table->maintenance()->Compact({}));
  EXPECT_THAT(Live(*table, kHot), IsEmpty());

  table = Create({{"write-only", ""}, {"bucket", "1"}}, "/lake/busy");
  Must(table->Upsert(Rows(0, 100, "a")));
  EXPECT_THAT(Live(*table, kOnColdTier), IsEmpty());
  for (int write = 0; write < 6; ++write) Must(table->Upsert(Rows(0, 100, "b")));
  EXPECT_THAT(Live(*table, kOnColdTier), Not(IsEmpty()));
}

TEST_F(OffloadTest, WaitsUntilABucketHasBeenIdleAndThenOnlyChangesALoneFilesLevel) {
  const auto table = Create({{"tarn.offload.after", "1h"}, {"bucket", "1"}});
  Must(table->Upsert(Rows(0, 100, "a")));
  const std::string bytes = Must(memory_->Read(*Live(*table, kHot).begin()));
  clock_->Sleep(minutes(59));
  Maintain(*table);
  EXPECT_THAT(Live(*table, kOnColdTier), IsEmpty());

  clock_->Sleep(minutes(2));
  const ServiceReport report = Must(Serve(*table, Service::kOffload));
  EXPECT_FALSE(report.full);
  const DataFileInfo file = Must(table->Files("")).at(0);
  EXPECT_TRUE(file.cold && file.level > 0);
  EXPECT_TRUE(Must(memory_->Read(file.path)) == bytes);
}

TEST_F(OffloadTest, KeepsAnAppendTablesOrder) {
  const auto table = Create({{"tarn.offload.after", "1h"}}, kTable, {});
  for (const char* value : {"a", "b", "c"}) {
    Must(table->Upsert(Rows(0, 2, value)));
    clock_->Sleep(minutes(25));
  }
  const auto in_order = Lines(Must(table->Scan({})));
  for (const int cold : {1, 2, 3}) {
    Must(Serve(*table, Service::kOffload));
    EXPECT_THAT(Live(*table, kOnColdTier), SizeIs(cold));
    EXPECT_EQ(Lines(Must(table->Scan({}))), in_order);
    clock_->Sleep(minutes(25));
  }
}

TEST_F(OffloadTest, TakesAlongDeletionVectorsEvenIfTheyAppearDuringTheUpload) {
  const auto table = Create({{"deletion-vectors.enabled", "true"}, {"tarn.offload.after", "1h"}});
  Must(table->Upsert(Rows(0, 2000, "a")));
  Must(table->maintenance()->Compact({}));
  clock_->Sleep(hours(2));
  const auto [plan, results] = Prepare(*table);
  Must(table->Delete(Rows(0, 10, "")));
  Must(table->Upsert(Rows(10, 20, "b")));
  const auto rows = Scan(*table);
  ASSERT_THAT(rows, SizeIs(1990));

  EXPECT_EQ(Must(table->maintenance()->Commit(plan, results)).tasks_committed, 2);
  EXPECT_THAT(Live(*table, kOnColdTier), SizeIs(2));
  EXPECT_EQ(Scan(*table), rows);
  MaintainLongAfter(*table);
  EXPECT_EQ(Scan(*table), rows);
  ExpectOnlyLiveColdFiles(*table);
  EXPECT_THAT(Damage(*table), IsEmpty());
}

TEST_F(OffloadTest, LeavesLookupFilesValid) {
  const auto table = Create({{"tarn.offload.after", "1h"}});
  Must(table->Upsert(Rows(0, 100, "a")));
  Must(table->maintenance()->Compact({}));
  Must(Must(table->NewLookup({}))->Warm());
  clock_->Sleep(hours(2));
  Must(Serve(*table, Service::kOffload));
  ASSERT_THAT(Live(*table, kHot), IsEmpty());

  spy_->Reset();
  LookupRow row;
  EXPECT_TRUE(Must(Must(Open()->NewLookup({}))->Get({int64_t{7}}, row)));
  EXPECT_EQ(spy_->Counts("s3://").calls, 0);
}

TEST_F(OffloadTest, LeavesTheCompactionStandingWhileTheTierIsDown) {
  const auto table = Create();
  Must(table->Upsert(Rows(0, 100, "a")));
  const auto rows = Scan(*table);
  const auto outage = [](const StorageCall& call) {
    return call.path.starts_with("s3://") ? IoError("cannot reach {}", call.path) : Status::OK();
  };
  spy_->Before(outage);
  ASSERT_OK(table->maintenance()->Compact({}));
  const size_t snapshots = Must(table->Log()).size();
  EXPECT_ERROR(Serve(*table, Service::kOffload), kIo, kCold);
  EXPECT_THAT(Must(table->Log()), SizeIs(snapshots));
  EXPECT_THAT(Must(table->Files("")), Each(testing::Field(&DataFileInfo::level, testing::Gt(0))));

  spy_->Reset();
  Must(Serve(*table, Service::kOffload));
  EXPECT_THAT(Live(*table, kHot), IsEmpty());
  spy_->Before(outage);
  EXPECT_ERROR(Open()->Count({.where = "v = 'a'"}), kIo, kCold);
  EXPECT_ERROR(table->Check(), kIo, kCold);
  EXPECT_ERROR(Table::Drop(kTable, runtime_), kIo, kCold);
  spy_->Reset();
  EXPECT_EQ(Scan(*Open()), rows);
}

TEST_F(OffloadTest, RefusesACopyThatReadsBackWrong) {
  const auto table = Create();
  Must(table->Upsert(Rows(0, 100, "a")));
  spy_->After([&](const StorageCall& call) {
    if (call.op != StorageOp::kClose || !call.path.starts_with("s3://")) return Status::OK();
    std::string bytes = Must(memory_->Read(call.path));
    bytes.back() ^= 1;
    return memory_->Put(call.path, bytes, Storage::Durability::kDurable);
  });
  EXPECT_ERROR(Serve(*table, Service::kOffload), kIo, "does not read back");
  EXPECT_THAT(Live(*table, kOnColdTier), IsEmpty());
  EXPECT_THAT(Stored("s3://"), IsEmpty());
}

TEST_F(OffloadTest, NeverCommitsOnceAbandonedOrPastExpiredHistory) {
  for (const bool expire : {false, true}) {
    for (const bool lose_records : {false, true}) {
      SCOPED_TRACE(Format("expire {}, lose records {}", expire, lose_records));
      Use(MemoryStorage::Make(clock_));
      const auto table = Create({{"snapshot.num-retained.min", expire ? "1" : "100"}});
      Must(table->Upsert(Rows(0, 100, "a")));
      const auto [plan, results] = Prepare(*table);
      ASSERT_THAT(Stored("s3://"), SizeIs(2));
      if (lose_records) {
        for (const std::string& path : Stored("/t/tarn/")) Must(memory_->Delete(path));
      }
      for (int round = 0; round < 2; ++round) {
        clock_->Sleep(std::chrono::days(2));
        Must(Serve(*table, Service::kClean, /*full=*/true));
        Must(table->Upsert(Rows(200 + round, 201 + round, "b")));
      }
      EXPECT_THAT(Stored("s3://"), IsEmpty());

      const auto late = table->maintenance()->Commit(plan, results);
      EXPECT_EQ(late.ok() ? late->tasks_committed : 0, 0);
      EXPECT_THAT(Scan(*table), SizeIs(102));
    }
  }
}

TEST_F(OffloadTest, SparesAnAttemptThatCommitsJustBeforeItIsAbandoned) {
  const auto table = Create();
  const auto late = CommitWhileCleaning(*table, StorageOp::kPutIfAbsent, "/snapshot/snapshot-2");
  EXPECT_EQ(Must(late).tasks_committed, 2);
  EXPECT_THAT(Live(*table, kOnColdTier), SizeIs(2));
  EXPECT_THAT(Scan(*Open()), SizeIs(100));
}

TEST_F(OffloadTest, RefusesAnAbandonedAttemptWhoseFilesAreStillThere) {
  const auto late = CommitWhileCleaning(*Create(), StorageOp::kDelete, "s3://");
  EXPECT_EQ(late.ok() ? late->tasks_committed : 0, 0);
  EXPECT_THAT(Scan(*Open()), SizeIs(100));
}

TEST_F(OffloadTest, SurvivesATaskRunTwiceAndResultsCommittedTwice) {
  const auto table = Create({{"bucket", "1"}});
  Must(table->Upsert(Rows(0, 100, "a")));
  const auto maintenance = table->maintenance();
  const MaintenancePlan plan = Must(maintenance->Plan(Service::kOffload, {}));
  const std::vector results = {Must(maintenance->Execute(plan.tasks.at(0))),
                               Must(maintenance->Execute(plan.tasks.at(0)))};
  EXPECT_EQ(Must(maintenance->Commit(plan.id, results)).tasks_committed, 1);
  std::ignore = maintenance->Commit(plan.id, results);
  EXPECT_EQ(Stored("s3://"), Live(*table, kOnColdTier));
  EXPECT_THAT(Scan(*Open()), SizeIs(100));
}

class FaultSweepTest : public OffloadTest, public testing::WithParamInterface<Fault> {
 protected:
  // Runs `work` on a copy of the present storage once for each call that it makes, with that call
  // failing, and then `verify` after a power loss.
  void Sweep(const std::function<Status()>& work, const std::function<void(bool ok)>& verify) {
    const auto start = memory_;
    for (int64_t call = 1; !HasFailure(); ++call) {
      SCOPED_TRACE(Format("call {}", call));
      Use(start->Clone());
      spy_->FailCall(call, GetParam());
      const Status status = work();
      const bool fired = spy_->fault_fired();
      ASSERT_TRUE(fired || status.ok()) << status;
      memory_->LosePower(call % 2 == 0 ? runtime_.random.get() : nullptr);
      Use(memory_);
      verify(status.ok());
      if (!fired) return;
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, FaultSweepTest,
                         testing::Values(Fault::kOnce, Fault::kLasting, Fault::kLostReply,
                                         Fault::kLostReplyThenLasting));

TEST_P(FaultSweepTest, OffloadLosesNothingAndLeavesNothing) {
  // A folder as the tier, since that is the one that a power loss can touch.
  const auto table = Create({{"tarn.offload.path", "/cold"}});
  Must(table->Upsert(Rows(0, 20, "a")));
  Must(table->Upsert(Rows(0, 1, "b")));  // One bucket needs a merge, and the other does not.
  const auto rows = Scan(*table);
  Sweep(
      [&]() -> Status {
        ARROW_ASSIGN_OR_RAISE(const auto opened, Table::Open(kTable, runtime_));
        return Serve(*opened, Service::kOffload).status();
      },
      [&](bool ok) {
        const auto after = Open();
        EXPECT_EQ(Scan(*after), rows);
        EXPECT_TRUE(!ok || Live(*after, kHot).empty());
        MaintainLongAfter(*after);
        EXPECT_EQ(Scan(*after), rows);
        EXPECT_EQ(Stored("/cold/"), Live(*after, kOnColdTier));
        EXPECT_THAT(Stored("/lake/t/bucket-"), IsEmpty());
        EXPECT_THAT(Stored("/attempts/"), IsEmpty());
      });
}

TEST_P(FaultSweepTest, DropClearsBothTiersAndSparesTheNeighbour) {
  Must(Create({}, "/lake/t2")->Upsert(Rows(0, 20, "neighbour")));
  Maintain(*Open("/lake/t2"));
  memory_->LosePower();  // Its hints would go in the sweep.
  const Paths neighbour = Stored("");
  const auto table = Create();
  Must(table->Upsert(Rows(0, 20, "a")));
  Maintain(*table);
  Must(table->AddTag("kept", ""));
  Must(table->Upsert(Rows(0, 20, "b")));
  const auto rows = Scan(*table);
  Sweep([&] { return Table::Drop(kTable, runtime_); },
        [&](bool ok) {
          const auto opened = Table::Open(kTable, runtime_);
          if (opened.ok()) {
            EXPECT_FALSE(ok);
            EXPECT_EQ(Scan(**opened), rows);
          } else {
            EXPECT_ERROR(opened, kNotFound, kTable);
          }
          const Status again = ok ? Status::OK() : Table::Drop(kTable, runtime_);
          EXPECT_TRUE(again.ok() || Is(again, ErrorKind::kNotFound)) << again;
          EXPECT_EQ(Stored(""), neighbour);
        });
  EXPECT_THAT(Scan(*Open("/lake/t2")), SizeIs(20));
}

using DropTest = OffloadTest;

TEST_F(DropTest, DeletesNothingButTheTable) {
  const auto keep = [&](const std::string& path) { Must(memory_->PutIfAbsent(path, "mine")); };
  keep("/home/schema/schema-0");
  keep("/home/index/notes");
  EXPECT_ERROR(Table::Drop("/home", runtime_), kNotFound, "not a table");
  EXPECT_THAT(Stored("/home/"), SizeIs(2));

  Must(Create()->Upsert(Rows(0, 10, "a")));
  EXPECT_ERROR(Table::Drop("/lake", runtime_), kNotFound, "not a table");
  keep("/lake/t/input.csv");
  keep("/lake/t/year=2024/report");
  for (const char* inner : {"/lake/t/inner", "/lake/t/index/inner"}) {
    const auto table = Create({{"tarn.offload.path", "/lake/t/tarn"}}, inner);
    Must(table->Upsert(Rows(0, 10, "a")));
    Maintain(*table);
  }
  ASSERT_OK(Table::Drop(kTable, runtime_));
  EXPECT_THAT(Stored("/lake/t/"), Contains("/lake/t/input.csv"));
  EXPECT_THAT(Stored("/lake/t/"), Contains("/lake/t/year=2024/report"));
  EXPECT_THAT(Stored("/lake/t/bucket-"), IsEmpty());
  EXPECT_THAT(Scan(*Open("/lake/t/inner")), SizeIs(10));
  EXPECT_THAT(Scan(*Open("/lake/t/index/inner")), SizeIs(10));
}

TEST_F(DropTest, FindsColdFilesWithoutNotesSnapshotsOrTheSetting) {
  const auto table = Create();
  Must(table->Upsert(Rows(0, 10, "a")));
  Maintain(*table);
  Must(table->Alter({.reset_options = {"tarn.offload.path"}}));
  for (const char* part : {"/t/tarn/", "/t/snapshot/"}) {
    for (const std::string& path : Stored(part)) Must(memory_->Delete(path));
  }
  ASSERT_OK(Table::Drop(kTable, runtime_));
  EXPECT_THAT(Stored(""), IsEmpty());
}

TEST_F(DropTest, HoldsTheNameUntilItIsFinished) {
  Must(Create()->Upsert(Rows(0, 10, "a")));
  spy_->Before([](const StorageCall& call) {
    return call.op == StorageOp::kDelete && call.path.ends_with("dropping") ? IoError("down")
                                                                            : Status::OK();
  });
  EXPECT_ERROR(Table::Drop(kTable, runtime_), kIo, "down");
  EXPECT_ERROR(Table::Open(kTable, runtime_), kNotFound, "drop");
  EXPECT_ERROR(Table::Create(kTable, {.schema = Schema()}, runtime_), kAlreadyExists, "drop");
}

TEST_F(DropTest, ACopyNeverDeletesTheOriginalsColdFilesEvenOnceThatHasMoved) {
  const auto table = Create();
  Must(table->Upsert(Rows(0, 100, "a")));
  Maintain(*table);
  const Paths originals = Stored("s3://");

  CopyFolder(kTable, "/lake/copy", /*keep=*/true);
  const auto copy = Open("/lake/copy");
  Must(copy->Upsert(Rows(0, 100, "b")));
  MaintainLongAfter(*copy);
  EXPECT_THAT(Stored("s3://"), SizeIs(4));
  CopyFolder(kTable, "/lake/fresh-copy", /*keep=*/true);
  ASSERT_OK(Table::Drop("/lake/copy", runtime_));
  ASSERT_OK(Table::Drop("/lake/fresh-copy", runtime_));
  EXPECT_EQ(Stored("s3://"), originals);

  CopyFolder(kTable, "/lake/backup", /*keep=*/true);
  CopyFolder(kTable, "/lake/moved", /*keep=*/false);
  const auto backup = Open("/lake/backup");
  Must(backup->Upsert(Rows(0, 100, "c")));
  MaintainLongAfter(*backup);
  ASSERT_OK(Table::Drop("/lake/backup", runtime_));
  EXPECT_THAT(Scan(*Open("/lake/moved")), SizeIs(100));

  CopyFolder("/lake/moved", kTable, /*keep=*/false);
  ASSERT_OK(Table::Drop(kTable, runtime_));
  EXPECT_THAT(Stored(""), IsEmpty());
}

TEST_F(OffloadTest, RacingCommittersOnMinioEachLandExactlyOnce) {
  Minio& minio = *Must(Minio::Shared(ToolPath("minio")));
  const std::string bucket = minio.NewBucket();
  runtime_ = {.storage = minio.NewStorage(), .cache_directory = cache_.path()};
  const auto table = Create({{"tarn.offload.path", bucket + "/cold"}}, bucket + "/t", {});
  constexpr int64_t kWriters = 4;
  constexpr int64_t kCommits = 4;
  ASSERT_OK(ParallelFor(*Executor::Pool(kWriters), kWriters, [&](size_t writer) -> Status {
    ARROW_ASSIGN_OR_RAISE(const auto own,
                          Table::Open(bucket + "/t", {.storage = minio.NewStorage()}));
    for (int64_t k = static_cast<int64_t>(writer); k < kWriters * kCommits; k += kWriters) {
      ARROW_RETURN_NOT_OK(own->Upsert(Rows(k, k + 1, "x")));
    }
    return Status::OK();
  }));
  const auto rows = Lines(Rows(0, kWriters * kCommits, "x"));
  EXPECT_THAT(Scan(*table), testing::UnorderedElementsAreArray(rows));
  EXPECT_THAT(Must(table->Log()), SizeIs(kWriters * kCommits));

  Maintain(*table);
  EXPECT_THAT(Live(*table, kOnColdTier),
              testing::AllOf(Not(IsEmpty()), Each(HasSubstr("/cold/t."))));
  EXPECT_THAT(Scan(*table), testing::UnorderedElementsAreArray(rows));
  EXPECT_THAT(Damage(*table), IsEmpty());
  ASSERT_OK(Table::Drop(bucket + "/t", runtime_));
  EXPECT_THAT(Must(runtime_.storage->List(bucket)), IsEmpty());
}

}  // namespace
}  // namespace tarn
