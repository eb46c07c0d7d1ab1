// Writes that one process prepares and another commits.
#include "support/table_fixture.h"

namespace tarn {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::UnorderedElementsAre;

class PreparedWriteTest : public TableFixture {
 protected:
  std::vector<std::string> Prepare(std::string_view json) const {
    const auto writer = Must(table->NewWriter({}));
    Must(writer->Write(Rows(json), {}));
    return {Must(writer->Prepare())};
  }
};

TEST_F(PreparedWriteTest, PreparedRowsLandOnceAndOnlyWhileTheirFilesAreThere) {
  ASSERT_OK(Create({}, {}));
  const auto prepare = [&] {
    const auto writer = Must(table->NewWriter({}));
    Must(writer->Write(Rows(R"([[1, 1, "a"]])"), {}));
    return std::vector{Must(writer->Prepare())};
  };
  const auto first = prepare();
  const auto late = prepare();
  ASSERT_OK(table->CommitPrepared(first));
  ASSERT_OK(Upsert(R"([[2, 2, "b"]])"));
  ASSERT_OK(table->maintenance()->Compact({}));
  EXPECT_ERROR(table->CommitPrepared(first), kAlreadyCommitted, "already been committed");
  clock->Sleep(std::chrono::hours(48));
  ASSERT_OK(table->maintenance()->Run({.full = true}));
  EXPECT_ERROR(table->CommitPrepared(late), kConflict, "prepared files are gone");
  EXPECT_THAT(Scan(), UnorderedElementsAre("1|1|a", "2|2|b"));
}

TEST_F(PreparedWriteTest, TwoWritesToOneBucketBothLandAndTheLaterCommitWins) {
  ASSERT_OK(Create());
  const auto first = Prepare(R"([[1, 1, "first"], [2, 1, "first"], [3, 1, "first"]])");
  const auto second = Prepare(R"([[3, 2, "second"], [4, 2, "second"]])");
  ASSERT_OK(table->CommitPrepared(first));
  ASSERT_OK(table->CommitPrepared(second));
  EXPECT_THAT(Scan(), ElementsAre("1|1|first", "2|1|first", "3|2|second", "4|2|second"));
  EXPECT_ERROR(table->CommitPrepared(second), kAlreadyCommitted, "already been committed");
  EXPECT_THAT(UnreferencedFiles(memory, root), IsEmpty());
}

TEST_F(PreparedWriteTest, ARepeatShowsTheRowsThatTheFirstCallLeftHidden) {
  ASSERT_OK(Create({{"deletion-vectors.enabled", "true"}}));
  const auto prepared = Prepare(R"([[1, 1, "a"]])");
  spy->Before([](const StorageCall& call) {
    const bool fails = call.op == StorageOp::kPutIfAbsent && call.path.ends_with("/snapshot-2");
    return fails ? IoError("out of reach") : Status::OK();
  });
  for (int call = 0; call < 2; ++call) {
    EXPECT_ERROR(table->CommitPrepared(prepared), kOutcomeUnknown, "holds the rows");
  }
  spy->Reset();
  EXPECT_ERROR(table->CommitPrepared(prepared), kAlreadyCommitted, "already been committed");
  EXPECT_THAT(Scan(), ElementsAre("1|1|a"));
}

TEST_F(PreparedWriteTest, ARepeatIsKnownAfterItsSnapshotAndItsFilesHaveGone) {
  ASSERT_OK(Create({{"merge-engine", "aggregation"},
                    {"fields.n.aggregate-function", "sum"},
                    {"snapshot.num-retained.min", "1"},
                    {"snapshot.num-retained.max", "1"}}));
  const auto prepared = Prepare(R"([[1, 100, "a"]])");
  ASSERT_OK(table->CommitPrepared(prepared));
  for (int i = 0; i < 10; ++i) ASSERT_OK(Upsert(R"([[1, 1, "b"]])"));
  ASSERT_OK(table->maintenance()->Compact({}));
  ASSERT_OK(table->maintenance()->Run({}));
  EXPECT_ERROR(Other()->CommitPrepared(prepared), kAlreadyCommitted, "already been committed");
  EXPECT_THAT(Scan(), ElementsAre("1|110|b"));
}

}  // namespace
}  // namespace tarn
