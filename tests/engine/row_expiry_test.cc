// `record-level.*`, through a table's maintenance.
#include <chrono>

#include "support/replica.h"
#include "support/table_fixture.h"

namespace tarn {
namespace {

using std::chrono::hours;
using testing::ElementsAre;
using testing::UnorderedElementsAre;

// Column `n` holds a row's time in seconds, and rows last for 100 hours.
class RowExpiryTest : public TableFixture {
 protected:
  Status CreateExpiring(Settings options = {}) {
    options.insert({{"record-level.expire-time", "100 h"}, {"record-level.time-field", "n"}});
    return Create(std::move(options));
  }

  BatchPtr RowAged(int key, int age_hours) const {
    return Rows(Format(R"([[{}, {}, "a"]])", key, (clock->NowMs() / 1000) - (age_hours * 3600)));
  }

  Result<ServiceReport> Clean(bool dry_run = false) const {
    ARROW_ASSIGN_OR_RAISE(const auto reports, table->maintenance()->Run(
                                                  {.only = {Service::kClean}, .dry_run = dry_run}));
    ARROW_RETURN_NOT_OK(reports.front().error);
    return reports.front();
  }

  std::vector<std::string> Keys() const { return Scan({.columns = {"k"}}); }

  const std::vector<Settings> kinds = {{},
                                       {{"bucket", "3"}, {"changelog-producer", "input"}},
                                       {{"deletion-vectors.enabled", "true"}},
                                       {{"merge-engine", "partial-update"}}};
};

TEST_F(RowExpiryTest, RowsGoWhenTheyAreDueThoughNobodyWrites) {
  for (const Settings& options : kinds) {
    SCOPED_TRACE(testing::PrintToString(options));
    root += 't';
    ASSERT_OK(CreateExpiring(options));
    for (const auto& [key, age] : {std::pair(1, 90), {2, 90}, {3, 50}, {2, 0}}) {
      ASSERT_OK(table->Upsert(RowAged(key, age)));
    }
    ASSERT_OK(Upsert(R"([[4, null, "timeless"]])"));
    ASSERT_OK(table->maintenance()->Compact({}));
    clock->Sleep(hours(1));
    Replica replica(*table, {.consumer = "c", .mode = ChangeMode::kDiff});
    ASSERT_EQ(replica.Rows().size(), 4);
    ASSERT_OK(replica.stream().Acknowledge());
    EXPECT_EQ(Must(Clean()).tasks, 0);
    spy->Reset();
    EXPECT_EQ(Must(Clean()).partitions_examined, 0);
    EXPECT_EQ(spy->Count(StorageOp::kOpen, "/data-"), 0);

    clock->Sleep(hours(20));
    EXPECT_THAT(Must(Clean(/*dry_run=*/true)).explanation,
                testing::Contains(testing::StartsWith("delete 1 row")));
    EXPECT_EQ(Keys().size(), 4);
    ASSERT_OK(Clean());
    EXPECT_THAT(Keys(), UnorderedElementsAre("2", "3", "4"));
    EXPECT_THAT(Must(replica.CatchUp()), ElementsAre(testing::StartsWith("-D 1|")));
    EXPECT_EQ(Must(Clean()).tasks, 0);

    clock->Sleep(hours(200));
    ASSERT_OK(Clean());
    EXPECT_THAT(Keys(), ElementsAre("4"));
    EXPECT_EQ(Must(table->Summarize()).stored_rows, 1);
  }
}

TEST_F(RowExpiryTest, ARowThatIsWrittenAgainMeanwhileStays) {
  for (const Settings& options : kinds) {
    root += 't';
    ASSERT_OK(CreateExpiring(options));
    for (const int key : {1, 2}) ASSERT_OK(table->Upsert(RowAged(key, 200)));
    table->WaitForUpkeep();
    const auto overtaken = BeforeEach(StorageOp::kCreate, "/manifest/manifest-list", 1,
                                      [&](int) { Must(Other()->Upsert(RowAged(1, 0))); });
    ASSERT_OK(Clean());
    EXPECT_EQ(*overtaken, 1);
    EXPECT_THAT(Keys(), ElementsAre("1"));
    spy->Reset();
  }
}

TEST_F(RowExpiryTest, RowsThatExpireOneAfterAnotherDoNotEachCostARewrite) {
  ASSERT_OK(CreateExpiring());
  for (int age = 60; age < 100; ++age) ASSERT_OK(table->Upsert(RowAged(age, age)));
  ASSERT_OK(table->maintenance()->Compact({}));
  int64_t rewrites = 0;
  for (int hour = 1; hour <= 30; ++hour) {
    clock->Sleep(hours(1));
    rewrites += Must(Clean()).tasks;
    EXPECT_EQ(Must(table->Count({.where = Format("k > {}", 111 - hour)})), 0);
    EXPECT_EQ(Must(table->Count({.where = Format("k <= {}", 100 - hour)})), 41 - hour);
  }
  EXPECT_EQ(rewrites, 2);
}

TEST_F(RowExpiryTest, AFileWithoutStatisticsIsNotReadInEveryRound) {
  for (Settings options : kinds) {
    SCOPED_TRACE(testing::PrintToString(options));
    root += 't';
    options["metadata.stats-mode"] = "none";
    ASSERT_OK(Create(options));
    ASSERT_OK(table->Upsert(RowAged(1, 50)));
    ASSERT_OK(table->maintenance()->Compact({}));
    ASSERT_OK(table->Alter({.set_options = {{"record-level.expire-time", "100 h"},
                                            {"record-level.time-field", "n"},
                                            {"fields.n.stats-mode", "full"}}}));
    EXPECT_EQ(Must(Clean()).tasks, 1);
    EXPECT_EQ(Must(Clean()).tasks, 0);
    EXPECT_THAT(Keys(), ElementsAre("1"));
    clock->Sleep(hours(51));
    ASSERT_OK(Clean());
    EXPECT_THAT(Keys(), ElementsAre());
  }
}

TEST_F(RowExpiryTest, IsAllOrNothingWhereverStorageFailsAndTheNextRoundFinishes) {
  io_executor = Executor::Inline();
  ASSERT_OK(CreateExpiring({{"bucket", "2"}}));
  for (const int key : {1, 2, 3, 4}) ASSERT_OK(table->Upsert(RowAged(key, key < 4 ? 200 : 0)));
  ASSERT_OK(table->maintenance()->Compact({}));
  const std::shared_ptr<MemoryStorage> start = memory;
  for (int64_t call = 1; !HasFailure(); call += 3) {
    SCOPED_TRACE(call);
    memory = start->Clone();
    spy = SpyStorage::Make(memory);
    table = Must(Table::Open(root, On(spy)));
    spy->FailCall(call, call % 2 == 0 ? Fault::kLasting : Fault::kLostReplyThenLasting);
    const bool cleaned = Clean().ok();
    if (!spy->fault_fired()) {
      EXPECT_TRUE(cleaned);
      break;
    }
    memory->LosePower();
    table = Other();
    EXPECT_THAT(Keys().size(), testing::AnyOf(1, 4));
    clock->Sleep(hours(1));
    ASSERT_OK(Clean());
    EXPECT_THAT(Keys(), ElementsAre("4"));
  }
}

TEST_F(RowExpiryTest, OptionsThatCouldNotBeHonouredAreRefused) {
  EXPECT_ERROR(Create({{"record-level.expire-time", "1 d"}}), kInvalid,
               "needs record-level.time-field");
  EXPECT_ERROR(Create({{"record-level.time-field", "n"}}), kInvalid,
               "needs record-level.expire-time");
  EXPECT_ERROR(CreateExpiring({{"record-level.time-field", "s"}}), kInvalid, "must be a TIMESTAMP");
  EXPECT_ERROR(CreateExpiring({{"metadata.stats-mode", "none"}}), kInvalid, "fields.n.stats-mode");
  EXPECT_ERROR(Create({{"record-level.expire-time", "1 d"}, {"record-level.time-field", "n"}}, {}),
               kInvalid, "needs a table with a key");
  ASSERT_OK(CreateExpiring());
  EXPECT_ERROR(table->Alter({.drop = {"n"}}), kInvalid, "record-level.time-field names it");
}

}  // namespace
}  // namespace tarn
