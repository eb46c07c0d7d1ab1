// What an answer may take, and stopping a lookup that is being made.
#include <arrow/memory_pool.h>

#include "lookup_fixture.h"
#include "tarn/join.h"

namespace tarn {
namespace {

constexpr int64_t kMegabyte = 1 << 20;

struct TestBudget {
  std::atomic<int64_t> capacity{1000 * kMegabyte};
  std::atomic<int64_t> used{0};
};

class TestReservation final : public AnswerMemory {
 public:
  explicit TestReservation(std::shared_ptr<TestBudget> budget) : budget_(std::move(budget)) {}
  ~TestReservation() override { budget_->used -= bytes_; }

  Status Reserve(int64_t bytes, bool /*may_wait*/) override {
    if (budget_->used - bytes_ + bytes > budget_->capacity) return TimedOut("no room");
    budget_->used += bytes - std::exchange(bytes_, bytes);
    return Status::OK();
  }

 private:
  const std::shared_ptr<TestBudget> budget_;
  int64_t bytes_ = 0;
};

class LookupBoundsTest : public LookupFixture {
 protected:
  // Keys 0 to 9, all with g = 0, and a value of 100 kB each.
  TablePtr WideTable(std::vector<std::string> key, const std::string& name) const {
    TablePtr table = Create({.schema = Schema(), .key = std::move(key)}, name);
    Must(table->Upsert(Rows(Range(0, 10), std::string(100'000, 'x'))));
    return table;
  }

  static int64_t Allocated() { return arrow::default_memory_pool()->total_bytes_allocated(); }

  const std::shared_ptr<TestBudget> budget_ = std::make_shared<TestBudget>();
  const AnswerMemory::Maker reserve_ = [budget = budget_] {
    return std::make_shared<TestReservation>(budget);
  };
};

TEST_F(LookupBoundsTest, AnAnswerIsReservedBeforeItIsMade) {
  struct Case {
    std::string name;
    Strings key;
    Strings by;
    int64_t keys;  // For 400 rows, which are 40 MB.
  };
  for (const auto& [name, key, by, count] :
       {Case{"key", {"k"}, {}, 400}, Case{"prefix", {"g", "k"}, {"g"}, 40},
        Case{"index", {"k"}, {"g"}, 40}, Case{"append", {}, {"g"}, 40}}) {
    SCOPED_TRACE(name);
    const auto lookup = WarmLookup(WideTable(key, name), {.by = by, .answer_memory = reserve_});
    const ArrayPtr keys = Column(Keys(count, 0));
    budget_->capacity = 4 * kMegabyte;
    const int64_t before = Allocated();
    EXPECT_TRUE(Is(lookup->Find({keys}).status(), ErrorKind::kTimedOut));
    EXPECT_EQ(std::ssize(Must(lookup->Probe({keys}, Lookup::Wait::kNo)).pending), count);
    EXPECT_LT(Allocated() - before, 4 * kMegabyte);
    EXPECT_EQ(budget_->used, 0);

    budget_->capacity = 1000 * kMegabyte;
    LookupResult result = Must(lookup->Find({keys}));
    EXPECT_EQ(result.found->true_count(), 400);
    EXPECT_GT(budget_->used, 40'000'000);
    result = {};
    EXPECT_EQ(budget_->used, 0);
  }
}

TEST_F(LookupBoundsTest, OneWideRowCountsAndSmallAnswersDoNot) {
  const TablePtr table = WideTable({"k"}, "t");
  Must(table->Upsert(Rows({10})));
  const auto whole = WarmLookup(table, {.answer_memory = reserve_});
  const auto narrow = WarmLookup(table, {.columns = {"g"}, .answer_memory = reserve_});
  LookupRow row;
  EXPECT_TRUE(Must(whole->Get({int64_t{1}}, row)));
  budget_->capacity = 0;
  EXPECT_TRUE(Is(whole->Get({int64_t{1}}, row).status(), ErrorKind::kTimedOut));
  EXPECT_EQ(Ask(*whole, Keys{10}), Lines(Rows({10})));
  EXPECT_EQ(Must(narrow->Find({Column(Range(0, 10))})).found->true_count(), 10);
}

TEST_F(LookupBoundsTest, APrefixStopsReadingAColdFileOnceItIsRefused) {
  const TablePtr table = Create({.schema = Schema(), .key = {"g", "k"}}, "t");
  const BatchPtr rows = Rows(Range(0, 300'000), std::string(100, 'x'));
  Must(table->Upsert(Must(rows->SetColumn(1, Schema()->field(1), Column(Keys(300'000, 0))))));
  const auto allocated_for = [&](int64_t capacity, bool is_answered) {
    budget_->capacity = capacity;
    const auto lookup =
        Must(table->NewLookup({.by = {"g"}, .cache_bytes = 1, .answer_memory = reserve_}));
    const int64_t before = Allocated();
    EXPECT_EQ(lookup->Find({Column({0})}).ok(), is_answered);
    EXPECT_GT(lookup->stats().cold_reads, 0);
    return Allocated() - before;
  };
  EXPECT_LT(10 * allocated_for(kMegabyte, false), allocated_for(1000 * kMegabyte, true));
}

TEST_F(LookupBoundsTest, AJoinCountsItsMatchesAndItsCopiesOfTheInput) {
  const TablePtr table = Create();
  Must(table->Upsert(Rows(Range(0, 10))));
  const auto joined = [&](const std::shared_ptr<Lookup>& lookup, const BatchPtr& input) {
    const auto reader = Must(arrow::RecordBatchReader::Make({input}));
    return Must(Join::Make(lookup, reader, {.answer_memory = reserve_}));
  };
  const auto wide = WarmLookup(WideTable({"k"}, "wide"), {.by = {"g"}, .answer_memory = reserve_});
  const auto narrow = WarmLookup(table, {.by = {"g"}, .answer_memory = reserve_});
  for (const auto& [lookup, input] :
       {std::pair(wide, Rows({0})), std::pair(narrow, Rows({0}, std::string(100'000, 'x')))}) {
    budget_->capacity = kMegabyte / 2;
    EXPECT_TRUE(Is(joined(lookup, input)->Next().status(), ErrorKind::kTimedOut));
    budget_->capacity = 1000 * kMegabyte;
    const auto join = joined(lookup, input);
    EXPECT_EQ(Must(join->Next())->num_rows(), 10);
    EXPECT_GT(budget_->used, 900'000);
    EXPECT_EQ(Must(join->Next()), nullptr);
    EXPECT_TRUE(Eventually([&] { return budget_->used == 0; }));
  }
}

TEST_F(LookupBoundsTest, MakingAnIndexEndsWhenItIsNoLongerWanted) {
  constexpr int kFiles = 20;
  for (const Strings& key : {Strings{"k"}, Strings{}}) {
    const TablePtr table = Create({.schema = Schema(), .key = key}, Format("t{}", key.size()));
    for (int64_t file = 0; file < kFiles; ++file) Must(table->Upsert(Rows({file})));
    std::stop_source unwanted;
    std::atomic<int> opened{0};
    spy_->Before([&](const StorageCall& call) {
      if (call.op != StorageOp::kOpen || !call.path.ends_with(".parquet")) return Status::OK();
      ++opened;
      unwanted.request_stop();
      return Status::OK();
    });
    const Status made = table->NewLookup({.by = {"g"}, .stop = unwanted.get_token()}).status();
    spy_->Before(nullptr);
    EXPECT_TRUE(Is(made, ErrorKind::kCancelled)) << made;
    EXPECT_LT(opened, kFiles);
    EXPECT_EQ(Must(Must(table->NewLookup({.by = {"g"}}))->Find({Column({1})})).rows->num_rows(),
              10);
  }
}

}  // namespace
}  // namespace tarn
