#include "table/read/key_search.h"

#include <arrow/record_batch.h>

#include "storage/path.h"
#include "table/merge/keys.h"
#include "table/read/row_ranges.h"
#include "util/gather.h"

namespace tarn {
namespace {

// Turns the number of a row among those read into its position in the file. Numbers must rise.
class PositionCursor {
 public:
  explicit PositionCursor(const RowRanges& ranges) : range_(ranges.begin()) {}

  int64_t operator()(int64_t number) {
    while (number - skipped_ >= range_->end - range_->begin) {
      skipped_ += range_->end - range_->begin;
      ++range_;
    }
    return range_->begin + (number - skipped_);
  }

 private:
  RowRanges::const_iterator range_;
  int64_t skipped_ = 0;
};

}  // namespace

Result<KeyMatches> SearchFile(const TableView& view, const DataFileMeta& file,
                              const FileReader& reader, const RowRanges& within,
                              const arrow::RecordBatch& keys, const Columns& columns,
                              const std::function<Status(const arrow::RecordBatch&)>& admit) {
  KeyMatches matches;
  ARROW_ASSIGN_OR_RAISE(const RowRanges ranges, reader.PruneToKeys(keys, within));
  if (ranges.empty()) return matches;

  // A page of keys may span many pages of values. So where few rows are wanted and a second
  // read costs no round trip, the keys alone are read first.
  constexpr int64_t kSparseRowsPerKey = 256;
  int64_t rows_in_pages = 0;
  for (const RowRange& range : ranges) rows_in_pages += range.end - range.begin;
  const bool keys_first = rows_in_pages > kSparseRowsPerKey * keys.num_rows() &&
                          IsLocal(file.external_path.value_or(view.store->root()));
  const auto compared = std::span(view.layout->sort_key).first(keys.num_columns());
  const std::span<const int> first_read = keys_first ? compared : columns;

  const std::vector<int> key = PositionsIn(first_read, compared);
  const EncodedKeys wanted = EncodedKeys::Of(keys.columns());
  PositionCursor position_of(ranges);
  uint32_t next = 0;
  int64_t rows_read = 0;
  ARROW_ASSIGN_OR_RAISE(BatchStream stored, keys_first ? reader.ReadValues(compared, ranges)
                                                       : reader.Read(columns, ranges));
  BatchStream matching = MapStream(std::move(stored), [&](const BatchPtr& batch) {
    const EncodedKeys present = EncodedKeys::Of(*batch, key);
    std::vector<uint32_t> rows;
    for (uint32_t row = 0; row < present.size() && next < wanted.size();) {
      const int order = present.Compare(row, wanted, next);
      if (order == 0) {
        rows.push_back(row);
        matches.keys.push_back(next);
        matches.positions.push_back(position_of(rows_read + row));
      }
      ++(order <= 0 ? row : next);
    }
    rows_read += batch->num_rows();
    return KeepRows(batch, rows);
  });
  const auto check = [&](const BatchPtr& batch) { return admit ? admit(*batch) : Status::OK(); };
  if (keys_first) {
    ARROW_RETURN_NOT_OK(ForEachBatch(matching, check));
    RowRanges exact;
    for (const int64_t position : matches.positions) Extend(exact, {position, position + 1});
    if (exact.empty()) return matches;
    ARROW_ASSIGN_OR_RAISE(matching, reader.Read(columns, std::move(exact)));
  }
  matching = MapStream(std::move(matching), [&](BatchPtr batch) -> Result<BatchPtr> {
    ARROW_RETURN_NOT_OK(check(batch));
    return batch;
  });
  ARROW_ASSIGN_OR_RAISE(matches.rows,
                        CollectStream(matching, VersionSchema(*view.layout, columns)));
  return matches;
}

}  // namespace tarn
