// Tables whose key, k, lacks their partition column, n.
#include <arrow/array/array_primitive.h>

#include <random>
#include <ranges>

#include "support/replica.h"
#include "support/table_fixture.h"
#include "tarn/lookup.h"

namespace tarn {
namespace {

using enum RowKind;
using std::chrono_literals::operator""ms;
using testing::ElementsAre;
using testing::UnorderedElementsAre;

class CrossPartitionTest : public TableFixture {
 protected:
  Status CreateMoving(Settings options = {}) {
    root += 't';
    return Create(std::move(options), {"k"}, {"n"});
  }

  BatchPtr Only(const std::vector<int>& columns, std::string_view json) const {
    return Must(Rows(json)->SelectColumns(columns));
  }

  Result<CommitSummary> Write(const WriteOptions& options, const BatchPtr& rows,
                              const std::vector<RowKind>& kinds = {}) const {
    ARROW_ASSIGN_OR_RAISE(const auto writer, table->NewWriter(options));
    ARROW_RETURN_NOT_OK(writer->Write(rows, kinds));
    return writer->Commit();
  }

  std::vector<std::string> Sorted() const {
    std::vector<std::string> rows = Scan();
    std::ranges::sort(rows);
    return rows;
  }

  // Applies a changelog to `rows`, by keys of one digit.
  static std::vector<std::string> Replay(ChangeStream& stream, std::map<char, std::string>& rows) {
    for (auto batch = stream.Next({0ms}); batch.ok(); batch = stream.Next({0ms})) {
      for (size_t row = 0; const std::string& line : Lines(batch->rows)) {
        rows[line.front()] = line;
        if (IsRetraction(batch->kinds[row++])) rows.erase(line.front());
      }
    }
    const auto lines = std::views::values(rows);
    return {lines.begin(), lines.end()};
  }

  static std::vector<std::string> Found(Lookup& lookup, const arrow::ArrayVector& keys) {
    Must(lookup.Refresh());
    const LookupResult result = Must(lookup.Find(keys));
    std::vector<std::string> found;
    for (int row = 0; const std::string& line : Lines(result.rows)) {
      if (result.found->Value(row++)) found.push_back(line);
    }
    std::ranges::sort(found);
    return found;
  }
};

// What a deduplicating table must hold, and random commits to both it and the real one.
class MovingRows {
 public:
  static constexpr int kKeys = 10;

  explicit MovingRows(uint64_t seed) : random_(seed) {}

  struct Commit {
    WriteOptions options;
    std::vector<int> columns = {0, 1, 2};
    std::string json;
    std::vector<RowKind> kinds;
  };

  Commit Next() {
    Commit commit;
    const int kind = Draw(6);
    commit.options.patch = kind < 2;
    if (commit.options.patch) commit.columns = {0, kind + 1};
    const int synced = kind == 2 ? Draw(3) : -1;
    if (synced >= 0) {
      commit.options = {.sync = true, .where = Format("n = {}", synced)};
      std::erase_if(rows_, [&](const auto& row) { return row.second.n == std::to_string(synced); });
    }
    if (kind == 3) commit.columns = {0};
    for (int left = Draw(7); left >= 0; --left) {
      const int key = Draw(kKeys);
      const int part = synced >= 0 ? synced : Draw(4);
      Values given{part == 3 ? "null" : std::to_string(part), Format("v{}", Draw(5))};
      commit.json +=
          Format(R"({}[{},{},"{}"])", commit.json.empty() ? '[' : ',', key, given.n, given.s);
      const bool deletes = kind == 3 || (synced < 0 && Draw(4) == 0);
      commit.kinds.push_back(deletes ? kDelete : kInsert);
      if (kind == 0) given.s = rows_[key].s;
      if (kind == 1) given.n = rows_[key].n;
      rows_[key] = given;
      if (deletes) rows_.erase(key);
    }
    commit.json += ']';
    return commit;
  }

  std::vector<std::string> Rows() const {
    std::vector<std::string> lines;
    lines.reserve(rows_.size());
    for (const auto& [key, row] : rows_) lines.push_back(Format("{}|{}|{}", key, row.n, row.s));
    return lines;
  }

  int Draw(int count) { return static_cast<int>(random_() % count); }

 private:
  struct Values {
    std::string n = "null";
    std::string s = "null";
  };

  std::mt19937_64 random_;
  std::map<int, Values> rows_;
};

TEST_F(CrossPartitionTest, ScansLookupsAndStreamsAgreeWithAModel) {
  const std::vector<Settings> kinds = {
      {{"dynamic-bucket.target-row-num", "2"}},
      {{"bucket", "2"}, {"changelog-producer", "input"}},
      {{"deletion-vectors.enabled", "true"}, {"dynamic-bucket.target-row-num", "3"}},
      {{"changelog-producer", "lookup"}, {"write-buffer-size", "1 kb"}}};
  const arrow::ArrayVector keys = {ArrayOf(arrow::int64(), "[0,1,2,3,4,5,6,7,8,9,10,null]")};
  const arrow::ArrayVector texts = {ArrayOf(arrow::utf8(), R"(["v0","v1","v2","v3","v4"])")};
  for (uint64_t seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    ASSERT_OK(CreateMoving(kinds[seed % kinds.size()]));
    MovingRows model(seed);
    const auto warm = Must(table->NewLookup({}));
    const auto cold = Must(table->NewLookup({.cache_bytes = 0}));
    const auto by_text = Must(table->NewLookup({.by = {"s"}}));
    Replica exact(*table, {.mode = ChangeMode::kDiff});
    Replica upserts(*table, {});
    const auto changelog = Must(table->Follow({.mode = ChangeMode::kChangelog}));
    std::map<char, std::string> logged;
    for (int step = 0; step < 25; ++step) {
      const MovingRows::Commit commit = model.Next();
      SCOPED_TRACE(commit.json);
      ASSERT_OK(Write(commit.options, Only(commit.columns, commit.json), commit.kinds));
      if (model.Draw(8) == 0) ASSERT_OK(table->maintenance()->Compact({}));
      std::vector<std::string> expected = model.Rows();
      ASSERT_EQ(Sorted(), expected);
      ASSERT_EQ(Found(*warm, keys), expected);
      ASSERT_EQ(Found(*cold, keys), expected);
      ASSERT_EQ(exact.Rows(), expected);
      ASSERT_EQ(upserts.Rows(), expected);
      ASSERT_EQ(Replay(*changelog, logged), expected);
      std::erase_if(expected, [](const std::string& row) { return row.ends_with("null"); });
      ASSERT_EQ(Found(*by_text, texts), expected);
    }
    EXPECT_OK(table->Check());
  }
}

TEST_F(CrossPartitionTest, UnderOtherMergeEnginesARowStaysWhereItBegan) {
  for (const auto& [engine, row] : {std::pair("partial-update", "1|1|c"), {"first-row", "1|1|a"}}) {
    ASSERT_OK(CreateMoving({{"merge-engine", engine}}));
    ASSERT_OK(Upsert(R"([[1, 1, "a"], [1, 2, "b"]])"));
    ASSERT_OK(Upsert(R"([[1, 3, "c"], [2, 3, "d"]])"));
    EXPECT_THAT(Sorted(), ElementsAre(row, "2|3|d"));
    ASSERT_OK(table->Delete(Only({0}, "[[1, null, null], [5, null, null]]")));
    ASSERT_OK(Upsert(R"([[1, 4, "e"]])"));
    EXPECT_THAT(Sorted(), ElementsAre("1|4|e", "2|3|d"));
  }
}

TEST_F(CrossPartitionTest, AKeyThatARivalPlacesMeanwhileIsMovedAndNotDoubled) {
  for (const WriteOptions& options :
       {WriteOptions(), {.patch = true}, {.sync = true, .where = "n = 1"}}) {
    ASSERT_OK(CreateMoving({{"commit.max-retries", "1"}}));  // Placing it again is no second loss.
    const auto rivals = BeforeEach(StorageOp::kCreate, "/manifest/manifest-list", 1, [&](int) {
      Must(Other()->Upsert(Rows(R"([[1, 2, "rival"], [2, 2, "rival"]])")));
    });
    ASSERT_OK(Write(options, Rows(R"([[1, 1, "ours"]])")));
    EXPECT_EQ(*rivals, 1);
    EXPECT_THAT(Sorted(), ElementsAre("1|1|ours", "2|2|rival"));
    spy->Reset();
  }
}

TEST_F(CrossPartitionTest, ADeleteFindsARowThatThisHandleHasNotSeen) {
  ASSERT_OK(CreateMoving());
  ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  table->WaitForUpkeep();
  ASSERT_OK(Other()->Upsert(Rows(R"([[2, 2, "b"]])")));
  ASSERT_OK(table->Delete(Only({0}, "[[2, null, null]]")));
  EXPECT_THAT(Scan(), ElementsAre("1|1|a"));
}

TEST_F(CrossPartitionTest, AMoveIsOneUpdateAndItsDeleteHasNoValuesOfTheNewRow) {
  ASSERT_OK(CreateMoving());
  ASSERT_OK(Upsert(R"([[1, 2, "old"]])"));
  Replica replica(*table, {.from = "latest"});
  ASSERT_OK(Upsert(R"([[1, 1, "new"]])"));
  EXPECT_THAT(Must(replica.CatchUp()), ElementsAre("-D 1|2|null", "+I 1|1|new"));
  const CommitSummary moved = Must(table->Patch(Only({0, 1}, "[[1, 3, null]]")));
  EXPECT_EQ(std::tuple(moved.updated, moved.inserted, moved.deleted, moved.repeated_keys),
            std::tuple(1, 0, 0, 0));
  EXPECT_ERROR(table->UpdateWhere(Only({1}, "[[1, 4, null]]"), {.where = "TRUE"}), kInvalid,
               "patch it by key");
}

TEST_F(CrossPartitionTest, AnOverwriteCannotLeaveAKeyInTwoPartitions) {
  ASSERT_OK(CreateMoving());
  ASSERT_OK(Upsert(R"([[1, 1, "a"], [2, 2, "b"], [3, 3, "c"]])"));
  EXPECT_ERROR(Write({.overwrite = true}, Rows(R"([[1, 2, "x"]])")), kInvalid, "'n=1'");
  ASSERT_OK(Write({.overwrite = true}, Rows(R"([[1, 2, "x"], [4, 1, "y"]])")));
  EXPECT_THAT(Sorted(), ElementsAre("1|2|x", "3|3|c", "4|1|y"));
  ASSERT_OK(Write({.overwrite = true, .truncate = true}, Rows(R"([[3, 1, "z"]])")));
  EXPECT_THAT(Scan(), ElementsAre("3|1|z"));
}

TEST_F(CrossPartitionTest, AChangelogRetractsTheOldRowInItsOldPartition) {
  ASSERT_OK(CreateMoving({{"changelog-producer", "input"}}));
  ASSERT_OK(Upsert(R"([[1, 1, "a"], [2, 1, "b"]])"));
  const auto stream = Must(table->Follow({.from = "latest", .mode = ChangeMode::kChangelog}));
  ASSERT_OK(Write({}, Rows(R"([[1, 2, "c"], [2, 1, "b"], [2, 2, "d"]])"),
                  {kInsert, kUpdateBefore, kUpdateAfter}));
  std::vector<std::string> log;
  for (bool ended = false; !ended;) {
    const ChangeBatch batch = Must(stream->Next(std::chrono::milliseconds(0)));
    for (size_t row = 0; const std::string& line : Lines(batch.rows)) {
      log.push_back(Format("{} {}", NameOf(batch.kinds[row++]), line));
    }
    ended = batch.ends_snapshot;
  }
  EXPECT_THAT(log, UnorderedElementsAre("-D 1|1|a", "-U 2|1|b", "+I 1|2|c", "+U 2|2|d"));
}

TEST_F(CrossPartitionTest, PartitionColumnsThatAreInTheKeyTellKeysApart) {
  ASSERT_OK(Create({}, {"s", "k"}, {"s", "n"}));
  ASSERT_OK(Upsert(R"([[1, 1, "east"], [1, 1, "west"]])"));
  ASSERT_OK(Upsert(R"([[1, 2, "west"], [1, 3, "north"], [1, 4, "west"]])"));
  EXPECT_THAT(Sorted(), ElementsAre("1|1|east", "1|3|north", "1|4|west"));
  EXPECT_THAT(Found(*Must(table->NewLookup({})), {ArrayOf(arrow::utf8(), R"(["west", "south"])"),
                                                  ArrayOf(arrow::int64(), "[1, 1]")}),
              ElementsAre("1|4|west"));
  EXPECT_OK(table->Check());
}

TEST_F(CrossPartitionTest, WhatCannotKeepAKeyInOnePlaceIsRefused) {
  EXPECT_ERROR(CreateMoving({{"sequence.field", "s"}}), kInvalid, "every partition column");
  ASSERT_OK(CreateMoving({{"ignore-delete", "true"}, {"bucket", "1"}}));
  ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  EXPECT_ERROR(Upsert(R"([[1, 2, "b"]])"), kInvalid, "ignore-delete");
  EXPECT_ERROR(Must(table->NewWriter({}))->Prepare(), kUnsupported, "lacks a partition column");
}

}  // namespace
}  // namespace tarn
