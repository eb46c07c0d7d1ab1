#include "ingest/change_batch.h"

#include <arrow/array/array_binary.h>
#include <arrow/array/array_primitive.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/key_value_metadata.h>

#include "table/merge/versions.h"

namespace tarn::ingest {

Result<BatchPtr> ChangeBatch::Make(const arrow::RecordBatch& rows, std::vector<RowKind> kinds,
                                   std::vector<Gap> gaps, std::vector<int64_t> lines) {
  const int64_t count = rows.num_rows();
  kinds.resize(count, RowKind::kInsert);
  gaps.resize((count * (rows.num_columns() + 1)) + 1);  // Arrow wants a buffer even for no rows.
  lines.resize(count + 1);
  arrow::ArrayVector columns = rows.columns();
  arrow::FieldVector fields = rows.schema()->fields();
  columns.push_back(KindArray(std::move(kinds)));
  columns.push_back(std::make_shared<arrow::FixedSizeBinaryArray>(
      arrow::fixed_size_binary(rows.num_columns() + 1), count,
      arrow::Buffer::FromVector(std::move(gaps))));
  columns.push_back(
      std::make_shared<arrow::Int64Array>(count, arrow::Buffer::FromVector(std::move(lines))));
  while (fields.size() < columns.size()) {
    fields.push_back(arrow::field("", columns[fields.size()]->type()));
  }
  return arrow::RecordBatch::Make(arrow::schema(std::move(fields)), count, std::move(columns));
}

BatchPtr ChangeBatch::AfterTruncation(const arrow::RecordBatch& changes) {
  return changes.ReplaceSchemaMetadata(arrow::key_value_metadata({"truncated"}, {"true"}));
}

bool ChangeBatch::FollowsTruncation(const arrow::RecordBatch& changes) {
  return changes.schema()->HasMetadata();
}

ChangeBatch::ChangeBatch(const arrow::RecordBatch& changes)
    : width_(changes.num_columns() - kOwnColumns),
      kinds_(changes.column_data(width_)->GetValues<RowKind>(1), changes.num_rows()),
      gaps_(changes.column_data(width_ + 1)
                ->GetValues<Gap>(1, changes.column_data(width_ + 1)->offset * (width_ + 1))),
      lines_(changes.column_data(width_ + 2)->GetValues<int64_t>(1)) {}

}  // namespace tarn::ingest
