#include "table/write/key_streams.h"

#include <arrow/record_batch.h>

#include <array>

#include "table/merge/sorter.h"
#include "table/read/sections.h"

namespace tarn {

Result<BatchPtr> KeysOfGroups(const VersionGroups& groups, const std::vector<int>& key) {
  std::vector<RowRef> rows;
  for (const uint32_t end : groups.ends) rows.push_back(groups.versions[end - 1]);
  return KeyColumns(groups, rows, key);
}

BatchStream KeysOfGroups(GroupStream groups, std::vector<int> key) {
  return MapGroups(std::move(groups), [key = std::move(key)](const VersionGroups& some) {
    return KeysOfGroups(some, key);
  });
}

Result<BatchStream> KeysInFiles(const TableView& view, const BucketId& bucket,
                                std::span<const FilePtr> files) {
  constexpr int64_t kBudgetBytes = int64_t{16} << 20;
  const Columns& columns = view.layout->sort_key;
  const std::vector<int> key = PositionsIn(columns, columns);
  const SchemaPtr schema = view.layout->SchemaOf(columns);
  const auto sorter = std::make_shared<Sorter>(schema, key, kBudgetBytes, view.runtime());
  const FileScan scan{view, bucket, {}, columns};
  for (const FilePtr& file : files) {
    ARROW_ASSIGN_OR_RAISE(BatchStream versions, scan.Read(file, {}));
    ARROW_RETURN_NOT_OK(ForEachBatch(versions, [&](const BatchPtr& batch) {
      std::vector<ArrayPtr> arrays = batch->columns();
      arrays.resize(key.size());
      return sorter->Add(arrow::RecordBatch::Make(schema, batch->num_rows(), std::move(arrays)),
                         std::array{uint32_t{0}});
    }));
  }
  ARROW_RETURN_NOT_OK(sorter->Finish());
  return [sorter, keys = KeysOfGroups(sorter->Groups(0), key)]() mutable { return keys(); };
}

Result<std::vector<uint32_t>> KeyCursor::Select(const arrow::RecordBatch& rows,
                                                std::span<const int> key) {
  const EncodedKeys given = EncodedKeys::Of(rows, key);
  std::vector<uint32_t> found;
  for (uint32_t row = 0; row < given.size();) {
    if (next_ == batch_.size()) {
      ARROW_ASSIGN_OR_RAISE(const BatchPtr more, keys_());
      if (!more) break;
      batch_ = EncodedKeys::Of(more->columns());
      next_ = 0;
      continue;
    }
    const int order = given.Compare(row, batch_, next_);
    if (order == 0) found.push_back(row);
    if (order <= 0) {
      ++row;
    } else {
      ++next_;
    }
  }
  return found;
}

}  // namespace tarn
