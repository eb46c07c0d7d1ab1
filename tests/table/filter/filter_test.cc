#include "table/filter/filter.h"

#include <arrow/array/array_base.h>
#include <arrow/record_batch.h>

#include <cmath>
#include <numeric>
#include <random>

#include "support/testing.h"
#include "table/filter/predicate.h"

namespace tarn {
namespace {

using P = Predicate;

class FilterTest : public testing::Test {
 protected:
  Result<Filter> Parse(std::string_view text) const { return Filter::Parse(text, fields_); }

  // The rows kept, as digits.
  std::string Kept(std::string_view text) const { return KeptBy(Must(Parse(text))); }
  std::string KeptBy(const Filter& filter) const {
    std::vector<int> columns(fields_.size());
    std::iota(columns.begin(), columns.end(), 0);
    std::string kept;
    for (const uint32_t row : Must(filter.Select(*rows_, columns))) kept += std::to_string(row);
    return kept;
  }

  const std::vector<Field> fields_ =
      Must(ParseType("ROW<i BIGINT, s STRING, f FLOAT, d DECIMAL(5, 2), day DATE, t TIME(3), "
                     "ts TIMESTAMP(3) WITH LOCAL TIME ZONE, b BYTES, ok BOOLEAN, `a b` TINYINT, "
                     "tags ARRAY<INT>>"))
          .children;
  const BatchPtr rows_ = BatchOf(ToArrow(fields_), R"([
      [1, "it's", -0.0, "1.50", 0, 0, 0, "\u0000A", true, 2, [1]],
      [2, "50% é", 0.1, "-0.01", 1, 1500, 3600000, "", false, 2, []],
      [9223372036854775807, "", NaN, "999.99", -1, 86399999, -1, "B", true, 2, [2]],
      [null, null, null, null, null, null, null, null, null, null, null]])");
};

TEST_F(FilterTest, KeepsTheRowsThatSqlWould) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {" ", "0123"},
      {"TRUE", "0123"},
      {"NOT true", ""},
      {"i = 1", "0"},
      {"I <> 1", "12"},
      {"not i = 1", "12"},
      {"2 <= i", "12"},
      {"i < 1.5", "0"},
      {"i >= 1.5", "12"},
      {"i = 1.5", ""},
      {"i != 1.5", "012"},
      {"i = 1.0e0", "0"},
      {"i > -0.5", "012"},
      {"i < 1e30", "012"},
      {"i > -1e99", "012"},
      {"i <= -1e99", ""},
      {"i > 9223372036854775806", "2"},
      {"i > 9223372036854775807", ""},
      {"i = '2'", "1"},
      {"i = NULL", ""},
      {"NOT (i = NULL)", ""},
      {"i IS NULL", "3"},
      {"NOT i IS NOT NULL", "3"},
      {"i IN (2, 1, 1, NULL)", "01"},
      {"i NOT IN (1, NULL)", ""},
      {"i NOT IN (1, 2)", "2"},
      {"i BETWEEN 1 AND 2 AND ok", "0"},
      {"i NOT BETWEEN 2 AND NULL", "0"},
      {"i = 1 OR i = 2 AND NOT ok", "01"},
      {"NOT (i = 1 OR s IS NULL)", "12"},
      {"s = 'it''s'", "0"},
      {"s LIKE 'it%'", "0"},
      {"s NOT LIKE 'it%'", "12"},
      {"s LIKE '%'", "012"},
      {"s LIKE '5%_ _'", "1"},
      {"s LIKE '%!%%' ESCAPE '!'", "1"},
      {"s LIKE ''", "2"},
      {"s NOT LIKE '%s'", "12"},
      {"f = 0", "0"},
      {"f < 0", ""},
      {"f = 0.1", "1"},
      {"f > 1e99", "2"},
      {"f = 'NaN'", "2"},
      {"d = 1.5", "0"},
      {"d > -0.011", "012"},
      {"d < -0.005", "1"},
      {"d >= 1e50", ""},
      {"day = DATE '1970-01-02'", "1"},
      {"day < '1970-01-01 00:00:01'", "02"},
      {"t > '00:00:01.4999'", "12"},
      {"ts = '1970-01-01T02:00:00+01:00'", "1"},
      {"ts < TIMESTAMP '1970-01-01'", "2"},
      {"b = X'0041'", "0"},
      {"b > x''", "02"},
      {"ok", "02"},
      {"ok = false", "1"},
      {"ok IS NOT TRUE", "13"},
      {"NOT ok IS FALSE", "023"},
      {"\"a b\" = 2", "012"},
      {"`a b` < 1000", "012"},
      {"i < `a b`", "0"},
      {"NOT i < `a b`", "12"},
      {"tags IS NOT NULL", "012"}};
  for (const auto& [text, kept] : cases) EXPECT_EQ(Kept(text), kept) << text;
}

TEST_F(FilterTest, SaysWhatIsWrongAndWhere) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"i = 1 AND tagz IS NULL", "position 11: no column named 'tagz'; did you mean 'tags'"},
      {"s = \"Boeing\"", "text goes in single quotes"},
      {"s = 01001", "write text in single quotes"},
      {"day = 2024-01-01", "write a date like"},
      {"day = '2023-02-29'", "write a date like"},
      {"i = 'x'", "write a number"},
      {"i = 1-2", "write a number"},
      {"s = 'open", "position 5: the closing ' is missing"},
      {"b = X'0'", "hex digits"},
      {"(i = 1", "expected ), but found the end"},
      {"i = 1 i = 2", "expected AND, OR or the end"},
      {"i", "expected a comparison"},
      {"i IN ()", "expected a column or a value"},
      {"'i' = 1", "needs a column"},
      {"i = s", "cannot be compared"},
      {"i LIKE '1%'", "LIKE needs text"},
      {"tags = 1", "IS NULL"},
      {"lower(s) = 'a'", "functions"},
      {std::string(100000, '('), "at most 100 deep"},
      {std::string((1 << 20) + 1, 'i'), "1 MiB"}};
  for (const auto& [text, message] : cases) EXPECT_ERROR(Parse(text), kInvalid, message);
}

TEST_F(FilterTest, ListsTheValuesThatAColumnCanHave) {
  const auto count = [&](std::string_view text, int column) {
    const auto values = Must(Parse(text)).ValuesOf(column);
    return values ? std::ssize(*values) : -1;
  };
  EXPECT_EQ(count("(i IN (1, 2, 2) OR i = 3) AND ok", 0), 3);
  EXPECT_EQ(count("NOT i <> 1", 0), 1);
  EXPECT_EQ(count("i = 1.5", 0), 0);
  EXPECT_EQ(count("i = 1 OR ok", 0), -1);
  EXPECT_EQ(count("i NOT IN (1)", 0), -1);
  EXPECT_EQ(count("f = 0", 2), 2);
  EXPECT_THAT(Must(Parse("ok OR s = '' AND i < `a b`")).Columns(),
              testing::ElementsAre(0, 1, 8, 9));
}

TEST_F(FilterTest, TakesATreeWithTypedLiterals) {
  const std::vector<std::pair<Predicate, std::string>> cases = {
      {P(), "0123"},
      {P::Or({}), ""},
      {P::Compare("i", P::kEqual, INT64_MAX), "2"},
      {P::Compare("i", P::kLess, 1.5), "0"},
      {P::Compare("i", P::kEqual, 1.5), ""},
      {P::Not(P::Compare("i", P::kEqual, {})), ""},
      {P::In("i", {2, "1", {}}), "01"},
      {P::In("i", {}), ""},
      {P::Compare("f", P::kEqual, 0.1), "1"},
      {P::Compare("f", P::kEqual, std::nan("")), "2"},
      {P::Compare("f", P::kLessOrEqual, 0), "0"},
      {P::Compare("d", P::kEqual, -0.01), "1"},
      {P::Compare("d", P::kGreater, 1), "02"},
      {P::Compare("day", P::kGreaterOrEqual, 0), "01"},
      {P::Compare("day", P::kEqual, "1970-01-02"), "1"},
      {P::Compare("ts", P::kNotEqual, 3'600'000), "02"},
      {P::Compare("ok", P::kEqual, true), "02"},
      {P::StartsWith("s", "50%"), "1"},
      {P::Not(P::StartsWith("b", std::string(1, '\0'))), "12"},
      {P::Like("s", "__!%%", "!"), "1"},
      {{.kind = P::kLess, .column = "i", .other_column = "a b"}, "0"},
      {P::Not(P::And({P::Not(P::IsNull("tags")), P::Compare("i", P::kGreater, 1), P()})), "03"}};
  for (int i = 0; const auto& [predicate, kept] : cases) {
    SCOPED_TRACE(i++);
    std::string packed;
    PackPredicate(predicate, packed);
    Unpacker input(packed);
    EXPECT_EQ(KeptBy(Must(Filter::Bind(predicate, fields_))), kept);
    EXPECT_EQ(KeptBy(Must(Filter::Bind(Must(UnpackPredicate(input)), fields_))), kept);
  }
  EXPECT_TRUE(Must(Filter::Bind(P::And({P(), P::Not(P::Or({}))}), fields_)).keeps_all());
}

TEST_F(FilterTest, SaysWhatIsWrongWithATree) {
  Predicate deep;
  for (int i = 0; i <= kMaxPredicateDepth; ++i) deep = P::Not(std::move(deep));
  const std::vector<std::pair<Predicate, std::string>> cases = {
      {P::IsNull("tagz"), "no column 'tagz'; did you mean 'tags'"},
      {P::Compare("s", P::kEqual, 1001), "column 's' is STRING, and '1001' is not"},
      {P::Compare("day", P::kEqual, 1.5), "write a date"},
      {P::In("i", {1, "x"}), "write a number"},
      {P::StartsWith("i", "1"), "needs text or bytes"},
      {P::Like("s", "a!", "!"), "ends in its escape"},
      {P::Like("s", "a", "!!"), "one ASCII character"},
      {{.column = "i", .values = {1}}, "on column 'i' has members that do not suit"},
      {{.kind = P::kEqual, .column = "i"}, "do not suit"},
      {{.kind = P::kNot}, "do not suit"},
      {P::Compare("i", P::kLike, 1), "do not suit"},
      {P::Compare("i", static_cast<P::Kind>(99), 1), "do not suit"},
      {deep, "at most 1000 deep"}};
  for (const auto& [predicate, message] : cases) {
    EXPECT_ERROR(Filter::Bind(predicate, fields_), kInvalid, message);
  }
}

TEST_F(FilterTest, ParsesSqlIntoTheTree) {
  EXPECT_EQ(Must(P::Parse("2 < I AND s NOT IN ('a', NULL)", *rows_->schema())),
            P::And({P::Compare("i", P::kGreater, "2"), P::Not(P::In("s", {"a", {}}))}));
}

// A random condition, and its truth for a row: 0 false, 1 unknown, 2 true.
struct RandomCondition {
  std::string text;
  std::function<int(const Row&)> truth;
};

// Three columns whose values are in SQL's order, with both zeros at rank 1 of the last.
const std::vector<std::vector<std::pair<std::string, Value>>>& Domains() {
  static const std::vector<std::vector<std::pair<std::string, Value>>> kDomains = {
      {{"-1", int64_t{-1}}, {"0", int64_t{0}}, {"1", int64_t{1}}, {"5", int64_t{5}}},
      {{"''", ""}, {"'a'", "a"}, {"'ab'", "ab"}, {"'é'", "é"}},
      {{"-1.5", -1.5}, {"0", 0.0}, {"'Infinity'", HUGE_VAL}, {"'NaN'", std::nan("")}}};
  return kDomains;
}

RandomCondition MakeCondition(std::mt19937& random, int depth) {
  const unsigned choice = random() % (depth == 0 ? 4 : 9);
  if (choice >= 4) {
    const RandomCondition a = MakeCondition(random, depth - 1);
    if (choice == 4)
      return {"NOT (" + a.text + ")", [=](const Row& row) { return 2 - a.truth(row); }};
    const RandomCondition b = MakeCondition(random, depth - 1);
    const bool is_and = choice % 2 == 0;
    return {Format("({} {} {})", a.text, is_and ? "AND" : "OR", b.text), [=](const Row& row) {
              return is_and ? std::min(a.truth(row), b.truth(row))
                            : std::max(a.truth(row), b.truth(row));
            }};
  }
  const size_t column = random() % 3;
  if (choice == 0) {
    return {Format("c{} IS NULL", column),
            [=](const Row& row) { return IsNull(row[column]) ? 2 : 0; }};
  }
  const auto& [literal, value] = Domains()[column][random() % 4];
  const unsigned orders = 1 + (random() % 6);
  constexpr std::array kOperators = {"", "<", "=", "<=", ">", "<>", ">="};
  return {Format("c{} {} {}", column, kOperators[orders], literal), [=](const Row& row) {
            if (IsNull(row[column])) return 1;
            const int order = row[column] == value ? 0 : Compare(row[column], value);
            return ((orders >> (order + 1)) & 1) != 0 ? 2 : 0;
          }};
}

TEST(FilterPropertyTest, SelectsByThreeValuedLogicAndPruningLosesNoRow) {
  const auto fields = Must(ParseType("ROW<c0 INT, c1 STRING, c2 DOUBLE>")).children;
  const std::vector<int> all = {0, 1, 2};
  std::mt19937 random(4);
  int pruned = 0;
  for (int round = 0; round < 3000; ++round) {
    const RandomCondition condition = MakeCondition(random, 3);
    SCOPED_TRACE(condition.text);
    std::vector<Row> rows(1 + (random() % 3));
    std::vector<ArrayPtr> arrays;
    std::vector<ColumnStats> stats(3, {.null_count = 0});
    for (const int column : all) {
      std::vector<Value> values;
      for (Row& row : rows) {
        Value value = random() % 5 == 0 ? Value() : Domains()[column][random() % 4].second;
        if (value == Value(0.0) && random() % 2 == 0) value = -0.0;
        values.push_back(row.emplace_back(value));
      }
      Accumulate(*arrays.emplace_back(Must(ToArray(fields[column].type, values))), stats[column]);
      if (random() % 8 == 0) stats[column].min = {};
      if (random() % 8 == 0) stats[column].max = {};
      if (random() % 8 == 0) stats[column].null_count = -1;
    }
    std::vector<uint32_t> expected;
    for (uint32_t i = 0; i < rows.size(); ++i) {
      if (condition.truth(rows[i]) == 2) expected.push_back(i);
    }
    const BatchPtr batch = arrow::RecordBatch::Make(ToArrow(fields), std::ssize(rows), arrays);
    const Filter filter = Must(Filter::Parse(condition.text, fields));
    ASSERT_EQ(Must(filter.Select(*batch, all)), expected);

    const bool may_match = filter.MayMatch(std::ssize(rows), [&](int it) { return stats[it]; });
    ASSERT_TRUE(may_match || expected.empty());
    pruned += may_match ? 0 : 1;
    const auto some = std::span(all).first(round % 3);
    ASSERT_TRUE(std::ranges::includes(some, filter.Restrict(some).Columns()));
    ASSERT_TRUE(std::ranges::includes(Must(filter.Restrict(some).Select(*batch, all)), expected));
    const auto listed = filter.ValuesOf(round % 3);
    for (const uint32_t row : expected) {
      ASSERT_TRUE(!listed || std::ranges::any_of(*listed, [&](const Value& it) {
        return Compare(it, rows[row][round % 3]) == 0;
      }));
    }
  }
  EXPECT_GT(pruned, 500);
}

}  // namespace
}  // namespace tarn
