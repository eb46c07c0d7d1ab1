// Reading a bucket's rows: all of them by merging its files, or a few of them by key.
#pragma once

#include <span>

#include "format/data_file.h"
#include "table/filter/filter.h"
#include "table/merge/merger.h"
#include "table/read/bucket.h"

namespace tarn {

/// The rows that `filter` keeps, as `columns`, from exactly the files given: pass VisiblePart()
/// for what a scan shows. In key order, or in an append table in file order.
Result<BatchStream> ReadBucket(const TableView& view, const Bucket& bucket, Columns columns,
                               const Filter& filter = {}, Pace pace = Pace::kFrugal);

/// A keyed bucket's merged rows in key order, as version batches of `merger.columns()`. Rows whose
/// keys `key_filter` rejects may be left out.
Result<BatchStream> MergeBucket(const TableView& view, const Bucket& bucket, const Merger& merger,
                                Merger::Retractions retractions, const Filter& key_filter = {});

/// Finds keys in a bucket's files by reading only the pages that may hold them. It keeps the
/// files that it has opened. For one thread at a time.
class KeyReader {
 public:
  static Result<KeyReader> Make(TableView view, Bucket bucket, Merger merger);

  KeyReader(KeyReader&&) noexcept;
  ~KeyReader();

  struct Found {
    VersionGroups groups;        ///< One group per key; one source per file that had any.
    std::vector<FilePtr> files;  ///< For each source, like the next.
    std::vector<std::vector<int64_t>> positions;  ///< Of its rows in the file.
  };

  /// The stored versions of `keys`: a sorted batch without repeats or nulls, whose columns are
  /// the layout's sort key. Rows in deletion vectors are left out.
  Result<Found> FindVersions(const arrow::RecordBatch& keys);

  /// The same, folded, without retractions.
  Result<Merged> FindRows(const arrow::RecordBatch& keys);

 private:
  struct State;
  explicit KeyReader(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace tarn
