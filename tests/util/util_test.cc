#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/byte_size.h>

#include "support/testing.h"
#include "util/gather.h"
#include "util/parallel.h"
#include "util/text.h"

namespace tarn {
namespace {

using testing::ElementsAre;

TEST(StatusTest, KeepsItsKindUnderAPlace) {
  EXPECT_ERROR(At("a.csv", Conflict("lost {} races", 3)), kConflict, "a.csv: lost 3 races");
  EXPECT_EQ(KindOf(Status::TypeError("")), ErrorKind::kInvalid);
}

TEST(TextTest, ParsesPaimonsUnits) {
  EXPECT_EQ(ParseDuration("1 h"), std::chrono::hours(1));
  EXPECT_EQ(ParseDuration("250"), std::chrono::milliseconds(250));
  EXPECT_EQ(ParseDuration("1 fortnight"), std::nullopt);
  EXPECT_EQ(ParseBytes("128 MB"), 128 << 20);
  EXPECT_EQ(ParseBytes("99999999999 tb"), std::nullopt);
}

TEST(TextTest, QuotesAndSuggests) {
  EXPECT_EQ(Quote("it's\x1b[2J"), "'it's\\x1b[2J'");
  const std::vector<std::string> names{"tailnum", "year"};
  EXPECT_EQ(DidYouMean("tialnum", names), "; did you mean 'tailnum'?");
  EXPECT_EQ(DidYouMean("seats", names), "");
}

TEST(ParallelTest, NestsOnASmallPoolWithoutDeadlock) {
  const auto pool = Executor::Pool(2);
  std::atomic<size_t> sum = 0;
  ASSERT_OK(ParallelFor(*pool, 20, [&](size_t outer) {
    return ParallelFor(*pool, 20, [&](size_t inner) {
      sum += (outer * 20) + inner;
      return Status::OK();
    });
  }));
  EXPECT_EQ(sum, 399 * 400 / 2);
  EXPECT_ERROR(ParallelFor(*pool, 9, [](size_t i) { return i == 7 ? Corrupt("7") : Status::OK(); }),
               kCorrupt, "7");
}

TEST(BatchStreamTest, ParallelConcatenationKeepsOrder) {
  const SchemaPtr schema = arrow::schema({arrow::field("n", arrow::int32())});
  const auto open = [&](size_t i) -> Result<BatchStream> {
    return StreamOf({BatchOf(schema, Format("[[{}]]", 2 * i)), BatchOf(schema, "[]"),
                     BatchOf(schema, Format("[[{}]]", (2 * i) + 1))});
  };
  for (const int64_t bytes : {0, 1, 1 << 20}) {
    EXPECT_THAT(Lines(ConcatStreamsInParallel(3, open, Executor::Pool(2), bytes)),
                ElementsAre("0", "1", "2", "3", "4", "5"));
  }
}

// Has threads by its own account, but does each task at once: as far ahead as can be.
struct EagerExecutor final : Executor {
  void Submit(std::function<void()> task) override { task(); }
  int threads() const override { return 64; }
};

TEST(BatchStreamTest, ReadsAheadWithinItsBounds) {
  const BatchPtr batch = BatchOf(arrow::schema({arrow::field("n", arrow::int32())}), "[[1]]");
  int opened = 0;
  int made = 0;
  const auto open = [&](size_t) -> Result<BatchStream> {
    ++opened;
    return [&]() -> Result<BatchPtr> { return ++made, batch; };
  };
  const int64_t ten_batches = 10 * arrow::util::TotalBufferSize(*batch);
  BatchStream stream =
      ConcatStreamsInParallel(100, open, std::make_shared<EagerExecutor>(), ten_batches);
  ASSERT_OK(stream());
  EXPECT_EQ(std::pair(opened, made), std::pair(1, 1));
  ASSERT_OK(stream());
  EXPECT_EQ(std::pair(opened, made), std::pair(4, 2 + (3 * 10)));
}

TEST(GatherTest, MixesSlicedSourcesAndNulls) {
  const SchemaPtr schema = arrow::schema(
      {arrow::field("b", arrow::boolean()), arrow::field("s", arrow::utf8()),
       arrow::field("d", arrow::decimal128(5, 2)), arrow::field("l", arrow::list(arrow::int8()))});
  const std::vector<BatchPtr> sources{
      BatchOf(schema, R"([[true, "x", "0.00", []], [false, null, "1.50", [1]]])")->Slice(1),
      BatchOf(schema, R"([[true, "long enough", null, null]])")};
  const std::vector<RowRef> rows{{1, 0}, {}, {0, 0}};
  EXPECT_EQ(Lines(Must(GatherRows(sources, rows))),
            Lines(BatchOf(schema, R"([[true, "long enough", null, null], [null, null, null, null],
                                      [false, null, "1.50", [1]]])")));
}

}  // namespace
}  // namespace tarn
