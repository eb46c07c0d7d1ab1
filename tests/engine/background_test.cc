// The work that a table does behind its callers, all of it on the Runtime.
#include "support/manual_runtime.h"
#include "support/table_fixture.h"
#include "tarn/lookup.h"

namespace tarn {
namespace {

using testing::ElementsAre;

class BackgroundTest : public TableFixture {
 protected:
  BackgroundTest() { io_executor = tasks; }
  ~BackgroundTest() override { tasks->RunAll(); }

  const std::shared_ptr<ManualExecutor> tasks = std::make_shared<ManualExecutor>();
};

TEST_F(BackgroundTest, AWriteLeavesCompactionAndExpiryToTheIoExecutor) {
  ASSERT_OK(Create({{"snapshot.num-retained.min", "2"}, {"snapshot.num-retained.max", "2"}}));
  for (int k = 1; k <= 20; ++k) EXPECT_EQ(Must(table->Upsert(Many(k, 1, 1, "a"))), k);
  const auto other = Other();
  EXPECT_EQ(Must(other->Files("")).size(), 20);
  EXPECT_EQ(Must(other->Log()).size(), 20);
  tasks->RunAll();
  EXPECT_LE(Must(other->Files("")).size(), 5);
  EXPECT_EQ(Must(other->Log()).size(), 2);
}

TEST_F(BackgroundTest, AWriterThatIsTooFarAheadDoesTheUpkeepItself) {
  ASSERT_OK(Create({{"num-sorted-run.stop-trigger", "8"}}));
  for (int k = 0; k < 40; ++k) {
    ASSERT_OK(table->Upsert(Many(k, 1, 1, "a")));
    ASSERT_LE(Must(Other()->Files("")).size(), 8 + 5);
  }
}

TEST_F(BackgroundTest, TheEndOfAHandleFinishesItsUpkeep) {
  ASSERT_OK(Create());
  for (int k = 0; k < 20; ++k) ASSERT_OK(table->Upsert(Many(k, 1, 1, "a")));
  table.reset();
  EXPECT_LE(Must(Other()->Files("")).size(), 5);
}

TEST_F(BackgroundTest, UpkeepLeavesAloneATableThatHasTakenThePlaceOfItsOwn) {
  ASSERT_OK(Create());
  for (int i = 0; i < 6; ++i) ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  for (const auto& [path, bytes] : memory->Files()) Must(memory->Delete(path));
  const SchemaPtr wider = Must(schema->AddField(3, arrow::field("more", arrow::int32())));
  const auto next =
      Must(Table::Create(root, {wider, {"k"}, {}, {{"write-only", "true"}}}, On(memory)));
  for (int i = 0; i < 8; ++i) Must(next->Upsert(BatchOf(wider, R"([[1, 1, "a", 7]])")));
  ASSERT_OK(table->LatestSnapshot());  // So that it plans on the new table's files.
  tasks->RunAll();
  EXPECT_EQ(Must(next->LatestSnapshot()), 8);
  EXPECT_THAT(Lines(Must(next->Scan({}))), ElementsAre("1|1|a|7"));
}

TEST_F(BackgroundTest, AScanOutlastsTheUpkeepOfAnEarlierWrite) {
  ASSERT_OK(Create({{"snapshot.num-retained.min", "1"}, {"snapshot.num-retained.max", "1"}}));
  for (int i = 0; i < 8; ++i) ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  const auto rows = Must(table->Scan({}));
  tasks->RunAll();
  EXPECT_THAT(Lines(rows), ElementsAre("1|1|a"));
}

TEST_F(BackgroundTest, ALookupRefreshesByTheRuntimesTimerOnItsExecutor) {
  using std::chrono::milliseconds;
  ASSERT_OK(Create({{"write-only", "true"}}));
  ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  const auto timer = std::make_shared<ManualTimer>();
  Runtime runtime = On(spy);
  runtime.timer = timer;
  auto lookup =
      Must(Must(Table::Open(root, runtime))->NewLookup({.refresh_interval = milliseconds(1000)}));
  auto cold = lookup->FindAsync({ArrayOf(arrow::int64(), "[1]")});
  EXPECT_EQ(cold.wait_for(milliseconds(0)), std::future_status::timeout);
  tasks->RunAll();
  EXPECT_THAT(Lines(Must(cold.get()).rows), ElementsAre("1|1|a"));
  ASSERT_OK(lookup->Warm());

  const auto requests_after = [&](milliseconds time) {
    timer->Advance(time);
    spy->Reset();
    LookupRow row;
    EXPECT_TRUE(Must(lookup->Get({1}, row)));
    return spy->Counts().calls;
  };
  EXPECT_EQ(requests_after(milliseconds(499)), 0);
  tasks->RunAll();
  EXPECT_EQ(spy->Counts().calls, 0);
  EXPECT_EQ(requests_after(milliseconds(1)), 0);  // Half way, it starts one in the background.
  tasks->RunAll();
  EXPECT_GT(spy->Counts().calls, 0);
  EXPECT_GT(requests_after(milliseconds(1000)), 0);  // Past the end, the call waits for one.

  lookup.reset();
  for (int i = 0; i < 3; ++i) timer->Advance(milliseconds(2000));
  EXPECT_EQ(timer->waiting(), 0) << "an idle process still has work to do";
}

}  // namespace
}  // namespace tarn
