// Kinds of table that other engines make. tests/interop/flink/test_sql_kinds.py has the real ones.
#include <arrow/array/array_primitive.h>

#include "format/index_file.h"
#include "support/replica.h"
#include "support/table_fixture.h"
#include "table/read/scan.h"
#include "table/write/file_writer.h"
#include "tarn/logical.h"
#include "tarn/lookup.h"
#include "tarn/restore.h"

namespace tarn {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class KindsTest : public TableFixture {
 protected:
  TableView View() const { return Must(CurrentView(Must(TableStore::Open(root, On(memory))))); }

  // As another engine would, which takes what Tarn refuses.
  void ChangeSchema(const std::function<void(TableSchema&)>& change) const {
    const TableView view = View();
    TableSchema next = view.layout->schema;
    ++next.id;
    change(next);
    Must(view.store->AddSchema(next));
  }

  static std::vector<Bucket> BucketsOf(const TableView& view) {
    std::vector<Bucket> all;
    Must(VisitBuckets(view, Must(view.store->history().Latest()), {}, [&](const auto& some) {
      all.insert(all.end(), some.begin(), some.end());
      return Status::OK();
    }));
    return all;
  }

  // As Spark does: the vector of a file that had none goes in an index file of its own.
  void MarkFirstRow(size_t file, size_t bucket_number = 0) const {
    const TableView view = View();
    const Bucket bucket = BucketsOf(view).at(bucket_number);
    auto vector = std::make_shared<DeletionVector>();
    vector->rows.add(uint64_t{0});
    Changes changes;
    Must(WriteDeletionVectors(view, bucket, {{bucket.files.at(file)->name, vector}}, changes));
    for (const IndexFilePtr& index : bucket.deletion_indexes) {
      changes.indexes[0].after.push_back(index);
    }
    Must(Commit(view, changes, {}));
  }

  // Files with the keys 1 and 2, 3 and 4, 5 and 6, of which 1 and 3 are marked.
  void CreateWithTwoVectorFiles(Settings options = {}, std::vector<std::string> partition_by = {}) {
    options["write-only"] = "true";
    Must(Create(std::move(options), {}, std::move(partition_by)));
    ChangeSchema([](TableSchema& next) { next.options["deletion-vectors.enabled"] = "true"; });
    for (const int first : {1, 3, 5}) Must(table->Upsert(Many(first, 2, 1, "2001-01-01")));
    MarkFirstRow(0);
    MarkFirstRow(1);
  }

  std::vector<std::string> Keys() const { return Scan({.columns = {"k"}}); }

  BatchPtr Only(const std::vector<int>& columns, std::string_view json) const {
    return Must(Rows(json)->SelectColumns(columns));
  }

  void CopyToBranch(const std::string& branch) const {
    for (const auto& [path, bytes] : memory->Files()) {
      const std::string within = path.substr(root.size());
      if (!within.starts_with("/schema/") && !within.starts_with("/snapshot/")) continue;
      Must(memory->PutIfAbsent(Format("{}/branch/branch-{}{}", root, branch, within), bytes));
    }
  }
};

TEST_F(KindsTest, ADeleteTakesInAVectorFileThatAppearsBeforeItsCommit) {
  CreateWithTwoVectorFiles();
  Replica replica(*table, {.mode = ChangeMode::kDiff});
  ASSERT_OK(replica.CatchUp());
  EXPECT_THAT(Keys(), ElementsAre("2", "4", "5", "6"));
  BeforeEach(StorageOp::kPutIfAbsent, "/snapshot-", 1, [&](int) { MarkFirstRow(2); });
  ASSERT_OK(table->DeleteWhere({.where = "k = 2"}));
  EXPECT_THAT(Keys(), ElementsAre("4", "6"));
  EXPECT_EQ(replica.Rows(), Scan());
  EXPECT_EQ(BucketsOf(View()).at(0).deletion_indexes.size(), 1);
}

TEST_F(KindsTest, ASplitCarriesOnlyTheVectorFilesThatItNeeds) {
  CreateWithTwoVectorFiles();
  const TableView view = View();
  std::vector<size_t> counts;
  for (const Bucket& piece : Must(PlanScan(view, Must(view.store->history().Latest()), {}, 1))) {
    const auto sent = Must(ParseBuckets(*view.layout, Must(SerializeBuckets({&piece, 1}))));
    counts.push_back(sent.at(0).deletion_indexes.size());
  }
  EXPECT_THAT(counts, ElementsAre(1, 1, 0));
  EXPECT_EQ(Must(table->Count({})), 4);
}

TEST_F(KindsTest, TwoVectorsForOneFileAreDamage) {
  CreateWithTwoVectorFiles();
  MarkFirstRow(0);
  EXPECT_ERROR(table->Count({}), kCorrupt, "has another deletion vector");
}

TEST_F(KindsTest, AnExpiredPartitionTakesAllItsVectorFilesAlong) {
  CreateWithTwoVectorFiles({{"partition.expiration-time", "1 d"}}, {"s"});
  EXPECT_OK(Must(table->maintenance()->Run({.only = {Service::kClean}})).at(0).error);
  EXPECT_THAT(Keys(), IsEmpty());
  const TableView view = View();
  EXPECT_THAT(*Must(view.store->manifests().IndexFiles(*Must(view.store->history().Latest()))),
              IsEmpty());
}

TEST_F(KindsTest, DefaultsFillNewRowsButNeitherPatchedOnesNorDeletes) {
  ASSERT_OK(Create({{"merge-engine", "aggregation"},
                    {"fields.n.aggregate-function", "sum"},
                    {"aggregation.remove-record-on-delete", "true"}}));
  ASSERT_OK(Upsert("[[1, null, null]]"));
  ChangeSchema([](TableSchema& next) {
    next.fields[1].default_value = "10";
    next.fields[2].default_value = "'new'";
  });
  ASSERT_OK(Upsert(R"([[2, null, "given"]])"));
  ASSERT_OK(table->Patch(Only({0}, "[[1, 0, null], [2, 0, null], [3, 0, null], [3, 0, null]]")));
  EXPECT_THAT(Scan(), ElementsAre("1|null|null", "2|10|given", "3|10|new"));
  ASSERT_OK(table->DeleteWhere({.where = "k = 3"}));
  ASSERT_OK(Upsert("[[3, 1, null]]"));
  ASSERT_OK(table->UpdateWhere(Only({2}, "[[0, 0, null]]"), {.where = "k = 2"}));
  EXPECT_THAT(Scan(), ElementsAre("1|null|null", "2|10|new", "3|1|new"));
}

TEST_F(KindsTest, ADefaultPlacesANewRowButIsNeverItsWholeKey) {
  ASSERT_OK(Create({}, {"k"}, {"n"}));
  ChangeSchema(
      [](TableSchema& next) { next.fields[0].default_value = next.fields[1].default_value = "7"; });
  ASSERT_OK(table->Patch(Only({0, 2}, R"([[1, null, "a"]])")));
  EXPECT_THAT(Scan(), ElementsAre("1|7|a"));
  EXPECT_ERROR(table->Upsert(Only({2}, R"([[1, null, "b"]])")), kInvalid, "lack key column 'k'");
}

TEST_F(KindsTest, ADefaultThatTarnCannotReadStopsOnlyTheRowsThatNeedIt) {
  ASSERT_OK(Create());
  ChangeSchema([](TableSchema& next) { next.fields[1].default_value = "1 + 1"; });
  ASSERT_OK(Upsert("[[1, 1, null]]"));
  EXPECT_ERROR(Upsert("[[2, null, null]]"), kUnsupported, "the default of column 'n'");
  ASSERT_OK(table->Delete(Only({0}, "[[1, 0, null]]")));
  EXPECT_THAT(Scan(), IsEmpty());
}

TEST_F(KindsTest, NestedOptionsAreHonouredOrRefused) {
  const SchemaPtr nested = arrow::schema(
      {schema->field(0), arrow::field("t", arrow::list(arrow::struct_(schema->fields())))});
  const auto create = [&](const char* function, Settings options) {
    options["merge-engine"] = "aggregation";
    options["fields.t.aggregate-function"] = function;
    return Table::Create(root, {nested, {"k"}, {}, options}, On(spy)).Value(&table);
  };
  EXPECT_ERROR(create("merge_map", {}), kInvalid, "does not apply to column 't'");
  EXPECT_ERROR(create("collect", {{"fields.t.count-limit", "1"}}), kInvalid, "nested_update");
  EXPECT_ERROR(create("nested_update", {{"fields.t.nested-key", "x"}}), kInvalid, "no member 'x'");
  EXPECT_ERROR(create("nested_update", {{"fields.t.nested-sequence-field", "n"}}), kInvalid,
               "needs fields.t.nested-key");
  ASSERT_OK(create("nested_update", {{"fields.t.nested-key", "k"},
                                     {"fields.t.nested-key-null-strategy", "ERROR"},
                                     {"fields.t.count-limit", "2"},
                                     {"num-sorted-run.compaction-trigger", "3"}}));
  const auto add = [&](const std::string& json) { return table->Upsert(BatchOf(nested, json)); };
  EXPECT_ERROR(add("[[1, [[null, 1, null]]]]"), kInvalid, "row 1: a nested key is null");

  // Were the newest runs compacted alone, they would have no room for the last element.
  std::string large = "[[1, [[1, 0, null]]]";
  for (int k = 2; k < 5000; ++k) large += Format(",[{}, [[{}, {}, null]]]", k, k * 7919, k * k);
  ASSERT_OK(add(large + ']'));
  ASSERT_OK(table->maintenance()->Compact({}));
  ASSERT_OK(table->Alter({.set_options = {{"write-only", "true"}}}));
  ASSERT_OK(add("[[1, [[2, 0, null], [3, 0, null]]]]"));
  ASSERT_OK(add("[[1, [[4, 0, null]]]]"));
  ASSERT_OK(add("[[1, [[1, 9, null]]]]"));
  const auto expected = Lines(BatchOf(nested, "[[1, [[1, 9, null], [2, 0, null]]]]"));
  EXPECT_EQ(Scan({.where = "k = 1"}), expected);
  EXPECT_EQ(Must(table->maintenance()->Run({.only = {Service::kCompact}})).at(0).tasks, 1);
  EXPECT_EQ(Scan({.where = "k = 1"}), expected);
}

TEST_F(KindsTest, AnUnknownFunctionIsReadWhereNothingIsMerged) {
  ASSERT_OK(Create({{"merge-engine", "aggregation"}, {"deletion-vectors.enabled", "true"}}));
  ASSERT_OK(Upsert(R"([[1, 1, "a"]])"));
  ASSERT_OK(Upsert(R"([[1, 2, "b"]])"));
  ChangeSchema([](TableSchema& next) { next.options["fields.s.aggregate-function"] = "rbm32"; });
  EXPECT_THAT(Scan(), ElementsAre("1|2|b"));
  EXPECT_ERROR(Upsert(R"([[1, 3, "c"]])"), kUnsupported, "'rbm32'");
}

TEST_F(KindsTest, AnOpenLookupShowsPostponedRowsOnceTheyHaveABucket) {
  ASSERT_OK(Create({{"write-only", "true"}}));
  ASSERT_OK(Upsert(R"([[1, 1, "old"]])"));
  const TableView view = View();  // It goes on committing, as Flink would.
  const Bucket old = BucketsOf(view).at(0);
  ASSERT_OK(Upsert(R"([[1, 2, "new"]])"));
  const FilePtr file = BucketsOf(view).at(0).files.at(0);
  Must(Commit(view, {.entries = {{EntryKind::kDelete, old.id, 1, file}}},
              {.kind = CommitKind::kOverwrite}));
  auto moved = std::make_shared<DataFileMeta>(*file);  // A removed file can return only as another.
  moved->external_path = Must(view.layout->PathOf(old.id, *file));
  const ManifestEntry placed{EntryKind::kAdd, old.id, 1, moved};
  ChangeSchema([](TableSchema& next) { next.options["bucket"] = "-2"; });
  const auto lookup = Must(table->NewLookup({.refresh_interval = std::chrono::milliseconds(0)}));
  const auto get = [&] { return Lines(Must(lookup->Find({ArrayOf(arrow::int64(), "[1]")})).rows); };
  EXPECT_THAT(get(), ElementsAre("1|1|old"));

  ManifestEntry waiting{EntryKind::kAdd, {old.id.partition, kPostponedBucket}, 1, file};
  Must(Commit(view, {.entries = {waiting}}, {.kind = CommitKind::kCompact}));
  EXPECT_THAT(get(), ElementsAre("1|1|old"));
  waiting.kind = EntryKind::kDelete;
  Must(Commit(view, {.entries = {waiting, placed}}, {.kind = CommitKind::kCompact}));
  EXPECT_THAT(get(), ElementsAre("1|2|new"));

  ChangeSchema([](TableSchema& next) { next.options["postpone.merge-on-read"] = "true"; });
  EXPECT_ERROR(Table::Open(root, On(memory)), kUnsupported, "postpone.merge-on-read");
}

TEST_F(KindsTest, NothingChangesABranchUnderEitherOfItsNames) {
  ASSERT_OK(Create());
  ASSERT_OK(Upsert(R"([[1, 1, "both"]])"));
  CopyToBranch("b");
  ASSERT_OK(Upsert(R"([[1, 2, "main"]])"));
  table->WaitForUpkeep();
  const auto before = memory->Files();
  for (const std::string& name : {root + "$branch_b", root + "/branch/branch-b"}) {
    table = Must(Table::Open(name, On(spy)));
    EXPECT_EQ(table->uri(), root + "$branch_b");
    EXPECT_THAT(Scan(), ElementsAre("1|1|both"));
    for (const Status& status :
         {Upsert("[[2, 2, null]]").status(), table->DeleteWhere({.where = "k = 1"}).status(),
          table->Alter({.drop = {"s"}}), table->AddTag("t", "").status(), table->RemoveTag("t"),
          table->maintenance()->Run({.only = {Service::kClean}, .full = true}).status(),
          table->maintenance()->Compact({}).status(), table->Purge({}).status(),
          table->Rollback("1", {}).status(), DropTable(name, On(spy)),
          RenameTable(name, "/lake/other", {}, On(spy))}) {
      EXPECT_ERROR(status, kUnsupported, "only reads branches; change the branch 'b'");
    }
  }
  EXPECT_ERROR(Table::Open(root + "$branch_c", On(spy)), kNotFound, "has no branch 'c'");
  EXPECT_ERROR(Table::Create(root + "$branch_c", {schema}, On(spy)), kUnsupported, "branches");
  EXPECT_EQ(memory->Files(), before);

  ASSERT_OK(CopyTable(root + "$branch_b", "/lake/copy", {}, On(spy)));
  table = Must(Table::Open("/lake/copy", On(spy)));
  ASSERT_OK(Upsert(R"([[2, 2, "copy"]])"));
  EXPECT_THAT(Scan(), ElementsAre("1|1|both", "2|2|copy"));
}

TEST_F(KindsTest, ATableThatIsOnlyNamedLikeABranchStaysATable) {
  root = "/lake/t$branch_b";
  ASSERT_OK(Create());
  ASSERT_OK(Table::Create("/lake/t", {schema}, On(spy)));
  table = Other();
  ASSERT_OK(Upsert("[[1, 1, null]]"));
  EXPECT_THAT(Keys(), ElementsAre("1"));
}

}  // namespace
}  // namespace tarn
