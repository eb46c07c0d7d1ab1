// Finding rows by key.
//
//   ARROW_ASSIGN_OR_RAISE(auto lookup, planes->NewLookup({.columns = {"model", "seats"}}));
//   ARROW_ASSIGN_OR_RAISE(tarn::LookupResult many, lookup->Find({tail_numbers}));
//
//   tarn::LookupRow row;
//   ARROW_ASSIGN_OR_RAISE(bool found, lookup->Get({"N10156"}, row));
#pragma once

#include <arrow/result.h>
#include <arrow/type_fwd.h>

#include <chrono>
#include <cstdint>
#include <functional>
#include <future>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tarn/predicate.h"
#include "tarn/runtime.h"

namespace tarn {

enum class CacheMode : uint8_t {
  /// Lookup files are built as they prove worth it, within the disk budget.
  kPartial,
  /// Everything is loaded when the Lookup is made and stays loaded, whatever the budget.
  kFull,
};

/// One of `count` parts of a table: the buckets whose number leaves the remainder `index`.
struct LookupShare {
  int32_t index = 0;
  int32_t count = 1;

  auto operator<=>(const LookupShare&) const = default;
};

/// One answer's part of a memory budget that the caller keeps. Destroying it gives that back.
class AnswerMemory {
 public:
  /// Called from any thread, for each answer that needs more than a few kilobytes.
  using Maker = std::function<std::shared_ptr<AnswerMemory>()>;

  virtual ~AnswerMemory() = default;

  /// Asked, by one thread at a time, before the answer and the work for it grow to `bytes`. An
  /// error fails the call. But kTimedOut, unless it `may_wait`, leaves all the keys pending.
  virtual arrow::Status Reserve(int64_t bytes, bool may_wait) = 0;
};

struct LookupOptions {
  std::vector<std::string> columns;  ///< Those to return; empty for all.
  /// A snapshot id, a tag or a time to stay at; empty to follow the table.
  std::string at;
  /// A condition as in ScanOptions. Rows that fail it are absent.
  std::string where;
  /// The columns to look up by, if not the primary key. A key may then match many rows. Unless
  /// they are the first columns of the primary key, in any order, this implies CacheMode::kFull.
  std::vector<std::string> by;
  CacheMode cache = CacheMode::kPartial;
  /// How old another process's commit may be and still go unseen; zero asks storage on every call.
  /// By default the table's `lookup.continuous.discovery-interval`, else 100 ms on a local disk and
  /// 5 s on an object store.
  std::optional<std::chrono::milliseconds> refresh_interval;
  /// The disk budget for all tables' lookup files together. By default the table's
  /// `lookup.cache-max-disk-size`, else as CacheInfo::budget_bytes.
  std::optional<int64_t> cache_bytes;
  Predicate predicate;  ///< Rows must pass both this and `where`.
  /// The memory budget for all of this process's lookups together. By default the table's
  /// `lookup.cache-max-memory-size`, else `$TARN_CACHE_MEMORY`, else an eighth of the memory.
  std::optional<int64_t> memory_bytes;
  /// How long a refresh may hold up keys that are present. By default 500 ms on an object store,
  /// and no limit on a local disk or with a `refresh_interval` of zero.
  std::optional<std::chrono::milliseconds> refresh_deadline;
  /// The part of the table to warm and keep. Other keys are answered too, from storage each time.
  LookupShare share;
  /// Bounds each answer, however many rows a key matches and however wide they are.
  AnswerMemory::Maker answer_memory;
  /// Cancels the loading that `by` or CacheMode::kFull does while the Lookup is made. Once it
  /// has been asked to stop, drop the Lookup, even if that was made.
  std::stop_token stop;
};

/// The answer to a batch of keys, all from one snapshot. It owns its memory.
struct LookupResult {
  /// In the order of the keys: each key's row, or a row of nulls if it has none. With
  /// LookupOptions::by, a key has as many rows as match it.
  std::shared_ptr<arrow::RecordBatch> rows;
  /// For each row, whether it is a match.
  std::shared_ptr<arrow::BooleanArray> found;
  /// For each row, which key it answers. Empty if row i answers key i.
  std::vector<uint32_t> key_of_row;
  /// With Wait::kNo, the keys left unanswered, rising. Each has a row of nulls but is not a miss.
  std::vector<uint32_t> pending;
  int64_t snapshot = 0;  ///< 0 before the table's first commit.
  /// What LookupOptions::answer_memory has reserved for it, or null. Keep it as long as the rows.
  std::shared_ptr<AnswerMemory> memory;
};

/// One value, as its column's Arrow type stores it:
///   monostate    null
///   int64_t      booleans (0 or 1), integers, dates, times and timestamps
///   double       floats
///   string_view  text and binary; a decimal's 16 bytes; a nested value in a private form
using Cell = std::variant<std::monostate, int64_t, double, std::string_view>;

/// Receives one row. Reuse it, one per thread, and a warm Get() allocates nothing.
struct LookupRow {
  /// One per column of `schema`. Views point into `bytes`, so they last until the row is reused.
  std::vector<Cell> cells;
  std::shared_ptr<arrow::Schema> schema;
  int64_t snapshot = 0;  ///< Also set after a miss, which leaves the other members unspecified.
  std::vector<char> bytes;

  LookupRow() = default;
  LookupRow(LookupRow&&) = default;
  LookupRow& operator=(LookupRow&&) = default;

  /// A copy, as a batch of one row. This is how to read decimals and nested values.
  arrow::Result<std::shared_ptr<arrow::RecordBatch>> ToBatch() const;
};

/// Counts since the Lookup was made, and its state now.
struct LookupStats {
  int64_t hits = 0;  ///< Keys, like the next.
  int64_t misses = 0;
  int64_t cold_reads = 0;  ///< Times that pages of a data file were read for want of a lookup file.
  int64_t builds = 0;      ///< Lookup files.
  int64_t built_bytes = 0;
  int64_t evictions = 0;      ///< Lookup files, of any table, removed to make room for those.
  int64_t damaged_files = 0;  ///< Lookup files that failed a checksum and were discarded.
  int64_t refreshes = 0;      ///< Moves to another snapshot or schema.
  int64_t failed_refreshes = 0;

  int64_t mapped_bytes = 0;  ///< Of the lookup files in use.
  int64_t snapshot = 0;
  int64_t snapshot_lag = 0;     ///< Later snapshots that are known of but could not be read.
  int64_t refresh_age_ms = 0;   ///< Since `snapshot` was last seen to be the latest.
  arrow::Status refresh_error;  ///< OK unless the last refresh failed.

  int64_t cold_keys = 0;     ///< Keys for which `cold_reads` were made, once for each file.
  int64_t memory_bytes = 0;  ///< What all of the process's lookups hold of the memory budget.
};

/// Thread-safe, and usable in a forked child. Warm lookups take no lock.
///
/// A call sees every commit that this process had acknowledged before it began, and other
/// processes' commits within the refresh interval. While storage cannot be asked for those, keys
/// that are present are answered from the last snapshot, and a call that would report a miss
/// fails instead.
///
/// A null key, or one that its column's type cannot hold, matches nothing.
class Lookup : public std::enable_shared_from_this<Lookup> {
 public:
  /// Whether a call may wait for storage. An event loop does not, and gives what is left pending to
  /// FindAsync() or GetAsync().
  enum class Wait : uint8_t {
    kNo,
    kYes,
    kAllOrNone,  ///< As kNo, but if any key is left pending, all are.
  };
  enum class Outcome : uint8_t { kAbsent, kFound, kPending };

  virtual ~Lookup() = default;

  /// The columns returned, all nullable. They follow the table's schema as it changes, so trust
  /// the schema that comes with each answer.
  virtual std::shared_ptr<arrow::Schema> schema() const = 0;

  /// The columns of a key, in the order in which calls take them.
  virtual std::shared_ptr<arrow::Schema> key_schema() const = 0;

  /// Looks up a batch, given as one array per key column. Other integer widths and string
  /// layouts than the table's will do.
  virtual arrow::Result<LookupResult> Probe(const arrow::ArrayVector& keys, Wait wait) = 0;

  /// Looks up one key, given as one cell per key column. Text is parsed if its column holds
  /// something else, a decimal included. Of several matches, `row` receives the first.
  virtual arrow::Result<Outcome> ProbeOne(std::span<const Cell> key, LookupRow& row, Wait wait) = 0;

  /// Moves to the latest snapshot now, and returns its id.
  virtual arrow::Result<int64_t> Refresh() = 0;

  /// Builds the lookup files that are missing, as far as the budget allows.
  virtual arrow::Status Warm() = 0;

  virtual LookupStats stats() const = 0;

  /// Where keys that must wait for storage are looked up: the table's Runtime::io_executor.
  virtual std::shared_ptr<Executor> io_executor() const { return Executor::DefaultIo(); }

  /// Which of `count` shares holds a key, given as to ProbeOne(). It never waits. kUnsupported if
  /// the key does not tell its bucket, as with dynamic buckets.
  virtual arrow::Result<int32_t> ShareOf(std::span<const Cell> key, int32_t count) const;

  arrow::Result<LookupResult> Find(const arrow::ArrayVector& keys) {
    return Probe(keys, Wait::kYes);
  }

  /// Takes the key columns from `keys` by name.
  arrow::Result<LookupResult> Find(const arrow::RecordBatch& keys);

  /// Whether the key has a row.
  arrow::Result<bool> Get(std::span<const Cell> key, LookupRow& row) {
    ARROW_ASSIGN_OR_RAISE(const Outcome outcome, ProbeOne(key, row, Wait::kYes));
    return outcome == Outcome::kFound;
  }
  arrow::Result<bool> Get(std::initializer_list<Cell> key, LookupRow& row) {
    return Get(std::span(key.begin(), key.size()), row);
  }

  // These never wait for storage. If every key is warm, `done` runs, or the future is ready, before
  // they return. Otherwise the work goes on in a thread of Tarn's, which keeps this Lookup alive.

  void FindAsync(arrow::ArrayVector keys, std::function<void(arrow::Result<LookupResult>)> done);
  std::future<arrow::Result<LookupResult>> FindAsync(arrow::ArrayVector keys);

  using MaybeRow = std::optional<LookupRow>;
  void GetAsync(std::span<const Cell> key, std::function<void(arrow::Result<MaybeRow>)> done);
  std::future<arrow::Result<MaybeRow>> GetAsync(std::span<const Cell> key);
};

}  // namespace tarn
