// The judge of the commit simulation: a table's true history, and what it must show.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "format/snapshot.h"
#include "tarn/table.h"
#include "util/batch_stream.h"

namespace tarn {

/// It sees each snapshot file at the instant when storage takes it. The first under each id is the
/// history, whatever any writer is told and whatever is stored under that name later.
///
/// A write has keys of its own, which tell whether it shows whole, and may have a key that others
/// share, which tells their order and, in a table of sums, how often each was applied.
class CommitWitness {
 public:
  using Rows = std::vector<std::pair<int32_t, int64_t>>;  ///< Key and value, sorted.
  using WriteId = int;
  static constexpr WriteId kNoWrite = -1;

  /// Draws a table's options, and creates it. `runtime` is the witness's own, and never fails.
  CommitWitness(std::mt19937_64& random, const std::string& root, const Runtime& runtime);

  const TableDefinition& definition() const { return definition_; }
  bool keyed() const { return engine_ != Engine::kAppend; }
  bool can_prepare() const { return !dynamic_buckets_; }

  WriteId NewWrite(std::mt19937_64& random);
  BatchPtr BatchFor(WriteId write) const;
  /// Every key that was drawn so far, as key columns.
  arrow::ArrayVector AllKeys() const;
  /// In the order of the batch, which has the table's columns.
  static Rows RowsOf(const arrow::RecordBatch& batch);
  static Result<Rows> ReadRows(const Table& table, const std::string& at);

  /// Storage has taken the next snapshot, from a process that was committing `write`. Checks what
  /// it shows, and tells whether it holds that write.
  bool Record(const Snapshot& snapshot, WriteId write);

  int64_t newest() const { return std::ssize(shown_) - 1; }
  bool Holds(WriteId write) const { return writes_[write].place > 0; }
  bool Shows(int64_t snapshot, WriteId write) const;

  /// A fault unless one of the snapshots from `first` to `last` shows just these rows.
  void ExpectRows(std::string_view reader, const Rows& rows, int64_t first, int64_t last);

  /// Keeps the first fault only, since others follow from it.
  void Report(std::string fault);
  const std::string& fault() const { return fault_; }

 private:
  enum class Engine : uint8_t { kDeduplicate, kFirstRow, kSum, kAppend };

  struct Write {
    Rows rows;
    size_t place = 0;  // Among the commits of rows, from 1. Zero until it is committed.
  };

  void Apply(WriteId write);
  void CheckShown(const Snapshot& snapshot);
  arrow::ArrayVector KeyColumns(const Rows& rows) const;

  Engine engine_;
  bool hides_rows_ = false;  // Until a later snapshot lifts them out of level 0.
  bool dynamic_buckets_ = false;
  bool scans_appends_ = false;
  TableDefinition definition_;
  std::shared_ptr<Table> table_;

  std::vector<Write> writes_;
  std::vector<Rows> states_{Rows()};  // After each number of commits of rows.
  std::vector<size_t> shown_{0};      // For each snapshot, which of those states it shows.
  int64_t stored_rows_ = 0;
  std::string fault_;
};

}  // namespace tarn
