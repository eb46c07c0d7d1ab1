// The folder of lookup files: reuse, damage, the budget, and doing without.
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <random>
#include <sstream>

#include "lookup/kernels.h"
#include "lookup_fixture.h"
#include "support/manual_runtime.h"
#include "tarn/cache.h"

namespace tarn {
namespace {

class LookupCacheTest : public LookupFixture {
 protected:
  static std::string BytesOf(const std::string& path) {
    return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
  }

  static void Overwrite(const std::string& path, const std::string& bytes) {
    std::filesystem::remove(path);
    std::ofstream(path, std::ios::binary) << bytes;
  }

  // Of finished files. One may be removed while they are counted.
  int64_t CacheBytes() const {
    int64_t bytes = 0;
    for (const std::string& path : CacheFiles()) {
      std::error_code gone;
      const auto size = static_cast<int64_t>(std::filesystem::file_size(path, gone));
      bytes += gone ? 0 : size;
    }
    return bytes;
  }

  TablePtr Filled(int64_t rows, Settings settings = {}, const std::string& name = "t") const {
    const TablePtr table = Create(std::move(settings), name);
    Must(table->Upsert(Rows(Range(0, rows))));
    return table;
  }
};

TEST_F(LookupCacheTest, FilesAreReusedListedAndCleared) {
  const auto table = Filled(1000, {{"bucket", "4"}});
  const auto other = Filled(10, {}, "other");
  const LookupStats first = WarmLookup(table)->stats();
  EXPECT_EQ(first.builds, 4);
  EXPECT_EQ(first.built_bytes, CacheBytes());
  EXPECT_EQ(first.mapped_bytes, CacheBytes());
  WarmLookup(other);

  const auto lookup =
      Must(Must(Table::Open(table->uri(), runtime_))->NewLookup({.columns = {"v"}}));
  spy_->Reset();
  EXPECT_EQ(Ask(*lookup, Keys{3, 1000}), (Strings{"a-3", "-"}));
  EXPECT_EQ(spy_->Counts(".parquet").calls, 0);

  EXPECT_EQ(Must(DescribeCache("", runtime_)).tables.size(), 2);
  const CacheInfo cleared = Must(ClearCache(table->uri(), runtime_));
  ASSERT_EQ(cleared.tables.size(), 1);
  EXPECT_EQ(cleared.tables[0].uri, table->uri());
  EXPECT_EQ(cleared.tables[0].files, 4);
  EXPECT_EQ(CacheFiles().size(), 1);
  EXPECT_EQ(Ask(*lookup, Keys{3, 4}), (Strings{"a-3", "a-4"}));
}

TEST_F(LookupCacheTest, NoDamageToAFileChangesAnAnswer) {
  const auto table = Create();
  Must(table->Upsert(Rows(Range(0, 160, 10))));
  WarmLookup(table);
  const std::string path = CacheFiles().at(0);
  const std::string intact = BytesOf(path);
  WarmLookup(Filled(16, {}, "other"));
  const Strings both = CacheFiles();

  std::vector<std::string> damaged = {"", std::string(intact.size(), 0),
                                      intact + intact.substr(0, 64),
                                      BytesOf(both[both[0] == path ? 1 : 0])};
  for (size_t at = 0; at < intact.size(); at += 64) {
    damaged.push_back(intact.substr(0, at));
    damaged.push_back(std::string(intact).replace(at, 64, 64, 0));  // Lost in a power cut.
  }
  for (size_t at = 0; at < intact.size(); at += 3) {
    damaged.emplace_back(intact)[at] ^= static_cast<char>(1 << at % 8);
  }
  const Keys keys = Range(0, 160);  // The misses reach every line of the index.
  const LookupResult expected = Must(WarmLookup(table)->Find({Column(keys)}));
  LookupRow row;
  for (size_t index = 0; index < damaged.size(); ++index) {
    SCOPED_TRACE(index);
    Overwrite(path, damaged[index]);
    const auto lookup = WarmLookup(table, {.refresh_interval = kNever});
    for (int64_t key = 0; key < 160 && index % 2 == 0; key += 10) {
      ASSERT_TRUE(Must(lookup->Get({key}, row)));
      ASSERT_EQ(row.cells[2], Cell(Format("a-{}", key)));
    }
    ASSERT_TRUE(Must(lookup->Find({Column(keys)})).rows->Equals(*expected.rows));
    ASSERT_EQ(lookup->stats().damaged_files, 1);
    ASSERT_EQ(BytesOf(path), intact);
  }
}

TEST_F(LookupCacheTest, AHalfWrittenFileIsReplacedOrRemoved) {
  const auto table = Filled(1000);
  WarmLookup(table);
  const std::filesystem::path path = CacheFiles().at(0);
  const std::string intact = BytesOf(path);
  std::filesystem::remove(path);
  Overwrite(std::filesystem::path(path).replace_extension(".building"), intact + "and more");
  Overwrite(path.parent_path() / "of-a-compacted-file.building", "some rows");
  Overwrite(cache_ / "lookup/usage", "nonsense");
  EXPECT_TRUE(FindsAll(*Must(table->NewLookup({})), Range(0, 1000)));
  EXPECT_EQ(BytesOf(path), intact);
  EXPECT_EQ(CacheFiles(".building"), Strings{});
}

#ifdef __x86_64__
TEST_F(LookupCacheTest, BothKernelsWriteAndReadTheSameFiles) {
  const auto table = Filled(5000);
  WarmLookup(table);
  const std::string by_default = BytesOf(CacheFiles().at(0));
  Must(ClearCache("", runtime_));
  const bool was = std::exchange(use_vector_kernel, false);
  const auto lookup = WarmLookup(table);
  EXPECT_TRUE(FindsAll(*lookup, Range(0, 5000)));
  EXPECT_EQ(Ask(*lookup, Keys{-1, 7}), (Strings{"-", "7|0|a-7"}));
  use_vector_kernel = was;
  EXPECT_EQ(lookup->stats().damaged_files, 0);
  EXPECT_TRUE(BytesOf(CacheFiles().at(0)) == by_default);
}
#endif

TEST_F(LookupCacheTest, OneColdKeyReadsAFewPagesAndBuildsNothing) {
  constexpr int64_t kRows = 400'000;
  const auto table = Create();
  const auto scattered = [](int64_t row) { return row * 0x9E3779B1LL % (1LL << 40); };
  Keys keys = Range(0, kRows);
  std::ranges::transform(keys, keys.begin(), scattered);
  std::mt19937_64 random(1);
  std::vector<uint64_t> noise(kRows * 8);
  std::ranges::generate(noise, [&] { return random() & 0x7F7F7F7F7F7F7F7F; });
  std::vector<Cell> values;
  for (int64_t row = 0; row < kRows; ++row) {
    values.emplace_back(std::string_view(reinterpret_cast<char*>(&noise[row * 8]), 64));
  }
  const auto rows = arrow::RecordBatch::Make(
      Schema(), kRows, {Column(keys), Column(keys), Must(ArrayOfCells(arrow::utf8(), values))});
  Must(table->Upsert(rows));
  const auto files = Must(table->Files(""));
  ASSERT_EQ(files.size(), 1);

  for (const int64_t row : {int64_t{0}, kRows / 3, kRows - 1}) {
    spy_->Reset();
    const auto lookup = Must(table->NewLookup({}));
    EXPECT_TRUE(Must(lookup->Find({Column({keys[row]})})).rows->Equals(*rows->Slice(row, 1)));
    EXPECT_LT(spy_->Counts(".parquet").bytes_read, files[0].bytes / 50);
    EXPECT_EQ(lookup->stats().cold_reads, 1);
  }
  EXPECT_EQ(CacheFiles(""), Strings{});

  // Once single keys have cost as much as a build would, there is one.
  const auto lookup = Must(table->NewLookup({}));
  LookupRow found;
  for (int64_t row = 0; row < 100; ++row) EXPECT_TRUE(Must(lookup->Get({keys[row]}, found)));
  EXPECT_TRUE(Eventually([&] { return lookup->stats().builds == 1; }));
}

TEST_F(LookupCacheTest, ATableLargerThanTheBudgetDoesNotThrash) {
  const auto timer = std::make_shared<ManualTimer>();
  runtime_.timer = timer;
  runtime_.clock = std::make_shared<FakeClock>();
  runtime_.executor = runtime_.io_executor = Executor::Inline();
  const auto table = Filled(8000, {{"bucket", "16"}, {"lookup.cache-max-disk-size", "128 kb"}});
  const auto lookup = Must(table->NewLookup({.memory_bytes = 0}));
  const auto ask_for_two_minutes = [&] {
    for (int round = 0; round < 12; ++round) {
      EXPECT_TRUE(FindsAll(*lookup, Range(0, 8000)));
      timer->Advance(std::chrono::seconds(2));
      runtime_.clock->Sleep(std::chrono::seconds(10));
    }
  };
  ask_for_two_minutes();
  const LookupStats first = lookup->stats();
  EXPECT_GT(first.builds, 1);
  ask_for_two_minutes();
  EXPECT_EQ(lookup->stats().builds, first.builds);
  EXPECT_EQ(lookup->stats().evictions, first.evictions);
  EXPECT_LE(CacheBytes(), 128 << 10);
}

TEST_F(LookupCacheTest, IdleFilesGiveWayWhileTheirReadersGoOn) {
  runtime_.clock = std::make_shared<FakeClock>();
  const auto idle = Filled(1000, {}, "idle");
  const auto wanted = Filled(1000, {}, "wanted");
  WarmLookup(idle);
  const LookupOptions options{.cache_bytes = CacheBytes() * 3 / 2, .memory_bytes = 0};
  const auto lookup = Must(wanted->NewLookup(options));
  EXPECT_TRUE(FindsAll(*lookup, Range(0, 1000)));
  EXPECT_EQ(CacheFiles(".keys.lookup").size(), 1);
  EXPECT_EQ(lookup->stats().builds, 1);
  EXPECT_EQ(lookup->stats().evictions, 0);

  runtime_.clock->Sleep(std::chrono::minutes(1));
  EXPECT_TRUE(FindsAll(*lookup, Range(0, 1000)));
  EXPECT_EQ(lookup->stats().builds, 2);
  EXPECT_GE(lookup->stats().evictions, 1);
  EXPECT_EQ(Must(DescribeCache("", runtime_)).tables.at(0).uri, wanted->uri());

  // Its file goes from under it. It reads on, and then lets go of the disk space.
  WarmLookup(idle, {.cache_bytes = 1});
  EXPECT_EQ(CacheFiles(), Strings{});
  EXPECT_TRUE(FindsAll(*lookup, Range(0, 1000)));
  EXPECT_TRUE(Eventually([&] { return lookup->stats().mapped_bytes == 0; }));
  EXPECT_TRUE(FindsAll(*lookup, Range(0, 1000)));
}

TEST_F(LookupCacheTest, FilesThatCompactionReplacedAreRemoved) {
  const auto table = Filled(100);
  Must(table->Upsert(Rows(Range(50, 200))));
  const auto lookup = WarmLookup(table);
  EXPECT_EQ(CacheFiles().size(), 2);
  Must(table->maintenance()->Compact({}));
  EXPECT_TRUE(FindsAll(*lookup, Range(0, 200)));
  EXPECT_TRUE(Eventually([&] { return lookup->stats().builds == 3 && CacheFiles().size() == 1; }));
}

TEST_F(LookupCacheTest, AnUnusableFolderCostsOnlyTime) {
  const auto table = Filled(100);
  Overwrite(cache_ / "lookup", "a file where the folder should be");
  const auto lookup = Must(table->NewLookup({}));
  EXPECT_TRUE(FindsAll(*lookup, Range(0, 100)));
  EXPECT_ERROR(lookup->Warm(), kIo, "TARN_CACHE_DIR");
}

TEST_F(LookupCacheTest, OneBudgetHoldsAcrossTablesProcessesAndKills) {
  constexpr int kTables = 3;
  constexpr int64_t kRows = 5000;
  constexpr int64_t kBudget = kTables * 70 * 4096 / 10;  // Each of the files takes a block or two.
  const Keys all = Range(0, kRows);
  for (int table = 0; table < kTables; ++table)
    Filled(kRows, {{"bucket", "70"}}, Format("t{}", table));

  // Time passes between rounds, so that each table in turn evicts the others.
  const auto clock = std::make_shared<FakeClock>();
  const auto round = [&](int number, bool writes) {
    clock->Sleep(std::chrono::minutes(1));
    const auto table = Must(
        Table::Open(lake_ / Format("t{}", number % kTables), {.storage = spy_,
                                                              .clock = clock,
                                                              .executor = Executor::Inline(),
                                                              .cache_directory = cache_.path()}));
    const auto lookup = Must(table->NewLookup({.cache_bytes = kBudget}));
    bool right = FindsAll(*lookup, all);
    if (writes) {
      Must(table->Upsert(Rows(Range(number, kRows, 500))));
      right &= FindsAll(*lookup, all);
      Must(table->maintenance()->Compact({}));
      right &= FindsAll(*lookup, all);
    }
    return right ? lookup->stats().evictions : -1;
  };

  int64_t evictions = 0;
  for (int life = 0; life < 3; ++life) {
    // The child dies with a build half done, while this process uses the cache too.
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      if (round(life, true) < 0) _exit(1);
      spy_->Before([&](const StorageCall& call) {
        if (call.op == StorageOp::kReadAt && !CacheFiles(".building").empty()) raise(SIGKILL);
        return Status::OK();
      });
      for (int number = life + 1;; ++number) round(number, false);
    }
    EXPECT_GE(round(life + 1, false), 0);
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << status;
    EXPECT_LE(CacheBytes(), kBudget);

    clock->Sleep(std::chrono::hours(1));
    const int64_t evicted = round(life + 2, false);
    EXPECT_GE(evicted, 0);
    evictions += evicted;
    EXPECT_LE(CacheBytes(), kBudget);
    EXPECT_GT(CacheBytes(), kBudget / 4);
    EXPECT_EQ(CacheFiles(".building"), Strings{});
  }
  EXPECT_GT(evictions, 0);
}

}  // namespace
}  // namespace tarn
