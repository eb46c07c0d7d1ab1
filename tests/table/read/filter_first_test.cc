// A scan reads its filter's columns first, and of the others only the pages that it needs.
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/record_batch.h>

#include "support/memory_storage.h"
#include "support/testing.h"
#include "tarn/table.h"

namespace tarn {
namespace {

class FilterFirstTest : public testing::Test {
 protected:
  static constexpr int kRows = 60'000;

  // Every page of `mark` holds 0 and 2, so statistics cannot find the rows that hold 1.
  void SetUp() override {
    const auto random = Random::Seeded(1);
    arrow::Int64Builder ids;
    arrow::Int64Builder marks;
    arrow::StringBuilder notes;
    for (int id = 0; id < kRows; ++id) {
      Must(ids.Append(id));
      Must(marks.Append(id % 20'000 == 19'999 || id == 0 ? 1 : id % 2 * 2));
      Must(notes.Append(Format("{:x}{:x}{:x}", random->Next(), random->Next(), random->Next())));
    }
    const auto schema =
        arrow::schema({arrow::field("id", arrow::int64()), arrow::field("mark", arrow::int64()),
                       arrow::field("note", arrow::utf8())});
    table_ = Must(Table::Create(
        "/lake/t", {schema, {"id"}, {}, {{"deletion-vectors.enabled", "true"}}},
        {.storage = spy_, .executor = Executor::Inline(), .cache_directory = cache_.path()}));
    Must(table_->Upsert(arrow::RecordBatch::Make(
        schema, kRows, {Must(ids.Finish()), Must(marks.Finish()), Must(notes.Finish())})));
    Must(table_->Delete(BatchOf(arrow::schema({schema->field(0)}), "[[5], [19998], [39999]]")));
    table_->WaitForUpkeep();
  }

  // The rows, and the bytes that were read for them.
  std::pair<std::vector<std::string>, int64_t> Scan(const std::string& where) {
    spy_->Reset();
    auto rows = Lines(Must(table_->Scan({.where = where})));
    return {std::move(rows), spy_->Counts(".parquet").bytes_read};
  }

  TempDir cache_;
  const std::shared_ptr<SpyStorage> spy_ = SpyStorage::Make(MemoryStorage::Make());
  std::shared_ptr<Table> table_;
};

TEST_F(FilterFirstTest, ReadsFewPagesForFewRowsAndLittleMoreForMany) {
  const auto [all, all_bytes] = Scan("");
  const auto [few, few_bytes] = Scan("mark = 1");
  EXPECT_THAT(few, testing::ElementsAre(all[0], all[19'997], all.back()));
  EXPECT_LT(few_bytes, all_bytes / 4);

  const auto [many, many_bytes] = Scan("mark = 0");
  EXPECT_EQ(many.size(), (kRows / 2) - 2);
  EXPECT_LT(many_bytes, all_bytes * 11 / 10);
}

}  // namespace
}  // namespace tarn
