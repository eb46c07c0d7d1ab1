// Changes as plain rows.
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <array>

#include "tarn/stream.h"
#include "util/batch_stream.h"
#include "util/text.h"

namespace tarn {

std::string_view NameOf(RowKind kind) {
  constexpr std::array<std::string_view, 4> kNames{"+I", "-U", "+U", "-D"};
  return kNames.at(static_cast<size_t>(kind));
}

Result<SchemaPtr> WithChangeColumns(const arrow::Schema& schema) {
  arrow::FieldVector fields{arrow::field("_op", arrow::utf8(), /*nullable=*/false),
                            arrow::field("_snapshot", arrow::int64(), /*nullable=*/false)};
  for (const auto& field : fields) {
    if (!schema.GetAllFieldIndices(field->name()).empty()) {
      return Invalid("the table has a column {}, which a stream adds; rename it with `tarn alter`",
                     Quote(field->name()));
    }
  }
  fields.insert(fields.end(), schema.fields().begin(), schema.fields().end());
  return arrow::schema(std::move(fields));
}

Result<BatchPtr> WithChangeColumns(const ChangeBatch& changes) {
  if (!changes.rows || changes.rows->num_rows() != std::ssize(changes.kinds)) {
    return Invalid("a batch of changes needs rows, and one kind for each");
  }
  const int64_t rows = changes.rows->num_rows();
  ARROW_ASSIGN_OR_RAISE(SchemaPtr schema, WithChangeColumns(*changes.rows->schema()));
  arrow::StringBuilder kinds;
  arrow::Int64Builder snapshots;
  ARROW_RETURN_NOT_OK(kinds.Reserve(rows));
  ARROW_RETURN_NOT_OK(kinds.ReserveData(2 * rows));
  ARROW_RETURN_NOT_OK(snapshots.Reserve(rows));
  for (const RowKind kind : changes.kinds) {
    kinds.UnsafeAppend(NameOf(kind));
    snapshots.UnsafeAppend(changes.snapshot);
  }
  std::vector<ArrayPtr> columns(2);
  ARROW_ASSIGN_OR_RAISE(columns[0], kinds.Finish());
  ARROW_ASSIGN_OR_RAISE(columns[1], snapshots.Finish());
  columns.insert(columns.end(), changes.rows->columns().begin(), changes.rows->columns().end());
  return arrow::RecordBatch::Make(std::move(schema), rows, std::move(columns));
}

}  // namespace tarn
