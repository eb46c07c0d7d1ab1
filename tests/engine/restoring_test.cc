// Rollback, rescale, purge and copy: the promises and the races that a random run seldom meets.
#include "format/snapshot.h"
#include "support/replica.h"
#include "support/table_fixture.h"
#include "tarn/logical.h"
#include "tarn/lookup.h"

namespace tarn {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

class RestoringTest : public TableFixture {
 protected:
  RestoringTest() { io_executor = Executor::Inline(); }

  static void Clean(Table& handle) {
    Must(Must(handle.maintenance()->Run({.only = {Service::kClean}})).at(0).error);
  }

  static void KeepSnapshots(Table& handle, int count) {
    Must(handle.Alter({.set_options = {{"snapshot.num-retained.min", "1"},
                                       {"snapshot.num-retained.max", std::to_string(count)}}}));
    Clean(handle);
  }

  // Snapshot 1 is good, 2 is bad, and 3 has replaced the files of both.
  void LoadBadly(Settings options = {}) {
    options.emplace("write-only", "true");
    Must(Create(options));
    Must(Upsert(R"([[1, 1, "good"], [2, 2, "good"]])"));
    Must(Upsert(R"([[2, 0, "bad"], [3, 0, "bad"]])"));
    Must(table->maintenance()->Compact({}));
  }
};

TEST_F(RestoringTest, RollbackReadsNoDataAndCanBeUndone) {
  LoadBadly();
  Replica replica(*Other(), {.mode = ChangeMode::kDiff});
  ASSERT_OK(replica.CatchUp());
  const auto before = memory->Files();
  EXPECT_EQ(Must(table->Rollback("1", {.dry_run = true})).files_restored, 1);
  EXPECT_EQ(memory->Files(), before);

  spy->Reset();
  const RollbackSummary done = Must(table->Rollback("1", {}));
  EXPECT_EQ(spy->Counts("/bucket-").calls, spy->Count(StorageOp::kStat, "/bucket-"));
  EXPECT_EQ(done.snapshot, 4);
  EXPECT_THAT(Scan(), ElementsAre("1|1|good", "2|2|good"));
  EXPECT_GT(spy->Counts("/bucket-").calls, spy->Count(StorageOp::kStat, "/bucket-"));
  EXPECT_THAT(Must(replica.CatchUp()), ElementsAre("-U 2|0|bad", "+U 2|2|good", "-D 3|0|bad"));
  EXPECT_THAT(Must(table->Tags()), IsEmpty());
  EXPECT_FALSE(Must(table->Rollback("1", {})).committed);

  ASSERT_OK(table->Rollback(std::to_string(done.previous_snapshot), {}));
  EXPECT_THAT(Scan(), ElementsAre("1|1|good", "2|0|bad", "3|0|bad"));
}

TEST_F(RestoringTest, AChangelogReaderGetsARollbackAndNoRescale) {
  ASSERT_OK(Create({{"changelog-producer", "lookup"}}));
  const int64_t good = Must(Upsert(R"([[1, 1, "good"]])"));
  ASSERT_OK(Upsert(R"([[1, 0, "bad"], [2, 0, "bad"]])"));
  const auto stream = Must(table->Follow({.from = "latest", .mode = ChangeMode::kChangelog}));
  ASSERT_OK(table->Rollback(std::to_string(good), {}));
  ASSERT_OK(table->Rescale(3, {}));
  const ChangeBatch changes = Must(stream->Next());
  EXPECT_THAT(Lines(changes.rows), ElementsAre("1|0|bad", "1|1|good", "2|0|bad"));
  EXPECT_THAT(changes.kinds,
              ElementsAre(RowKind::kUpdateBefore, RowKind::kUpdateAfter, RowKind::kDelete));
  EXPECT_ERROR(stream->Next(std::chrono::milliseconds(0)), kTimedOut, "");
}

TEST_F(RestoringTest, ExpirySparesRestoredFilesThatALaterCommitRemovedAgain) {
  LoadBadly();
  ASSERT_OK(table->Rollback("1", {}));
  ASSERT_OK(table->Rollback("3", {}));
  KeepSnapshots(*table, 3);
  EXPECT_THAT(Scan({.at = "4"}), ElementsAre("1|1|good", "2|2|good"));
  KeepSnapshots(*table, 1);
  EXPECT_THAT(UnreferencedFiles(memory, root), IsEmpty());
  for (const auto& [path, bytes] : memory->Files()) EXPECT_EQ(path.find("/tag/"), path.npos);
}

TEST_F(RestoringTest, ARollbacksTagThatLandsAfterItsFilesHaveExpiredIsRemoved) {
  LoadBadly();
  const std::string first = Must(memory->Read(root + "/snapshot/snapshot-1"));
  const auto land_late = [&] {
    Must(memory->PutIfAbsent(root + "/tag/tag-tarn-rollback-4-0123456789abcdef", first));
  };
  KeepSnapshots(*table, 2);
  land_late();
  EXPECT_OK(Must(Other()->maintenance()->Run({.only = {Service::kClean}, .full = true}))[0].error);

  ASSERT_OK(table->Rollback("2", {}));  // It is snapshot 4, and has a tag of its own.
  land_late();
  ASSERT_OK(table->Alter({.set_options = {{"write-only", "false"}}}));
  ASSERT_OK(Other()->Upsert(Rows(R"([[4, 4, "later"]])")));
  EXPECT_EQ(Must(table->Log()).size(), 2);
}

TEST_F(RestoringTest, ARollbacksOwnTagStaysThoughItIsDamaged) {
  LoadBadly();
  ASSERT_OK(table->Rollback("1", {}));
  const Snapshot first = Must(ParseSnapshot(Must(memory->Read(root + "/snapshot/snapshot-1"))));
  ASSERT_OK(memory->Delete(root + "/manifest/" + first.delta.name));
  ASSERT_OK(Other()->maintenance()->Run({.only = {Service::kClean}}));
  EXPECT_EQ(Must(memory->List(root + "/tag")).size(), 1);
}

TEST_F(RestoringTest, AFileThatARollbackMovedDownCanMoveUpAgain) {
  ASSERT_OK(Create({{"write-only", "true"}}));
  ASSERT_OK(Upsert(R"([[1, 1, "good"]])"));
  ASSERT_OK(table->maintenance()->Compact({}));
  ASSERT_EQ(Must(table->Files("")).at(0).name, Must(table->Files("1")).at(0).name);
  ASSERT_OK(Upsert(R"([[2, 0, "bad"]])"));
  ASSERT_OK(table->Rollback("1", {}));
  ASSERT_OK(table->maintenance()->Compact({}));
  EXPECT_THAT(Scan(), ElementsAre("1|1|good"));
  EXPECT_THAT(UnreferencedFiles(memory, root), IsEmpty());
}

TEST_F(RestoringTest, AStalledExpirySparesWhatWasRestoredMeanwhile) {
  LoadBadly();
  const auto count = BeforeEach(StorageOp::kPutIfAbsent, "tarn/boundary", 1, [&](int) {
    const auto other = Other();
    EXPECT_OK(other->Rollback("1", {}));
    Clean(*other);
  });
  KeepSnapshots(*table, 1);
  EXPECT_EQ(*count, 1);
  EXPECT_THAT(Scan(), ElementsAre("1|1|good", "2|2|good"));
}

TEST_F(RestoringTest, ACompactionFromBeforeARollbackBringsNothingBack) {
  LoadBadly();
  ASSERT_OK(Upsert(R"([[2, 0, "worse"]])"));
  const auto count = BeforeEach(StorageOp::kPutIfAbsent, "snapshot-5", 1,
                                [&](int) { EXPECT_OK(Other()->Rollback("3", {})); });
  ASSERT_OK(table->maintenance()->Compact({}));
  EXPECT_EQ(*count, 1);
  EXPECT_THAT(Scan(), ElementsAre("1|1|good", "2|0|bad", "3|0|bad"));
}

TEST_F(RestoringTest, AWriterForgetsTheBucketsThatARollbackTookFromItsKeys) {
  ASSERT_OK(
      Create({{"bucket", "-1"}, {"dynamic-bucket.target-row-num", "1"}, {"write-only", "true"}}));
  const auto other = Other();
  ASSERT_OK(other->Upsert(Rows(R"([[0, 0, "a"]])")));
  ASSERT_OK(other->Upsert(Rows(R"([[1, 0, "a"], [2, 0, "a"]])")));
  ASSERT_OK(other->Rollback("1", {}));
  ASSERT_OK(Upsert(R"([[2, 0, "b"], [1, 0, "b"]])"));  // Each in the other's old bucket.
  ASSERT_OK(other->Rollback("2", {}));
  ASSERT_OK(Upsert(R"([[1, 0, "c"]])"));
  EXPECT_THAT(Scan(), UnorderedElementsAre("0|0|a", "1|0|c", "2|0|a"));
}

TEST_F(RestoringTest, RollbackKeepsTodaysColumnsUnlessTheyWouldRound) {
  ASSERT_OK(Create());
  ASSERT_OK(table->Alter({.widen = {arrow::field("n", arrow::int64())}}));
  const SchemaPtr wide = Must(table->Definition()).schema;
  ASSERT_OK(table->Upsert(BatchOf(wide, R"([[1, 9007199254740993, "a"]])")));
  ASSERT_OK(Upsert(R"([[1, 2, "b"]])"));
  ASSERT_OK(Upsert(R"([[1, 3, "c"]])"));
  ASSERT_OK(table->Alter({.drop = {"s"}, .widen = {arrow::field("n", arrow::float64())}}));
  EXPECT_ERROR(table->Rollback("1", {}), kInvalid, "would round");
  EXPECT_ERROR(table->Rollback("", {}), kInvalid, "name the snapshot");
  ASSERT_OK(table->Rollback("2", {}));
  EXPECT_THAT(Scan(), ElementsAre("1|2"));
}

TEST_F(RestoringTest, ARollbackThatLosesToASwitchToIcebergIsRefused) {
  LoadBadly();
  BeforeEach(StorageOp::kPutIfAbsent, "snapshot-", 1,
             [&](int) { EXPECT_OK(Other()->Alter({.set_options = {{"tarn.iceberg", "true"}}})); });
  EXPECT_ERROR(table->Rollback("2", {}), kUnsupported, "from before tarn.iceberg");
  EXPECT_THAT(Scan(), ElementsAre("1|1|good", "2|0|bad", "3|0|bad"));
}

TEST_F(RestoringTest, ARollbackNamesAFileThatItsSnapshotLacks) {
  LoadBadly();
  const std::string name = Must(table->Files("1")).at(0).name;
  ASSERT_OK(memory->Delete(root + "/bucket-0/" + name));
  EXPECT_ERROR(table->Rollback("1", {}), kExpired, name);
}

TEST_F(RestoringTest, ARescaleThatLosesToASwitchToIcebergHidesNoRow) {
  ASSERT_OK(Create({{"write-only", "true"}}));
  ASSERT_OK(Upsert(R"([[1, 1, "old"], [2, 2, "old"]])"));
  const auto count = BeforeEach(StorageOp::kPutIfAbsent, "snapshot-", 2, [&](int round) {
    EXPECT_OK(round == 0 ? Other()->Upsert(Rows(R"([[1, 1, "new"]])")).status()
                         : Other()->Alter({.set_options = {{"tarn.iceberg", "true"}}}));
  });
  ASSERT_OK(table->Rescale(3, {}));
  EXPECT_EQ(*count, 2);
  EXPECT_THAT(Scan(), UnorderedElementsAre("1|1|new", "2|2|old"));
}

TEST_F(RestoringTest, RescaleTakesInLaterWritesWithoutStartingAgain) {
  ASSERT_OK(Create({{"bucket", "2"}, {"write-only", "true"}}));
  ASSERT_OK(table->Upsert(Many(0, 1000, 1, "old")));
  ASSERT_OK(table->AddTag("before", ""));
  spy->Reset();
  BeforeEach(StorageOp::kPutIfAbsent, "snapshot-", 2, [&](int round) {
    EXPECT_OK(Other()->Upsert(Many(round, 10, 200, "new")));
    EXPECT_OK(Other()->maintenance()->Compact({}));
  });
  ASSERT_OK(table->Rescale(5, {}));
  EXPECT_EQ(spy->Count(StorageOp::kOpen, "/bucket-"), 2 + 4);
  EXPECT_EQ(Must(table->Summarize()).buckets, 5);
  EXPECT_EQ(Must(table->Count({})), 1010);
  EXPECT_EQ(Must(table->Count({.where = "s = 'new'"})), 20);
  EXPECT_EQ(Must(table->Count({.at = "before"})), 1000);
  EXPECT_EQ(Must(table->Definition()).options.at("bucket"), "5");
  EXPECT_THAT(UnreferencedFiles(memory, root), IsEmpty());
}

TEST_F(RestoringTest, RescaleKeepsTheOrderOfAnAppendTablesKeys) {
  ASSERT_OK(Create({{"bucket", "2"}, {"bucket-key", "k"}}, {}));
  ASSERT_OK(Upsert(R"([[1, 1, "a"], [2, 1, "a"], [1, 2, "a"]])"));
  Replica replica(*Other(), {});
  ASSERT_OK(replica.CatchUp());
  BeforeEach(StorageOp::kPutIfAbsent, "snapshot-", 1,
             [&](int) { EXPECT_OK(Other()->Upsert(Rows(R"([[1, 3, "b"]])"))); });
  ASSERT_TRUE(Must(table->Rescale(7, {})).committed);
  ASSERT_OK(Upsert(R"([[1, 4, "c"]])"));
  EXPECT_THAT(Scan({.where = "k = 1"}), ElementsAre("1|1|a", "1|2|a", "1|3|b", "1|4|c"));
  EXPECT_THAT(Must(replica.CatchUp()), ElementsAre("+I 1|3|b", "+I 1|4|c"));
  EXPECT_ERROR(table->Rescale(0, {}), kInvalid, "1 to 65,536 buckets");
}

TEST_F(RestoringTest, PurgeNamesAllThatIsInItsWayAndChangesNothing) {
  LoadBadly();
  ASSERT_OK(table->AddTag("audit", "1"));
  ASSERT_OK(table->Follow({.from = "2", .consumer = "billing"}));
  ASSERT_OK(memory->PutIfAbsent(root + "/branch/branch-trial/schema/schema-0", "{}"));
  const auto before = memory->Files();
  for (const char* name : {"the tag 'audit'", "the consumer 'billing'", "the branch 'trial'"}) {
    EXPECT_ERROR(table->Purge({}), kConflict, name);
    EXPECT_ERROR(table->Purge({.dry_run = true}), kConflict, name);
  }
  EXPECT_EQ(memory->Files(), before);
}

TEST_F(RestoringTest, FollowersThatHadReadEverythingOutliveTwoPurges) {
  ASSERT_OK(Create({{"write-only", "true"}}));
  ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  Replica behind(*Other(), {});
  ASSERT_OK(behind.CatchUp());
  ASSERT_OK(Upsert(R"([[1, 2, "b"]])"));
  Replica running(*Other(), {});
  ASSERT_OK(running.CatchUp());
  ASSERT_OK(table->Follow({.from = "latest", .consumer = "idle"}));

  ASSERT_OK(table->Purge({}));
  ASSERT_OK(table->Purge({}));
  EXPECT_EQ(Must(table->Log()).size(), 1);
  EXPECT_EQ(Must(table->consumers()->List()).at(0).lag_snapshots, 0);
  ASSERT_OK(Upsert(R"([[2, 3, "c"]])"));
  EXPECT_THAT(Must(running.CatchUp()), ElementsAre("+I 2|3|c"));
  EXPECT_THAT(Must(Replica(*table, {.consumer = "idle"}).CatchUp()), ElementsAre("+I 2|3|c"));
  EXPECT_ERROR(behind.CatchUp(), kExpired, "snapshot 2");
}

TEST_F(RestoringTest, PurgeTakesADeletedKeysHashOutOfTheIndex) {
  ASSERT_OK(Create({{"bucket", "-1"}}));
  ASSERT_OK(table->Upsert(Many(0, 10, 1, "a")));
  ASSERT_OK(table->Delete(BatchOf(arrow::schema({schema->field(0)}), "[[3], [4]]")));
  ASSERT_OK(Other()->Purge({}));
  std::vector<size_t> index_bytes;
  for (const auto& [path, bytes] : memory->Files()) {
    if (path.starts_with(root + "/index/")) index_bytes.push_back(bytes.size());
  }
  EXPECT_THAT(index_bytes, ElementsAre(8 * sizeof(int32_t)));
  ASSERT_OK(table->Upsert(Many(0, 10, 1, "b")));
  EXPECT_EQ(Must(table->Count({})), 10);
}

TEST_F(RestoringTest, ACopyGoesOnWithALaterSnapshotIfItsOwnExpires) {
  LoadBadly();
  const auto overtake = [&](int) {
    const auto other = Other();
    EXPECT_OK(other->Upsert(Rows(R"([[2, 9, "new"]])")));
    EXPECT_OK(other->maintenance()->Compact({}));
    KeepSnapshots(*other, 1);
  };
  BeforeEach(StorageOp::kOpen, root + "/bucket-0", 1, overtake);
  EXPECT_EQ(Must(CopyTable(root, "/backup/t", {}, On(spy))).snapshot, 5);
  EXPECT_THAT(Lines(Must(Must(Table::Open("/backup/t", On(memory)))->Scan({}))),
              ElementsAre("1|1|good", "2|9|new", "3|0|bad"));
  EXPECT_ERROR(CopyTable(root, "/backup/t", {}, On(spy)), kAlreadyExists, "already a table");
  EXPECT_ERROR(CopyTable(root, root + "/in", {}, On(spy)), kInvalid, "inside the table");

  BeforeEach(StorageOp::kOpen, root + "/bucket-0", 1, overtake);
  EXPECT_ERROR(CopyTable(root, "/backup/u", {.at = "5"}, On(spy)), kExpired, "tag one");
  EXPECT_THAT(Must(memory->List("/backup/u")), IsEmpty());
}

TEST_F(RestoringTest, ACopyKeepsTheDeletionVectorsOfColdFilesThroughAnotherOffload) {
  ASSERT_OK(Create({{"deletion-vectors.enabled", "true"},
                    {"tarn.offload.path", "s3://cold/tier"},
                    {"tarn.offload.after", "0s"}}));
  ASSERT_OK(table->Upsert(Many(0, 100, 1, "old")));
  ASSERT_OK(table->maintenance()->Compact({}));
  ASSERT_OK(table->Delete(BatchOf(arrow::schema({schema->field(0)}), "[[3]]")));
  ASSERT_EQ(Must(table->Summarize()).cold_files, 1);
  ASSERT_OK(CopyTable(root, "/backup/t", {}, On(spy)));
  ASSERT_OK(Table::Drop(root, On(memory)));

  table = Must(Table::Open("/backup/t", On(memory)));
  EXPECT_EQ(Scan().size(), 99);
  ASSERT_OK(table->maintenance()->Run({.only = {Service::kOffload}}));
  EXPECT_EQ(Must(table->Summarize()).cold_files, 1);
  EXPECT_EQ(Scan().size(), 99);
}

TEST_F(RestoringTest, ACopyAtTheOriginalsOldPathLeavesItsColdFilesAlone) {
  LoadBadly({{"tarn.offload.path", "s3://cold/tier"}});
  ASSERT_EQ(Must(table->Summarize()).cold_files, 1);
  for (const auto& [path, bytes] : memory->Files()) {
    if (!path.starts_with(root)) continue;
    ASSERT_OK(memory->PutIfAbsent("/moved" + path, Must(memory->Read(path))));
    ASSERT_OK(memory->Delete(path));
  }
  ASSERT_OK(CopyTable("/moved" + root, root, {}, On(memory)));
  ASSERT_OK(Other()->Purge({}));
  ASSERT_OK(Table::Drop(root, On(memory)));
  table = Must(Table::Open("/moved" + root, On(memory)));
  EXPECT_THAT(Scan(), ElementsAre("1|1|good", "2|0|bad", "3|0|bad"));
}

TEST_F(RestoringTest, AHandleDoesNotTakeARestoredBackupForItsOwnTable) {
  LoadBadly();
  ASSERT_OK(CopyTable(root, "/backup/t", {}, On(memory)));
  ASSERT_OK(Table::Drop(root, On(memory)));
  ASSERT_OK(CopyTable("/backup/t", root, {}, On(memory)));
  EXPECT_ERROR(Upsert(R"([[4, 4, "late"]])"), kNotFound, "dropped since it was opened");
}

TEST_F(RestoringTest, ACopyOfLogicalTablesHasAllTheirSchemasAndNoExternalPath) {
  table = Must(CreateTable(root + "#acme", {schema, {"k"}}, On(spy)));
  ASSERT_OK(Other()->Alter({.set_options = {{"data-file.external-paths", "s3://data/t"}}}));
  const int64_t first = Must(Upsert(R"([[1, 10, "a"]])"));
  ASSERT_OK(table->Alter({.add = {arrow::field("x", arrow::float64())}}));
  ASSERT_OK(CopyTable(root, "/backup/t", {.at = std::to_string(first)}, On(memory)));
  const auto copy = Must(Table::Open("/backup/t", On(memory)));
  EXPECT_FALSE(Must(copy->Definition()).options.contains("data-file.external-paths"));
  EXPECT_EQ(Must(Must(OpenTable("/backup/t#acme", On(memory)))->Count({})), 1);
}

TEST_F(RestoringTest, ACopyFromWhenTheTableHadIcebergIsShownThere) {
  ASSERT_OK(Create({{"tarn.iceberg", "true"}}));
  const int64_t shown = Must(Upsert(R"([[1, 1, "a"]])"));
  ASSERT_OK(table->Alter({.set_options = {{"tarn.iceberg", "false"}}}));
  ASSERT_OK(CopyTable(root, "/backup/t", {.at = std::to_string(shown)}, On(memory)));
  EXPECT_OK(memory->Stat("/backup/t/metadata/version-hint.text"));
}

TEST_F(RestoringTest, AWidenedLogicalFieldReadsRowsFromBeforeAndAfter) {
  const std::string address = root + "#acme";
  table = Must(CreateTable(address, {schema, {"k"}}, On(spy)));
  ASSERT_OK(Upsert(R"([[1, 10, "a"], [2, 20, "a"], [3, 30, "a"]])"));
  const auto lookup = Must(table->NewLookup({.columns = {"n"}}));
  const auto slow = Must(table->NewWriter({}));
  ASSERT_OK(slow->Write(Rows(R"([[5, 50, "slow"]])"), {}));

  ASSERT_OK(table->Alter({.widen = {arrow::field("n", arrow::int64())}}));
  EXPECT_ERROR(table->Alter({.widen = {arrow::field("n", arrow::int8())}}), kUnsupported,
               "TINYINT");
  ASSERT_OK(table->Alter({.add = {arrow::field("m", arrow::int32())}}));
  ASSERT_OK(slow->Commit());
  ASSERT_OK(table->Upsert(BatchOf(Must(table->Definition()).schema,
                                  R"([[2, 5000000000, "b", 1], [3, null, "b", 1]])")));

  table = Must(OpenTable(address, On(memory)));
  EXPECT_THAT(Scan(),
              ElementsAre("1|10|a|null", "2|5000000000|b|1", "3|null|b|1", "5|50|slow|null"));
  EXPECT_THAT(Scan({.columns = {"k"}, .where = "n >= 10"}), ElementsAre("1", "2", "5"));
  EXPECT_EQ(Must(table->Count({.where = "n IS NULL"})), 1);
  EXPECT_THAT(Scan({.columns = {"n"}, .at = "1"}), ElementsAre("10", "20", "30"));
  EXPECT_THAT(Lines(Must(lookup->Find({ArrayOf(arrow::int64(), "[1, 2]")})).rows),
              ElementsAre("10", "5000000000"));
  EXPECT_THAT(Replica(*table, {}).Rows(), testing::ElementsAreArray(Scan()));
  EXPECT_THAT(Must(table->Check()).damage, IsEmpty());
}

TEST_F(RestoringTest, ALogicalTableIsRolledBackRenamedAndCopiedAlone) {
  const auto tables = Must(LogicalTables::OpenOrCreate(root, {}, On(spy)));
  table = Must(tables->Create("a", {schema, {"k"}}));
  const auto neighbour = Must(tables->Create("b", {schema, {"k"}}));
  ASSERT_OK(Upsert(R"([[1, 1, "good"]])"));
  ASSERT_OK(Upsert(R"([[1, 0, "bad"], [2, 0, "bad"]])"));
  ASSERT_OK(neighbour->Upsert(Rows(R"([[7, 7, "theirs"]])")));
  EXPECT_EQ(Must(table->Rollback("1", {})).rows_changed, 2);
  EXPECT_THAT(Lines(Must(neighbour->Scan({}))), ElementsAre("7|7|theirs"));
  EXPECT_ERROR(table->Rescale(2, {}), kUnsupported, "rescale its physical table");
  ASSERT_OK(tables->physical()->Rescale(4, {}));

  EXPECT_ERROR(RenameTable(root + "#a", root + "#b", {}, On(spy)), kAlreadyExists, "'b'");
  ASSERT_OK(RenameTable(root + "#a", root + "#c", {}, On(spy)));
  const auto renamed = Must(tables->OpenLogical("c"));
  EXPECT_ERROR(Upsert(R"([[9, 9, "late"]])"), kNotFound, "was renamed");
  EXPECT_THAT(Lines(Must(renamed->Scan({}))), ElementsAre("1|1|good"));

  ASSERT_OK(CopyTable(root, "s3://backup/all", {}, On(spy)));
  ASSERT_OK(CopyTable("s3://backup/all#c", "/plain", {}, On(spy)));
  ASSERT_OK(CopyTable(root + "#c", root + "#then", {.at = "2"}, On(spy)));
  table = Must(OpenTable("/plain", On(memory)));
  EXPECT_THAT(Scan(), ElementsAre("1|1|good"));
  table = Must(tables->OpenLogical("then"));
  EXPECT_THAT(Scan(), ElementsAre("1|0|bad", "2|0|bad"));
}

TEST_F(RestoringTest, MembersOfANestedColumnAreMatchedByName) {
  const auto size_of = [](const arrow::FieldVector& members) {
    return arrow::field("size", arrow::list(arrow::struct_(members)));
  };
  const auto width = arrow::field("width", arrow::int32());
  const auto depth = arrow::field("depth", arrow::utf8());
  const SchemaPtr before = arrow::schema({schema->field(0), size_of({width})});
  for (const std::string& address : {root, root + "2#logical"}) {
    table = Must(CreateTable(address, {before, {"k"}}, On(spy)));
    ASSERT_OK(table->Upsert(BatchOf(before, "[[1, [[3]]]]")));
    EXPECT_FALSE(table->Alter({.widen = {size_of({depth})}}).ok());
    EXPECT_FALSE(table->Alter({.widen = {size_of({width, depth->WithNullable(false)})}}).ok());
    ASSERT_OK(table->Alter({.widen = {size_of({depth, width->WithType(arrow::int64())})}}));
    const SchemaPtr after = Must(table->Definition()).schema;
    ASSERT_OK(table->Upsert(BatchOf(after, R"([[2, [["deep", 4]]]])")));
    const auto wanted = Lines(BatchOf(after, R"([[1, [[null, 3]]], [2, [["deep", 4]]]])"));
    EXPECT_EQ(Scan(), wanted);
    ASSERT_OK(table->maintenance()->Compact({}));
    EXPECT_EQ(Scan(), wanted);
  }
}

}  // namespace
}  // namespace tarn
