// One data file, read under the table's current schema.
#pragma once

#include <memory>
#include <span>

#include "format/data_file.h"
#include "table/filter/filter.h"
#include "table/merge/versions.h"
#include "table/metadata/store.h"

namespace tarn {

struct DeletionVector;

/// Thread-safe. Old files are matched by field id and cast; columns that they lack are null.
class FileReader {
 public:
  static Result<FileReader> Open(const TableView& view, const BucketId& bucket, FilePtr file);

  /// The whole file but for the rows in `deleted`, which may be null.
  RowRanges LiveRows(const DeletionVector* deleted) const;

  /// Those of `ranges` in which statistics leave room for a row that `filter` keeps.
  Result<RowRanges> Prune(const Filter& filter, RowRanges ranges) const;

  /// Reads the filter's columns, and leaves out of `ranges` the long stretches in which it keeps no
  /// row. If the first rows have few of those, it gives up.
  Result<RowRanges> Narrow(const Filter& filter, RowRanges ranges, Pace pace) const;

  /// Those of `ranges` in which statistics leave room for one of `keys`: a sorted batch whose
  /// columns are the layout's sort key, or the first of those.
  Result<RowRanges> PruneToKeys(const arrow::RecordBatch& keys, RowRanges ranges) const;

  /// Version batches from a keyed table, plain rows from an append table.
  Result<BatchStream> Read(std::span<const int> columns, RowRanges ranges,
                           Pace pace = Pace::kFrugal) const;

  /// Plain rows from either kind of table.
  Result<BatchStream> ReadValues(std::span<const int> columns, RowRanges ranges,
                                 Pace pace = Pace::kFrugal) const;

 private:
  struct State;

  explicit FileReader(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  Result<BatchStream> Read(std::span<const int> columns, RowRanges ranges, Pace pace,
                           bool versions) const;
  Result<RowRanges> StretchesKept(const Filter& filter, const RowRanges& ranges, Pace pace) const;

  std::shared_ptr<const State> state_;
};

}  // namespace tarn
