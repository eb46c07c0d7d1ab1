// Tarn beside another engine's streaming job. tests/interop/flink has the same with a real one.
#include "support/other_engine.h"
#include "support/table_fixture.h"
#include "table/metadata/lineage.h"

namespace tarn {
namespace {

using std::chrono::hours;
using std::chrono::milliseconds;
using std::chrono::minutes;
using testing::AllOf;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class SharingTest : public TableFixture {
 protected:
  SharingTest() { io_executor = Executor::Inline(); }

  OtherEngine Job(std::string user = "flink") const { return {root, On(memory), std::move(user)}; }
  std::vector<ServiceReport> Maintain(bool full = false) const {
    return Must(Other()->maintenance()->Run({.full = full}));
  }
  SnapshotPtr Latest() const {
    return Must(Must(TableStore::Open(root, On(memory)))->history().Latest());
  }
  int64_t Earliest() const { return Must(table->Summarize()).earliest_snapshot; }

  const Settings keep_one = {{"write-only", "true"},
                             {"sequence.field", "n"},
                             {"snapshot.num-retained.min", "1"},
                             {"snapshot.num-retained.max", "1"}};
};

TEST_F(SharingTest, APositionIsFoundHoweverLongAgoAnotherEngineCommittedAfterIt) {
  ASSERT_OK(Create({}, {}));
  const auto apply_first_change = [&] {
    const auto writer = Must(Other()->NewWriter({.position = SourcePosition{"log", "1"}}));
    Must(writer->Write(Rows(R"([[1, 1, "source"]])"), {}));
    return writer->Commit();
  };
  ASSERT_OK(apply_first_change());
  Job().Append(Rows(R"([[2, 2, "job"]])"));
  clock->Sleep(hours(24 * 30));
  EXPECT_ERROR(apply_first_change(), kConflict, "is at '1'");
  ASSERT_OK(Upsert(R"([[3, 3, "later"]])"));
  EXPECT_THAT(Must(Other()->Positions()),
              ElementsAre(testing::Field(&SourcePosition::offset, "1")));
}

TEST_F(SharingTest, TheSearchForAPositionReadsEachOfAJobsSnapshotsOnce) {
  ASSERT_OK(Create({}, {}));
  OtherEngine job = Job();
  for (int i = 0; i < 320; ++i) job.Commit({});
  spy->Reset();
  EXPECT_THAT(Must(table->Positions()), IsEmpty());
  EXPECT_LT(spy->Counts().calls, 320 * 3 / 2);
  job.Commit({});
  spy->Reset();
  EXPECT_THAT(Must(table->Positions()), IsEmpty());
  EXPECT_LT(spy->Counts().calls, 20);
}

TEST_F(SharingTest, AStalledWriteHeedsACleaningWhoseSnapshotHasExpired) {
  root = kRemoteRoot;
  ASSERT_OK(Create({{"write-only", "true"},
                    {"snapshot.num-retained.min", "1"},
                    {"snapshot.num-retained.max", "1"}},
                   {}));
  ASSERT_OK(Upsert(R"([[1, 1, "first"]])"));
  BeforeEach(StorageOp::kPutIfAbsent, "/snapshot/", 1, [&](int) {
    clock->Sleep(hours(48));
    EXPECT_GT(Maintain(/*full=*/true).back().orphans_deleted, 0);
    OtherEngine batch = Job();
    batch.is_batch = true;
    batch.Append(Rows(R"([[2, 2, "batch"]])"));
    EXPECT_OK(Other()->maintenance()->Run({.only = {Service::kClean}}));
  });
  EXPECT_ERROR(Upsert(R"([[3, 3, "stalled"]])"), kNotFound, "past tarn.orphans.grace");
  EXPECT_THAT(Lines(Must(Other()->Scan({}))), ElementsAre("1|1|first", "2|2|batch"));
}

TEST_F(SharingTest, WritesRowsOnlyWhereTheJobsMemoryDoesNotMatter) {
  const std::vector<std::pair<Settings, std::string>> cases = {
      {{}, "later updates could lose"},
      {{{"write-only", "true"}}, "later updates could lose"},
      {{{"bucket", "-1"}, {"sequence.field", "n"}}, "in other buckets"},
      {{{"sequence.field", "n"}, {"deletion-vectors.enabled", "true"}}, "write-only=true"},
      {{{"sequence.field", "n"}, {"changelog-producer", "full-compaction"}}, "write-only=true"},
      {{{"sequence.field", "n"}}, ""},
      {{{"sequence.field", "n"}, {"deletion-vectors.enabled", "true"}, {"write-only", "true"}}, ""},
      {{{"sequence.snapshot-ordering", "true"}, {"write-only", "true"}}, ""}};
  for (const auto& [options, refusal] : cases) {
    SCOPED_TRACE(testing::PrintToString(options));
    root += 'x';
    ASSERT_OK(Create(options));
    const auto opened_before = Must(table->NewWriter({}));
    ASSERT_OK(opened_before->Write(Rows(R"([[3, 3, "tarn"]])"), {}));
    Job().Append(Rows(R"([[1, 1, "job"]])"));
    if (refusal.empty()) {
      ASSERT_OK(Upsert(R"([[2, 2, "tarn"]])"));
      ASSERT_OK(opened_before->Commit());
      EXPECT_THAT(Scan(), ElementsAre("1|1|job", "2|2|tarn", "3|3|tarn"));
      continue;
    }
    EXPECT_ERROR(Upsert(R"([[2, 2, "tarn"]])"), kUnsupported, refusal);
    EXPECT_ERROR(table->NewWriter({}), kUnsupported, "commit user 'flink'");
    EXPECT_ERROR(opened_before->Commit(), kUnsupported, "--stopped-job");
    EXPECT_EQ(Must(table->LatestSnapshot()), 1);
  }
}

TEST_F(SharingTest, NeitherChangesTheBucketsNorPurgesBesideAJob) {
  ASSERT_OK(Create({{"write-only", "true"}, {"bucket", "1"}}));
  Job().Append(Rows(R"([[1, 1, "job"]])"));
  EXPECT_ERROR(table->Rescale(3, {}), kUnsupported, "another number of buckets");
  EXPECT_ERROR(table->Alter({.set_options = {{"bucket", "3"}}}), kUnsupported, "savepoint");
  EXPECT_EQ(Must(table->Definition()).options.at("bucket"), "1");
  ASSERT_OK(table->MarkJobStopped("flink"));
  EXPECT_ERROR(table->Purge({}), kConflict, "the job 'flink' needs snapshot 1");
  ASSERT_OK(table->Alter({.set_options = {{"tarn.other-job.restore-time", "0 s"}}}));
  EXPECT_OK(table->Purge({}));
}

TEST_F(SharingTest, ACopyThatIsOrderedBySnapshotTakesLaterWrites) {
  ASSERT_OK(Create({{"write-only", "true"}, {"sequence.snapshot-ordering", "true"}}));
  for (int n = 1; n <= 5; ++n) {
    ASSERT_OK(Upsert(Format(R"([[1, {0}, "a"], [{0}, {0}, "a"]])", n)));
    if (n == 2) ASSERT_OK(table->maintenance()->Compact({}));
  }
  const std::vector<std::string> rows = Scan();
  ASSERT_OK(CopyTable(root, "/lake/copy", {}, On(memory)));
  root = "/lake/copy";
  table = Other();
  EXPECT_EQ(Scan(), rows);
  ASSERT_OK(Upsert(R"([[1, 0, "later"], [2, 0, "later"]])"));
  ASSERT_OK(table->maintenance()->Compact({}));
  EXPECT_THAT(Scan({.where = "k <= 2"}), ElementsAre("1|0|later", "2|0|later"));
  EXPECT_THAT(Must(table->Check()).damage, testing::IsEmpty());
}

TEST_F(SharingTest, AppendsBesideAJobAndLeavesTheUpkeepToIt) {
  ASSERT_OK(Create({{"snapshot.num-retained.min", "1"}, {"snapshot.num-retained.max", "1"}}, {}));
  Job().Append(Rows(R"([[0, 0, "job"]])"));
  for (int i = 0; i < 9; ++i) ASSERT_OK(Upsert(R"([[1, 1, "tarn"]])"));
  EXPECT_EQ(Must(table->Files("")).size(), 10);
  EXPECT_EQ(Must(table->Log()).size(), 10);
}

TEST_F(SharingTest, ABatchWriterIsNoJobAndNeitherIsAJobThatHasEndedOrGoneQuiet) {
  ASSERT_OK(Create());
  OtherEngine job = Job();
  job.Append(Rows(R"([[1, 1, "job"]])"));
  OtherEngine batch = Job("spark");
  batch.is_batch = true;
  for (int i = 0; i < 200; ++i) batch.Commit({});
  clock->Sleep(minutes(59));
  EXPECT_ERROR(Upsert(R"([[2, 2, "tarn"]])"), kUnsupported, "'flink'");
  clock->Sleep(minutes(1));
  ASSERT_OK(Upsert(R"([[2, 2, "tarn"]])"));

  job.Append(Rows(R"([[3, 3, "job"]])"), 5);
  EXPECT_ERROR(Upsert(R"([[4, 4, "tarn"]])"), kUnsupported, "'flink'");
  job.is_batch = true;  // As at the end of its input.
  job.Commit({});
  EXPECT_OK(Upsert(R"([[4, 4, "tarn"]])"));
}

TEST_F(SharingTest, AJobThatHasOnlyMadeEmptyCommitsMayBeAboutToWrite) {
  ASSERT_OK(Create());
  Job().Commit({});
  EXPECT_ERROR(Upsert(R"([[1, 1, "tarn"]])"), kUnsupported, "later updates could lose");
  EXPECT_THAT(Maintain(), Each(testing::Field(&ServiceReport::stands_back, true)));
}

TEST_F(SharingTest, AJobCountsAsStoppedUntilItCommitsAgain) {
  ASSERT_OK(Create());
  const std::string user = "a job\nwith 'odd' text";
  OtherEngine job = Job(user);
  job.Append(Rows(R"([[1, 1, "job"]])"));
  EXPECT_ERROR(Upsert(R"([[1, 2, "tarn"]])"), kUnsupported, "at work");
  EXPECT_ERROR(Other()->MarkJobStopped("flink"), kNotFound, "these have: a job");
  ASSERT_OK(Other()->MarkJobStopped(user));
  ASSERT_OK(Other()->MarkJobStopped(user));
  EXPECT_EQ(Must(Upsert(R"([[1, 2, "tarn"]])")), 3);  // Though this handle last saw it at work.
  EXPECT_THAT(Must(table->Summarize()).other_jobs,
              ElementsAre(AllOf(testing::Field(&JobInfo::user, user),
                                testing::Field(&JobInfo::at_work, false))));
  job.Commit({});
  EXPECT_ERROR(Upsert(R"([[1, 3, "tarn"]])"), kUnsupported, "at work");
  EXPECT_THAT(Scan(), ElementsAre("1|2|tarn"));
}

TEST_F(SharingTest, StandsBackUntilTheJobRunsAsWriteOnly) {
  ASSERT_OK(Create({{"num-sorted-run.compaction-trigger", "2"}}));
  OtherEngine job = Job();
  job.Append(Rows(R"([[1, 1, "a"]])"), 0);
  job.Append(Rows(R"([[1, 2, "b"]])"), 1);
  const auto stands_back =
      Each(AllOf(testing::Field(&ServiceReport::stands_back, true),
                 testing::Field(&ServiceReport::reason, HasSubstr("write-only=true"))));
  EXPECT_THAT(Maintain(), stands_back);
  EXPECT_ERROR(table->maintenance()->Compact({}), kUnsupported, "stands back");
  EXPECT_THAT(Must(table->maintenance()->Plan(Service::kCompact, {})).tasks, IsEmpty());

  ASSERT_OK(table->Alter({.set_options = {{"write-only", "true"}}}));
  job.CompactFully();
  job.Append(Rows(R"([[1, 3, "c"]])"), 2);
  EXPECT_THAT(Maintain(), stands_back);
  EXPECT_EQ(Must(table->LatestSnapshot()), 4);

  Job().Append(Rows(R"([[1, 4, "restarted"]])"), 3);
  EXPECT_EQ(Maintain().front().tasks_committed, 1);
  EXPECT_EQ(Must(table->Summarize()).max_sorted_runs, 1);
}

TEST_F(SharingTest, LeavesCompactionToAJobThatDoesNothingElse) {
  ASSERT_OK(Create({{"write-only", "true"}}));
  ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  OtherEngine compactor = Job("compactor");
  compactor.CompactFully();
  compactor.Commit({});  // Each checkpoint is also an APPEND, which adds nothing.
  ASSERT_OK(Upsert(R"([[1, 2, "b"]])"));
  EXPECT_ERROR(table->maintenance()->Compact({}), kUnsupported, "stop that job");
}

TEST_F(SharingTest, ACompactionThatAJobHasOvertakenIsNotCommitted) {
  ASSERT_OK(Create({{"num-sorted-run.compaction-trigger", "2"}}));
  OtherEngine job = Job();
  job.is_batch = true;
  job.Append(Rows(R"([[1, 1, "a"]])"), 0);
  job.Append(Rows(R"([[1, 2, "b"]])"), 1);
  const auto maintenance = table->maintenance();
  const MaintenancePlan plan = Must(maintenance->Plan(Service::kCompact, {}));
  const std::string result = Must(maintenance->Execute(plan.tasks.at(0)));
  job.is_batch = false;
  job.Append(Rows(R"([[2, 2, "c"]])"), 2);
  EXPECT_ERROR(maintenance->Commit(plan.id, {&result, 1}), kUnsupported, "stands back");
}

TEST_F(SharingTest, KeepsWhatAStoppedJobNeedsForThreeDays) {
  ASSERT_OK(Create(keep_one));
  ASSERT_OK(Upsert(R"([[1, 1, "tarn"]])"));
  OtherEngine job = Job();
  job.Append(Rows(R"([[2, 2, "job"]])"));
  const Changes in_checkpoint = job.Write(Rows(R"([[3, 3, "job"]])"), 1);
  ASSERT_OK(table->MarkJobStopped("flink"));
  for (int i = 0; i < 3; ++i) ASSERT_OK(Upsert(R"([[1, 1, "tarn"]])"));

  clock->Sleep(hours(71));
  EXPECT_THAT(Maintain(/*full=*/true).back().explanation,
              testing::Contains(HasSubstr("the job 'flink' can be restored")));
  EXPECT_EQ(Earliest(), 2);
  EXPECT_OK(memory->Stat(in_checkpoint.created.at(0)));

  clock->Sleep(hours(1));
  Maintain(/*full=*/true);
  EXPECT_GE(Earliest(), 6);
  EXPECT_ERROR(memory->Stat(in_checkpoint.created.at(0)), kNotFound, "");
}

TEST_F(SharingTest, ReadsEachOfTheJobsSnapshotsOnceAtMost) {
  ASSERT_OK(Create(keep_one));
  OtherEngine job = Job();
  for (int i = 0; i < 50; ++i) job.Append(Rows(R"([[1, 1, "job"]])"), i);
  const auto reads_of_an_old_one = [&] {
    return std::ranges::count_if(spy->Calls(), [](const StorageCall& call) {
      return call.op == StorageOp::kRead && call.path.ends_with("/snapshot-7");
    });
  };
  for (int i = 0; i < 3; ++i) {
    job.Append(Rows(R"([[1, 1, "job"]])"), 50 + i);
    ASSERT_OK(table->NewWriter({}));
  }
  ASSERT_OK(Upsert(R"([[1, 2, "tarn"]])"));
  job.Append(Rows(R"([[1, 1, "job"]])"), 60);
  ASSERT_OK(Must(Table::Open(root, On(spy)))->Upsert(Rows(R"([[1, 3, "tarn"]])")));
  EXPECT_EQ(reads_of_an_old_one(), 1);
}

TEST_F(SharingTest, FastWritersPauseTogetherAndASlowOneNever) {
  ASSERT_OK(Create({{"write-only", "true"}}, {}));
  OtherEngine job = Job();
  const std::array writers = {table, Other()};
  // The clock moves only when somebody sleeps. Returns the pauses that the writers made.
  const auto commit_every = [&](milliseconds interval) {
    std::vector<int64_t> pauses;
    for (size_t i = 0; i < 12; ++i) {
      clock->Sleep(interval);
      const int64_t before_ms = clock->NowMs();
      Must(writers[i % 2]->Upsert(Rows(R"([[1, 1, "tarn"]])")));
      if (clock->NowMs() > before_ms) pauses.push_back(clock->NowMs() - before_ms);
    }
    return pauses;
  };
  EXPECT_THAT(commit_every(milliseconds(100)), IsEmpty());
  job.Append(Rows(R"([[0, 0, "job"]])"));
  EXPECT_THAT(commit_every(milliseconds(100)), ElementsAre(500, 500));
  EXPECT_THAT(commit_every(milliseconds(600)), IsEmpty());
  job.properties = {{"tarn.through-catalog", "true"}};  // The catalog has a queue.
  job.Commit({});
  EXPECT_THAT(commit_every(milliseconds(100)), IsEmpty());
}

TEST_F(SharingTest, WarnsOnceAndOnlyOfAJobThatBypassesTheCatalog) {
  ASSERT_OK(Create({}, {}));
  OtherEngine job = Job();
  const auto warnings_of_two_commits = [&] {
    job.Append(Rows(R"([[0, 0, "job"]])"));
    testing::internal::CaptureStderr();
    for (int i = 0; i < 2; ++i) EXPECT_OK(Upsert(R"([[1, 1, "tarn"]])"));
    return std::ranges::count(testing::internal::GetCapturedStderr(), '\n');
  };
  job.properties = {{"tarn.through-catalog", "true"}};
  EXPECT_EQ(warnings_of_two_commits(), 0);
  job.properties.clear();
  EXPECT_EQ(warnings_of_two_commits(), 1);
}

TEST_F(SharingTest, ASlowWriteFinishesBesideAJobThatKeepsCommitting) {
  ASSERT_OK(Create(keep_one));
  OtherEngine job = Job();
  job.Append(Rows(R"([[1, 1, "job"]])"));
  const auto files = BeforeEach(StorageOp::kCreate, "/data-", 1000,
                                [&](int i) { job.Append(Rows(R"([[2, 2, "job"]])"), 1 + i); });
  ASSERT_OK(Upsert(R"([[1, 5, "tarn"]])"));
  EXPECT_EQ(*files, 1);
  EXPECT_THAT(Scan(), ElementsAre("1|5|tarn", "2|2|job"));
}

TEST_F(SharingTest, OnlyTheEndOfAFullCompactionPassesForOneInJava) {
  ASSERT_OK(Create({{"write-only", "true"},
                    {"num-sorted-run.compaction-trigger", "2"},
                    {"tarn.offload.path", "/cold"}}));
  const auto java_takes_it_for_full = [&] {
    const SnapshotPtr latest = Latest();
    EXPECT_EQ(latest->kind, CommitKind::kCompact);
    for (int64_t delta_commits = 2; delta_commits < 10'000; ++delta_commits) {
      if (latest->commit_identifier % delta_commits == 0) return true;
    }
    return latest->commit_identifier == INT64_MAX;
  };
  for (int i = 0; i < 2; ++i) ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  for (const Service service : {Service::kCompact, Service::kOffload}) {
    EXPECT_EQ(Must(table->maintenance()->Run({.only = {service}})).at(0).tasks_committed, 1);
    EXPECT_FALSE(java_takes_it_for_full());
  }
  ASSERT_OK(table->Alter({.reset_options = {"tarn.offload.path"}}));
  ASSERT_OK(Upsert(R"([[1, 2, "b"]])"));
  ASSERT_OK(table->maintenance()->Compact({}));
  EXPECT_TRUE(java_takes_it_for_full());
}

TEST_F(SharingTest, AnotherEnginesCommitDoesNotHideThatFilesWereCleanedAsOrphans) {
  ASSERT_OK(Create());
  ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  OtherEngine batch = Job();
  batch.is_batch = true;
  BeforeEach(StorageOp::kPutIfAbsent, "/snapshot-", 1, [&](int) {
    clock->Sleep(hours(48));
    EXPECT_GT(Maintain(/*full=*/true).back().orphans_deleted, 0);
    batch.Commit({});
  });
  ASSERT_OK(Upsert(R"([[2, 2, "b"]])"));
  spy->Reset();
  EXPECT_THAT(Scan(), ElementsAre("1|1|a", "2|2|b"));
  EXPECT_EQ(OrphanFenceOf(Latest()).id, 2);
}

TEST_F(SharingTest, CheckFindsASnapshotWhoseParentWasReplaced) {
  for (const bool child_is_tarns : {true, false}) {
    root += 'x';
    ASSERT_OK(Create({{"write-only", "true"}}, {}));
    OtherEngine job = Job();
    job.Append(Rows(R"([[1, 1, "job"]])"));
    const SnapshotPtr first = Latest();
    ASSERT_OK(Upsert(R"([[2, 2, "tarn"]])"));
    if (child_is_tarns) {
      ASSERT_OK(Upsert(R"([[3, 3, "tarn"]])"));
    } else {
      Job("second").Append(Rows(R"([[3, 3, "second"]])"));
    }
    EXPECT_THAT(Must(table->Check()).damage, IsEmpty());
    job.CommitAfter(first, job.Write(Rows(R"([[4, 4, "job"]])"), 0));
    EXPECT_THAT(
        Must(table->Check()).damage,
        ElementsAre(AllOf(testing::Field(&CheckReport::Damage::path, root + "/snapshot/snapshot-2"),
                          testing::Field(&CheckReport::Damage::problem,
                                         HasSubstr("'flink' is another engine's")))));
  }
}

TEST_F(SharingTest, CheckFindsAKeyInTwoBuckets) {
  for (const auto& [buckets, problem] :
       {std::pair("-1", "the key '7' lies in two buckets, 0 and 1 (1 such key in all)"),
        std::pair("2", "the key '7' lies in bucket ")}) {
    root += 'x';
    ASSERT_OK(Create({{"bucket", buckets}}));
    ASSERT_OK(Upsert(R"([[7, 1, "tarn"]])"));
    EXPECT_THAT(Must(table->Check()).damage, IsEmpty());
    const int32_t other_bucket = 1 - Must(table->Files("")).at(0).bucket;
    OtherEngine job = Job();
    job.Commit(job.Write(Rows(R"([[7, 2, "job"]])"), 0, {}, other_bucket));
    EXPECT_THAT(Must(table->Check()).damage,
                ElementsAre(testing::Field(&CheckReport::Damage::problem, HasSubstr(problem))));
    job.Commit(job.Write(Rows(R"([[7, 2, "job"]])"), 1, {RowKind::kDelete}, other_bucket));
    EXPECT_THAT(Must(table->Check()).damage, IsEmpty());
  }
}

}  // namespace
}  // namespace tarn
