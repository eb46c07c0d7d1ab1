// The order of a key's versions where several writers number them.
#include <arrow/array/array_primitive.h>

#include <random>

#include "support/other_engine.h"
#include "support/replica.h"
#include "support/table_fixture.h"
#include "table/write/table_writer.h"
#include "tarn/lookup.h"

namespace tarn {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;

class VersionOrderTest : public TableFixture {
 protected:
  static constexpr int64_t kKeys = 8;

  VersionOrderTest() { io_executor = Executor::Inline(); }

  OtherEngine BatchWriter() const {
    OtherEngine engine(root, On(memory), "spark");
    engine.is_batch = true;
    return engine;
  }

  // Expects lookups of many keys and of one, and every follower, to agree with a scan.
  std::vector<std::string> AgreedRows(std::span<Replica> followers = {}) const {
    const std::vector<std::string> scanned = Scan();
    for (Replica& follower : followers) EXPECT_EQ(follower.Rows(), scanned);
    const auto lookup = Must(Other()->NewLookup({}));
    const LookupResult result =
        Must(lookup->Find({ArrayOf(arrow::int64(), "[0, 1, 2, 3, 4, 5, 6, 7]")}));
    const std::vector<std::string> lines = Lines(result.rows);
    std::vector<std::string> many;
    std::vector<std::string> single;
    for (int64_t key = 0; key < kKeys; ++key) {
      if (result.found->Value(key)) many.push_back(lines[key]);
      LookupRow row;
      if (!Must(lookup->Get({key}, row))) continue;
      single.push_back(Format("{}|{}|{}", key, std::get<int64_t>(row.cells[1]),
                              std::get<std::string_view>(row.cells[2])));
    }
    EXPECT_EQ(many, scanned);
    EXPECT_EQ(single, scanned);
    return scanned;
  }

  const Settings by_snapshot = {{"sequence.snapshot-ordering", "true"}, {"write-only", "true"}};
};

TEST_F(VersionOrderTest, ARowBeatsARetractionOfItsNumberAndThenTheNewerFileWins) {
  ASSERT_OK(Create({{"write-only", "true"}}));
  constexpr RowKind kInsert = RowKind::kInsert;
  constexpr RowKind kDelete = RowKind::kDelete;
  // Within one write, the order of the rows still decides.
  ASSERT_OK(
      table->Write(Rows(R"([[1, 0, "a"], [2, 0, "a"], [3, 0, "a"], [4, 0, "a"], [4, 0, "a"]])"),
                   std::vector{kInsert, kInsert, kDelete, kInsert, kDelete}));
  clock->Sleep(std::chrono::seconds(1));
  BatchWriter().Append(Rows(R"([[1, 0, "b"], [2, 0, "b"], [3, 0, "b"]])"), 0,
                       {kInsert, kDelete, kInsert});
  EXPECT_THAT(AgreedRows(), ElementsAre("1|0|b", "2|0|a", "3|0|b"));
  ASSERT_OK(table->maintenance()->Compact({}));
  EXPECT_THAT(AgreedRows(), ElementsAre("1|0|b", "2|0|a", "3|0|b"));
}

TEST_F(VersionOrderTest, EveryReaderAndCompactionBreakTiesAlike) {
  const std::vector<Settings> kinds_of_table = {
      {},
      {{"sequence.field", "n"}},
      {{"merge-engine", "partial-update"}, {"ignore-delete", "true"}}};
  for (uint64_t seed = 0; seed < 24 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    root += 'x';
    Settings options = kinds_of_table[seed % kinds_of_table.size()];
    options.insert({{"write-only", "true"}, {"num-sorted-run.compaction-trigger", "3"}});
    ASSERT_OK(Create(options));
    std::array followers = {Replica(*table, {}), Replica(*table, {.mode = ChangeMode::kDiff})};
    OtherEngine engine = BatchWriter();
    int files = 0;
    const auto append = [&] {
      std::string json;
      std::vector<RowKind> kinds;
      const auto first = static_cast<int64_t>(random() % kKeys);
      for (int64_t key = first; key < std::min(first + 3, kKeys); ++key) {
        json +=
            Format(R"({}[{},{},"file {}"])", json.empty() ? '[' : ',', key, random() % 2, files);
        kinds.push_back(key > first && random() % 3 == 0 ? RowKind::kDelete : RowKind::kInsert);
      }
      clock->Sleep(std::chrono::milliseconds(random() % 2));
      engine.Append(Rows(json + ']'), (files++ / 6) + static_cast<int64_t>(random() % 2), kinds);
    };
    for (int round = 0; round < 3; ++round) {
      for (int i = 0; i < 5; ++i) append();
      const std::vector<std::string> before = AgreedRows(followers);
      const auto maintenance = table->maintenance();
      const MaintenancePlan plan = Must(maintenance->Plan(Service::kCompact, {}));
      const std::string result = Must(maintenance->Execute(plan.tasks.at(0)));
      const bool is_overtaken = random() % 2 == 0;
      if (is_overtaken) append();
      ASSERT_EQ(Must(maintenance->Commit(plan.id, {&result, 1})).tasks_committed, 1);
      const std::vector<std::string> after = AgreedRows(followers);
      EXPECT_TRUE(is_overtaken || after == before);
    }
  }
}

TEST_F(VersionOrderTest, OrderingBySnapshotNeedsWhatJavaNeedsAndIsFixed) {
  EXPECT_ERROR(Create({{"sequence.snapshot-ordering", "true"}}), kInvalid, "write-only=true");
  EXPECT_ERROR(Create(by_snapshot, {}), kInvalid, "a table with a key");
  ASSERT_OK(Create(by_snapshot));
  ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  EXPECT_ERROR(table->Alter({.set_options = {{"write-only", "false"}}}), kInvalid, "write-only");
  EXPECT_ERROR(table->Alter({.reset_options = {"sequence.snapshot-ordering"}}), kInvalid,
               "once the table has data");
}

TEST_F(VersionOrderTest, TheLaterSnapshotWinsAndNoFileIsWrittenTwice) {
  ASSERT_OK(Create(by_snapshot));
  std::array followers = {Replica(*table, {})};
  const auto early = Must(Other()->NewWriter({}));
  ASSERT_OK(early->Write(Rows(R"([[1, 0, "prepared"]])"), {}));
  const std::string prepared = Must(early->Prepare());
  BeforeEach(StorageOp::kPutIfAbsent, "/snapshot-", 2, [&](int) {
    Must(Other()->Upsert(Rows(R"([[1, 0, "rival"], [2, 0, "rival"], [3, 0, "rival"]])")));
  });
  EXPECT_EQ(Must(Upsert(R"([[1, 0, "loser"], [2, 0, "loser"]])")), 3);
  ASSERT_OK(table->CommitPrepared({&prepared, 1}));
  EXPECT_EQ(spy->Count(StorageOp::kCreate, "/data-"), 1);
  EXPECT_THAT(AgreedRows(followers), ElementsAre("1|0|prepared", "2|0|loser", "3|0|rival"));

  ASSERT_OK(table->maintenance()->Compact({}));
  ASSERT_OK(Upsert(R"([[3, 0, "last"]])"));
  EXPECT_THAT(AgreedRows(followers), ElementsAre("1|0|prepared", "2|0|loser", "3|0|last"));
  EXPECT_THAT(Must(table->Check()).damage, IsEmpty());
}

TEST_F(VersionOrderTest, ACommitOfVeryManyBucketsIsNumberedBySnapshotToo) {
  ASSERT_OK(Create(by_snapshot, {"n", "k"}, {"n"}));
  ASSERT_OK(Upsert(R"([[0, 0, "a"]])"));
  const TableView view = Must(CurrentView(Must(TableStore::Open(root, On(memory)))));
  TableWriter writer = Must(TableWriter::Make(view, {.most_buckets = 2}));
  ASSERT_OK(writer.Add(Must(Conform(*view.layout, Many(0, 7, 1, "b"), {}))));
  ASSERT_OK(writer.Commit());
  std::vector<int64_t> numbers;
  for (const ManifestEntry& entry :
       Must(view.store->manifests().ReadEntries(Must(view.store->history().Latest())->delta))) {
    numbers.insert(numbers.end(), {entry.file->min_sequence, entry.file->max_sequence});
  }
  EXPECT_EQ(numbers, std::vector<int64_t>(14, 2));
  clock->Sleep(std::chrono::hours(48));
  EXPECT_THAT(Must(table->maintenance()->Run({.full = true})),
              Each(testing::Field(&ServiceReport::orphans_deleted, 0)));
}

TEST_F(VersionOrderTest, RefusesRowsThatWouldLoseToAWriterThatIgnoredTheOrdering) {
  ASSERT_OK(Create(by_snapshot));
  BatchWriter().Append(Rows(R"([[1, 0, "a"]])"), 1000);
  EXPECT_ERROR(Upsert(R"([[1, 0, "b"]])"), kUnsupported, "without regard to");
}

}  // namespace
}  // namespace tarn
