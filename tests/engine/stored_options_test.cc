// Paimon's options for tags, external paths and time zones, and those that Tarn does not honour.
#include <chrono>

#include "support/other_engine.h"
#include "support/table_fixture.h"
#include "tarn/lookup.h"
#include "tarn/restore.h"
#include "tarn/stream.h"

namespace tarn {
namespace {

using std::chrono::hours;
using std::chrono::minutes;
using testing::ElementsAre;
using testing::IsEmpty;

// The clock starts at 2023-11-14 22:13:20 UTC.
class StoredOptionsTest : public TableFixture {
 protected:
  // As another engine would, with no checks.
  void Store(const Settings& options) const {
    const auto store = Must(TableStore::Open(root, On(memory)));
    TableSchema next = Must(store->LatestLayout())->schema;
    ++next.id;
    next.options.insert(options.begin(), options.end());
    Must(store->AddSchema(next));
  }

  Status Clean(bool full = false) const {
    ARROW_ASSIGN_OR_RAISE(const auto reports,
                          table->maintenance()->Run({.only = {Service::kClean}, .full = full}));
    return reports.front().error;
  }

  void WriteAfter(std::chrono::milliseconds time) {
    clock->Sleep(time);
    Must(table->Upsert(Many(next_key++, 1, 1, "a")));
    table->WaitForUpkeep();
  }

  std::vector<std::string> Tags() const {
    std::vector<std::string> tags;
    for (const TagInfo& tag : Must(table->Tags())) {
      tags.push_back(Format("{}: {} rows", tag.name, Must(table->Count({.at = tag.name}))));
    }
    return tags;
  }

  int64_t FilesUnder(std::string_view folder) const {
    return std::ranges::count_if(memory->Files(), [&](const auto& file) {
      return file.first.starts_with(folder) && file.first.ends_with(".parquet");
    });
  }

  int next_key = 0;
};

TEST_F(StoredOptionsTest, EachPeriodGetsATagByTheClockOfItsZone) {
  ASSERT_OK(Create({{"tag.automatic-creation", "process-time"},
                    {"sink.process-time-zone", "GMT-08:00"},
                    {"tag.creation-delay", "10 min"},
                    {"tag.num-retained-max", "2"}}));
  WriteAfter(hours(0));
  WriteAfter(hours(9) + minutes(50));  // 00:03 there.
  EXPECT_THAT(Tags(), ElementsAre("2023-11-13: 1 rows"));
  WriteAfter(minutes(10));
  EXPECT_THAT(Tags(), ElementsAre("2023-11-13: 1 rows", "2023-11-14: 3 rows"));
  ASSERT_OK(table->AddTag("by-hand", ""));

  WriteAfter(hours(1));
  clock->Sleep(hours(24));
  ASSERT_OK(Clean());
  clock->Sleep(hours(24));
  ASSERT_OK(Clean());
  EXPECT_THAT(Tags(), ElementsAre("2023-11-14: 3 rows", "by-hand: 3 rows", "2023-11-15: 4 rows"));

  for (const char* name : {"2023-11-14", "2023-11-15", "by-hand"})
    ASSERT_OK(table->RemoveTag(name));
  WriteAfter(hours(0));
  EXPECT_THAT(Tags(), ElementsAre("2023-11-16: 5 rows"));
  ASSERT_OK(table->RemoveTag("2023-11-16"));
  WriteAfter(hours(0));
  EXPECT_THAT(Tags(), IsEmpty());
}

TEST_F(StoredOptionsTest, MaintenanceTagsMissedPeriodsBeforeTheirSnapshotsExpire) {
  ASSERT_OK(Create({{"tag.automatic-creation", "process-time"},
                    {"tag.creation-period", "hourly"},
                    {"tag.period-formatter", "without_dashes_and_spaces"},
                    {"sink.process-time-zone", "UTC"},
                    {"write-only", "true"},
                    {"snapshot.num-retained.min", "1"},
                    {"snapshot.num-retained.max", "1"}}));
  for (int i = 0; i < 7; ++i) WriteAfter(minutes(20));
  EXPECT_THAT(Tags(), IsEmpty());
  ASSERT_OK(Clean());
  EXPECT_THAT(Tags(),
              ElementsAre("2023111421: 1 rows", "2023111422: 3 rows", "2023111423: 6 rows"));
  EXPECT_EQ(Must(table->Log()).size(), 1);
}

TEST_F(StoredOptionsTest, ATagGoesOnceItsTimeIsUpInWhateverZoneItWasMade) {
  for (const char* zone : {"Etc/GMT+12", "+14"}) {
    root += 't';
    ASSERT_OK(Create({{"tag.default-time-retained", "2 h"}, {"sink.process-time-zone", zone}}));
    WriteAfter(hours(0));
    ASSERT_OK(table->AddTag("brief", ""));
    clock->Sleep(minutes(119));
    ASSERT_OK(Clean(/*full=*/true));
    EXPECT_THAT(Tags(), ElementsAre("brief: 1 rows"));
    clock->Sleep(minutes(2));
    ASSERT_OK(Clean());
    EXPECT_THAT(Tags(), IsEmpty());
  }
  EXPECT_ERROR(table->Alter({.set_options = {{"sink.process-time-zone", "Mars/Olympus"}}}),
               kInvalid, "'Mars/Olympus' is not a time zone");
  EXPECT_ERROR(table->AddTag("12", ""), kInvalid, "snapshot id");
}

TEST_F(StoredOptionsTest, APartitionsValueIsNotTakenForUtcBesideAnotherEngine) {
  const auto hours_until_gone = [&](Settings options, bool is_shared) {
    root += 't';
    clock = std::make_shared<FakeClock>();
    options.emplace("partition.expiration-time", "1 h");
    Must(Create(std::move(options), {}, {"s"}));
    Must(Upsert(R"([[1, 1, "2023-11-14 22:00:00"]])"));
    OtherEngine spark(root, On(memory));
    spark.is_batch = true;
    if (is_shared) spark.Commit({});
    int passed = 0;
    for (Must(Clean()); passed < 20 && !Scan().empty(); Must(Clean()), ++passed)
      clock->Sleep(hours(1));
    return passed;
  };
  EXPECT_EQ(hours_until_gone({}, false), 1);
  EXPECT_EQ(hours_until_gone({}, true), 13);
  EXPECT_EQ(hours_until_gone({{"tarn.partition.time-zone", "America/Los_Angeles"}}, true), 9);
}

TEST_F(StoredOptionsTest, AFullCompactionIsNotDueSoonerBecauseAWriterLiesWest) {
  ASSERT_OK(Create({{"compaction.optimization-interval", "6 h"}, {"write-only", "true"}}));
  OtherEngine west(root, On(memory));
  west.is_batch = true;
  for (int run = 0; run < 2; ++run) {
    Changes changes = west.Write(Many(0, 1, 1, "a"), run);
    DataFileMeta file = *changes.entries[0].file;
    file.creation_time_ms = clock->NowMs() - (int64_t{8} * 3600 * 1000);
    changes.entries[0].file = std::make_shared<const DataFileMeta>(file);
    west.Commit(changes);
  }
  const auto tasks = [&] {
    return Must(table->maintenance()->Run({.only = {Service::kCompact}}))[0].tasks;
  };
  EXPECT_EQ(tasks(), 0);
  clock->Sleep(hours(7));
  EXPECT_EQ(tasks(), 1);
}

TEST_F(StoredOptionsTest, DataFilesLiveAndEndUnderExternalPaths) {
  for (const std::vector<std::string>& key : {std::vector<std::string>{"k"}, {}}) {
    ASSERT_OK(Create({{"data-file.external-paths", "/one, s3://two/t"},
                      {"snapshot.num-retained.min", "1"},
                      {"snapshot.num-retained.max", "1"},
                      {"write-only", "true"}},
                     key));
    EXPECT_EQ(Must(table->Definition()).options.at("data-file.external-paths"),
              "file:/one,s3://two/t");
    for (int i = 0; i < 40; ++i) WriteAfter(hours(0));
    const auto part = Must(table->NewWriter({}));
    ASSERT_OK(part->Write(Many(-1, 1, 1, "a"), {}));
    ASSERT_OK(table->CommitPrepared(std::array{Must(part->Prepare())}));
    EXPECT_EQ(FilesUnder(root), 0);
    EXPECT_GT(std::min(FilesUnder("/one/bucket-0/"), FilesUnder("s3://two/t/bucket-0/")), 0);
    EXPECT_EQ(Must(table->Summarize()).cold_files, 0);

    ASSERT_OK(table->maintenance()->Run({}));
    EXPECT_EQ(FilesUnder(""), 1);
    ASSERT_OK(table->Alter({.set_options = {{"tarn.offload.path", "/one/cold"}}}));
    ASSERT_OK(table->maintenance()->Compact({}));
    for (int round = 0; round < 2; ++round) ASSERT_OK(table->maintenance()->Run({.full = true}));
    EXPECT_EQ(FilesUnder(""), 1);
    EXPECT_EQ(FilesUnder("/one/cold/"), 1);
    WriteAfter(hours(0));
    EXPECT_EQ(Scan().size(), 42);
    ASSERT_OK(Table::Drop(root, On(memory)));
    EXPECT_EQ(FilesUnder(""), 0);
  }
}

TEST_F(StoredOptionsTest, ACopyKeepsItsFilesToItself) {
  ASSERT_OK(Create({{"data-file.external-paths", "/one"}}));
  WriteAfter(hours(0));
  ASSERT_OK(CopyTable(root, "/copy", {}, On(memory)));
  table = Must(Table::Open("/copy", On(memory)));
  WriteAfter(hours(0));
  EXPECT_EQ(FilesUnder("/copy/"), 2);
  EXPECT_EQ(FilesUnder("/one/"), 1);
}

TEST_F(StoredOptionsTest, TheStrategyChoosesAmongExternalPaths) {
  const auto create = [&](const char* strategy, const char* option, const char* value) {
    root += 't';
    return Create({{"data-file.external-paths", Format("/a{0},s3://b{0}", root)},
                   {"data-file.external-paths.strategy", strategy},
                   {Format("data-file.external-paths.{}", option), value}});
  };
  EXPECT_ERROR(Create({{"data-file.external-paths", root}}), kInvalid, "outside the table");
  EXPECT_ERROR(create("specific-fs", "specific-fs", "hdfs"), kInvalid, "scheme");
  EXPECT_ERROR(create("weight-robin", "weights", "1"), kInvalid, "for each path");
  for (const auto& [strategy, option, value] : {std::tuple("specific-fs", "specific-fs", "s3"),
                                                {"weight-robin", "weights", "1,2000000000"}}) {
    ASSERT_OK(create(strategy, option, value));
    for (int i = 0; i < 8; ++i) WriteAfter(hours(0));
    EXPECT_EQ(FilesUnder("/"), 0);
    EXPECT_EQ(Scan().size(), 8);
  }
}

TEST_F(StoredOptionsTest, AnOptionThatIsNotHonouredStopsOnlyWhatItWouldChange) {
  const std::map<std::string, std::function<Status()>> operations = {
      {"scan", [&] { return table->Count({}).status(); }},
      {"scan-at", [&] { return table->Count({.at = "1"}).status(); }},
      {"get", [&] { return table->NewLookup({}).status(); }},
      {"follow", [&] { return table->Follow({}).status(); }},
      {"write", [&] { return Upsert(R"([[1, 1, "a"]])").status(); }},
      {"delete", [&] { return table->DeleteWhere({.where = "k = 3"}).status(); }},
      {"compact", [&] { return table->maintenance()->Compact({}).status(); }},
      {"tag", [&] { return table->AddTag("t", "").status(); }},
      {"orphans", [&] { return Clean(/*full=*/true); }}};
  const std::vector<std::tuple<std::string, std::string, std::string>> cases = {
      {"scan.timestamp-millis", "5", "get scan "},
      {"scan.watermark", "5", "get scan "},
      {"scan.mode", "LATEST", ""},
      {"scan.bounded.watermark", "5", "follow "},
      {"bucket-function.type", "mod", "get write "},
      {"commit.callbacks", "com.example.Notify", "compact delete orphans write "},
      {"commit.callbacks", "", ""},
      {"upsert-key", "k", "delete write "},
      {"metastore.partitioned-table", "true", ""},
      {"tag.callbacks", "com.example.Notify", "tag "},
      {"manifest.sidecar.enabled", "true", "orphans "},
      {"sort-engine", "min-heap", ""},
      {"compaction.min.file-num", "1", ""}};
  for (const auto& [name, value, expected] : cases) {
    root += 't';
    ASSERT_OK(Create({{"bucket", "2"}}));
    ASSERT_OK(table->Upsert(Many(0, 9, 1, "a")));
    Store({{name, value}});
    std::string refused;
    for (const auto& [operation, run] : operations) {
      table = Other();
      const Status status = run();
      if (status.ok()) continue;
      EXPECT_ERROR(status, kUnsupported, name);
      refused += operation + ' ';
    }
    EXPECT_EQ(refused, expected) << name;
    if (name == "bucket-function.type") continue;  // It says where rows lie, so it stays.
    ASSERT_OK(table->Alter({.reset_options = {name}}));
    EXPECT_OK(Upsert(R"([[1, 1, "a"]])"));
  }
}

TEST_F(StoredOptionsTest, AnOptionUnderItsOldNameIsHonoured) {
  ASSERT_OK(Create());
  Store({{"write.compaction-skip", "true"}});
  for (int i = 0; i < 6; ++i) WriteAfter(hours(0));
  EXPECT_EQ(Must(table->Files("")).size(), 6);
}

}  // namespace
}  // namespace tarn
