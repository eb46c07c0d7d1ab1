// What lookups answer: for every kind of key, value and table, and as the table changes.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <set>

#include "lookup_fixture.h"

namespace tarn {
namespace {

class LookupTest : public LookupFixture {
 protected:
  static Strings Sorted(Strings lines) {
    std::erase(lines, "-");
    std::ranges::sort(lines);
    return lines;
  }

  static Strings By(Lookup& lookup, const Keys& keys) {
    return Answers(Must(lookup.Find({Column(keys)})));
  }
};

TEST_F(LookupTest, AnswersInTheOrderAskedWithNullsForMisses) {
  const auto table = Create({{"bucket", "3"}});
  const auto lookup = Must(table->NewLookup({}));
  EXPECT_EQ(Ask(*lookup, Keys{1}), Strings{"-"});
  Must(table->Upsert(Rows(Range(0, 30))));
  Must(table->Upsert(Rows({21}, "b")));
  const int64_t snapshot = Must(table->Delete(KeyRows({5})));

  const LookupResult result = Must(lookup->Find({ArrayOf(arrow::int64(), "[21,5,null,0,21,99]")}));
  EXPECT_EQ(Lines(result.rows), (Strings{"21|2|b-21", "null|null|null", "null|null|null", "0|0|a-0",
                                         "21|2|b-21", "null|null|null"}));
  EXPECT_EQ(result.snapshot, snapshot);
  EXPECT_EQ(lookup->stats().hits, 3);
  EXPECT_EQ(lookup->stats().misses, 5);
  EXPECT_EQ(Must(lookup->Find({Column({})})).rows->num_rows(), 0);
}

TEST_F(LookupTest, TakesKeysOfOtherTypesAndRefusesWhatIsNoKey) {
  const auto schema =
      arrow::schema({arrow::field("n", arrow::int16()), arrow::field("s", arrow::utf8())});
  const auto table = Create({.schema = schema, .key = {"n", "s"}}, "t");
  Must(table->Upsert(BatchOf(schema, R"([[1, "x"], [0, ""]])")));
  const auto lookup = WarmLookup(table);
  for (const auto& text : {arrow::large_utf8(), arrow::utf8_view()}) {
    const arrow::ArrayVector keys = {ArrayOf(arrow::uint64(), "[1, 65537, null, 0]"),
                                     ArrayOf(text, R"(["x", "x", "", null])")};
    EXPECT_EQ(Answers(Must(lookup->Find(keys))), (Strings{"1|x", "-", "-", "-"}));
  }
  LookupRow row;
  EXPECT_FALSE(Must(lookup->Get({int64_t{65537}, "x"}, row)));
  EXPECT_FALSE(Must(lookup->Get({"one", "x"}, row)));
  EXPECT_FALSE(Must(lookup->Get({Cell(), ""}, row)));
  EXPECT_TRUE(Must(lookup->Get({"1", "x"}, row)));
  EXPECT_TRUE(Must(lookup->Get(row.cells, row)));  // The key views the row that it overwrites.

  EXPECT_ERROR(lookup->Get({"x"}, row), kInvalid, "2 columns (n, s), not 1");
  EXPECT_ERROR(lookup->Find({Column({1}), Column({})}), kInvalid, "one length");
  EXPECT_ERROR(lookup->Find(*Rows({1})), kInvalid, "'n'");
  EXPECT_ERROR(table->NewLookup({.columns = {"z"}}), kInvalid, "'z'");
  EXPECT_ERROR(table->NewLookup({.by = {"s", "s"}}), kInvalid, "twice");
  EXPECT_ERROR(table->NewLookup({.cache_bytes = -1}), kInvalid, "negative");
  EXPECT_ERROR(Create({.schema = schema}, "append")->NewLookup({}), kInvalid, "no primary key");
}

TEST_F(LookupTest, ServesEveryTypeAsKeyAndValueColdAndWarm) {
  const std::vector<std::pair<std::shared_ptr<arrow::DataType>, std::string>> columns = {
      {arrow::boolean(), "[true, false]"},
      {arrow::int8(), "[-128, 127]"},
      {arrow::int16(), "[-1, 300]"},
      {arrow::int32(), "[-70000, 0]"},
      {arrow::int64(), "[-9223372036854775808, 9223372036854775807]"},
      {arrow::float32(), "[-1.5, 2.25]"},
      {arrow::float64(), "[-1e300, 0.1]"},
      {arrow::decimal128(10, 2), R"(["-1.25", "99999999.99"])"},
      {arrow::decimal128(38, 5), R"(["-123456789012345678901234567890.12345", "0.00001"])"},
      {arrow::date32(), "[-1, 20000]"},
      {arrow::time32(arrow::TimeUnit::MILLI), "[0, 86399999]"},
      {arrow::timestamp(arrow::TimeUnit::MICRO), "[-1, 1700000000000001]"},
      {arrow::utf8(), R"(["", "a\u0000é, and more than thirty-two bytes of it"])"},
      {arrow::binary(), R"(["\u0000", "\u0000\u0000"])"},
      {arrow::list(arrow::utf8()), R"([[], ["a", null]])"},
      {arrow::map(arrow::utf8(), arrow::list(arrow::int32())),
       R"([[["a", [1]], ["b", null]], []])"},
      {arrow::struct_({{"x", arrow::float32()}, {"y", arrow::date32()}}),
       "[[1.5, 3], [null, null]]"},
  };
  for (int number = 0; const auto& [type, json] : columns) {
    SCOPED_TRACE(type->ToString());
    const ArrayPtr values = ArrayOf(type, json);
    const ArrayPtr keys = arrow::is_nested(type->id()) ? Column({1, 2}) : values;
    const ArrayPtr nulls = ArrayOf(type, "[null, null]");
    const auto schema = arrow::schema({{"k", keys->type()},
                                       {"p", keys->type()},
                                       {"none", type},
                                       {"v", type},
                                       {"j", arrow::int64()}});
    const auto rows =
        arrow::RecordBatch::Make(schema, 2, {keys, keys, nulls, values, Column({7, 8})});
    for (const bool composite : {false, true}) {
      const auto table = Create({.schema = schema,
                                 .key = composite ? Strings{"k", "j"} : Strings{"k"},
                                 .options = {{"bucket", "5"}}},
                                std::to_string(++number));
      Must(table->Upsert(rows));
      const auto key =
          composite ? arrow::ArrayVector{keys, Column({7, 8})} : arrow::ArrayVector{keys};
      EXPECT_EQ(Ask(*Must(table->NewLookup({.cache_bytes = 0})), key), Lines(rows));
      EXPECT_EQ(Ask(*WarmLookup(table), key), Lines(rows));
      EXPECT_EQ(Answers(Must(WarmLookup(table, {.by = {"p"}})->Find({keys}))), Lines(rows));
    }
  }
}

TEST_F(LookupTest, FindsTextKeysThatShareAPrefixAcrossManyFiles) {
  const auto table =
      Create({.schema = Schema(), .key = {"v"}, .options = {{"target-file-size", "4 kb"}}}, "t");
  const BatchPtr rows = Rows(Range(0, 40'000, 2), "a long prefix");
  Must(table->Upsert(rows));
  Must(table->Upsert(rows->Slice(0, 1)));
  Must(table->maintenance()->Compact({}));
  ASSERT_GT(Must(table->Files("")).size(), 2);
  const auto lookup = WarmLookup(table);
  EXPECT_TRUE(Must(lookup->Find(*rows)).rows->Equals(*rows));
  EXPECT_EQ(Must(lookup->Find(*Rows(Range(1, 40'000, 2), "a long prefix"))).found->true_count(), 0);
  const BatchPtr some = Rows(Range(0, 40'000, 202), "a long prefix");
  EXPECT_EQ(Ask(*lookup, arrow::ArrayVector{some->column(2)}), Lines(some));
}

TEST_F(LookupTest, FollowsScansUnderEveryMergeEngineAndLayout) {
  struct Kind {
    Settings settings;
    bool deletes = true;
  };
  const Settings sum = {{"merge-engine", "aggregation"}, {"fields.g.aggregate-function", "sum"}};
  const auto with = [](Settings settings, const char* name, const char* value = "true") {
    settings[name] = value;
    return settings;
  };
  const std::vector<Kind> kinds = {
      {{{"bucket", "2"}}},
      {{{"bucket", "-1"}, {"dynamic-bucket.target-row-num", "10"}}},
      {{{"sequence.field", "g"}}},
      {{{"ignore-delete", "true"}}},
      {{{"changelog-producer", "lookup"}}},
      {{{"merge-engine", "first-row"}}, false},
      {{{"merge-engine", "partial-update"}}, false},
      {{{"merge-engine", "partial-update"}, {"fields.g.sequence-group", "v"}}},
      {{{"merge-engine", "partial-update"}, {"partial-update.remove-record-on-delete", "true"}}},
      {sum},
      {with(with(sum, "fields.v.aggregate-function", "listagg"), "force-lookup"), false},
      {with(sum, "deletion-vectors.enabled")},
      {{{"deletion-vectors.enabled", "true"}}},
      {{{"deletion-vectors.enabled", "true"}, {"deletion-vectors.bitmap64", "true"}}},
  };
  runtime_.storage = MemoryStorage::Make();
  for (unsigned seed = 0; seed < kinds.size(); ++seed) {
    SCOPED_TRACE(testing::PrintToString(kinds[seed].settings));
    std::mt19937 random(seed);
    const auto table = Create(with(with(kinds[seed].settings, "write-only", "false"),
                                   "num-sorted-run.compaction-trigger", "3"),
                              std::to_string(seed));
    const auto partial = Must(table->NewLookup({}));
    const auto full = Must(table->NewLookup({.where = "g > 2", .cache = CacheMode::kFull}));
    const auto by = Must(table->NewLookup({.by = {"g"}}));
    for (int commit = 1; commit <= 10; ++commit) {
      std::string json;
      std::vector<RowKind> row_kinds;
      for (int row = 0; row < 12; ++row) {
        const std::string value = random() % 4 == 0 ? "null" : Format("\"{}.{}\"", commit, row);
        json += Format("{}[{},{},{}]", row == 0 ? '[' : ',', random() % 30, random() % 6, value);
        const bool retract = kinds[seed].deletes && random() % 5 == 0;
        row_kinds.push_back(retract ? RowKind::kDelete : RowKind::kInsert);
      }
      Must(table->Write(BatchOf(Schema(), json + ']'), row_kinds));
      if (commit == 7) Must(table->maintenance()->Compact({}));
      // Here a full compaction that a write overtakes may change a row, so none may land between
      // the reads. Every other write may still overtake one.
      const auto& settings = kinds[seed].settings;
      if (kinds[seed].deletes &&
          (settings.contains("merge-engine") || settings.contains("sequence.field"))) {
        if (commit % 2 == 1) continue;
        table->WaitForUpkeep();
      }

      const auto scan = [&](const char* where) {
        return Sorted(Lines(Must(table->Scan({.where = where}))));
      };
      ASSERT_EQ(Sorted(Ask(*partial, Range(0, 31))), scan("")) << commit;
      ASSERT_EQ(Sorted(By(*full, Range(0, 31))), scan("g > 2")) << commit;
      ASSERT_EQ(Sorted(By(*by, Range(-50, 50))), scan("g IS NOT NULL")) << commit;
    }
    EXPECT_GT(partial->stats().builds, 0);
  }
}

TEST_F(LookupTest, KeepsTheRowWithTheHigherSequenceField) {
  auto table = Create({{"sequence.field", "g"}});
  auto lookup = Must(table->NewLookup({}));
  const auto expect = [&](const std::string& row) {
    Must(lookup->Refresh());
    EXPECT_EQ(Ask(*lookup, Keys{1, 1}), (Strings{row, row}));
    EXPECT_EQ(Lines(Must(table->Scan({}))), Strings{row});
  };
  Must(table->Upsert(BatchOf(Schema(), R"([[1, 50, "first"]])")));
  expect("1|50|first");
  Must(table->Upsert(BatchOf(Schema(), R"([[1, 40, "late"]])")));
  expect("1|50|first");
  Must(table->Upsert(BatchOf(Schema(), R"([[1, 60, "newer"]])")));
  expect("1|60|newer");
  Must(table->maintenance()->Compact({}));
  expect("1|60|newer");
  table = Must(Table::Open(table->uri(), runtime_));
  lookup = Must(table->NewLookup({}));
  expect("1|60|newer");
}

TEST_F(LookupTest, FullCacheFiltersProjectsAndNeedsNoMoreReads) {
  const auto table = Create({.schema = Schema(), .key = {"g", "k"}, .partition_by = {"g"}}, "t");
  Must(table->Upsert(Rows(Range(0, 30))));
  spy_->Reset();
  const auto lookup = Must(table->NewLookup({.columns = {"v"},
                                             .where = "g >= 1 AND k <> 12",
                                             .cache = CacheMode::kFull,
                                             .cache_bytes = 0}));
  EXPECT_EQ(spy_->Counts("g=0").calls, 0);
  spy_->Reset();
  EXPECT_EQ(Ask(*lookup, {Column({1, 1, 2}), Column({11, 12, 29})}),
            (Strings{"a-11", "-", "a-29"}));
  EXPECT_EQ(spy_->Counts(".parquet").calls, 0);
  Must(table->Upsert(Rows({3, 45}, "b")));
  EXPECT_EQ(Ask(*lookup, {Column({0, 4}), Column({3, 45})}), (Strings{"-", "b-45"}));
}

TEST_F(LookupTest, ByOtherColumnsMatchesManyRowsAsTheyChange) {
  const auto table = Create({{"bucket", "2"}});
  Must(table->Upsert(Rows({10, 11, 20})));
  const auto lookup = Must(table->NewLookup({.columns = {"v"}, .by = {"g"}}));
  const LookupResult result = Must(lookup->Find({ArrayOf(arrow::int8(), "[2, null, 1, 7]")}));
  EXPECT_EQ(Answers(result), (Strings{"a-20", "-", "a-10", "a-11", "-"}));
  EXPECT_EQ(result.key_of_row, (std::vector<uint32_t>{0, 1, 2, 2, 3}));

  Must(table->Upsert(BatchOf(Schema(), R"([[10, 2, "moved"], [5, null, "no group"]])")));
  EXPECT_EQ(By(*lookup, {1, 2, 0}), (Strings{"a-11", "moved", "a-20", "-"}));
  Must(table->Delete(KeyRows({11})));
  EXPECT_EQ(By(*lookup, {1}), Strings{"-"});
  Must(table->Upsert(Rows({10}, "back")));
  EXPECT_EQ(By(*lookup, {1, 2}), (Strings{"back-10", "a-20"}));

  // Enough for the index to be made anew and to leave the heap.
  Must(table->Upsert(Rows(Range(0, 110'000), "c")));
  const LookupResult all = Must(lookup->Find({Column(Range(0, 11'000))}));
  EXPECT_TRUE(all.rows->column(0)->Equals(Rows(Range(0, 110'000), "c")->column(2)));
}

TEST_F(LookupTest, AllNansAreOneKeyAndBothZerosOneValue) {
  const auto doubles = [](const std::vector<double>& values) -> ArrayPtr {
    return std::make_shared<arrow::DoubleArray>(values.size(), arrow::Buffer::FromVector(values));
  };
  const SchemaPtr schema =
      arrow::schema({arrow::field("k", arrow::float64()), arrow::field("v", arrow::float64())});
  const auto table = Create({.schema = schema, .key = {"k"}, .options = {{"bucket", "7"}}}, "t");
  const double nan = std::numeric_limits<double>::quiet_NaN();
  Must(table->Upsert(
      arrow::RecordBatch::Make(schema, 3, {doubles({nan, -nan, 1}), doubles({5, -0.0, 0.0})})));
  EXPECT_EQ(Must(table->Count({})), 2);
  EXPECT_TRUE(Must(Must(table->NewLookup({}))->Find({doubles({nan})})).found->Value(0));
  const auto by_value = Must(table->NewLookup({.by = {"v"}}));
  EXPECT_EQ(Must(by_value->Find({doubles({0.0, -0.0})})).found->true_count(), 4);
}

TEST_F(LookupTest, ByServesAppendTablesWithTheirRepeats) {
  const auto table = Create({.schema = Schema()}, "t");
  Must(table->Upsert(Rows({10, 10, 20})));
  const auto lookup = Must(table->NewLookup({.by = {"g"}}));
  Must(table->Upsert(Rows({11}, "b")));
  const Strings expected = {"10|1|a-10", "10|1|a-10", "11|1|b-11", "-"};
  EXPECT_EQ(By(*lookup, {1, 3}), expected);
  Must(table->maintenance()->Compact({}));
  EXPECT_EQ(By(*lookup, {1, 3}), expected);
}

TEST_F(LookupTest, FollowsTheSchemaOrStaysAtASnapshot) {
  const auto before = arrow::schema(
      {{"k", arrow::int64()}, {"n", arrow::int32()}, {"old", arrow::utf8()}, {"v", arrow::utf8()}});
  const auto table = Create({.schema = before, .key = {"k"}}, "t");
  Must(table->Upsert(BatchOf(before, R"([[1, -5, "gone", "one"]])")));
  Must(table->AddTag("first", ""));
  const auto lookup = WarmLookup(table);
  const auto by = WarmLookup(table, {.by = {"n"}});
  const auto past = WarmLookup(table, {.at = "first"});

  Must(table->Alter({.rename = {{"v", "w"}}}));
  EXPECT_EQ(Ask(*lookup, Keys{1, 2}), (Strings{"1|-5|gone|one", "-"}));
  EXPECT_EQ(lookup->schema()->field(3)->name(), "w");
  EXPECT_EQ(lookup->stats().builds, 1);  // Names are not in lookup files.

  Must(table->Alter({.drop = {"old"},
                     .widen = {arrow::field("n", arrow::int64())},
                     .add = {arrow::field("old", arrow::utf8())}}));
  Must(table->Upsert(
      BatchOf(Must(table->Definition()).schema, R"([[2, 5000000000, "two", "new"]])")));
  const Strings now = {"1|-5|one|null", "2|5000000000|two|new"};
  EXPECT_EQ(Ask(*lookup, Keys{1, 2}), now);
  EXPECT_EQ(By(*by, {-5, 5'000'000'000}), now);
  EXPECT_EQ(Ask(*past, Keys{1, 2}), (Strings{"1|-5|gone|one", "-"}));

  Must(table->Alter({.drop = {"n"}}));
  EXPECT_ERROR(by->Find({Column({-5})}), kInvalid, "'n'");
}

TEST_F(LookupTest, FailsForPresentKeysTooWhileAnotherProcessHasRenamedItsColumn) {
  const auto table = Create();
  Must(table->Upsert(Rows({1})));
  const auto other = AsAnotherProcess();
  for (const int deadline_ms : {0, 60'000}) {
    const auto lookup =
        WarmLookup(table, {.columns = {"v"},
                           .refresh_interval = std::chrono::milliseconds(0),
                           .refresh_deadline = std::chrono::milliseconds(deadline_ms)});
    Must(other->Alter({.rename = {{"v", "w"}}}));
    for (int call = 0; call < 2; ++call) EXPECT_ERROR(lookup->Find({Column({1})}), kInvalid, "'v'");
    Must(other->Alter({.rename = {{"w", "v"}}}));
    EXPECT_EQ(Must(lookup->Find({Column({1})})).found->true_count(), 1);
  }
}

TEST_F(LookupTest, SeesOwnCommitsAtOnceAndOthersAfterTheInterval) {
  const auto table = Create({{"lookup.continuous.discovery-interval", "1 h"}});
  const auto other = AsAnotherProcess();
  const auto lazy = Must(table->NewLookup({}));
  const auto eager = Must(table->NewLookup({.refresh_interval = std::chrono::milliseconds(0)}));
  const auto timed = Must(table->NewLookup({.refresh_interval = std::chrono::milliseconds(100)}));
  Must(Must(Table::Open(table->uri(), runtime_))->Upsert(Rows({1})));
  EXPECT_TRUE(FindsAll(*lazy, {1}));
  EXPECT_TRUE(FindsAll(*timed, {1}));

  const int64_t snapshot = Must(other->Upsert(Rows({1}, "b")));
  EXPECT_TRUE(FindsAll(*eager, {1}, "b"));
  std::this_thread::sleep_for(std::chrono::milliseconds(120));
  EXPECT_TRUE(FindsAll(*timed, {1}, "b"));
  EXPECT_TRUE(FindsAll(*lazy, {1}, "a"));
  EXPECT_EQ(Must(lazy->Refresh()), snapshot);
  EXPECT_TRUE(FindsAll(*lazy, {1}, "b"));
}

TEST_F(LookupTest, RefreshReadsOnlyWhatChanged) {
  const auto table = Create({{"bucket", "8"}});
  for (int commit = 0; commit < 4; ++commit) Must(table->Upsert(Rows(Range(commit, 400, 4))));
  const auto lookup = WarmLookup(table, {.refresh_interval = kNever});
  const int64_t builds = lookup->stats().builds;
  Must(AsAnotherProcess()->Upsert(Rows({7}, "b")));
  spy_->Reset();
  Must(lookup->Refresh());
  EXPECT_TRUE(Eventually([&] { return lookup->stats().builds == builds + 1; }));
  EXPECT_TRUE(FindsAll(*lookup, Range(8, 400)));
  EXPECT_TRUE(FindsAll(*lookup, {7}, "b"));
  std::set<std::string> read;
  for (const StorageCall& call : spy_->Calls()) {
    if (call.path.find("/manifest/") != std::string::npos || call.path.ends_with(".parquet")) {
      read.insert(call.path);
    }
  }
  EXPECT_EQ(read.size(), 3) << testing::PrintToString(read);  // A list, a manifest, a data file.
}

TEST_F(LookupTest, AFailedRefreshIsVisibleAndGivesNoFalseMiss) {
  const auto table = Create();
  Must(table->Upsert(Rows({1})));
  const auto lookup = WarmLookup(table, {.refresh_interval = std::chrono::milliseconds(0)});
  Must(AsAnotherProcess()->Upsert(Rows({2})));
  const auto fail_manifests = [](const StorageCall& call) {
    return call.path.find("/manifest/") == std::string::npos ? Status::OK() : IoError("unplugged");
  };
  spy_->Before(fail_manifests);

  LookupRow row;
  EXPECT_EQ(Ask(*lookup, Keys{1}), Strings{"1|0|a-1"});
  EXPECT_ERROR(lookup->Find({Column({1, 2})}), kIo, "unplugged");
  EXPECT_ERROR(lookup->Get({int64_t{2}}, row), kIo, "cannot refresh");
  const LookupStats stats = lookup->stats();
  EXPECT_ERROR(stats.refresh_error, kIo, "unplugged");
  EXPECT_EQ(stats.snapshot_lag, 1);
  EXPECT_GT(stats.failed_refreshes, 0);

  spy_->Before(nullptr);
  EXPECT_TRUE(FindsAll(*lookup, {1, 2}));
  EXPECT_OK(lookup->stats().refresh_error);
  EXPECT_EQ(lookup->stats().snapshot_lag, 0);

  // After a write that this process has acknowledged, not even a hit may be stale.
  spy_->Before(fail_manifests);
  Must(Must(Table::Open(table->uri(), {.cache_directory = cache_.path()}))->Upsert(Rows({1}, "b")));
  EXPECT_ERROR(lookup->Get({int64_t{1}}, row), kIo, "unplugged");
}

TEST_F(LookupTest, ADataFileThatCannotBeReadIsAnErrorAndNoMiss) {
  const auto table = Create();
  Must(table->Upsert(Rows(Range(0, 100))));
  const DataFileInfo file = Must(table->Files(""))[0];
  std::filesystem::resize_file(file.path, file.bytes / 2);
  const auto lookup = Must(table->NewLookup({}));
  EXPECT_ERROR(lookup->Find({Column({1})}), kCorrupt, file.name);
  EXPECT_ERROR(lookup->Warm(), kCorrupt, file.name);
  std::filesystem::remove(file.path);
  EXPECT_ERROR(lookup->Find({Column({1, 2})}), kNotFound, file.name);
  EXPECT_EQ(CacheFiles(".building"), Strings{});
}

TEST_F(LookupTest, RecoversWhenItsFilesExpireOrTheTableIsMadeAgain) {
  const auto table =
      Create({{"snapshot.num-retained.min", "1"}, {"snapshot.num-retained.max", "1"}});
  Must(table->Upsert(Rows({1})));
  Must(table->Upsert(Rows({2})));
  const auto lookup = Must(table->NewLookup({.refresh_interval = kNever}));
  const auto past = Must(table->NewLookup({.at = "2"}));
  const auto other = AsAnotherProcess();
  Must(other->maintenance()->Compact({}));
  Must(other->maintenance()->Run({.only = {Service::kClean}}));
  EXPECT_ERROR(past->Find({Column({1})}), kExpired, "");
  EXPECT_TRUE(FindsAll(*lookup, {1, 2}));

  Must(Table::Drop(table->uri(), runtime_));
  EXPECT_FALSE(lookup->Refresh().ok());
  const auto again = Create();
  for (int commit = 0; commit < 4; ++commit) Must(again->Upsert(Rows({2}, "b")));
  EXPECT_EQ(Ask(*lookup, Keys{1, 2}), (Strings{"-", "2|0|b-2"}));
}

TEST_F(LookupTest, GivesNoRowOfADroppedTableAndTakesNoOtherKey) {
  const auto table = Create();
  Must(table->Upsert(Rows({1, 10})));
  const auto here = WarmLookup(table, {.refresh_interval = kNever});
  const auto elsewhere =
      WarmLookup(AsAnotherProcess(), {.refresh_interval = std::chrono::milliseconds(0)});
  Must(Table::Drop(table->uri(), runtime_));
  for (const auto& lookup : {here, elsewhere})
    EXPECT_ERROR(lookup->Find({Column({1})}), kNotFound, "");

  Must(Create({.schema = Schema(), .key = {"g"}}, "t")->Upsert(Rows({10})));
  for (const auto& lookup : {here, elsewhere}) {
    EXPECT_ERROR(lookup->Find({Column({1})}), kInvalid, "with the key 'g', not 'k'");
  }

  Must(Table::Drop(table->uri(), runtime_));
  const auto times = Must(Schema()->SetField(0, arrow::field("k", arrow::date32())));
  Create({.schema = times, .key = {"k"}}, "t");
  EXPECT_ERROR(here->Find({Column({1})}), kInvalid, "another type for 'k'");
}

TEST_F(LookupTest, NeitherAPinNorAnOutageBringsADroppedTableBack) {
  const auto table = Create();
  Must(table->Upsert(Rows({1})));
  std::filesystem::create_directory_symlink(lake_ / "t", lake_ / "link");  // As another process.
  const std::chrono::milliseconds always(0);
  const auto following =
      WarmLookup(Must(Table::Open(lake_ / "link", runtime_)), {.refresh_interval = always});
  const auto pinned = WarmLookup(table, {.at = "1", .refresh_interval = always});
  const auto lazy = WarmLookup(table, {.at = "1", .refresh_interval = kNever});
  Must(table->Upsert(Rows({2})));
  const auto unplugged = [](const StorageCall&) { return IoError("unplugged"); };
  spy_->Before(unplugged);
  for (const auto& lookup : {pinned, lazy})
    EXPECT_EQ(Ask(*lookup, Keys{1, 2}), (Strings{"1|0|a-1", "-"}));
  EXPECT_EQ(lazy->stats().failed_refreshes, 0);  // A commit does not make it ask.
  spy_->Before(nullptr);

  Must(Table::Drop(table->uri(), runtime_));
  EXPECT_ERROR(pinned->Find({Column({1})}), kNotFound, "dropped");
  EXPECT_ERROR(following->Find({Column({1})}), kNotFound, "");
  spy_->Before(unplugged);
  for (const auto& lookup : {following, pinned})
    EXPECT_ERROR(lookup->Find({Column({1})}), kIo, "unplugged");
  spy_->Before(nullptr);

  Must(Create({{"bucket", "3"}})->Upsert(Rows({1}, "b")));
  EXPECT_TRUE(FindsAll(*following, {1}, "b"));
  EXPECT_ERROR(pinned->Find({Column({1})}), kNotFound, "dropped");
  EXPECT_ERROR(table->NewLookup({.at = "1"}), kNotFound, "dropped");
  EXPECT_ERROR(table->Count({.at = "1"}), kNotFound, "dropped");
}

TEST_F(LookupTest, GoesOnWhenAKeyColumnIsRenamed) {
  const auto table = Create();
  Must(table->Upsert(Rows({1})));
  const auto lookup = WarmLookup(table);
  Must(table->Alter({.rename = {{"k", "id"}}}));
  EXPECT_EQ(Ask(*lookup, Keys{1, 2}), (Strings{"1|0|a-1", "-"}));
  EXPECT_EQ(lookup->key_schema()->field_names(), Strings{"id"});
}

TEST_F(LookupTest, AKeyWithoutItsPartitionIsSoughtFirstWhereItLastWas) {
  // Each of ten partitions has keys from the whole range.
  const auto rows_in = [](const Keys& keys, int64_t shift) {
    Keys groups;
    for (const int64_t key : keys) groups.push_back((key + shift) % 10);
    return Must(Rows(keys)->SetColumn(1, Schema()->field(1), Column(groups)));
  };
  const auto table = Create(
      {.schema = Schema(), .key = {"k"}, .partition_by = {"g"}, .options = {{"bucket", "-1"}}},
      "t");
  Must(table->Upsert(rows_in(Range(0, 100), 0)));
  const auto warm = WarmLookup(table);
  const auto cold = Must(Must(Table::Open(table->uri(), {.cache_directory = lake_ / "other"}))
                             ->NewLookup({.cache_bytes = 0, .memory_bytes = 1 << 20}));
  EXPECT_EQ(Ask(*cold, Keys{55}), (Strings{"55|5|a-55"}));
  Keys both_ends = Range(0, 10);
  std::ranges::copy(Range(90, 100), std::back_inserter(both_ends));
  Must(table->Upsert(rows_in(both_ends, 0)));
  const int64_t reads = cold->stats().cold_reads;
  EXPECT_EQ(Ask(*cold, Keys{55}), (Strings{"55|5|a-55"}));
  EXPECT_EQ(cold->stats().cold_reads - reads, 1);  // The one new file in its partition.

  Must(table->Upsert(rows_in({55, 56}, 3)));
  Must(table->Delete(KeyRows({57})));
  for (const auto& lookup : {warm, cold, warm, cold}) {
    EXPECT_EQ(Ask(*lookup, Keys{54, 55, 57, 100, 56, 58}),
              (Strings{"54|4|a-54", "55|8|a-55", "-", "-", "56|9|a-56", "58|8|a-58"}));
  }
}

TEST_F(LookupTest, WorksInAForkedChild) {
  const auto table = Create({{"bucket", "2"}});
  Must(table->Upsert(Rows(Range(0, 100))));
  const auto lookup = WarmLookup(table, {.refresh_interval = kNever});
  Must(AsAnotherProcess()->Upsert(Rows(Range(100, 200))));
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    const auto result = lookup->FindAsync({Column(Range(0, 200))}).get();
    _exit(result.ok() && result->rows->Equals(*Rows(Range(0, 200))) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tarn
