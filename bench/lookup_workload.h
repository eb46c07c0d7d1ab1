// The rows, the keys and the checks that Tarn and its peers share in the lookup benchmark.
#pragma once

#include <arrow/array/array_binary.h>
#include <arrow/record_batch.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "util/batch_stream.h"
#include "util/status.h"

namespace tarn::bench {

inline constexpr int64_t kKeysPerBatch = 1024;
inline constexpr size_t kValueBytes = 100;
inline constexpr int64_t kRowsPerPrefix = 10;

/// The key is the first column, and the last is text of at least 8 bytes that is never null.
enum class Shape : uint8_t {
  kBase,        ///< A scattered 64-bit key and 100 hexadecimal digits, which compress to half.
  kStringKeys,  ///< The same with a key of 21 characters, the first 5 of them shared.
  kTenColumns,  ///< Numbers and strings, a tenth of them null.
};

/// A row is determined by its number. A table of N rows has the numbers below N.
Result<BatchPtr> RowsOf(Shape shape, std::span<const int64_t> numbers);
int64_t IntegerKeyOf(int64_t number);
std::string StringKeyOf(int64_t number);

/// Passes on the rows with these numbers, some at a time.
Status ForEachChunk(Shape shape, std::span<const int64_t> numbers,
                    const std::function<Status(const BatchPtr&)>& visit);
std::vector<int64_t> NumbersFrom(int64_t first, int64_t end);

/// A key, or a value of the last column, as the peers store it.
std::string_view BytesAt(const arrow::Array& column, int64_t row);

/// Calls `make` with an empty `folder`, unless an earlier run has completed that.
Status MakeOnce(const std::string& folder, const std::function<Status()>& make);

/// A batch of keys, and what it should find.
struct Question {
  ArrayPtr keys;
  std::vector<int64_t> numbers;
  std::vector<uint64_t> stamps;  ///< Of each key's last column; 0 if it is absent.
};

enum class Draw : uint8_t { kUniform, kSkewed, kAbsent };

/// One of an endless series, which `index` picks.
Result<Question> AskOnce(Shape shape, int64_t rows, Draw draw, uint64_t index, int key_column = 0);

/// Four million keys: too many for the processor's caches to hold what they find.
Result<std::vector<Question>> Ask(Shape shape, int64_t rows, Draw draw, int key_column = 0);

/// Checks the answers to one question: each by its length and both ends, and byte for byte if
/// `whole` has the rows.
class Checker {
 public:
  Checker(const Question& question, BatchPtr whole)
      : question_(question), whole_(std::move(whole)) {}

  static uint64_t StampOf(std::string_view value) {
    if (value.size() < 8) return value.size();
    uint64_t front = 0;
    uint64_t back = 0;
    std::memcpy(&front, value.data(), 8);
    std::memcpy(&back, value.data() + value.size() - 8, 8);
    return front + 3 * back + value.size();
  }

  /// The next key's last column; empty for a miss.
  void See(std::string_view value) {
    wrong_ += StampOf(value) != question_.stamps[seen_] ? 1 : 0;
    if (whole_ != nullptr) wrong_ += value != BytesAt(*whole_->columns().back(), seen_) ? 1 : 0;
    ++seen_;
  }

  /// All the answers at once.
  void See(const arrow::RecordBatch& rows);

  Status Verdict() const;

 private:
  const Question& question_;
  const BatchPtr whole_;
  int64_t seen_ = 0;
  int64_t wrong_ = 0;
};

/// Looks up the keys and shows the checker what it finds. Any number of threads may call it.
using Answerer = std::function<Status(const ArrayPtr& keys, Checker& checker)>;

/// A store with the rows loaded and cached. It lives as long as either function.
struct Contender {
  Answerer batch;
  Answerer single;  ///< One call per key. Empty if it is not measured.
};

Result<Contender> OpenRocksDb(const std::string& folder, Shape shape, int64_t rows);
/// With LZ4 and a block cache of this size, which starts empty. Filters and indexes come on top.
Result<Contender> OpenRocksDbWithin(const std::string& folder, int64_t rows, int64_t cache_bytes);

/// For rows of kBase whose key is their number's tenth, scattered, and then the number. It shows
/// the checker ten rows for each key.
Result<Answerer> OpenRocksDbByPrefix(const std::string& folder, int64_t rows);

Result<Contender> OpenLmdb(const std::string& folder, int64_t rows);
Result<Contender> MakeFlatTable(int64_t rows);

}  // namespace tarn::bench
