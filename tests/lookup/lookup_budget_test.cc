// Lookups in tables that do not fit the disk budget or the memory, and while storage hangs.
#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <random>
#include <sstream>

#include "lookup/epoch.h"
#include "lookup_fixture.h"
#include "storage/scratch_file.h"
#include "tarn/cache.h"

namespace tarn {
namespace {

class LookupBudgetTest : public LookupFixture {
 protected:
  static constexpr int64_t kRows = 40'000;
  static constexpr int64_t kRoomForKeysOnly = 400 << 10;

  LookupBudgetTest() { runtime_.executor = Executor::Inline(); }

  // Of the even keys.
  TablePtr Filled(int64_t rows = kRows) const {
    const TablePtr table = Create();
    Must(table->Upsert(Rows(Range(0, 2 * rows, 2))));
    return table;
  }

  static int64_t FoundOf(Lookup& lookup, const Keys& keys) {
    return Must(lookup.Find({Column(keys)})).found->true_count();
  }

  static size_t PendingOf(Lookup& lookup, const Keys& keys) {
    return Must(lookup.Probe({Column(keys)}, Lookup::Wait::kNo)).pending.size();
  }
};

TEST_F(LookupBudgetTest, AFileLargerThanTheBudgetHasItsHotRowsCached) {
  const auto lookup = WarmLookup(Filled(), {.refresh_interval = kNever, .cache_bytes = 0});
  const Keys hot = Range(0, 2 * kRows, 999);  // Half of them are absent.
  EXPECT_EQ(PendingOf(*lookup, hot), hot.size());
  const Strings answers = Answers(Must(lookup->Find({Column(hot)})));
  spy_->Reset();
  EXPECT_EQ(PendingOf(*lookup, hot), 0);
  EXPECT_EQ(Ask(*lookup, hot), answers);
  EXPECT_EQ(answers[2], "1998|199|a-1998");
  EXPECT_EQ(spy_->Counts(".parquet").calls, 0);
  EXPECT_EQ(CacheFiles(), Strings{});
}

TEST_F(LookupBudgetTest, WithAKeyFileAbsentKeysReadNoPage) {
  const auto lookup = WarmLookup(
      Filled(), {.refresh_interval = kNever, .cache_bytes = kRoomForKeysOnly, .memory_bytes = 0});
  ASSERT_EQ(CacheFiles(".keys.lookup"), CacheFiles());
  ASSERT_EQ(CacheFiles().size(), 1);
  spy_->Reset();
  const Keys absent = Range(1, 2 * kRows, 2);
  EXPECT_LT(PendingOf(*lookup, absent), absent.size() / 50);
  EXPECT_EQ(FoundOf(*lookup, absent), 0);
  EXPECT_EQ(spy_->Counts(".parquet").calls, 0);
  EXPECT_TRUE(FindsAll(*lookup, Range(0, 2 * kRows, 2)));
  EXPECT_EQ(lookup->stats().cold_keys, kRows);
}

TEST_F(LookupBudgetTest, NoDamageToAKeyFileChangesAnAnswer) {
  constexpr int64_t kFewRows = 300;
  const auto table = Filled(kFewRows);
  const LookupOptions options{.refresh_interval = kNever, .cache_bytes = 4096, .memory_bytes = 0};
  const Keys keys = Range(0, 2 * kFewRows);
  const LookupResult expected = Must(WarmLookup(table, options)->Find({Column(keys)}));
  ASSERT_EQ(expected.found->true_count(), kFewRows);
  const std::string path = CacheFiles(".keys.lookup").at(0);
  const std::string intact =
      (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();

  std::vector<std::string> damaged = {"", std::string(intact.size(), 0)};
  for (size_t at = 0; at < intact.size(); at += 64) {
    damaged.push_back(intact.substr(0, at));
    damaged.push_back(std::string(intact).replace(at, 64, 64, 0));
  }
  for (size_t at = 0; at < intact.size(); at += 3) {
    damaged.emplace_back(intact)[at] ^= static_cast<char>(1 << at % 8);
  }
  size_t noticed = 0;
  for (size_t index = 0; index < damaged.size(); ++index) {
    std::filesystem::remove(path);
    std::ofstream(path, std::ios::binary) << damaged[index];
    const auto lookup = WarmLookup(table, options);
    ASSERT_TRUE(Must(lookup->Find({Column(keys)})).rows->Equals(*expected.rows)) << index;
    noticed += lookup->stats().damaged_files;
  }
  EXPECT_GT(noticed, damaged.size() / 2);  // A damaged filter or fence may only cost time.
}

TEST_F(LookupBudgetTest, KeyFilesPushOutBusyLookupFilesUpToHalfOfTheBudget) {
  const auto table = Create({{"bucket", "8"}});
  Must(table->Upsert(Rows(Range(0, kRows))));
  WarmLookup(table, {.cache_bytes = 1 << 20});
  const size_t key_files = CacheFiles(".keys.lookup").size();
  EXPECT_GE(key_files, 4);
  EXPECT_GE(CacheFiles().size(), key_files + 2);
  EXPECT_LE(Must(DescribeCache("", runtime_)).tables.at(0).bytes, 1 << 20);
}

TEST_F(LookupBudgetTest, TheMemoryBudgetHoldsAndKeepsWhatIsUsed) {
  constexpr int64_t kMemory = 256 << 10;
  Reclaim();
  const auto lookup = WarmLookup(
      Filled(),
      {.refresh_interval = kNever, .cache_bytes = kRoomForKeysOnly, .memory_bytes = kMemory});
  const Keys hot = Range(0, 400, 2);
  for (int64_t first = 400; first < 2 * kRows; first += 200) {
    ASSERT_TRUE(FindsAll(*lookup, hot));
    ASSERT_TRUE(FindsAll(*lookup, Range(first, first + 200, 2)));
    ASSERT_LE(lookup->stats().memory_bytes, kMemory);
    Reclaim();
  }
  EXPECT_GT(lookup->stats().memory_bytes, kMemory / 2);
  EXPECT_LT(lookup->stats().cold_keys, kRows + 2 * std::ssize(hot));
  EXPECT_EQ(PendingOf(*lookup, Range(2 * kRows - 20, 2 * kRows, 2)), 0);
  EXPECT_EQ(PendingOf(*lookup, Range(400, 420, 2)), 10);
}

TEST_F(LookupBudgetTest, ACallerThatMayNotWaitTouchesNoPageThatIsOnDisk) {
  const auto table = Filled(10 * kRows);
  WarmLookup(table);
  Reclaim();
  const auto file = Must(ScratchFile::OpenToRead(CacheFiles().at(0)));
  fdatasync(file.descriptor());
  posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_DONTNEED);
  if (Must(file.Map(Must(file.Size()))).ShareInMemory() > 0) GTEST_SKIP() << "files stay in memory";

  // With nothing in the background, which would read the file in.
  struct Idle final : Executor {
    void Submit(std::function<void()> /*task*/) override {}
    int threads() const override { return 1; }
  };
  runtime_.io_executor = std::make_shared<Idle>();
  const auto lookup =
      Must(Must(Table::Open(table->uri(), runtime_))->NewLookup({.refresh_interval = kNever}));
  EXPECT_TRUE(FindsAll(*lookup, {2, 4}));
  EXPECT_EQ(lookup->stats().cold_reads, 0);
  if (Must(file.Map(Must(file.Size()))).ShareInMemory() == 1) GTEST_SKIP() << "it was read ahead";
  EXPECT_EQ(PendingOf(*lookup, {2, 4, kRows}), 1);
  Must(lookup->Warm());
  EXPECT_EQ(PendingOf(*lookup, Range(0, 2 * kRows)), 0);
}

TEST_F(LookupBudgetTest, AKeyGoesStraightToTheDynamicBucketThatItWasFoundIn) {
  const auto table = Create({{"bucket", "-1"}, {"dynamic-bucket.target-row-num", "100"}});
  // So that every bucket's range of keys covers nearly all.
  for (int64_t first = 0; first < 20; ++first) Must(table->Upsert(Rows(Range(first, 2000, 20))));
  const auto lookup =
      Must(table->NewLookup({.cache_bytes = 0, .share = {20, 21}}));  // No hot rows.
  const Keys keys = Range(0, 2000, 7);
  EXPECT_TRUE(FindsAll(*lookup, keys));
  Must(table->Upsert(Rows({1})));  // The hints outlive a commit.
  const int64_t before = lookup->stats().cold_keys;
  EXPECT_TRUE(FindsAll(*lookup, keys));
  EXPECT_LT(lookup->stats().cold_keys - before, std::ssize(keys) * 3 / 2);
  EXPECT_EQ(Ask(*lookup, Keys{-1, 1999, 2000}), (Strings{"-", "1999|199|a-1999", "-"}));
}

TEST_F(LookupBudgetTest, WhileStorageHangsPresentKeysAreAnsweredAndMissesAreNot) {
  const auto table = Filled(10);
  const auto lookup = WarmLookup(table, {.refresh_interval = std::chrono::milliseconds(1),
                                         .refresh_deadline = std::chrono::milliseconds(10)});
  const auto other = AsAnotherProcess();
  std::atomic<bool> hanging{true};
  spy_->Before([&](const StorageCall&) {
    hanging.wait(true);
    return Status::OK();
  });
  Must(other->Upsert(Rows({1})));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));  // Past the interval.
  EXPECT_EQ(Ask(*lookup, Keys{2, 4}), (Strings{"2|0|a-2", "4|0|a-4"}));
  EXPECT_EQ(PendingOf(*lookup, {2}), 0);
  EXPECT_EQ(PendingOf(*lookup, {1}), 1);
  LookupRow row;
  EXPECT_ERROR(lookup->Get({int64_t{1}}, row), kTimedOut, "has not answered");
  hanging = false;
  hanging.notify_all();
  EXPECT_TRUE(Eventually([&] { return lookup->Get({int64_t{1}}, row).ValueOr(false); }));
  spy_->Before(nullptr);
}

using LookupBudgetConcurrencyTest = LookupBudgetTest;

TEST_F(LookupBudgetConcurrencyTest, HotRowsComeAndGoUnderReadersAndAWriter) {
  constexpr int64_t kKeys = 6000;
  const auto table = Create({{"bucket", "-1"}, {"dynamic-bucket.target-row-num", "2000"}});
  Must(table->Upsert(Rows(Range(0, kKeys))));
  const auto lookup = WarmLookup(table, {.cache_bytes = 60 << 10, .memory_bytes = 160 << 10});
  std::vector<std::jthread> readers(3);
  for (unsigned seed = 0; std::jthread& reader : readers) {
    reader = std::jthread([&, random = std::mt19937(++seed)]() mutable {
      for (int round = 0; round < 50; ++round) {
        Keys keys(30);
        for (int64_t& key : keys) key = static_cast<int64_t>(random() % (1 + random() % kKeys));
        ASSERT_EQ(Ask(*lookup, keys), Lines(Rows(keys)));
        Reclaim();
      }
    });
  }
  for (int64_t first = 0; first < 5; ++first) Must(table->Upsert(Rows(Range(first, kKeys, 50))));
  Must(table->maintenance()->Compact({}));
  readers.clear();
  EXPECT_GT(lookup->stats().cold_keys, 0);
}

}  // namespace
}  // namespace tarn
