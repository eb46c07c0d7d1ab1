// Tables whose rows depend on more than the order of commits.
#include <arrow/record_batch.h>

#include "support/maintained_table.h"
#include "support/replica.h"
#include "tarn/lookup.h"

namespace tarn {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

void Retract(Table& table, const BatchPtr& rows) {
  Must(table.Write(rows, std::vector(rows->num_rows(), RowKind::kDelete)));
}

TEST(MergeOrderTest, ReadersLearnWhatAnOvertakenCompactionChanged) {
  for (const auto& settings : std::vector<MaintainedTable::Settings>{
           {{"sequence.field", "value"}},
           {{"merge-engine", "aggregation"}, {"fields.value.aggregate-function", "sum"}}}) {
    MaintainedTable table(settings);
    table.Write(table.RowsOf("[0,1,1]"));
    Retract(*table.Other(), table.RowsOf("[0,7,10]"));
    Replica replica(*table.Other(), {.mode = ChangeMode::kDiff});
    const auto by_value = Must(table->NewLookup({.by = {"value"}}));
    table.spy().Before(
        Once(StorageOp::kCreate, "/manifest/", [&] { table.Write(table.RowsOf("[0,7,5]")); }));
    Must(table->maintenance()->Compact({}));

    EXPECT_NE(table.Scan("3"), table.Scan());
    EXPECT_THAT(table.Scan(), ElementsAre("0|1|1", "0|7|5"));
    EXPECT_EQ(replica.Rows(), table.Scan());
    LookupRow found;
    EXPECT_TRUE(Must(by_value->Get({int64_t{5}}, found)));
  }
}

TEST(MergeOrderTest, ACompactionKeepsTheOrderOfASequenceGroup) {
  const TempDir folder;
  const SchemaPtr schema =
      arrow::schema({arrow::field("k", arrow::int64()), arrow::field("g", arrow::int64()),
                     arrow::field("list", arrow::utf8())});
  const auto table = Must(Table::Create(folder.path() + "/t",
                                        {.schema = schema,
                                         .key = {"k"},
                                         .options = {{"merge-engine", "partial-update"},
                                                     {"fields.g.sequence-group", "list"},
                                                     {"fields.list.aggregate-function", "listagg"},
                                                     {"num-sorted-run.compaction-trigger", "3"},
                                                     {"write-only", "true"}}}));
  std::string many = R"([[0,5,"a"])";
  for (uint64_t k = 1; k < 5000; ++k) many += Format(R"(,[{},1,"{}"])", k, k * k * 2654435761U);
  Must(table->Upsert(BatchOf(schema, many + ']')));
  Must(table->maintenance()->Compact({}));
  Must(table->Upsert(BatchOf(schema, R"([[0,1,"b"]])")));
  Must(table->Upsert(BatchOf(schema, R"([[0,3,"c"]])")));
  EXPECT_EQ(Must(table->maintenance()->Run({.only = {Service::kCompact}})).at(0).tasks_committed,
            1);
  EXPECT_THAT(Lines(Must(table->Scan({.where = "k = 0"}))), ElementsAre("0|5|c,b,a"));
}

TEST(MergeOrderTest, ADeletedRowLeavesNothingToTheNext) {
  MaintainedTable table({{"merge-engine", "aggregation"},
                         {"fields.value.aggregate-function", "sum"},
                         {"aggregation.remove-record-on-delete", "true"}});
  const BatchPtr row = table.RowsOf("[0,1,5]");
  table.Write(row);
  Retract(*table.Other(), row);
  table.Write(row);
  EXPECT_THAT(table.Scan(), ElementsAre("0|1|5"));
}

TEST(MergeOrderTest, AKeyAloneDeletesThroughASequenceGroup) {
  MaintainedTable table(MaintainedTable::Settings{{"merge-engine", "partial-update"}});
  Must(
      table->Alter({.add = {arrow::field("more", arrow::int32())},
                    .set_options = {{"fields.value.sequence-group", "more"},
                                    {"partial-update.remove-record-on-sequence-group", "value"}}}));
  table.Write(table.RowsOf("[0,1,10],[0,2,20]"));
  table.Delete(0, 1);
  EXPECT_THAT(table.Scan(), ElementsAre("0|2|20|null"));

  const BatchPtr unordered = table.RowsOf("[0,3,null]");
  Must(table->Upsert(unordered));
  EXPECT_ERROR(table->Write(unordered, std::vector{RowKind::kDelete}), kInvalid, "changes nothing");
  Must(table->Delete(Must(unordered->RemoveColumn(2))));
  EXPECT_THAT(table.Scan(), ElementsAre("0|2|20|null"));
}

TEST(MergeOrderTest, AKeyAloneDeletesItsRowOrIsRefused) {
  for (const auto& settings : std::vector<MaintainedTable::Settings>{
           {{"sequence.field", "value"}},
           {{"sequence.field", "value"}, {"sequence.field.sort-order", "descending"}},
           {{"sequence.field", "value"}, {"deletion-vectors.enabled", "true"}}}) {
    MaintainedTable table(settings);
    Must(table->Upsert(table.RowsOf("[0,1,10],[0,2,null],[0,3,30]")));
    for (const int id : {1, 2, 4}) table.Delete(0, id);
    EXPECT_THAT(table.Scan(), ElementsAre("0|3|30"));

    const BatchPtr unordered = table.RowsOf("[0,3,null]");
    const BatchPtr key = Must(unordered->RemoveColumn(2));
    const std::vector kinds{RowKind::kDelete};
    EXPECT_ERROR(table->Write(unordered, kinds), kInvalid, "without a value in 'value'");
    auto writer = Must(table->NewWriter({}));
    Must(writer->Write(table.RowsOf("[0,3,40]"), {}));
    EXPECT_ERROR(writer->Write(key, kinds), kInvalid, "a commit of its own");
    writer = Must(table->NewWriter({}));
    Must(writer->Write(key, kinds));
    Must(writer->Commit());
    EXPECT_THAT(table.Scan(), IsEmpty());
  }
  const MaintainedTable sums(
      {{"merge-engine", "aggregation"}, {"fields.value.aggregate-function", "sum"}});
  const BatchPtr key = Must(sums.RowsOf("[0,1,1]")->RemoveColumn(2));
  EXPECT_ERROR(sums->Write(key, std::vector{RowKind::kDelete}), kInvalid, "delete by key");
}

}  // namespace
}  // namespace tarn
