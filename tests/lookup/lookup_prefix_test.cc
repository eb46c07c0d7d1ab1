// Lookups by whole keys and by their first columns, under any budget, against a scan.
#include <arrow/table.h>

#include <random>

#include "lookup_fixture.h"
#include "support/cache_damage.h"
#include "support/seeds.h"
#include "table/merge/keys.h"
#include "tarn/cache.h"

namespace tarn {
namespace {

// A type, and values of it as JSON.
struct KeyType {
  std::shared_ptr<arrow::DataType> type;
  std::vector<std::string> values;
};

std::vector<KeyType> KeyTypes() {
  std::vector<std::string> numbers;
  std::vector<std::string> decimals;
  for (int number = -6; number < 6; ++number) {
    numbers.push_back(Format("{}", number * 21));
    decimals.push_back(Format("\"{}.50\"", number));
  }
  const std::vector<std::string> texts = {R"("")",
                                          R"("\u0000")",
                                          R"("a")",
                                          R"("a\u0000")",
                                          R"("a\u0000\u0000b")",
                                          R"("ab")",
                                          R"("b")",
                                          R"("the same eight bytes 1")",
                                          R"("the same eight bytes 2")",
                                          R"("é")"};
  return {{arrow::int8(), numbers},
          {arrow::int16(), numbers},
          {arrow::int32(), numbers},
          {arrow::int64(), numbers},
          {arrow::date32(), numbers},
          {arrow::float64(), numbers},
          {arrow::utf8(), texts},
          {arrow::binary(), texts},
          {arrow::decimal128(20, 2), decimals},
          {arrow::boolean(), {"true", "false"}}};
}

// The key is (a, b, c), and the values are v and n.
class LookupPrefixTest : public LookupFixture {
 protected:
  template <typename T>
  T OneOf(const std::vector<T>& choices) {
    return choices[random_() % choices.size()];
  }

  TablePtr RandomTable(const std::string& name) {
    types_ = {OneOf(KeyTypes()), OneOf(KeyTypes()), OneOf(KeyTypes())};
    schema_ = arrow::schema({arrow::field("a", types_[0].type), arrow::field("b", types_[1].type),
                             arrow::field("c", types_[2].type), arrow::field("v", arrow::utf8()),
                             arrow::field("n", arrow::int64())});
    auto settings =
        OneOf<Settings>({{},
                         {{"deletion-vectors.enabled", "true"}, {"write-only", "false"}},
                         {{"sequence.field", "n"}},
                         {{"merge-engine", "aggregation"},
                          {"fields.n.aggregate-function", "sum"},
                          {"aggregation.remove-record-on-delete", "true"}}});
    settings.merge(OneOf<Settings>({{{"bucket", "1"}},
                                    {{"bucket", "3"}},
                                    {{"bucket", "3"}, {"bucket-key", "b"}},
                                    {{"bucket", "-1"}, {"dynamic-bucket.target-row-num", "150"}}}));
    settings["parquet.page.size"] = "256 b";
    settings["target-file-size"] = OneOf<std::string>({"2 kb", "1 mb"});
    Strings partitions = OneOf<Strings>({{}, {}, {"a"}, {"c"}});
    for (const std::string& column : partitions) {
      KeyType& of = types_[column[0] - 'a'];
      of = {arrow::int32(), {"1", "2", "3"}};
      schema_ = Must(schema_->SetField(column[0] - 'a', arrow::field(column, of.type)));
    }
    return Create({schema_, {"a", "b", "c"}, partitions, settings}, name);
  }

  BatchPtr RandomRows(int count) {
    std::string json;
    for (int row = 0; row < count; ++row) {
      json += Format(R"({}[{},{},{},"{:>40}",{}])", row == 0 ? '[' : ',', OneOf(types_[0].values),
                     OneOf(types_[1].values), OneOf(types_[2].values), random_(), random_() % 100);
    }
    return BatchOf(schema_, json + ']');
  }

  // Each key's rows must be the scan's that start with it, in the order of their keys.
  void ExpectAgreement(Lookup& lookup, const BatchPtr& scanned, bool filtered) {
    const int parts = lookup.key_schema()->num_fields();
    const BatchPtr asked = RandomRows(40);
    const arrow::ArrayVector keys(asked->columns().begin(), asked->columns().begin() + parts);
    const EncodedKeys wanted = EncodedKeys::Of(keys);
    const EncodedKeys starts = EncodedKeys::Of(std::span(scanned->columns()).first(parts));
    const EncodedKeys whole = EncodedKeys::Of(std::span(scanned->columns()).first(3));
    const Strings lines = Lines(scanned);
    const auto& numbers = static_cast<const arrow::Int64Array&>(*scanned->columns()[4]);
    Strings expected;
    for (size_t key = 0; key < wanted.size(); ++key) {
      std::map<std::string, std::string> matches;
      for (int64_t row = 0; row < scanned->num_rows(); ++row) {
        if (starts.Compare(row, wanted, key) != 0 || (filtered && numbers.Value(row) < 50))
          continue;
        matches[whole.Copy(row)] = lines[row];
      }
      if (matches.empty()) matches[""] = "-";
      for (const auto& [order, line] : matches) expected.push_back(Format("{}: {}", key, line));
    }
    for (int round = 0; round < 2; ++round) {  // The second may find hot rows.
      const LookupResult result = Must(lookup.Find(keys));
      Strings answers = Answers(result);
      for (size_t row = 0; row < answers.size(); ++row) {
        answers[row] = Format("{}: {}", result.key_of_row.empty() ? row : result.key_of_row[row],
                              answers[row]);
      }
      ASSERT_EQ(answers, expected) << parts << " columns";
    }
  }

  void RunSeed(uint64_t seed) {
    random_.seed(seed);
    const TablePtr table = RandomTable(Format("t{}", seed));
    const bool filtered = random_() % 4 == 0;
    LookupOptions options{.where = filtered ? "n >= 50" : "",
                          .cache_bytes = OneOf<int64_t>({0, 8 << 10, 32 << 10, 1 << 30}),
                          .memory_bytes = OneOf<int64_t>({0, 60 << 10, 1 << 30})};
    std::vector<std::shared_ptr<Lookup>> lookups;
    for (const char* column : {"a", "b", "c"}) {
      options.by.emplace_back(column);
      lookups.push_back(Must(table->NewLookup(options)));
    }
    for (int step = 0; step < 4 && !HasFailure(); ++step) {
      Must(table->Upsert(RandomRows(400)));
      if (random_() % 2 == 0) Must(table->Delete(Must(RandomRows(60)->SelectColumns({0, 1, 2}))));
      if (random_() % 4 == 0) Must(table->maintenance()->Compact({}));
      const BatchPtr scanned = Must(Must(Must(table->Scan({}))->ToTable())->CombineChunksToBatch());
      for (const auto& lookup : lookups) {
        if (random_() % 2 == 0) Must(lookup->Warm());
        if (random_() % 3 == 0) DamageCachedFile(cache_.path(), random_());
        if (scanned->num_rows() > 0) ExpectAgreement(*lookup, scanned, filtered);
      }
    }
  }

  std::mt19937_64 random_;
  std::vector<KeyType> types_;
  SchemaPtr schema_;
};

TEST_F(LookupPrefixTest, AgreesWithAScanUnderAnyBudgetAndDamage) {
  runtime_.storage = MemoryStorage::Make();
  runtime_.executor = runtime_.io_executor = Executor::Inline();
  const SeedRange seeds = SeedsToRun(25);
  for (uint64_t seed = seeds.first; seed < seeds.end && !HasFailure(); ++seed) {
    SCOPED_TRACE(Format("TARN_SEEDS={}:1", seed));
    RunSeed(seed);
    Must(ClearCache("", runtime_));
  }
}

TEST_F(LookupPrefixTest, ManyKeysInManyPartitionsAreAnsweredInOrder) {
  const auto table =
      Create({.schema = Schema(), .key = {"v", "k", "g"}, .partition_by = {"g"}}, "t");
  // So that every file's range covers the b keys.
  Must(table->Upsert(
      Must(arrow::ConcatenateRecordBatches({Rows(Range(0, 400)), Rows(Range(0, 400), "c")}))));
  const std::vector<BatchPtr> parts = {Rows(Range(0, 4000), "b"), Rows({399, 7}, "c")};
  const BatchPtr asked = Must(arrow::ConcatenateRecordBatches(parts));
  const auto lookup = Must(table->NewLookup({.by = {"v"}, .cache_bytes = 0}));
  const LookupResult result = Must(lookup->Find({asked->column(2)}));
  EXPECT_EQ(result.found->true_count(), 2);
  EXPECT_EQ(Lines(result.rows->Slice(4000)), Lines(parts[1]));
  EXPECT_EQ(result.key_of_row.back(), 4001);
}

TEST_F(LookupPrefixTest, NeedsNoFullCacheAndReadsOnlyItsOwnPages) {
  const auto table = Create({.schema = Schema(), .key = {"g", "k"}}, "t");
  Must(table->Upsert(Rows(Range(0, 300'000))));
  spy_->Reset();
  const auto lookup = Must(table->NewLookup({.by = {"g"}, .cache_bytes = 0}));
  EXPECT_EQ(Lines(Must(lookup->Find({Column({12'345})})).rows),
            Lines(Rows(Range(123'450, 123'460))));
  EXPECT_LT(spy_->Counts(".parquet").bytes_read, Must(table->Files("")).at(0).bytes / 5);
  EXPECT_EQ(CacheFiles(""), Strings{});

  const LookupResult result = Must(lookup->Probe({Column({7, 12'345, -1})}, Lookup::Wait::kNo));
  EXPECT_EQ(result.pending, std::vector<uint32_t>{0});
  EXPECT_EQ(result.found->true_count(), 10);
}

}  // namespace
}  // namespace tarn
