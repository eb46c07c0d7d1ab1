#include "table/merge/versions.h"

#include <arrow/array/array_primitive.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>

#include "util/gather.h"

namespace tarn {

const Field& SequenceField() {
  static const auto* const kField =
      new Field{2147483646, "_SEQUENCE_NUMBER", {.id = TypeId::kBigInt, .nullable = false}};
  return *kField;
}

const Field& KindField() {
  static const auto* const kField =
      new Field{2147483645, "_VALUE_KIND", {.id = TypeId::kTinyInt, .nullable = false}};
  return *kField;
}

Field KeyField(const Field& column) {
  constexpr int32_t kFirstKeyId = 1073741823;
  return {kFirstKeyId + column.id, "_KEY_" + column.name, column.type};
}

SchemaPtr VersionSchema(const Layout& layout, std::span<const int> columns) {
  arrow::FieldVector fields;
  for (const int column : columns) {
    fields.push_back(layout.arrow_schema->field(column)->WithNullable(true));
  }
  fields.push_back(ToArrow(SequenceField()));
  fields.push_back(ToArrow(KindField()));
  return arrow::schema(std::move(fields));
}

std::span<const int64_t> SequencesOf(const arrow::RecordBatch& versions) {
  return {versions.column_data()[versions.num_columns() - 2]->GetValues<int64_t>(1),
          static_cast<size_t>(versions.num_rows())};
}

std::span<const RowKind> KindsOf(const arrow::RecordBatch& versions) {
  return {versions.column_data().back()->GetValues<RowKind>(1),
          static_cast<size_t>(versions.num_rows())};
}

Result<ArrayPtr> ConstantSequence(int64_t sequence, int64_t rows) {
  ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer, arrow::AllocateBuffer(rows * 8));
  std::fill_n(buffer->mutable_data_as<int64_t>(), rows, sequence);
  return std::make_shared<arrow::Int64Array>(rows, std::move(buffer));
}

ArrayPtr KindArray(std::vector<RowKind> kinds) {
  const int64_t rows = std::ssize(kinds);
  kinds.reserve(1);  // Arrow wants a buffer even for no rows.
  return std::make_shared<arrow::Int8Array>(rows, arrow::Buffer::FromVector(std::move(kinds)));
}

Result<BatchPtr> WithKinds(const BatchPtr& versions, std::vector<RowKind> kinds) {
  const int last = versions->num_columns() - 1;
  return versions->SetColumn(last, versions->schema()->field(last), KindArray(std::move(kinds)));
}

Result<BatchPtr> KeepKinds(const BatchPtr& versions, absl::FunctionRef<bool(RowKind)> keeps) {
  const std::span<const RowKind> kinds = KindsOf(*versions);
  std::vector<uint32_t> kept;
  for (uint32_t row = 0; row < kinds.size(); ++row) {
    if (keeps(kinds[row])) kept.push_back(row);
  }
  return KeepRows(versions, kept);
}

Result<BatchPtr> DropRetractions(const BatchPtr& versions) {
  if (std::ranges::count_if(KindsOf(*versions), IsRetraction) == 0) return versions;
  return KeepKinds(versions, [](RowKind kind) { return !IsRetraction(kind); });
}

std::vector<ArrayPtr> ColumnsAt(const arrow::RecordBatch& batch, std::span<const int> positions) {
  std::vector<ArrayPtr> columns;
  columns.reserve(positions.size());
  for (const int position : positions) columns.push_back(batch.column(position));
  return columns;
}

}  // namespace tarn
