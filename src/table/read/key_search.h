// Finding keys in one data file by reading only the pages that may hold them.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "table/read/file_reader.h"

namespace tarn {

/// What a file holds of some keys, in key order.
struct KeyMatches {
  BatchPtr rows;                   ///< Versions; may be null if there are none.
  std::vector<uint32_t> keys;      ///< For each row, which key it has.
  std::vector<int64_t> positions;  ///< For each row, its place in the file.
};

/// The versions in `within` that have one of `keys`: a sorted batch without repeats or nulls, whose
/// columns are the sort key or the first of those. `columns` include the sort key. `admit`,
/// if given, sees each batch of matches as it is read, and its error ends the search.
Result<KeyMatches> SearchFile(const TableView& view, const DataFileMeta& file,
                              const FileReader& reader, const RowRanges& within,
                              const arrow::RecordBatch& keys, const Columns& columns,
                              const std::function<Status(const arrow::RecordBatch&)>& admit = {});

}  // namespace tarn
