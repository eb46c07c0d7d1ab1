#include "table/write/row_edit.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <array>

#include "table/schema/merge_rules.h"

namespace tarn {

Result<std::vector<uint32_t>> RowCondition::Select(const arrow::RecordBatch& batch,
                                                   std::span<const int> columns) const {
  ARROW_ASSIGN_OR_RAISE(std::vector<uint32_t> kept, filter.Select(batch, columns));
  if (!test || kept.empty()) return kept;
  ARROW_ASSIGN_OR_RAISE(BatchPtr rows, batch.SelectColumns(PositionsIn(columns, tested)));
  ARROW_ASSIGN_OR_RAISE(rows, KeepRows(rows, kept));
  ARROW_ASSIGN_OR_RAISE(std::vector<uint32_t> passed, test(*rows));
  for (uint32_t& row : passed) row = kept[row];
  return passed;
}

BatchStream RowCondition::Apply(BatchStream rows, Columns columns) const {
  return MapStream(std::move(rows),
                   [this, columns = std::move(columns)](const BatchPtr& batch) -> Result<BatchPtr> {
                     ARROW_ASSIGN_OR_RAISE(const auto kept, Select(*batch, columns));
                     return KeepRows(batch, kept);
                   });
}

bool DeleteRemovesRow(const Layout& layout) {
  const Result<MergeRules> rules = MergeRules::Of(layout);
  return layout.keyed() && rules.ok() && !rules->ignores_retractions &&
         (layout.engine == MergeEngine::kDeduplicate || rules->delete_removes_row);
}

bool RowMayHideItsOrder(const Layout& layout) {
  return layout.engine != MergeEngine::kDeduplicate && !layout.sequence_fields.empty();
}

int64_t EditedBucket::HighestSequence() const {
  int64_t highest = -1;
  for (const FilePtr& file : stored.files) highest = std::max(highest, file->max_sequence);
  return highest;
}

Result<BatchPtr> WithValues(const RowEdit& edit, const BatchPtr& batch,
                            std::span<const uint32_t> positions) {
  std::vector<RowRef> rows(batch->num_rows());
  for (uint32_t row = 0; row < rows.size(); ++row) rows[row] = {0, row};
  for (const uint32_t row : positions) rows[row] = {1, 0};
  std::vector<ArrayPtr> columns = batch->columns();
  for (const auto& [column, value] : edit.values) {
    ARROW_ASSIGN_OR_RAISE(columns[column], Gather(std::array{columns[column], value}, rows));
  }
  return arrow::RecordBatch::Make(batch->schema(), batch->num_rows(), std::move(columns));
}

}  // namespace tarn
