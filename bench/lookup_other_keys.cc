// Warm lookups by the first column of a key, and in tables of many partitions.
#include <arrow/array/array_primitive.h>

#include <algorithm>

#include "lookup_rig.h"
#include "tarn/cache.h"
#include "tarn/maintenance.h"

namespace tarn::bench {
namespace {

ArrayPtr ColumnOf(std::span<const int64_t> numbers, const std::function<int64_t(int64_t)>& value) {
  std::vector<int64_t> values(numbers.size());
  std::ranges::transform(numbers, values.begin(), value);
  return std::make_shared<arrow::Int64Array>(numbers.size(), arrow::Buffer::FromVector(values));
}

class OtherKeysBench : LookupRig {
 public:
  explicit OtherKeysBench(const Context& context) : LookupRig(context) {}

  Status Run() const {
    if (Wants("prefix")) ARROW_RETURN_NOT_OK(Prefixes());
    if (!Wants("partitions")) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const double few, Partitions(1000, 0));
    return Partitions(std::max<int64_t>(rows_ / 50, 1), few).status();
  }

 private:
  // The key is (group, number), where a row's group follows from its number.
  Result<std::shared_ptr<Table>> Grouped(const std::string& name, int64_t rows, bool partitioned,
                                         const std::function<int64_t(int64_t)>& group_of) const {
    const std::string path = Format("{}/tarn-{}", folder_, name);
    const auto schema = arrow::schema({arrow::field("group", arrow::int64()),
                                       arrow::field("number", arrow::int64()),
                                       arrow::field("value", arrow::utf8())});
    ARROW_RETURN_NOT_OK(MakeOnce(path, [&]() -> Status {
      TableDefinition definition{
          schema, {"group", "number"}, {}, {{"bucket", "1"}, {"write-only", "true"}}};
      if (partitioned) definition.partition_by = {"group"};
      ARROW_ASSIGN_OR_RAISE(const auto table, Table::Create(path, definition, runtime_));
      ARROW_ASSIGN_OR_RAISE(const auto writer, table->NewWriter({}));
      const std::vector<int64_t> all = NumbersFrom(0, rows);
      std::span<const int64_t> rest = all;
      ARROW_RETURN_NOT_OK(ForEachChunk(Shape::kBase, all, [&](const BatchPtr& chunk) {
        const auto numbers = rest.first(chunk->num_rows());
        rest = rest.subspan(numbers.size());
        return writer->Write(
            arrow::RecordBatch::Make(schema, chunk->num_rows(),
                                     {ColumnOf(numbers, group_of),
                                      ColumnOf(numbers, std::identity()), chunk->column(1)}),
            {});
      }));
      ARROW_RETURN_NOT_OK(writer->Commit());
      return partitioned ? Status::OK() : table->maintenance()->Compact({}).status();
    }));
    ARROW_RETURN_NOT_OK(ClearCache("", runtime_));
    return Table::Open(path, runtime_);
  }

  // Keys a second: the median of five rounds, each with other questions.
  static Result<double> Rate(size_t questions, const std::function<Status(size_t)>& ask) {
    constexpr int kRounds = 5;
    const size_t per_round = questions / kRounds;
    size_t next = 0;
    ARROW_ASSIGN_OR_RAISE(const double seconds, MedianTime(kRounds, [&] {
                            for (size_t asked = 0; asked < per_round; ++asked) {
                              ARROW_RETURN_NOT_OK(ask(next++));
                            }
                            return Status::OK();
                          }));
    return static_cast<double>(per_round * kKeysPerBatch) / seconds;
  }

  Status Prefixes() const {
    const int64_t groups = std::max<int64_t>(rows_ / kRowsPerPrefix, 1);
    Questions questions(500);
    for (uint64_t index = 0; Question& question : questions) {
      ARROW_ASSIGN_OR_RAISE(question, AskOnce(Shape::kBase, groups, Draw::kUniform, index++));
      std::vector<int64_t> numbers;
      for (const int64_t group : question.numbers) {
        for (int64_t row = 0; row < kRowsPerPrefix; ++row)
          numbers.push_back(group * kRowsPerPrefix + row);
      }
      ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, RowsOf(Shape::kBase, numbers));
      question.stamps.resize(numbers.size());
      for (int64_t row = 0; uint64_t& stamp : question.stamps) {
        stamp = Checker::StampOf(BytesAt(*rows->columns().back(), row++));
      }
    }
    const auto rate_of = [&](const Result<Answerer>& answer) -> Result<double> {
      ARROW_RETURN_NOT_OK(answer);
      return Rate(questions.size(),
                  [&](size_t index) { return AskOne(*answer, questions[index]); });
    };
    const int64_t rows = groups * kRowsPerPrefix;
    ARROW_ASSIGN_OR_RAISE(const double rocks,
                          rate_of(OpenRocksDbByPrefix(folder_ + "/rocksdb-prefix", rows)));
    context_.report({"prefix", "rocksdb", 1, rocks});
    const auto group_of = [](int64_t number) { return IntegerKeyOf(number / kRowsPerPrefix); };
    ARROW_ASSIGN_OR_RAISE(const auto table, Grouped("prefix", rows, false, group_of));
    ARROW_ASSIGN_OR_RAISE(const auto lookup, WarmLookup(*table, {.by = {"group"}}));
    ARROW_ASSIGN_OR_RAISE(const double rate, rate_of(ContenderOf(lookup).batch));
    context_.report({"prefix", "tarn", 1, rate, {{"times_rocksdb", rate / rocks}}});
    return Status::OK();
  }

  // The same rows in each table.
  Result<double> Partitions(int64_t partitions, double rate_with_few) const {
    const int64_t rows = std::max<int64_t>(rows_ / 5, 1);
    const auto group_of = [&](int64_t number) { return number % partitions; };
    const std::string name = Format("partitions-{}", partitions);
    ARROW_ASSIGN_OR_RAISE(const auto table, Grouped(name, rows, true, group_of));
    ARROW_ASSIGN_OR_RAISE(const auto lookup, WarmLookup(*table));
    ARROW_ASSIGN_OR_RAISE(const Questions questions, Ask(Shape::kBase, rows, Draw::kUniform));
    std::vector<arrow::ArrayVector> keys;
    for (const Question& question : questions) {
      keys.push_back(
          {ColumnOf(question.numbers, group_of), ColumnOf(question.numbers, std::identity())});
    }
    ARROW_ASSIGN_OR_RAISE(const double rate, Rate(keys.size(), [&](size_t index) -> Status {
                            ARROW_ASSIGN_OR_RAISE(const auto result, lookup->Find(keys[index]));
                            Checker checker(questions[index], nullptr);
                            checker.See(*result.rows);
                            return checker.Verdict();
                          }));
    Measurement measured{name, "tarn", 1, rate};
    measured.extra["heap_mb"] = static_cast<double>(lookup->stats().memory_bytes >> 20);
    if (rate_with_few > 0) measured.extra["times_time_of_1000"] = rate_with_few / rate;
    context_.report(measured);
    return rate;
  }
};

}  // namespace

Status RunOtherKeys(const Context& context) { return OtherKeysBench(context).Run(); }

}  // namespace tarn::bench
