// The table is altered between the planning of some work and its commit.
#include "support/maintained_table.h"

namespace tarn {
namespace {

using testing::ElementsAre;

void Set(const MaintainedTable& table, MaintainedTable::Settings options) {
  Must(table.Other()->Alter({.set_options = std::move(options)}));
}

MaintainedTable::Settings WithShortLivedPartitions() {
  return {{"partition.expiration-time", "1 d"}, {"partition.timestamp-formatter", "yyyyMMdd"}};
}

// As a time, a small value is in 1970.
MaintainedTable::Settings WithShortLivedRows() {
  return {{"record-level.expire-time", "1 d"}, {"record-level.time-field", "value"}};
}

TEST(AlteringTest, APlanDropsNoPartitionThatIsNowToBeKept) {
  MaintainedTable table(WithShortLivedPartitions());
  table.Write(20231101, 0);
  const MaintenancePlan plan = Must(table->maintenance()->Plan(Service::kClean, {}));
  Set(table, {{"partition.expiration-time", "30 d"}});
  EXPECT_EQ(Must(table->maintenance()->Commit(plan.id, table.Execute(plan))).tasks_conflicted, 1);
  EXPECT_EQ(table.Scan(), table.Expected());
}

TEST(AlteringTest, ARoundDropsNoPartitionThatIsNowToBeKept) {
  MaintainedTable table(WithShortLivedPartitions());
  table.Write(20231101, 0);
  table.Write(20200101, 0);
  table.spy().Before(Once(StorageOp::kCreate, "/manifest/",
                          [&] { Set(table, {{"partition.expiration-time", "30 d"}}); }));
  table.Round(Service::kClean);
  table.Round(Service::kClean);
  EXPECT_THAT(table.Scan(), ElementsAre("20231101|0|1"));
}

TEST(AlteringTest, ARoundDeletesNoRowThatIsNowToBeKept) {
  MaintainedTable table(WithShortLivedRows());
  table.Write(table.RowsOf("[0,0,1],[0,1,1690000000]"));
  table.spy().Before(Once(StorageOp::kOpen, "/data-",
                          [&] { Set(table, {{"record-level.expire-time", "365 d"}}); }));
  EXPECT_EQ(table.Round(Service::kClean).tasks_conflicted, 1);
  table.Round(Service::kClean);
  EXPECT_THAT(table.Scan(), ElementsAre("0|1|1690000000"));
}

TEST(AlteringTest, ARoundExpiresNoSnapshotThatIsNowToBeKept) {
  MaintainedTable table(WithShortLivedRows());
  Set(table, {{"snapshot.num-retained.min", "1"}, {"snapshot.num-retained.max", "1"}});
  table.AddRuns(0, 3);
  table.spy().Before(Once(StorageOp::kOpen, "/data-",
                          [&] { Set(table, {{"snapshot.num-retained.max", "100"}}); }));
  EXPECT_EQ(table.Round(Service::kClean).snapshots_expired, 0);
}

TEST(AlteringTest, ARollbackRestoresNoValueThatWouldNowBeRounded) {
  MaintainedTable table;
  ASSERT_OK(table->Alter({.widen = {arrow::field("value", arrow::int64())}}));
  ASSERT_OK(table->Upsert(BatchOf(Must(table->Definition()).schema, "[[0,0,9007199254740993]]")));
  table.Write(0, 0);
  table.spy().Before(Once(StorageOp::kPutIfAbsent, "snapshot-", [&] {
    table.Write(0, 1);
    Must(table.Other()->Alter({.widen = {arrow::field("value", arrow::float64())}}));
  }));
  EXPECT_ERROR(table->Rollback("1", {}), kInvalid, "column 'value'");
  EXPECT_EQ(table.Scan().size(), 2);
}

// A lift would log the rows of level 0 a second time.
TEST(AlteringTest, ARescaleLeavesNoRowUnliftedOnceThereIsAChangelog) {
  MaintainedTable table;
  table.Write(0, 0);
  int races = 0;
  table.spy().Before([&](const StorageCall& call) {
    const bool commits =
        call.op == StorageOp::kPutIfAbsent && call.path.find("snapshot-") != std::string::npos;
    if (commits && ++races <= 2) {
      if (races == 2) Set(table, {{"changelog-producer", "lookup"}});
      table.Write(races - 1, 0);
    }
    return Status::OK();
  });
  ASSERT_OK(table->Rescale(2, {}));
  for (const DataFileInfo& file : Must(table->Files(""))) EXPECT_GT(file.level, 0);
  EXPECT_EQ(table.Scan(), table.Expected());
}

// Read as an INT, the new value would be 1.
TEST(AlteringTest, ADeleteJudgesNoRowByANarrowerColumn) {
  MaintainedTable table;
  table.Write(0, 0);
  table.spy().Before(Once(StorageOp::kPutIfAbsent, "snapshot-", [&] {
    const auto other = table.Other();
    Must(other->Alter({.widen = {arrow::field("value", arrow::int64())}}));
    Must(other->Upsert(BatchOf(Must(other->Definition()).schema, "[[0,0,4294967297]]")));
  }));
  ASSERT_OK(table->DeleteWhere({.where = "value < 10"}));
  EXPECT_THAT(table.Scan(), ElementsAre("0|0|4294967297"));
}

}  // namespace
}  // namespace tarn
