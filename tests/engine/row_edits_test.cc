// Writes that depend on the stored rows: what they cost, and what they do beside other writers.
// simulation_test.cc tries them on every kind of table.
#include <arrow/array/array_primitive.h>

#include <array>
#include <atomic>
#include <random>
#include <thread>

#include "support/replica.h"
#include "support/table_fixture.h"

namespace tarn {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class RowEditTest : public TableFixture {
 protected:
  void Recreate(Settings options, std::vector<std::string> key = {"k"},
                std::vector<std::string> partition_by = {}) {
    table.reset();
    memory = MemoryStorage::Make(clock);
    spy = SpyStorage::Make(memory);
    Must(Create(std::move(options), std::move(key), std::move(partition_by)));
  }

  BatchPtr Only(const std::vector<int>& columns, std::string_view json) const {
    arrow::FieldVector fields;
    for (const int column : columns) fields.push_back(schema->field(column));
    return BatchOf(arrow::schema(std::move(fields)), json);
  }

  // Once, when the table's next write is about to publish its snapshot.
  void OvertakeWith(const std::function<void(Table&)>& rival) const {
    BeforeEach(StorageOp::kCreate, "/manifest/", 1, [=, this](int) { rival(*Other()); });
  }

  int64_t DataFilesOpened() const {
    return spy->Count(StorageOp::kOpen, "/data-") + spy->Count(StorageOp::kRead, "/data-");
  }

  const std::vector<Settings> kinds = {
      {},
      {{"deletion-vectors.enabled", "true"}},
      {{"bucket", "-1"}, {"changelog-producer", "lookup"}},
      {{"merge-engine", "partial-update"}},
      {{"merge-engine", "partial-update"}, {"deletion-vectors.enabled", "true"}}};
};

TEST_F(RowEditTest, DroppingAPartitionOrAFileReadsNoData) {
  for (const std::vector<std::string>& key : {std::vector<std::string>{"k", "n"}, {}}) {
    Recreate({{"write-only", "true"}}, key, {"n"});
    ASSERT_OK(table->Upsert(Many(0, 700, 1, "a")));
    ASSERT_OK(table->Upsert(Many(700, 700, 1, "b")));
    ASSERT_OK(table->Upsert(Many(3, 50, 7, "c")));
    spy->Reset();
    const CommitSummary partition = Must(table->DeleteWhere({.where = "n = 3"}));
    EXPECT_EQ(partition.files_dropped, 3);
    EXPECT_EQ(partition.deleted, 250);
    EXPECT_EQ(partition.deleted_is_upper_bound, !key.empty());
    const CommitSummary files = Must(table->DeleteWhere({.where = "k >= 700"}));
    EXPECT_EQ(files.files_dropped, 6);
    EXPECT_EQ(files.deleted, 600);
    EXPECT_FALSE(files.deleted_is_upper_bound);
    EXPECT_EQ(spy->Counts("/data-").calls, 0);
    EXPECT_EQ(Scan().size(), 600);
    EXPECT_GT(DataFilesOpened(), 0);
  }
}

TEST_F(RowEditTest, AFileWithANullIsNotCoveredByItsBounds) {
  ASSERT_OK(Create({}, {}));
  ASSERT_OK(Upsert(R"([[1, 1, "a"], [2, null, "b"], [3, 2, "c"]])"));
  EXPECT_EQ(Must(table->DeleteWhere({.where = "n < 5"})).deleted, 2);
  EXPECT_THAT(Scan(), ElementsAre("2|null|b"));
}

// Long texts have their bounds cut, and some partitions and values are null.
TEST_F(RowEditTest, DroppingNeverTakesARowThatAScanWouldLeaveOut) {
  const std::vector<std::string> tests = {"k < 3",
                                          "k <= 3",
                                          "k <> 4",
                                          "k IN (0, 1, 3)",
                                          "k > n",
                                          "n = 1",
                                          "n IS NULL",
                                          "n NOT IN (1, NULL)",
                                          "s IS NULL",
                                          "s >= 'b'",
                                          "s LIKE '%b'",
                                          "s LIKE 'aaaaaaaaaaaaaaaa%'",
                                          "s = 'aaaaaaaaaaaaaaaab'"};
  const std::array texts = {"null", R"("aaaaaaaaaaaaaaaab")", R"("aaaaaaaaaaaaaaaac")", R"("b")"};
  std::mt19937 random(1);
  const auto draw_test = [&] {
    return Format("{}({})", random() % 3 == 0 ? "NOT " : "", tests[random() % tests.size()]);
  };
  int64_t files_dropped = 0;
  for (int round = 0; round < 60; ++round) {
    Recreate({{"write-only", "true"}}, {}, {round % 2 == 0 ? "n" : "s"});
    std::string json;
    for (int row = 0; row < 7; ++row) {
      json += Format("{}[{},{},{}]", row == 0 ? '[' : ',', random() % 6,
                     std::array{"null", "1", "2"}[random() % 3], texts[random() % texts.size()]);
    }
    ASSERT_OK(Upsert(json + ']'));
    std::string where = draw_test();
    if (round % 3 > 0) where += (round % 3 == 1 ? " AND " : " OR ") + draw_test();
    const int64_t meant = Must(table->Count({.where = where}));
    files_dropped += Must(table->DeleteWhere({.where = where})).files_dropped;
    EXPECT_EQ(Must(table->Count({.where = where})), 0) << where << " in " << json;
    EXPECT_EQ(Must(table->Count({})), 7 - meant) << where << " in " << json;
  }
  EXPECT_GT(files_dropped, 20);
}

TEST_F(RowEditTest, ADryRunCountsExactlyAndWritesNothing) {
  for (const Settings& options : kinds) {
    Recreate(options);
    ASSERT_OK(table->Upsert(Many(0, 70, 1, "a")));
    ASSERT_OK(table->Upsert(Many(0, 35, 2, "b")));
    table->WaitForUpkeep();
    const auto before = memory->Files();
    EXPECT_EQ(Must(table->DeleteWhere({.where = "TRUE", .dry_run = true})).deleted, 70);
    EXPECT_EQ(Must(table->DeleteWhere({.where = "s = 'a'", .dry_run = true})).deleted, 35);
    const CommitSummary updated =
        Must(table->UpdateWhere(Only({1}, "[[9]]"), {.where = "n = 0", .dry_run = true}));
    EXPECT_EQ(updated.updated, 10);
    EXPECT_FALSE(updated.committed);
    for (const bool patch : {false, true}) {
      const auto writer =
          Must(table->NewWriter({.dry_run = true, .overwrite = !patch, .patch = patch}));
      ASSERT_OK(writer->Write(Only({0, 1}, "[[1, 1], [100, 1]]"), {}));
      EXPECT_EQ(Must(writer->Commit()).inserted, patch ? 1 : 2);
    }
    EXPECT_TRUE(memory->Files() == before);
  }
}

TEST_F(RowEditTest, UnderASequenceFieldADeleteOutranksLateRowsAndAPatchNeedsOne) {
  Recreate({{"sequence.field", "n"}});
  ASSERT_OK(Upsert(R"([[1, 5, "a"], [2, 5, "a"]])"));
  ASSERT_OK(table->DeleteWhere({.where = "k >= 1"}));
  ASSERT_OK(Upsert(R"([[2, 4, "late"]])"));
  EXPECT_ERROR(table->Patch(Only({0, 2}, R"([[1, "b"]])")), kInvalid, "'n' is the sequence.field");
  EXPECT_THAT(Scan(), IsEmpty());
}

TEST_F(RowEditTest, AKeyThatIsWrittenAsADeleteIsAsNewAsAStoredRetraction) {
  for (const std::string engine : {"aggregation", "partial-update"}) {
    for (const char* buckets : {"2", "-1"}) {
      Recreate({{"merge-engine", engine},
                {engine + ".remove-record-on-delete", "true"},
                {"sequence.field", "n"},
                {"bucket", buckets},
                {"write-only", "true"}});
      ASSERT_OK(Upsert(R"([[1, 5, "a"], [2, 5, "a"], [3, 5, "a"], [4, 5, "a"]])"));
      ASSERT_OK(table->Write(Rows(R"([[1, 6, "a"], [2, 7, "a"]])"),
                             std::vector(2, RowKind::kUpdateBefore)));
      ASSERT_OK(table->Write(Only({0}, "[[3], [1], [9], [1]]"), std::vector(4, RowKind::kDelete)));
      const auto writer = Must(table->NewWriter({}));
      ASSERT_OK(writer->Write(Only({0}, "[[8]]"), std::vector(1, RowKind::kDelete)));
      ASSERT_OK(writer->Write(Only({0}, "[[2]]"), std::vector(1, RowKind::kDelete)));
      ASSERT_OK(writer->Commit());
      EXPECT_THAT(Scan(), ElementsAre("4|5|a")) << engine << buckets;
    }
  }
}

TEST_F(RowEditTest, AnUpdateNeitherRevivesADeletedRowNorOverwritesANewerValue) {
  for (const Settings& options : kinds) {
    Recreate(options);
    ASSERT_OK(Upsert(R"([[1, 1, "a"], [2, 1, "a"], [3, 1, "a"], [4, 1, "a"], [5, 0, "a"]])"));
    table->WaitForUpkeep();
    OvertakeWith([&](Table& rival) {
      Must(rival.Delete(Only({0}, "[[1]]")));
      Must(rival.Upsert(Rows(R"([[2, 1, "newer"], [3, 0, "left"], [5, 1, "joined"]])")));
    });
    EXPECT_EQ(Must(table->UpdateWhere(Only({1}, "[[7]]"), {.where = "n = 1"})).updated, 3);
    EXPECT_THAT(Scan(), ElementsAre("2|7|newer", "3|0|left", "4|7|a", "5|7|joined"));
  }
}

TEST_F(RowEditTest, APatchBuildsOnTheRowAsItIsAtTheCommit) {
  for (const Settings& options : kinds) {
    Recreate(options);
    ASSERT_OK(Upsert(R"([[1, 1, "a"], [2, 1, "a"]])"));
    table->WaitForUpkeep();
    OvertakeWith([&](Table& rival) {
      Must(rival.Delete(Only({0}, "[[1]]")));
      Must(rival.Upsert(Rows(R"([[2, 1, "newer"]])")));
    });
    const CommitSummary patched = Must(table->Patch(Only({0, 1}, "[[1, 7], [2, 7]]")));
    EXPECT_EQ(patched.inserted, 1);
    EXPECT_EQ(patched.updated, 1);
    EXPECT_THAT(Scan(), ElementsAre("1|7|null", "2|7|newer"));
  }
}

TEST_F(RowEditTest, APatchsBatchesBuildOnEachOther) {
  ASSERT_OK(Create());
  ASSERT_OK(Upsert(R"([[1, 1, "a"], [2, 2, "b"], [3, 3, "c"]])"));
  const auto writer = Must(table->NewWriter({.patch = true}));
  ASSERT_OK(writer->Write(Only({0, 1}, "[[1, 10], [3, null]]"), {}));
  ASSERT_OK(writer->Write(Only({0}, "[[2]]"), std::vector{RowKind::kDelete}));
  ASSERT_OK(writer->Write(Only({0, 2}, R"([[1, "x"], [2, "y"]])"), {}));
  ASSERT_OK(writer->Commit());
  EXPECT_THAT(Scan(), ElementsAre("1|10|x", "2|null|y", "3|null|c"));
}

TEST_F(RowEditTest, AnUpdateKeepsAColumnThatIsAddedAndFilledMeanwhile) {
  ASSERT_OK(Create());
  ASSERT_OK(Upsert(R"([[1, 1, "a"], [2, 2, "b"]])"));
  const SchemaPtr wider = Must(schema->AddField(3, arrow::field("late", arrow::int32())));
  OvertakeWith([&](Table& rival) {
    Must(rival.Alter({.add = {wider->field(3)}}));
    Must(rival.Upsert(BatchOf(wider, R"([[1, 1, "a", 5]])")));
  });
  ASSERT_OK(table->UpdateWhere(Only({1}, "[[7]]"), {.where = "k = 1"}));
  EXPECT_THAT(Scan(), ElementsAre("1|7|a|5", "2|2|b|null"));
}

TEST_F(RowEditTest, ASecondAttemptReadsOnlyWhatMayHaveChanged) {
  ASSERT_OK(Create({{"write-only", "true"}, {"metadata.stats-mode", "none"}}));
  for (int file = 0; file < 8; ++file) ASSERT_OK(table->Upsert(Many(file * 100, 100, 1, "a")));
  ASSERT_OK(Upsert(R"([[900, 1, "wanted"]])"));
  const std::vector<DataFileInfo> files = Must(table->Files(""));
  spy->Reset();
  OvertakeWith([&](Table& rival) { Must(rival.Upsert(Rows(R"([[901, 1, "wanted"]])"))); });
  EXPECT_EQ(Must(table->DeleteWhere({.where = "s = 'wanted'"})).deleted, 2);
  for (const DataFileInfo& file : files) {
    if (file.rows == 100) EXPECT_EQ(spy->Count(StorageOp::kOpen, file.path), 1);
  }
}

TEST_F(RowEditTest, AWriterOfOtherKeysDoesNotMakeItWriteAgain) {
  ASSERT_OK(Create({{"write-only", "true"}, {"merge-engine", "partial-update"}}));
  ASSERT_OK(table->Upsert(Many(0, 100, 1, "a")));
  spy->Reset();
  const auto overtaken = BeforeEach(StorageOp::kCreate, "/manifest/", 2,
                                    [&](int i) { Must(Other()->Upsert(Many(50 + i, 1, 1, "b"))); });
  EXPECT_EQ(Must(table->DeleteWhere({.where = "k < 10"})).deleted, 10);
  EXPECT_EQ(*overtaken, 2);
  EXPECT_EQ(spy->Count(StorageOp::kCreate, "/data-"), 1);
  EXPECT_THAT(Scan({.where = "k < 10 OR s = 'b'"}), ElementsAre("50|1|b", "51|2|b"));
}

TEST_F(RowEditTest, ASyncBesideAWriterOutsideItsRangeWritesOnce) {
  ASSERT_OK(Create({{"write-only", "true"}}));
  const auto writer = Must(table->NewWriter({.sync = true, .where = "k < 100"}));
  ASSERT_OK(writer->Write(Many(0, 100, 1, "a"), {}));
  ASSERT_OK(Other()->Upsert(Many(100, 1, 1, "b")));
  OvertakeWith([&](Table& rival) { Must(rival.Upsert(Many(101, 1, 1, "b"))); });
  ASSERT_OK(writer->Commit());
  EXPECT_EQ(spy->Count(StorageOp::kCreate, "/data-"), 1);
  EXPECT_EQ(Scan().size(), 102);
}

TEST_F(RowEditTest, ACompactionThatItOvertakesDoesNotBringDroppedRowsBack) {
  ASSERT_OK(Create({{"write-only", "true"}}));
  ASSERT_OK(table->Upsert(Many(0, 3, 1, "a")));
  ASSERT_OK(table->maintenance()->Compact({}));
  ASSERT_OK(table->Upsert(Many(100, 3, 1, "dropped")));
  OvertakeWith([&](Table& rival) {
    EXPECT_EQ(Must(rival.DeleteWhere({.where = "k >= 100"})).files_dropped, 1);
  });
  ASSERT_OK(table->maintenance()->Compact({}));
  EXPECT_THAT(Scan(), ElementsAre("0|0|a", "1|1|a", "2|2|a"));
}

TEST_F(RowEditTest, IfSnapshotFailsOnlyIfItsOwnRowsHaveChanged) {
  for (const Settings& options : kinds) {
    Recreate(options);
    const int64_t read = Must(Upsert(R"([[1, 1, "a"], [2, 1, "a"], [3, 1, "a"]])"));
    ASSERT_OK(Upsert(R"([[2, 2, "b"]])"));
    const auto write = [&](std::string_view json) {
      const auto writer = Must(table->NewWriter({.if_snapshot = read}));
      Must(writer->Write(Rows(json), {}));
      return writer->Commit();
    };
    EXPECT_ERROR(write(R"([[1, 5, "c"], [2, 5, "c"]])"), kConflict, "changed since snapshot");
    EXPECT_ERROR(table->DeleteWhere({.where = "k <= 2", .if_snapshot = read}), kConflict,
                 "changed");
    EXPECT_OK(write(R"([[1, 5, "c"]])"));
    EXPECT_OK(table->DeleteWhere({.where = "k > 2", .if_snapshot = read}));
    EXPECT_ERROR(write(R"([[3, 5, "c"]])"), kConflict, "changed since snapshot");
    EXPECT_THAT(Scan(), ElementsAre("1|5|c", "2|2|b"));
  }
}

TEST_F(RowEditTest, IfSnapshotCountsTheRowsThatItsSnapshotStillHid) {
  ASSERT_OK(Create({{"deletion-vectors.enabled", "true"}}));
  const int64_t shown = Must(Upsert(R"([[1, 1, "a"]])"));
  ASSERT_THAT(Scan({.at = std::to_string(shown - 1)}), IsEmpty());
  const auto writer = Must(table->NewWriter({.if_snapshot = shown - 1}));
  ASSERT_OK(writer->Write(Rows(R"([[1, 2, "b"]])"), {}));
  EXPECT_ERROR(writer->Commit(), kConflict, "changed since snapshot");
}

TEST_F(RowEditTest, ADeleteByKeyDeletesUnderEveryMergeEngine) {
  const std::vector<Settings> engines = {
      {{"ignore-delete", "true"}},
      {{"merge-engine", "first-row"}},
      {{"merge-engine", "first-row"}, {"ignore-delete", "true"}},
      {{"merge-engine", "partial-update"}},
      {{"merge-engine", "partial-update"}, {"ignore-delete", "true"}},
      {{"merge-engine", "partial-update"}, {"fields.n.sequence-group", "s"}},
      {{"merge-engine", "aggregation"}, {"fields.n.aggregate-function", "max"}},
      {{"merge-engine", "aggregation"}, {"fields.n.aggregate-function", "sum"}}};
  for (const Settings& options : engines) {
    SCOPED_TRACE(testing::PrintToString(options));
    Recreate(options);
    ASSERT_OK(Upsert(R"([[1, 5, "a"], [2, 5, "b"]])"));
    ASSERT_OK(Upsert(R"([[1, 6, "a"]])"));
    Replica replica(*table, {.mode = ChangeMode::kDiff});
    ASSERT_EQ(replica.Rows().size(), 2);
    ASSERT_OK(table->Delete(Only({0}, "[[1], [9]]")));
    EXPECT_THAT(Scan(), ElementsAre("2|5|b"));
    ASSERT_OK(Upsert(R"([[1, 1, null]])"));
    EXPECT_THAT(Scan(), ElementsAre("1|1|null", "2|5|b"));
    EXPECT_EQ(replica.Rows(), Scan());
  }
}

TEST_F(RowEditTest, TheFollowerOfAnAppendTableGetsOnlyTheRowsThatChanged) {
  ASSERT_OK(Create({{"write-only", "true"}}, {}));
  for (const int first : {0, 1000, 2000}) ASSERT_OK(table->Upsert(Many(first, 700, 1, "a")));
  Replica replica(*table, {});
  ASSERT_EQ(replica.Rows().size(), 2100);
  ASSERT_OK(table->DeleteWhere({.where = "k IN (0, 350, 351, 2699)"}));
  EXPECT_THAT(Must(replica.CatchUp()),
              ElementsAre("-D 0|0|a", "-D 350|0|a", "-D 351|1|a", "-D 2699|4|a"));
  ASSERT_OK(table->UpdateWhere(Only({2}, R"([["b"]])"), {.where = "k IN (7, 1400)"}));
  EXPECT_THAT(Must(replica.CatchUp()),
              ElementsAre("-D 7|0|a", "+I 7|0|b", "-D 1400|0|a", "+I 1400|0|b"));
  EXPECT_THAT(Scan({.limit = 1}), ElementsAre("1|1|a"));
}

TEST_F(RowEditTest, AChangelogHasTheRowsOfReplacedFiles) {
  for (const char* producer : {"input", "lookup", "full-compaction"}) {
    SCOPED_TRACE(producer);
    Recreate({{"merge-engine", "partial-update"}, {"changelog-producer", producer}});
    ASSERT_OK(Upsert(R"([[1, 1, "a"], [2, 2, "b"], [3, 3, "c"]])"));
    table->WaitForUpkeep();
    ASSERT_OK(table->UpdateWhere(Only({2}, "[[null]]"), {.where = "k = 1"}));
    ASSERT_OK(table->Delete(Only({0}, "[[2]]")));
    ASSERT_OK(table->DeleteWhere({.where = "TRUE"}));
    const auto stream = Must(
        table->Follow({.from = "earliest", .mode = ChangeMode::kChangelog, .until_end = true}));
    std::vector<std::string> logged;
    for (ChangeBatch batch = Must(stream->Next()); batch.rows; batch = Must(stream->Next())) {
      for (size_t row = 0; const std::string& line : Lines(batch.rows)) {
        logged.push_back(Format("{} {}", NameOf(batch.kinds[row++]), line));
      }
    }
    EXPECT_THAT(logged, ElementsAre("+I 1|1|a", "+I 2|2|b", "+I 3|3|c", "-U 1|1|a", "+U 1|1|null",
                                    "-D 2|2|b", "-D 1|1|null", "-D 3|3|c"));
  }
}

TEST_F(RowEditTest, ASyncLogsEachOldRowSoThatSumsOverTheChangelogHold) {
  ASSERT_OK(Create({{"changelog-producer", "input"}}));
  ASSERT_OK(Upsert(R"([[1, 1, "a"], [2, 2, "b"]])"));
  const auto stream = Must(table->Follow({.from = "latest", .mode = ChangeMode::kChangelog}));
  const auto writer = Must(table->NewWriter({.sync = true}));
  ASSERT_OK(writer->Write(Rows(R"([[1, 5, "a"]])"), {}));
  EXPECT_EQ(Must(writer->Commit()).rows_written, 2);
  const ChangeBatch logged = Must(stream->Next());
  EXPECT_THAT(Lines(logged.rows), ElementsAre("1|1|a", "1|5|a", "2|2|b"));
  EXPECT_THAT(logged.kinds,
              ElementsAre(RowKind::kUpdateBefore, RowKind::kUpdateAfter, RowKind::kDelete));
}

TEST_F(RowEditTest, FollowersGetOnlyTheDeletedRowsOfFilesThatTwoHandlesAppended) {
  ASSERT_OK(Create({{"write-only", "true"}}, {}));
  const std::array handles = {table, Other()};
  for (int file = 0; file < 12; ++file)
    ASSERT_OK(handles.at(file % 2)->Upsert(Many(file * 7, 7, 1, "a")));
  Replica replica(*table, {.from = "latest"});
  ASSERT_OK(table->DeleteWhere({.where = "n = 3"}));
  EXPECT_THAT(Must(replica.CatchUp()),
              testing::AllOf(testing::SizeIs(12), testing::Each(testing::StartsWith("-D"))));
}

TEST_F(RowEditTest, BadInputIsRefusedByName) {
  ASSERT_OK(Create());
  ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  EXPECT_ERROR(table->DeleteWhere({.where = " "}), kInvalid, "there is no condition");
  EXPECT_ERROR(table->UpdateWhere(Only({0}, "[[2]]"), {.where = "TRUE"}), kInvalid,
               "cannot update column 'k'");
  EXPECT_ERROR(table->UpdateWhere(Only({1}, "[[1], [2]]"), {.where = "TRUE"}), kInvalid, "one row");
  EXPECT_ERROR(table->NewWriter({.sync = true, .patch = true}), kInvalid, "only one of");
  EXPECT_ERROR(table->NewWriter({.where = "k = 1"}), kInvalid, "only a sync");
  const auto writer = Must(table->NewWriter({.sync = true, .where = "k < 5"}));
  EXPECT_ERROR(writer->Write(Rows(R"([[4, 1, "a"], [5, 1, "a"]])"), {}), kInvalid,
               "row 2 does not meet");
  EXPECT_THAT(Scan(), ElementsAre("1|1|a"));
}

using RowEditConcurrencyTest = RowEditTest;

// The writer never pauses of its own accord, and always writes a row that the edit has read.
TEST_F(RowEditConcurrencyTest, ASteadyWriterOfTheSameRowsDoesNotStarveIt) {
  for (Settings options : kinds) {
    SCOPED_TRACE(testing::PrintToString(options));
    const TempDir folder;
    const auto edited = Must(Table::Create(folder / "t", {schema, {"k"}, {}, std::move(options)}));
    ASSERT_OK(edited->Upsert(Many(0, 3000, 1, "old")));
    std::atomic<int> written = 0;
    std::jthread writer([&](const std::stop_token& stop) {
      const auto rival = Must(Table::Open(folder / "t"));
      for (; !stop.stop_requested(); written.notify_all()) {
        EXPECT_OK(rival->Upsert(Many(written++ % 3000, 1, 1, "new")));
      }
    });
    written.wait(0);
    EXPECT_EQ(Must(edited->UpdateWhere(Only({1}, "[[-1]]"), {.where = "n >= 0"})).updated, 3000);
    writer.request_stop();
    writer.join();
    EXPECT_EQ(Must(edited->Count({.where = "s = 'new'"})), std::min(written.load(), 3000));
    EXPECT_EQ(Must(edited->Count({.where = "s = 'old' AND n >= 0"})), 0);
  }
}

}  // namespace
}  // namespace tarn
