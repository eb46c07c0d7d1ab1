// Whatever happens to storage or to a file, a read is right or fails.
#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>

#include "storage/path.h"
#include "support/strays.h"
#include "tarn/lookup.h"
#include "tarn/maintenance.h"

namespace tarn {
namespace {

using testing::ElementsAre;

class ReadFaultTest : public testing::Test {
 protected:
  void SetUp() override {
    const auto table = Must(Table::Create(
        kRoot, {schema_, {"k"}, {}, {{"deletion-vectors.enabled", "true"}}}, On(memory_)));
    std::string json;
    for (int key = 0; key < 2000; ++key)
      json += Format(R"({}[{}, "old"])", key == 0 ? '[' : ',', key);
    Must(table->Upsert(BatchOf(schema_, json + ']')));
    Must(table->Write(BatchOf(schema_, R"([[1, "new"], [2, null]])"),
                      std::array{RowKind::kInsert, RowKind::kDelete}));
  }

  Runtime On(std::shared_ptr<Storage> storage) {
    return {.storage = std::move(storage),
            .executor = Executor::Inline(),
            .cache_directory = caches_ / std::to_string(++handles_),
            .io_executor = Executor::Inline()};
  }

  static Result<std::vector<std::string>> FirstKeys(Lookup& lookup) {
    ARROW_ASSIGN_OR_RAISE(const LookupResult result,
                          lookup.Find({ArrayOf(arrow::int64(), "[0, 1, 2]")}));
    return Lines(result.rows);
  }

  static constexpr const char* kRoot = "/lake/t";
  const SchemaPtr schema_ =
      arrow::schema({arrow::field("k", arrow::int64()), arrow::field("v", arrow::utf8())});
  const std::shared_ptr<MemoryStorage> memory_ = MemoryStorage::Make();
  TempDir caches_;
  int handles_ = 0;
};

TEST_F(ReadFaultTest, ARefreshAndItsBuildsRecoverFromAFailureOfEachCall) {
  for (const Fault fault : {Fault::kOnce, Fault::kLasting}) {
    bool fired = true;
    for (int64_t nth = 1; fired && !HasFailure(); ++nth) {
      SCOPED_TRACE(nth);
      const auto memory = memory_->Clone();
      const auto spy = SpyStorage::Make(memory);
      const auto lookup = Must(Must(Table::Open(kRoot, On(spy)))->NewLookup({}));
      ASSERT_OK(lookup->Warm());
      const auto writer = Must(Table::Open(kRoot, On(memory)));
      Must(writer->Upsert(BatchOf(schema_, R"([[2, "back"]])")));
      Must(writer->maintenance()->Compact({}));

      spy->FailCall(nth, fault);
      const bool refreshed = lookup->Refresh().ok();
      const Status built = lookup->Warm();
      const auto found = FirstKeys(*lookup);
      fired = spy->fault_fired();
      EXPECT_TRUE(fired || (refreshed && built.ok() && found.ok()));
      if (found.ok()) EXPECT_THAT(*found, ElementsAre("0|old", "1|new", "2|back"));
      spy->Reset();
      ASSERT_OK(lookup->Refresh());
      ASSERT_OK(lookup->Warm());
      EXPECT_THAT(Must(FirstKeys(*lookup)), ElementsAre("0|old", "1|new", "2|back"));
    }
  }
}

TEST_F(ReadFaultTest, AFileThatIsShortOrGoneIsNamed) {
  const auto read = [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const auto table, Table::Open(kRoot, On(memory_)));
    ARROW_ASSIGN_OR_RAISE(const auto scan, table->Scan({.where = "k < 3"}));
    ARROW_ASSIGN_OR_RAISE(const auto batches, scan->ToRecordBatches());
    EXPECT_THAT(Lines(StreamOf(batches)), testing::UnorderedElementsAre("0|old", "1|new"));
    ARROW_ASSIGN_OR_RAISE(const auto lookup, table->NewLookup({}));
    ARROW_ASSIGN_OR_RAISE(const auto found, FirstKeys(*lookup));
    EXPECT_THAT(found, ElementsAre("0|old", "1|new", "null|null"));
    return Status::OK();
  };
  int noticed = 0;
  for (const auto& [path, bytes] : memory_->Files()) {
    SCOPED_TRACE(path);
    const auto expect_right_or_named = [&] {
      const Status status = read();
      if (!status.ok()) EXPECT_THAT(status.message(), testing::HasSubstr(BaseName(path)));
      noticed += status.ok() ? 0 : 1;
    };
    for (const size_t size : {size_t{0}, bytes.size() / 2, bytes.size() - 1}) {
      Must(memory_->Put(path, bytes.substr(0, size), Storage::Durability::kDurable));
      expect_right_or_named();
    }
    Must(memory_->Delete(path));
    // Without its last snapshot it is an earlier table, and without a schema none.
    if (!bytes.starts_with('{')) expect_right_or_named();
    Must(memory_->Put(path, bytes, Storage::Durability::kDurable));
  }
  EXPECT_GT(noticed, 20);
}

}  // namespace
}  // namespace tarn
