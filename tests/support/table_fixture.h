// A table of three columns (k, n, s) in memory, whose storage calls can be watched.
#pragma once

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <mutex>

#include "support/strays.h"
#include "tarn/maintenance.h"

namespace tarn {

class TableFixture : public testing::Test {
 protected:
  using Settings = std::map<std::string, std::string>;
  static constexpr const char* kRoot = "/lake/t";
  static constexpr const char* kRemoteRoot = "s3://lake/t";

  Runtime On(std::shared_ptr<Storage> storage) const {
    return {.storage = std::move(storage),
            .clock = clock,
            .cache_directory = cache.path(),
            .io_executor = io_executor};
  }
  Status Create(Settings options = {}, std::vector<std::string> key = {"k"},
                std::vector<std::string> partition_by = {}) {
    const TableDefinition definition{schema, std::move(key), std::move(partition_by),
                                     std::move(options)};
    return Table::Create(root, definition, On(spy)).Value(&table);
  }
  std::shared_ptr<Table> Other() const { return Must(Table::Open(root, On(memory))); }
  BatchPtr Rows(std::string_view json) const { return BatchOf(schema, json); }
  Result<int64_t> Upsert(std::string_view json) const { return table->Upsert(Rows(json)); }
  std::vector<std::string> Scan(const ScanOptions& options = {}) const {
    return Lines(Must(table->Scan(options)));
  }
  // Keys `first`, `first + step`, ... with n = key % 7.
  BatchPtr Many(int first, int count, int step, const char* text) const {
    std::string json;
    for (int i = 0, k = first; i < count; ++i, k += step) {
      json += Format(R"({}[{},{},"{}"])", i == 0 ? '[' : ',', k, k % 7, text);
    }
    return Rows(json + ']');
  }

  /// Calls `rival` before each of the table's storage calls of this kind on a matching path, up to
  /// `times` times. Returns a count of those calls.
  std::shared_ptr<int> BeforeEach(StorageOp op, const std::string& path_part, int times,
                                  const std::function<void(int)>& rival) const {
    auto count = std::make_shared<int>(0);
    spy->Before([=, mutex = std::make_shared<std::mutex>()](const StorageCall& call) {
      if (call.op != op || call.path.find(path_part) == std::string::npos) return Status::OK();
      const std::scoped_lock lock(*mutex);
      if (*count < times) rival((*count)++);
      return Status::OK();
    });
    return count;
  }

  const SchemaPtr schema =
      arrow::schema({arrow::field("k", arrow::int64()), arrow::field("n", arrow::int32()),
                     arrow::field("s", arrow::utf8())});
  std::string root = kRoot;
  std::shared_ptr<Executor> io_executor;  // Empty for the default.
  TempDir cache;
  std::shared_ptr<FakeClock> clock = std::make_shared<FakeClock>();
  std::shared_ptr<MemoryStorage> memory = MemoryStorage::Make(clock);
  std::shared_ptr<SpyStorage> spy = SpyStorage::Make(memory);
  std::shared_ptr<Table> table;
};

}  // namespace tarn
