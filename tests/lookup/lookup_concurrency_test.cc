// Lookups on many threads, beside writes, compaction and eviction.
#include <latch>
#include <random>

#include "lookup_fixture.h"
#include "tarn/cache.h"
#include "tarn/join.h"

namespace tarn {
namespace {

enum class Caching : uint8_t { kPartial, kFull, kBy };

void PrintTo(Caching caching, std::ostream* out) {
  *out << std::array{"Partial", "Full", "By"}[static_cast<size_t>(caching)];
}

class LookupConcurrencyTest : public LookupFixture, public testing::WithParamInterface<Caching> {
 protected:
  LookupConcurrencyTest() {
    runtime_.executor = Executor::Pool(3);
    runtime_.storage = storage_;
  }

  // Ten keys to a partition. With kBy, k alone finds a row, through the secondary index.
  TablePtr CreatePartitioned(Settings settings) const {
    settings["bucket"] = "2";
    return Create(
        {.schema = Schema(), .key = {"g", "k"}, .partition_by = {"g"}, .options = settings}, "t");
  }

  static LookupOptions Options() {
    return {.by = GetParam() == Caching::kBy ? Strings{"k"} : Strings{},
            .cache = GetParam() == Caching::kFull ? CacheMode::kFull : CacheMode::kPartial};
  }

  // Each key's value or "-", at one snapshot.
  struct Seen {
    int64_t snapshot;
    Keys keys;
    Strings values;
  };

  // Some keys below `end`, through any of the calls.
  static Seen AskAnyhow(Lookup& lookup, std::mt19937& random, int64_t end) {
    const unsigned call = random() % 4;
    Seen seen{.keys = Keys(call < 2 ? 1 : 1 + random() % 20)};
    for (int64_t& key : seen.keys) key = static_cast<int64_t>(random() % end);
    std::vector<Cell> key = {seen.keys[0] / 10, seen.keys[0]};
    const BatchPtr rows = Rows(seen.keys);
    arrow::ArrayVector columns = {rows->column(1), rows->column(0)};
    if (GetParam() == Caching::kBy) {
      key.erase(key.begin());
      columns.erase(columns.begin());
    }
    if (call < 2) {
      LookupRow row;
      const bool found = Must(lookup.Get(key, row));
      seen.snapshot = row.snapshot;
      seen.values.emplace_back(found ? std::get<std::string_view>(row.cells[2]) : "-");
      return seen;
    }
    const auto result = Must(call == 2 ? lookup.Find(columns) : lookup.FindAsync(columns).get());
    seen.snapshot = result.snapshot;
    seen.values = Answers({.rows = Must(result.rows->SelectColumns({2})), .found = result.found});
    return seen;
  }

  const std::shared_ptr<SpyStorage> storage_ = SpyStorage::Make(MemoryStorage::Make());
};

TEST_P(LookupConcurrencyTest, SixteenThreadsOnAColdCacheAgree) {
  constexpr int kThreads = 16;
  const auto table = CreatePartitioned({});
  Must(table->Upsert(Rows(Range(0, 40))));
  Must(table->Upsert(Rows(Range(0, 40, 3), "b")));
  Must(table->Delete(Must(Rows(Range(0, 40, 7))->SelectColumns({0, 1}))));
  const auto files = std::ssize(Must(table->Files("")));
  const auto value_of = [](int64_t key) {
    return key >= 40 || key % 7 == 0 ? "-" : Format("{}-{}", key % 3 == 0 ? "b" : "a", key);
  };
  for (unsigned round = 0; round < 6; ++round) {
    // An empty cache each time. In every other round each thread opens the table for itself.
    Runtime runtime = runtime_;
    runtime.cache_directory = cache_ / std::to_string(round);
    const auto shared = round % 2 == 0
                            ? Must(Must(Table::Open(table->uri(), runtime))->NewLookup(Options()))
                            : nullptr;
    std::latch start(kThreads);
    std::vector<std::future<std::shared_ptr<Lookup>>> threads;
    for (unsigned thread = 0; thread < kThreads; ++thread) {
      threads.push_back(std::async(std::launch::async, [&, thread] {
        std::mt19937 random(round * kThreads + thread);
        start.arrive_and_wait();
        auto lookup =
            shared ? shared : Must(Must(Table::Open(table->uri(), runtime))->NewLookup(Options()));
        for (int call = 0; call < 10; ++call) {
          const Seen seen = AskAnyhow(*lookup, random, 50);
          for (size_t index = 0; index < seen.keys.size(); ++index) {
            EXPECT_EQ(seen.values[index], value_of(seen.keys[index]));
          }
        }
        return lookup;
      }));
    }
    std::map<std::shared_ptr<Lookup>, int64_t> builds;
    for (auto& thread : threads) builds[thread.get()];
    int64_t total = 0;
    for (const auto& [lookup, unused] : builds) total += lookup->stats().builds;
    EXPECT_GT(total, 0);
    EXPECT_LE(total, files);  // However many ask, a file is built once.
  }
}

TEST_P(LookupConcurrencyTest, EveryAnswerIsThatOfTheSnapshotItClaims) {
  constexpr int64_t kKeys = 30;
  constexpr int kCommits = 30;
  const auto clock = std::make_shared<FakeClock>();
  runtime_.clock = clock;
  const auto table = CreatePartitioned({{"write-only", "false"},
                                        {"num-sorted-run.compaction-trigger", "3"},
                                        {"snapshot.num-retained.min", "6"},
                                        {"snapshot.num-retained.max", "6"}});
  LookupOptions options = Options();
  options.refresh_interval = std::chrono::milliseconds(10);
  options.cache_bytes = 6 * 4096;
  const auto lookup = Must(table->NewLookup(options));

  std::atomic<bool> done{false};
  std::atomic<int64_t> acknowledged{0};
  std::atomic<int64_t> answers{0};
  std::vector<std::future<std::vector<Seen>>> readers;
  for (unsigned reader = 0; reader < 3; ++reader) {
    readers.push_back(std::async(std::launch::async, [&, reader] {
      std::mt19937 random(reader);
      std::vector<Seen> all;
      for (int64_t last = 0; !done; last = all.back().snapshot, ++answers) {
        const int64_t at_least = std::max<int64_t>(last, acknowledged);
        EXPECT_GE(all.emplace_back(AskAnyhow(*lookup, random, kKeys)).snapshot, at_least);
        std::this_thread::sleep_for(std::chrono::microseconds(200));
      }
      return all;
    }));
  }
  auto upkeep = std::async(std::launch::async, [&] {
    for (int round = 1; !done; ++round) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      clock->Sleep(
          std::chrono::seconds(31));  // Every lookup file is idle now, so it can be evicted.
      if (round % 4 == 0) std::ignore = table->maintenance()->Compact({});  // It may lose a race.
      if (round % 7 == 0) Must(ClearCache("", runtime_));
    }
  });

  // Compactions change no row, so a snapshot's rows are those of the last write up to it.
  std::map<int64_t, Strings> history = {{0, Strings(kKeys, "-")}};
  std::mt19937 random(7);
  const auto write = [&](int commit) {
    Strings values = history.rbegin()->second;
    Keys keys(8);
    std::vector<RowKind> kinds;
    for (int64_t& key : keys) {
      key = static_cast<int64_t>(random() % kKeys);
      kinds.push_back(random() % 4 == 0 ? RowKind::kDelete : RowKind::kInsert);
      values[key] = kinds.back() == RowKind::kDelete ? "-" : Format("{}-{}", commit, key);
    }
    acknowledged = Must(table->Write(Rows(keys, std::to_string(commit)), kinds));
    history[acknowledged] = values;
    return Eventually([&, until = answers + 10] { return answers >= until; });
  };
  auto writer = std::async(std::launch::async, [&] {
    for (int commit = 1; commit <= kCommits && write(commit);) ++commit;
  });
  writer.wait();
  done = true;
  writer.get();
  upkeep.get();

  for (auto& reader : readers) {
    for (const Seen& seen : reader.get()) {
      const Strings& values = std::prev(history.upper_bound(seen.snapshot))->second;
      for (size_t index = 0; index < seen.keys.size(); ++index) {
        ASSERT_EQ(seen.values[index], values[seen.keys[index]]) << "at " << seen.snapshot;
      }
    }
  }
  EXPECT_EQ(history.size(), kCommits + 1);
  EXPECT_GT(lookup->stats().evictions, 0);
}

TEST_P(LookupConcurrencyTest, AJoinGoesOnWhileACompactionsOutputCannotBeRead) {
  const auto table = CreatePartitioned({});
  const BatchPtr rows = Rows(Range(0, 30));
  Must(table->Upsert(Rows(Range(0, 30), "old")));
  Must(table->Upsert(rows));
  const auto lookup = WarmLookup(table, Options());
  const LookupStats before = lookup->stats();
  const BatchPtr keys =
      Must(rows->SelectColumns(GetParam() == Caching::kBy ? std::vector{0} : std::vector{0, 1}));
  const auto join =
      Must(Join::Make(lookup, Must(arrow::RecordBatchReader::Make(std::vector(20, keys))),
                      {.max_rows_in_flight = 30}));
  const auto expect_batches = [&](int count) {
    while (count-- > 0) EXPECT_EQ(Lines(Must(join->Next())), Lines(rows));
  };
  expect_batches(5);

  // Before the compaction, since its commit starts the builds.
  std::set<std::string> inputs;
  for (const DataFileInfo& file : Must(table->Files(""))) inputs.insert(file.path);
  HeldFiles held(*storage_, "", inputs);
  Must(table->maintenance()->Compact({}));
  expect_batches(5);
  held.AwaitReader();
  expect_batches(5);
  EXPECT_EQ(lookup->stats().snapshot, Must(table->Summarize()).latest_snapshot);
  EXPECT_EQ(lookup->stats().builds, before.builds);

  held.Release();
  const auto outputs = std::ssize(Must(table->Files("")));
  EXPECT_TRUE(Eventually([&] {
    const LookupStats now = lookup->stats();
    return now.builds == before.builds + outputs &&
           now.mapped_bytes == now.built_bytes - before.built_bytes;
  }));
  expect_batches(5);
  EXPECT_EQ(lookup->stats().cold_reads, 0);
}

INSTANTIATE_TEST_SUITE_P(, LookupConcurrencyTest,
                         testing::Values(Caching::kPartial, Caching::kFull, Caching::kBy),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tarn
