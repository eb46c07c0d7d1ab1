// What Tarn's lookups are compared with, each set up for point reads from memory.
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <lmdb.h>
#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/perf_level.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>

#include "format/bytes.h"
#include "lookup_workload.h"

namespace tarn::bench {
namespace {

// The rows' numbers in the order of `rank`, so that a peer can be loaded without gaps.
std::vector<int64_t> NumbersInOrder(int64_t rows, const auto& rank) {
  std::vector<std::pair<decltype(rank(0)), int64_t>> ranked;
  ranked.reserve(rows);
  for (int64_t number = 0; number < rows; ++number) ranked.emplace_back(rank(number), number);
  std::ranges::sort(ranked);
  std::vector<int64_t> numbers;
  numbers.reserve(rows);
  for (const auto& [unused, number] : ranked) numbers.push_back(number);
  return numbers;
}

// A row of several values is packed as a length byte and the bytes for each; 255 marks a null.
constexpr uint8_t kNullLength = 255;

std::string PackedValues(const arrow::RecordBatch& rows, int64_t row) {
  std::string packed;
  for (const ArrayPtr& column : std::span(rows.columns()).subspan(1)) {
    const int width = column->type()->byte_width();
    const std::string_view bytes =
        width > 0 ? std::string_view(column->data()->GetValues<char>(1) + row * width, width)
                  : BytesAt(*column, row);
    packed += static_cast<char>(column->IsNull(row) ? kNullLength : bytes.size());
    if (column->IsValid(row)) packed += bytes;
  }
  return packed;
}

// Takes the next value of each of `rows`.
template <typename Builder, typename Value>
Result<ArrayPtr> UnpackNext(std::span<const char*> rows) {
  constexpr int64_t kLongestText = 50;
  Builder builder;
  ARROW_RETURN_NOT_OK(builder.Reserve(std::ssize(rows)));
  if constexpr (!std::is_arithmetic_v<Value>) {
    ARROW_RETURN_NOT_OK(builder.ReserveData(std::ssize(rows) * kLongestText));
  }
  for (const char*& row : rows) {
    const auto length = static_cast<uint8_t>(*row++);
    if (length == kNullLength) {
      builder.UnsafeAppendNull();
      continue;
    }
    Value value{};
    if constexpr (std::is_arithmetic_v<Value>) {
      std::memcpy(&value, row, sizeof(value));
    } else {
      value = {row, length};
    }
    builder.UnsafeAppend(value);
    row += length;
  }
  return builder.Finish();
}

Result<BatchPtr> UnpackValues(const SchemaPtr& schema, const ArrayPtr& keys,
                              std::span<const char*> rows) {
  arrow::ArrayVector columns = {keys};
  for (const auto& field : std::span(schema->fields()).subspan(1)) {
    const arrow::Type::type id = field->type()->id();
    const auto unpack = id == arrow::Type::INT64   ? UnpackNext<arrow::Int64Builder, int64_t>
                        : id == arrow::Type::INT32 ? UnpackNext<arrow::Int32Builder, int32_t>
                        : id == arrow::Type::DOUBLE
                            ? UnpackNext<arrow::DoubleBuilder, double>
                            : UnpackNext<arrow::StringBuilder, std::string_view>;
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(), unpack(rows));
  }
  return arrow::RecordBatch::Make(schema, keys->length(), std::move(columns));
}

// One sorted run with a bloom filter and a hash index in each block, uncompressed, and all of it
// in the block cache. Values are read in place, with no copy.
class RocksPeer {
 public:
  struct Setup {
    Shape shape = Shape::kBase;
    std::optional<int64_t> cache_bytes;  // If not everything is to be cached.
    bool by_prefix = false;
  };

  Status Open(const std::string& folder, int64_t rows, const Setup& setup) {
    const Shape shape = setup.shape;
    by_prefix_ = setup.by_prefix;
    rocksdb::BlockBasedTableOptions table;
    table.block_cache =
        rocksdb::HyperClockCacheOptions(setup.cache_bytes.value_or(rows * 256 + (64 << 20)), 0)
            .MakeSharedCache();
    table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
    table.data_block_index_type = rocksdb::BlockBasedTableOptions::kDataBlockBinaryAndHash;
    table.block_restart_interval = 4;
    if (by_prefix_) {
      options_.prefix_extractor.reset(rocksdb::NewFixedPrefixTransform(sizeof(int64_t)));
      table.index_type = rocksdb::BlockBasedTableOptions::kHashSearch;
      table.whole_key_filtering = false;
    }
    options_.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
    options_.compression = setup.cache_bytes ? rocksdb::kLZ4Compression : rocksdb::kNoCompression;
    options_.create_if_missing = true;
    reading_.verify_checksums = false;
    ARROW_ASSIGN_OR_RAISE(const BatchPtr none, RowsOf(shape, {}));
    schema_ = none->schema();

    ARROW_RETURN_NOT_OK(MakeOnce(folder, [&] { return Load(folder, shape, rows); }));
    if (db_ == nullptr) ARROW_RETURN_NOT_OK(From(rocksdb::DB::Open(options_, folder, &db_)));
    if (setup.cache_bytes) return Status::OK();
    rocksdb::ReadOptions in_order = reading_;
    in_order.total_order_seek = true;
    const std::unique_ptr<rocksdb::Iterator> all(db_->NewIterator(in_order));
    for (all->SeekToFirst(); all->Valid();) all->Next();
    return From(all->status());
  }

  Status MultiGet(const ArrayPtr& keys, Checker& checker) const {
    rocksdb::SetPerfLevel(rocksdb::PerfLevel::kDisable);
    thread_local std::vector<rocksdb::Slice> slices(kKeysPerBatch);
    thread_local std::vector<rocksdb::PinnableSlice> values(kKeysPerBatch);
    thread_local std::vector<rocksdb::Status> outcomes(kKeysPerBatch);
    for (int64_t key = 0; key < kKeysPerBatch; ++key) slices[key] = BytesAt(*keys, key);
    db_->MultiGet(reading_, db_->DefaultColumnFamily(), kKeysPerBatch, slices.data(), values.data(),
                  outcomes.data());
    if (schema_->num_fields() == 2) {
      for (const auto& value : values) checker.See(value.ToStringView());
    } else {
      std::vector<const char*> rows(kKeysPerBatch);
      for (int64_t key = 0; key < kKeysPerBatch; ++key) {
        ARROW_RETURN_NOT_OK(From(outcomes[key]));
        rows[key] = values[key].data();
      }
      ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, UnpackValues(schema_, keys, rows));
      checker.See(*batch);
    }
    for (auto& value : values) value.Reset();
    return Status::OK();
  }

  Status Get(const ArrayPtr& keys, Checker& checker) const {
    rocksdb::SetPerfLevel(rocksdb::PerfLevel::kDisable);
    rocksdb::PinnableSlice value;
    for (int64_t key = 0; key < keys->length(); ++key, value.Reset()) {
      ARROW_RETURN_NOT_OK(
          From(db_->Get(reading_, db_->DefaultColumnFamily(), BytesAt(*keys, key), &value)));
      checker.See(value.ToStringView());
    }
    return Status::OK();
  }

  // With one iterator for all the keys.
  Status Seek(const ArrayPtr& keys, Checker& checker) const {
    rocksdb::SetPerfLevel(rocksdb::PerfLevel::kDisable);
    rocksdb::ReadOptions within = reading_;
    within.prefix_same_as_start = true;
    const std::unique_ptr<rocksdb::Iterator> rows(db_->NewIterator(within));
    for (int64_t key = 0; key < keys->length(); ++key) {
      for (rows->Seek(BytesAt(*keys, key)); rows->Valid(); rows->Next()) {
        checker.See(rows->value().ToStringView());
      }
    }
    return From(rows->status());
  }

 private:
  static std::string PrefixedKeyOf(int64_t number) {
    std::string key;
    AppendLittle(IntegerKeyOf(number / kRowsPerPrefix), key);
    AppendBig(number, key);
    return key;
  }

  static Status From(const rocksdb::Status& status) {
    return status.ok() ? Status::OK() : IoError("RocksDB: {}", status.ToString());
  }

  // Ingested files that overlap nothing go to the last level, as after a full compaction.
  Status Load(const std::string& folder, Shape shape, int64_t rows) {
    constexpr int64_t kRowsPerFile = 2'000'000;
    const std::vector<int64_t> numbers = by_prefix_ ? NumbersInOrder(rows, PrefixedKeyOf)
                                         : shape == Shape::kStringKeys
                                             ? NumbersInOrder(rows, StringKeyOf)
                                             : NumbersInOrder(rows, [](int64_t row) {
                                                 return __builtin_bswap64(IntegerKeyOf(row));
                                               });
    ARROW_RETURN_NOT_OK(From(rocksdb::DB::Open(options_, folder, &db_)));
    rocksdb::IngestExternalFileOptions ingestion;
    ingestion.move_files = true;
    for (int64_t first = 0; first < rows; first += kRowsPerFile) {
      const std::string path = Format("{}/load-{}", folder, first);
      rocksdb::SstFileWriter writer(rocksdb::EnvOptions(), options_);
      ARROW_RETURN_NOT_OK(From(writer.Open(path)));
      const auto part = std::span(numbers).subspan(first, std::min(kRowsPerFile, rows - first));
      auto number = part.begin();
      ARROW_RETURN_NOT_OK(ForEachChunk(shape, part, [&](const BatchPtr& batch) {
        const arrow::ArrayVector& columns = batch->columns();
        for (int64_t row = 0; row < batch->num_rows(); ++row) {
          const std::string value = columns.size() == 2 ? std::string(BytesAt(*columns[1], row))
                                                        : PackedValues(*batch, row);
          const std::string key =
              by_prefix_ ? PrefixedKeyOf(*number++) : std::string(BytesAt(*columns[0], row));
          ARROW_RETURN_NOT_OK(From(writer.Put(key, value)));
        }
        return Status::OK();
      }));
      ARROW_RETURN_NOT_OK(From(writer.Finish()));
      ARROW_RETURN_NOT_OK(From(db_->IngestExternalFile({path}, ingestion)));
    }
    return Status::OK();
  }

  rocksdb::Options options_;
  rocksdb::ReadOptions reading_;
  bool by_prefix_ = false;
  SchemaPtr schema_;
  std::unique_ptr<rocksdb::DB> db_;
};

// Integer keys in full pages, one read transaction for many keys, and values read in place.
class LmdbPeer {
 public:
  Status Open(const std::string& folder, int64_t rows) {
    ARROW_RETURN_NOT_OK(MakeOnce(folder, [&] { return Load(folder, rows); }));
    ARROW_RETURN_NOT_OK(OpenEnvironment(folder, rows));
    return InTransaction(MDB_RDONLY, [&](MDB_txn* transaction) {
      MDB_cursor* cursor = nullptr;
      ARROW_RETURN_NOT_OK(From(mdb_cursor_open(transaction, table_, &cursor)));
      MDB_val key;
      MDB_val value;
      int64_t seen = 0;
      while (mdb_cursor_get(cursor, &key, &value, MDB_NEXT) == 0) ++seen;
      mdb_cursor_close(cursor);
      return seen == rows ? Status::OK() : Corrupt("LMDB has {} of {} rows", seen, rows);
    });
  }

  Status Get(const ArrayPtr& keys, Checker& checker) const {
    return InTransaction(MDB_RDONLY, [&](MDB_txn* transaction) {
      for (int64_t row = 0; row < keys->length(); ++row) {
        MDB_val key = ValueOf(BytesAt(*keys, row));
        MDB_val value{};
        mdb_get(transaction, table_, &key, &value);
        checker.See({static_cast<const char*>(value.mv_data), value.mv_size});
      }
      return Status::OK();
    });
  }

 private:
  static Status From(int code) {
    return code == 0 ? Status::OK() : IoError("LMDB: {}", mdb_strerror(code));
  }

  static MDB_val ValueOf(std::string_view bytes) {
    return {bytes.size(), const_cast<char*>(bytes.data())};
  }

  Status InTransaction(unsigned flags, const std::function<Status(MDB_txn*)>& work) const {
    MDB_txn* transaction = nullptr;
    ARROW_RETURN_NOT_OK(From(mdb_txn_begin(environment_.get(), nullptr, flags, &transaction)));
    const Status status = work(transaction);
    return status & From(mdb_txn_commit(transaction));
  }

  Status OpenEnvironment(const std::string& folder, int64_t rows) {
    environment_.reset();
    MDB_env* environment = nullptr;
    ARROW_RETURN_NOT_OK(From(mdb_env_create(&environment)));
    environment_.reset(environment);
    ARROW_RETURN_NOT_OK(From(mdb_env_set_mapsize(environment, (rows / 4096 + 64) << 20)));
    ARROW_RETURN_NOT_OK(From(mdb_env_open(environment, folder.c_str(), MDB_NOSYNC, 0600)));
    return InTransaction(0, [&](MDB_txn* transaction) {
      return From(mdb_dbi_open(transaction, nullptr, MDB_INTEGERKEY, &table_));
    });
  }

  Status Load(const std::string& folder, int64_t rows) {
    ARROW_RETURN_NOT_OK(OpenEnvironment(folder, rows));
    const std::vector<int64_t> numbers =
        NumbersInOrder(rows, [](int64_t row) { return static_cast<uint64_t>(IntegerKeyOf(row)); });
    return ForEachChunk(Shape::kBase, numbers, [&](const BatchPtr& batch) {
      return InTransaction(0, [&](MDB_txn* transaction) {
        for (int64_t row = 0; row < batch->num_rows(); ++row) {
          MDB_val key = ValueOf(BytesAt(*batch->column(0), row));
          MDB_val value = ValueOf(BytesAt(*batch->column(1), row));
          ARROW_RETURN_NOT_OK(From(mdb_put(transaction, table_, &key, &value, MDB_APPEND)));
        }
        return Status::OK();
      });
    });
  }

  std::unique_ptr<MDB_env, void (*)(MDB_env*)> environment_{nullptr, mdb_env_close};
  MDB_dbi table_ = 0;
};

// The limit that memory sets: values of a fixed size in the slots of a half-empty table on huge
// pages. A hit is one cache miss and a copy, and nothing is verified.
class FlatTable {
 public:
  explicit FlatTable(int64_t rows) : count_(2 * rows + 1) {}
  FlatTable(const FlatTable&) = delete;
  ~FlatTable() {
    if (slots_ != MAP_FAILED) munmap(slots_, count_ * sizeof(Slot));
  }

  Status Load(int64_t rows) {
    const size_t bytes = count_ * sizeof(Slot);
    slots_ = static_cast<Slot*>(
        mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (slots_ == MAP_FAILED) return IoError("no memory for a flat table of {} bytes", bytes);
    madvise(slots_, bytes, MADV_HUGEPAGE);
    return ForEachChunk(Shape::kBase, NumbersFrom(0, rows), [&](const BatchPtr& batch) {
      schema_ = batch->schema();
      const auto* keys = batch->column_data(0)->GetValues<uint64_t>(1);
      for (int64_t row = 0; row < batch->num_rows(); ++row) {
        Slot& slot = *Find(keys[row]);
        slot.key = keys[row];
        slot.size = BytesAt(*batch->columns()[1], row).copy(slot.value.data(), kValueBytes);
      }
      return Status::OK();
    });
  }

  Status FindAll(const ArrayPtr& keys, Checker& checker) const {
    constexpr int64_t kAhead = 24;
    const int64_t size = keys->length();
    const auto* values = keys->data()->GetValues<uint64_t>(1);
    ARROW_ASSIGN_OR_RAISE(const std::shared_ptr<arrow::Buffer> bytes,
                          arrow::AllocateBuffer(size * kValueBytes));
    char* out = bytes->mutable_data_as<char>();
    std::vector<int32_t> offsets(size + 1);
    for (int64_t row = 0; row < size; ++row) {
      const Slot* ahead = Home(values[std::min(row + kAhead, size - 1)]);
      __builtin_prefetch(ahead);
      __builtin_prefetch(&ahead->value.back());
      __builtin_prefetch(ahead + 1);
      const Slot* slot = Find(values[row]);
      std::memcpy(out + offsets[row], slot->value.data(), kValueBytes);
      offsets[row + 1] = offsets[row] + static_cast<int32_t>(slot->size);
    }
    const ArrayPtr found = std::make_shared<arrow::StringArray>(
        size, arrow::Buffer::FromVector(std::move(offsets)), bytes);
    checker.See(*arrow::RecordBatch::Make(schema_, size, {keys, found}));
    return Status::OK();
  }

  Status Get(const ArrayPtr& keys, Checker& checker) const {
    for (const uint64_t key : std::span(keys->data()->GetValues<uint64_t>(1), keys->length())) {
      const Slot* slot = Find(key);
      checker.See({slot->value.data(), slot->size});
    }
    return Status::OK();
  }

 private:
  struct alignas(128) Slot {
    uint64_t key;
    uint32_t size;  // 0 if the slot is free.
    std::array<char, kValueBytes> value;
  };

  Slot* Home(uint64_t key) const {
    return slots_ + ((key * 0x9E3779B97F4A7C15 >> 32) * count_ >> 32);
  }

  Slot* Find(uint64_t key) const {
    Slot* slot = Home(key);
    while (slot->key != key && slot->size != 0) {
      if (++slot == slots_ + count_) slot = slots_;
    }
    return slot;
  }

  const uint64_t count_;
  Slot* slots_ = static_cast<Slot*>(MAP_FAILED);
  SchemaPtr schema_;
};

}  // namespace

Result<Contender> OpenRocksDb(const std::string& folder, Shape shape, int64_t rows) {
  const auto peer = std::make_shared<RocksPeer>();
  ARROW_RETURN_NOT_OK(peer->Open(folder, rows, {shape}));
  return Contender{std::bind_front(&RocksPeer::MultiGet, peer),
                   std::bind_front(&RocksPeer::Get, peer)};
}

Result<Contender> OpenRocksDbWithin(const std::string& folder, int64_t rows, int64_t cache_bytes) {
  const auto peer = std::make_shared<RocksPeer>();
  ARROW_RETURN_NOT_OK(peer->Open(folder, rows, {.cache_bytes = cache_bytes}));
  return Contender{std::bind_front(&RocksPeer::MultiGet, peer)};
}

Result<Answerer> OpenRocksDbByPrefix(const std::string& folder, int64_t rows) {
  const auto peer = std::make_shared<RocksPeer>();
  ARROW_RETURN_NOT_OK(peer->Open(folder, rows, {.by_prefix = true}));
  return Answerer(std::bind_front(&RocksPeer::Seek, peer));
}

Result<Contender> OpenLmdb(const std::string& folder, int64_t rows) {
  const auto peer = std::make_shared<LmdbPeer>();
  ARROW_RETURN_NOT_OK(peer->Open(folder, rows));
  return Contender{std::bind_front(&LmdbPeer::Get, peer), std::bind_front(&LmdbPeer::Get, peer)};
}

Result<Contender> MakeFlatTable(int64_t rows) {
  const auto table = std::make_shared<FlatTable>(rows);
  ARROW_RETURN_NOT_OK(table->Load(rows));
  return Contender{std::bind_front(&FlatTable::FindAll, table),
                   std::bind_front(&FlatTable::Get, table)};
}

}  // namespace tarn::bench
