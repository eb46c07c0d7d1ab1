// Publishing Iceberg's metadata beside faults, rivals and cleaning. tests/interop/iceberg has the
// real readers; the one here sees the same files, in memory.
#include "tarn/iceberg.h"

#include <arrow/io/interfaces.h>

#include "format/data_file.h"
#include "format/iceberg_manifest.h"
#include "format/iceberg_metadata.h"
#include "format/index_file.h"
#include "format/json.h"
#include "storage/path.h"
#include "support/maintained_table.h"

namespace tarn {
namespace {

using testing::IsEmpty;

// The current version, as a reader finds it. A missing file fails the test.
class IcebergReader {
 public:
  explicit IcebergReader(const MaintainedTable& table) : table_(table) {
    const std::string folder = Format("{}/metadata", MaintainedTable::kRoot);
    const std::string hint = Read(folder + "/version-hint.text");
    metadata_ = Must(iceberg::DecodeMetadata(Read(Format("{}/v{}.metadata.json", folder, hint))));
  }

  const iceberg::Metadata& metadata() const { return metadata_; }

  // Sorted, like MaintainedTable::Scan().
  std::vector<std::string> RowsOf(const iceberg::ListedSnapshot& snapshot) {
    std::vector<iceberg::Entry> files;
    std::map<std::string, DeletionVector> deleted;
    for (const auto& manifest : Must(iceberg::DecodeList(Read(snapshot.list)))) {
      for (const auto& entry : Must(iceberg::DecodeEntries(Read(manifest.path)))) {
        if (manifest.content == iceberg::Content::kData) {
          files.push_back(entry);
        } else {
          AddVectors(Read(entry.path), deleted);
        }
      }
    }
    std::vector<std::string> rows;
    const std::vector<Field> columns = Must(table_.Store()->LatestLayout())->schema.fields;
    for (const iceberg::Entry& file : files) {
      const auto reader = Must(DataFileReader::Open(
          Must(table_.memory().Open(file.path, Must(table_.memory().Stat(file.path)).size)),
          file.path, Executor::Inline()));
      uint64_t position = 0;
      for (auto& row : Lines(Must(reader->Read(columns, {{0, file.rows}}, Pace::kFrugal)))) {
        if (!deleted[file.path].rows.contains(position++)) rows.push_back(std::move(row));
      }
    }
    std::ranges::sort(rows);
    return rows;
  }

  std::vector<std::string> Rows() {
    return metadata_.recent.empty() ? std::vector<std::string>() : RowsOf(metadata_.recent.back());
  }

  // Every snapshot that it lists has the rows that Tarn scans there.
  void CheckAllSnapshots() {
    for (const auto& snapshot : metadata_.recent) {
      EXPECT_EQ(RowsOf(snapshot), table_.Scan(std::to_string(snapshot.id))) << snapshot.id;
    }
    for (const auto& snapshot : metadata_.older) RowsOf(snapshot);
  }

  // The files under metadata/ that nothing listed uses, other than earlier versions.
  std::vector<std::string> Unused() {
    CheckAllSnapshots();
    std::vector<std::string> paths = table_.Stored("/metadata/");
    std::erase_if(paths, [&](const std::string& path) {
      return read_.contains(path) || path.ends_with(".metadata.json");
    });
    return paths;
  }

 private:
  std::string Read(const std::string& path) {
    read_.insert(path);
    return Must(table_.memory().Read(path));
  }

  static void AddVectors(std::string puffin, std::map<std::string, DeletionVector>& deleted) {
    const size_t footer = puffin.rfind("PFA1{") + 4;
    const Json json = Must(ParseJson(puffin.substr(footer, puffin.size() - footer - 12)));
    puffin[0] = 1;  // The version, with which Paimon's own files start.
    for (const Json& blob : json["blobs"]) {
      deleted[blob["properties"]["referenced-data-file"]] =
          Must(DecodeDeletionVector(puffin, {.offset = blob["offset"], .length = blob["length"]}));
    }
  }

  const MaintainedTable& table_;
  iceberg::Metadata metadata_;
  std::set<std::string> read_;
};

MaintainedTable::Settings WithIceberg(MaintainedTable::Settings more = {}) {
  more.insert({"tarn.iceberg", "true"});
  return more;
}

MaintainedTable::Settings WithBriefHistory() {
  return WithIceberg({{"snapshot.num-retained.min", "1"}, {"snapshot.num-retained.max", "1"}});
}

// Two rows in one file, of which the first has been replaced.
void WriteAndReplace(MaintainedTable& table) {
  table.Write(table.RowsOf("[0,1,10],[0,2,20]"));
  table.Write(table.RowsOf("[0,1,11]"));
}

int64_t LagOf(const MaintainedTable& table) {
  return Must(DescribeIceberg(*table.Other()))->lag_snapshots;
}

TEST(IcebergTest, ShowsUpsertsAndDeletesWithoutCopyingRows) {
  MaintainedTable table(WithIceberg());
  EXPECT_THAT(IcebergReader(table).Rows(), IsEmpty());
  WriteAndReplace(table);
  table.Write(table.RowsOf("[1,1,30],[1,2,40]"));
  table.Delete(1, 2);
  EXPECT_THAT(IcebergReader(table).Rows(), testing::ElementsAre("0|1|11", "0|2|20", "1|1|30"));
  IcebergReader(table).CheckAllSnapshots();
  EXPECT_THAT(table.Stored("/metadata/"),
              testing::Not(testing::Contains(testing::EndsWith("parquet"))));
}

TEST(IcebergTest, AWriteStandsWhenPublishingFailsAndTheLagShows) {
  MaintainedTable table(WithIceberg());
  WriteAndReplace(table);
  table.spy().Before(Failing(StorageOp::kPutIfAbsent, "/metadata/"));
  ASSERT_OK(table->Upsert(table.RowsOf("[0,2,21]")));
  table.Sleep(std::chrono::seconds(7));
  const IcebergStatus status = *Must(DescribeIceberg(*table.Other()));
  EXPECT_EQ(status.lag_snapshots, 2);
  EXPECT_EQ(status.lag_ms, 7000);
  EXPECT_THAT(IcebergReader(table).Rows(), testing::ElementsAre("0|1|11", "0|2|20"));

  table.Restart();
  table.Round(Service::kCompact);
  EXPECT_EQ(LagOf(table), 0);
  EXPECT_THAT(IcebergReader(table).Rows(), testing::ElementsAre("0|1|11", "0|2|21"));
}

TEST(IcebergTest, LostOrDamagedMetadataIsMadeAgain) {
  for (const char* part : {"version-hint", ".metadata.json", "/list-", "/data-", "/deletes-"}) {
    for (const bool is_lost : {true, false}) {
      SCOPED_TRACE(Format("{} {}", part, is_lost));
      MaintainedTable table(WithIceberg());
      WriteAndReplace(table);
      for (const std::string& path : table.Stored("/metadata/")) {
        if (path.find(part) == std::string::npos) continue;
        Must(is_lost ? table.memory().Delete(path)
                     : table.memory().Put(path, "{damage", Storage::Durability::kDurable));
      }
      table.Write(table.RowsOf("[0,2,21]"));
      EXPECT_EQ(IcebergReader(table).Rows(), table.Expected());
      IcebergReader(table).CheckAllSnapshots();
    }
  }
}

TEST(IcebergTest, CheckNamesDamageThatNoCommitWouldMeetAndMaintenanceMendsIt) {
  for (const char* part : {".metadata.json", "/list-", "/data-", "/deletes-", "/vectors-"}) {
    for (const bool is_lost : {true, false}) {
      SCOPED_TRACE(Format("{} {}", part, is_lost));
      MaintainedTable table(WithIceberg());
      WriteAndReplace(table);
      ASSERT_THAT(Must(table->Check()).damage, IsEmpty());
      for (const std::string& path : table.Stored("/metadata/")) {
        if (path.find(part) == std::string::npos) continue;
        std::string bytes = Must(table.memory().Read(path));
        bytes.resize(bytes.size() / 2);
        Must(is_lost ? table.memory().Delete(path)
                     : table.memory().Put(path, bytes, Storage::Durability::kDurable));
      }
      const CheckReport report = Must(table->Check());
      ASSERT_FALSE(report.damage.empty());
      EXPECT_THAT(report.damage[0].problem, testing::HasSubstr("tarn maintain --full"));

      table.Round(Service::kClean, {.full = true});
      EXPECT_THAT(Must(table->Check()).damage, IsEmpty());
      EXPECT_EQ(IcebergReader(table).Rows(), table.Expected());
      EXPECT_THAT(IcebergReader(table).Unused(), IsEmpty());
    }
  }
}

TEST(IcebergTest, CheckTakesNothingForLostThatExpiresUnderIt) {
  MaintainedTable table(WithBriefHistory());
  WriteAndReplace(table);
  bool has_expired = false;
  table.spy().Before(Once(StorageOp::kRead, "/list-", [&] {
    table.Write(0, 2);
    Must(table.Other()->maintenance()->Run({.full = true}));
    has_expired = true;
  }));
  EXPECT_THAT(Must(table->Check()).damage, IsEmpty());
  EXPECT_TRUE(has_expired);
}

TEST(IcebergTest, AVersionThatExpiresWhileItIsReadIsNotTakenForLost) {
  MaintainedTable table(WithBriefHistory());
  WriteAndReplace(table);
  table.Restart();
  table.spy().Before(Once(StorageOp::kRead, ".metadata.json", [&] {
    table.Write(0, 1);
    Must(table.Other()->maintenance()->Run({.only = {Service::kClean}}));
  }));
  EXPECT_EQ(Must(DescribeIceberg(*table.operator->()))->snapshot, 6);
}

TEST(IcebergTest, FollowsAnotherEnginesRollback) {
  MaintainedTable table(WithIceberg());
  WriteAndReplace(table);
  table.RollBackTo(2);
  table.Write(table.RowsOf("[0,3,30]"));  // Its snapshots have the ids of those that are gone.
  EXPECT_THAT(IcebergReader(table).Rows(), testing::ElementsAre("0|1|10", "0|2|20", "0|3|30"));
}

TEST(IcebergTest, ATagKeepsItsFilesUntilItIsRemoved) {
  MaintainedTable table(WithBriefHistory());
  WriteAndReplace(table);
  Must(table->AddTag("then", ""));
  table.Write(table.RowsOf("[0,1,12],[0,2,22]"));
  Must(table->maintenance()->Compact({}));
  table.Write(0, 3);
  table.Round(Service::kClean);
  IcebergReader(table).CheckAllSnapshots();
  table.Round(Service::kClean, {.full = true});
  IcebergReader tagged(table);
  ASSERT_EQ(tagged.metadata().older.size(), 1);
  EXPECT_THAT(tagged.RowsOf(tagged.metadata().older[0]), testing::ElementsAre("0|1|11", "0|2|20"));

  ASSERT_OK(table->RemoveTag("then"));
  EXPECT_THAT(IcebergReader(table).metadata().tags, IsEmpty());
  EXPECT_THAT(IcebergReader(table).Unused(), IsEmpty());
}

TEST(IcebergTest, APublisherThatSleptDoesNotListARemovedTag) {
  MaintainedTable table(WithIceberg());
  WriteAndReplace(table);
  table.spy().Before(
      Once(StorageOp::kPutIfAbsent, "/metadata/", [&] { Must(table.Other()->RemoveTag("then")); }));
  Must(table->AddTag("then", ""));
  EXPECT_THAT(IcebergReader(table).metadata().tags, IsEmpty());
}

// As when a publisher that slept creates a name again.
TEST(IcebergTest, ExpiryHeedsNoVersionThatWasNeverCurrent) {
  MaintainedTable table(WithBriefHistory());
  WriteAndReplace(table);
  const std::string path = Format("{}/metadata/v2.metadata.json", MaintainedTable::kRoot);
  const std::string retired = R"("tarn.retired":")";
  const std::string in_use = IcebergReader(table).metadata().recent.back().list;
  std::string text = Must(table.memory().Read(path));
  text.insert(text.find(retired) + retired.size(), Format("2:{},", BaseName(in_use)));
  Must(table.memory().Put(path, text, Storage::Durability::kDurable));
  table.Round(Service::kClean);
  EXPECT_THAT(table.Stored("/v2."), IsEmpty());
  EXPECT_EQ(IcebergReader(table).Rows(), table.Expected());
}

TEST(IcebergTest, ExpiryAloneKeepsTheFolderFromGrowing) {
  MaintainedTable table(WithBriefHistory());
  WriteAndReplace(table);
  for (int i = 0; i < 20; ++i) {
    table.Write(0, 1);
    table.Round(Service::kClean);
    IcebergReader(table).CheckAllSnapshots();
  }
  // What the last version has replaced goes with it.
  EXPECT_LE(IcebergReader(table).Unused().size(), 4);
  EXPECT_LE(table.Stored(".metadata.json").size(), 2);
}

TEST(IcebergTest, ACommitTouchesAFewSmallFilesHoweverLargeTheTable) {
  const auto cost_at = [](int files) {
    MaintainedTable table(WithIceberg());
    table.Write(0, 0, files);
    table.Restart();
    Must(table->Upsert(table.NewRows(files / 2, 0)));
    return table.spy().Counts("/metadata/");
  };
  const StorageCounts small = cost_at(100);
  const StorageCounts large = cost_at(1000);
  EXPECT_EQ(large.calls, small.calls);
  EXPECT_LT(large.bytes_read, 2 * small.bytes_read);
  EXPECT_LT(large.bytes_written, 2 * small.bytes_written);
}

// A rival commits, publishes and cleans before each of a writer's calls in turn.
TEST(IcebergTest, NeverGoesBackwardsWhenPublishersRace) {
  MaintainedTable table(WithBriefHistory());
  WriteAndReplace(table);
  const auto start = table.memory().Clone();
  for (const int rival_commits : {1, 3}) {
    int64_t nth = 0;
    for (int64_t shown = 1; shown > 0 && !HasFailure();) {
      SCOPED_TRACE(++nth);
      shown = 0;
      table.Restore(*start, table.NowMs());
      int64_t calls = 0;
      table.spy().Before([&](const StorageCall& call) {
        if (call.path.find("/metadata/") == std::string::npos) return Status::OK();
        if (++calls == nth) {
          for (int i = 0; i < rival_commits; ++i) Must(table.Other()->Upsert(table.NewRows(0, 3)));
          Must(Must(table.Other()->maintenance()->Run({.full = true})).back().error);
        }
        if (calls < nth) return Status::OK();
        IcebergReader now(table);
        EXPECT_GE(now.metadata().current_id(), std::exchange(shown, now.metadata().current_id()));
        now.CheckAllSnapshots();
        return Status::OK();
      });
      ASSERT_OK(table->Upsert(table.RowsOf("[0,2,21]")));
      table.spy().Reset();
      EXPECT_EQ(LagOf(table), 0);
      EXPECT_EQ(IcebergReader(table).Rows(), table.Scan());
      table.Round(Service::kClean, {.full = true});
      EXPECT_THAT(IcebergReader(table).Unused(), IsEmpty());
    }
    EXPECT_GT(nth, 10);
  }
}

// Each storage call of `work` fails in turn, and the power is lost. What is published stays right,
// and a round of maintenance ends the lag and leaves no stray file.
class IcebergFaultTest : public testing::TestWithParam<Fault> {
 protected:
  static void Sweep(MaintainedTable& table, const std::function<Status()>& work) {
    table.memory().LosePower();
    const auto start = table.memory().Clone();
    const int64_t start_ms = table.NowMs();
    const auto random = Random::Seeded(1);
    int64_t nth = 0;
    for (bool fired = true; fired && !HasFailure();) {
      SCOPED_TRACE(++nth);
      table.Restore(*start, start_ms);
      table.spy().FailCall(nth, GetParam());
      const Status status = work();
      fired = table.spy().fault_fired();
      ASSERT_TRUE(status.ok() || fired) << status;
      table.memory().LosePower(nth % 2 == 0 ? random.get() : nullptr);
      table.Restart();
      if (!table.Stored("version-hint").empty()) IcebergReader(table).CheckAllSnapshots();

      table.Sleep(std::chrono::days(2));
      table.Round(Service::kCompact);
      table.Round(Service::kClean, {.full = true});
      if (!Must(DescribeIceberg(*table.Other()))) continue;  // The option was not stored.
      ASSERT_EQ(LagOf(table), 0);
      ASSERT_EQ(IcebergReader(table).Rows(), table.Scan());
      ASSERT_THAT(IcebergReader(table).Unused(), IsEmpty());
    }
    EXPECT_GT(nth, 40);
  }
};

TEST_P(IcebergFaultTest, Write) {
  MaintainedTable table(WithBriefHistory());
  WriteAndReplace(table);
  Sweep(table, [&] { return table->Upsert(table.RowsOf("[0,2,21]")).status(); });
}

TEST_P(IcebergFaultTest, Expiry) {
  MaintainedTable table(WithBriefHistory());
  WriteAndReplace(table);
  Must(table->AddTag("then", ""));
  Must(table->maintenance()->Compact({}));
  Sweep(table, [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const auto reports,
                          table->maintenance()->Run({.only = {Service::kClean}}));
    return reports.at(0).error & table->RemoveTag("then");
  });
}

TEST_P(IcebergFaultTest, SwitchingOn) {
  MaintainedTable table({{"snapshot.num-retained.min", "1"}});
  WriteAndReplace(table);
  Must(table->maintenance()->Compact({}));
  table.Delete(0, 2);
  Sweep(table, [&] {
    Status status = table->Alter({.set_options = WithIceberg()});
    EXPECT_THAT(table.Scan(), testing::ElementsAre("0|1|11"));
    return status;
  });
}

INSTANTIATE_TEST_SUITE_P(, IcebergFaultTest,
                         testing::Values(Fault::kOnce, Fault::kLostReplyThenLasting));

// The result leaves two runs with the same key, which deletion vectors would not merge.
TEST(IcebergTest, AnEarlierPlanDoesNotLandDuringTheSwitch) {
  MaintainedTable table({{"compaction.max-size-amplification-percent", "100000"},
                         {"num-sorted-run.compaction-trigger", "3"}});
  const auto random = Random::Seeded(1);
  std::string rows = "[0,0,0]";
  for (int id = 1; id < 5000; ++id) rows += Format(",[0,{},{}]", id, random->Next() >> 33);
  table.Write(table.RowsOf(rows));
  Must(table->maintenance()->Compact({}));
  for (const int id : {1, 2}) table.Write(0, id);
  const MaintenancePlan plan = Must(table->maintenance()->Plan(Service::kCompact, {}));
  ASSERT_THAT(plan.report.explanation, testing::ElementsAre(testing::HasSubstr("merge 2 of 3")));
  const std::vector<std::string> results = table.Execute(plan);
  table.spy().Before(Once(StorageOp::kPutIfAbsent, "/schema-2", [&] {
    EXPECT_ERROR(table.Other()->maintenance()->Commit(plan.id, results), kInvalid,
                 "getting deletion vectors");
  }));
  ASSERT_OK(table->Alter({.set_options = WithIceberg()}));
  EXPECT_EQ(IcebergReader(table).Rows().size(), 5000);
}

// The rival has opened the table before the switch, and writes before each call of it in turn.
TEST(IcebergTest, IsSwitchedOnBesideAWriter) {
  MaintainedTable table({{"write-only", "false"}, {"num-sorted-run.compaction-trigger", "2"}});
  WriteAndReplace(table);
  table.Write(table.RowsOf("[0,2,21]"));
  const auto start = table.memory().Clone();
  int64_t nth = 0;
  for (bool has_written = true; has_written && !HasFailure();) {
    SCOPED_TRACE(++nth);
    has_written = false;
    table.Restore(*start, table.NowMs());
    const auto rival = table.Other();
    Must(rival->Upsert(table.RowsOf("[0,3,30]")));
    table.spy().Reset();
    table.spy().Before([&](const StorageCall& call) {
      if (call.number != nth) return Status::OK();
      has_written = true;
      return rival->Upsert(table.RowsOf("[0,1,12]")).status();
    });
    ASSERT_OK(table->Alter({.set_options = WithIceberg()}));
    table.spy().Reset();
    const std::vector<std::string> rows = {has_written ? "0|1|12" : "0|1|11", "0|2|21", "0|3|30"};
    EXPECT_EQ(table.Scan(), rows);
    EXPECT_EQ(IcebergReader(table).Rows(), rows);
  }
  EXPECT_GT(nth, 40);
}

}  // namespace
}  // namespace tarn
