// Tables, rows and a brake on storage, for the tests of lookups and joins.
#pragma once

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <arrow/type.h>

#include <filesystem>
#include <future>
#include <map>
#include <mutex>
#include <numeric>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "lookup/cells.h"
#include "support/memory_storage.h"
#include "support/testing.h"
#include "tarn/lookup.h"
#include "tarn/maintenance.h"
#include "tarn/table.h"

namespace tarn {

// Holds back the opening of the data files whose paths contain `part`, until it is released.
// Those in `spared` are let through.
class HeldFiles {
 public:
  HeldFiles(SpyStorage& spy, std::string part, std::set<std::string> spared = {}) : spy_(spy) {
    spy.Before([part = std::move(part), spared = std::move(spared),
                state = state_](const StorageCall& call) {
      if (call.op == StorageOp::kOpen && call.path.ends_with(".parquet") &&
          call.path.find(part) != std::string::npos && !spared.contains(call.path)) {
        state->reached = true;
        state->reached.notify_all();
        state->released.wait(false);
      }
      return Status::OK();
    });
  }
  ~HeldFiles() { Release(); }

  void AwaitReader() const { state_->reached.wait(false); }

  void Release() {
    spy_.Before(nullptr);
    state_->released = true;
    state_->released.notify_all();
  }

 private:
  struct State {
    std::atomic<bool> reached{false};
    std::atomic<bool> released{false};
  };

  SpyStorage& spy_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

// Unless a test makes its own table, rows are (k, g, v) with the key k, and g is k / 10.
class LookupFixture : public testing::Test {
 protected:
  using Keys = std::vector<int64_t>;
  using Settings = std::map<std::string, std::string>;
  using Strings = std::vector<std::string>;
  using TablePtr = std::shared_ptr<Table>;

  static constexpr std::chrono::milliseconds kNever = std::chrono::hours(1);

  static SchemaPtr Schema() {
    return arrow::schema({arrow::field("k", arrow::int64()), arrow::field("g", arrow::int64()),
                          arrow::field("v", arrow::utf8())});
  }

  static Keys Range(int64_t first, int64_t end, int64_t step = 1) {
    Keys keys;
    for (int64_t key = first; key < end; key += step) keys.push_back(key);
    return keys;
  }

  static ArrayPtr Column(const Keys& keys) {
    return std::make_shared<arrow::Int64Array>(keys.size(), arrow::Buffer::FromVector(keys));
  }

  // Each value is `tag`, a dash and the key.
  static BatchPtr Rows(const Keys& keys, const std::string& tag = "a") {
    Keys groups;
    Strings values;
    for (const int64_t key : keys) {
      groups.push_back(key / 10);
      values.push_back(Format("{}-{}", tag, key));
    }
    const std::vector<Cell> cells(values.begin(), values.end());
    return arrow::RecordBatch::Make(
        Schema(), std::ssize(keys),
        {Column(keys), Column(groups), Must(ArrayOfCells(arrow::utf8(), cells))});
  }

  static BatchPtr KeyRows(const Keys& keys) { return Must(Rows(keys)->SelectColumns({0})); }

  // Unless the options say otherwise, all upkeep is left to the test.
  TablePtr Create(TableDefinition definition, const std::string& name) const {
    definition.options.insert({"write-only", "true"});
    return Must(Table::Create(lake_ / name, definition, runtime_));
  }
  TablePtr Create(Settings settings = {}, const std::string& name = "t") const {
    return Create({.schema = Schema(), .key = {"k"}, .options = std::move(settings)}, name);
  }

  // Under another name, so that its commits reach lookups only as another process's do.
  TablePtr AsAnotherProcess(const std::string& name = "t") const {
    std::filesystem::create_directory_symlink(lake_ / name, lake_ / (name + "-link"));
    return Must(Table::Open(lake_ / (name + "-link"), {.cache_directory = lake_ / "its-cache"}));
  }

  static std::shared_ptr<Lookup> WarmLookup(const TablePtr& table,
                                            const LookupOptions& options = {}) {
    auto lookup = Must(table->NewLookup(options));
    Must(lookup->Warm());
    return lookup;
  }

  // A line for each row, and "-" for a miss.
  static Strings Answers(const LookupResult& result) {
    Strings lines = Lines(result.rows);
    for (int64_t row = 0; row < result.found->length(); ++row) {
      if (!result.found->Value(row)) lines[row] = "-";
    }
    return lines;
  }

  // By primary key, as a batch. One key at a time must give the same.
  static Strings Ask(Lookup& lookup, const arrow::ArrayVector& keys) {
    Strings lines = Answers(Must(lookup.Find(keys)));
    LookupRow row;
    Strings texts(keys.size());
    for (size_t index = 0; index < lines.size(); ++index) {
      std::vector<Cell> key;
      for (const ArrayPtr& column : keys) {
        std::string& text = texts[key.size()];
        const bool decimal = column->type_id() == arrow::Type::DECIMAL128;
        if (decimal) text = Must(column->GetScalar(index))->ToString();
        key.push_back(decimal ? Cell(text) : CellAt(*column, index, text));
      }
      EXPECT_EQ(Must(lookup.Get(key, row)) ? Lines(Must(row.ToBatch()))[0] : "-", lines[index]);
    }
    return lines;
  }
  static Strings Ask(Lookup& lookup, const Keys& keys) {
    return Ask(lookup, arrow::ArrayVector{Column(keys)});
  }

  static bool FindsAll(Lookup& lookup, const Keys& keys, const std::string& tag = "a") {
    return Must(lookup.Find({Column(keys)})).rows->Equals(*Rows(keys, tag));
  }

  // For work in the background. The bound only keeps a failure from hanging.
  static bool Eventually(const std::function<bool()>& condition) {
    for (int attempt = 0; attempt < 30'000; ++attempt) {
      if (condition()) return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    return false;
  }

  Strings CacheFiles(std::string_view suffix = ".lookup") const {
    Strings paths;
    std::error_code error;
    for (const auto& folder : std::filesystem::directory_iterator(cache_ / "lookup", error)) {
      for (const auto& file : std::filesystem::directory_iterator(folder, error)) {
        if (file.path().string().ends_with(suffix)) paths.push_back(file.path());
      }
    }
    return paths;
  }

  const TempDir lake_;
  const TempDir cache_;
  const std::shared_ptr<SpyStorage> spy_ = SpyStorage::Make(Storage::Default());
  Runtime runtime_{.storage = spy_, .cache_directory = cache_.path()};
};

}  // namespace tarn
