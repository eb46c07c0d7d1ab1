#include "lookup_workload.h"

#include <arrow/array/array_primitive.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <numeric>

namespace tarn::bench {
namespace {

// SplitMix64's finaliser, which is one to one.
uint64_t Scatter(uint64_t number) {
  number = (number + 1) * 0x9E3779B97F4A7C15;
  number = (number ^ (number >> 30)) * 0xBF58476D1CE4E5B9;
  number = (number ^ (number >> 27)) * 0x94D049BB133111EB;
  return number ^ (number >> 31);
}

using DigitBuffer = std::array<char, 112>;

std::string_view HexDigits(uint64_t bits, size_t count, DigitBuffer& out) {
  for (size_t at = 0; at < count; at += 16, bits = Scatter(bits)) {
    for (size_t digit = 0; digit < 16; ++digit) {
      out[at + digit] = "0123456789abcdef"[bits >> (4 * digit) & 15];
    }
  }
  return {out.data(), count};
}

class ColumnMaker {
 public:
  explicit ColumnMaker(std::span<const int64_t> numbers) : numbers_(numbers) {}

  // `value` is given the row's number, and random bits that are this row's and column's own.
  template <typename Builder>
  void Add(const char* name, bool nullable, const auto& value) {
    Builder builder;
    for (const int64_t number : numbers_) {
      const uint64_t bits = Scatter(Scatter(number) + columns_.size());
      status_ &= nullable && (bits >> 40) % 10 == 0 ? builder.AppendNull()
                                                    : builder.Append(value(number, bits));
    }
    status_ &= builder.Finish(&columns_.emplace_back());
    fields_.push_back(arrow::field(name, builder.type()));
  }

  void AddText(const char* name, bool nullable, size_t shortest, size_t longest) {
    DigitBuffer digits;
    Add<arrow::StringBuilder>(name, nullable, [&](int64_t, uint64_t bits) {
      return HexDigits(bits, shortest + bits % (longest - shortest + 1), digits);
    });
  }

  Result<BatchPtr> Finish() {
    ARROW_RETURN_NOT_OK(status_);
    return arrow::RecordBatch::Make(arrow::schema(fields_), std::ssize(numbers_), columns_);
  }

 private:
  std::span<const int64_t> numbers_;
  arrow::FieldVector fields_;
  arrow::ArrayVector columns_;
  Status status_;
};

int64_t DrawNumber(Draw draw, int64_t rows, uint64_t bits) {
  if (draw != Draw::kSkewed) {
    return static_cast<int64_t>(bits % rows) + (draw == Draw::kAbsent ? rows : 0);
  }
  // Zipf's law with the exponent 1, by inverting its continuous form.
  const double share = std::ldexp(static_cast<double>(bits), -64);
  const double rank = std::pow(2.0 * static_cast<double>(rows) + 1, share) / 2 + 0.5;
  return std::min(static_cast<int64_t>(rank), rows) - 1;
}

}  // namespace

int64_t IntegerKeyOf(int64_t number) { return static_cast<int64_t>(Scatter(number)); }

std::string StringKeyOf(int64_t number) {
  DigitBuffer digits;
  return std::string("user-").append(HexDigits(Scatter(number), 16, digits));
}

Result<BatchPtr> RowsOf(Shape shape, std::span<const int64_t> numbers) {
  ColumnMaker maker(numbers);
  if (shape == Shape::kStringKeys) {
    maker.Add<arrow::StringBuilder>("id", false, [](auto row, auto) { return StringKeyOf(row); });
  } else {
    maker.Add<arrow::Int64Builder>("id", false, [](auto row, auto) { return IntegerKeyOf(row); });
  }
  if (shape != Shape::kTenColumns) {
    maker.AddText("value", false, kValueBytes, kValueBytes);
    return maker.Finish();
  }
  const auto small = [](int64_t, uint64_t bits) { return static_cast<int32_t>(bits % 100'000); };
  maker.Add<arrow::Int64Builder>("account", true, small);
  maker.Add<arrow::Int64Builder>("visits", true, small);
  maker.Add<arrow::Int32Builder>("region", true, small);
  maker.Add<arrow::Int32Builder>("tier", true, small);
  maker.Add<arrow::DoubleBuilder>("balance", true, small);
  maker.Add<arrow::DoubleBuilder>("score", true, small);
  maker.AddText("name", true, 5, 25);
  maker.AddText("address", true, 10, 50);
  maker.AddText("code", false, 16, 16);
  return maker.Finish();
}

Status ForEachChunk(Shape shape, std::span<const int64_t> numbers,
                    const std::function<Status(const BatchPtr&)>& visit) {
  while (!numbers.empty()) {
    const auto chunk = numbers.first(std::min<size_t>(numbers.size(), 65536));
    ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, RowsOf(shape, chunk));
    ARROW_RETURN_NOT_OK(visit(rows));
    numbers = numbers.subspan(chunk.size());
  }
  return Status::OK();
}

std::vector<int64_t> NumbersFrom(int64_t first, int64_t end) {
  std::vector<int64_t> numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::string_view BytesAt(const arrow::Array& column, int64_t row) {
  if (column.type_id() == arrow::Type::STRING) {
    return static_cast<const arrow::StringArray&>(column).GetView(row);
  }
  const int64_t* value = static_cast<const arrow::Int64Array&>(column).raw_values() + row;
  return {reinterpret_cast<const char*>(value), sizeof(*value)};
}

Status MakeOnce(const std::string& folder, const std::function<Status()>& make) {
  std::error_code error;
  const std::string mark = folder + ".done";
  if (std::filesystem::exists(mark, error)) return Status::OK();
  std::filesystem::remove_all(folder, error);
  std::filesystem::create_directories(folder, error);
  ARROW_RETURN_NOT_OK(make());
  return std::ofstream(mark) ? Status::OK() : IoError("cannot create {}", mark);
}

Result<Question> AskOnce(Shape shape, int64_t rows, Draw draw, uint64_t index, int key_column) {
  Question question;
  for (int64_t key = 0; key < kKeysPerBatch; ++key) {
    question.numbers.push_back(DrawNumber(draw, rows, Scatter(~(index * kKeysPerBatch + key))));
  }
  ARROW_ASSIGN_OR_RAISE(const BatchPtr found, RowsOf(shape, question.numbers));
  question.keys = found->column(key_column);
  question.stamps.resize(kKeysPerBatch);
  for (int64_t key = 0; key < kKeysPerBatch && draw != Draw::kAbsent; ++key) {
    question.stamps[key] = Checker::StampOf(BytesAt(*found->columns().back(), key));
  }
  return question;
}

Result<std::vector<Question>> Ask(Shape shape, int64_t rows, Draw draw, int key_column) {
  constexpr int64_t kMostQuestions = 4096;
  std::vector<Question> questions(std::clamp<int64_t>(rows / kKeysPerBatch, 16, kMostQuestions));
  for (uint64_t index = 0; Question& question : questions) {
    ARROW_ASSIGN_OR_RAISE(question, AskOnce(shape, rows, draw, index++, key_column));
  }
  return questions;
}

void Checker::See(const arrow::RecordBatch& rows) {
  const auto& values = static_cast<const arrow::StringArray&>(*rows.columns().back());
  seen_ = values.length();
  if (seen_ != std::ssize(question_.stamps)) return;
  int64_t wrong = whole_ != nullptr && !rows.Equals(*whole_) ? 1 : 0;
  for (int64_t row = 0; row < values.length(); ++row) {
    wrong += StampOf(values.GetView(row)) != question_.stamps[row] ? 1 : 0;
  }
  wrong_ += wrong;
}

Status Checker::Verdict() const {
  if (wrong_ == 0 && seen_ == std::ssize(question_.stamps)) return Status::OK();
  return Corrupt("{} answers to {} keys, {} of them wrong", seen_, question_.stamps.size(), wrong_);
}

}  // namespace tarn::bench
