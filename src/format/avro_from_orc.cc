#include "format/avro_from_orc.h"

#include <arrow/adapters/orc/adapter.h>
#include <arrow/array/array_nested.h>
#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>

#include <exception>

#include "format/column_view.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr int64_t kBatchRows = 4096;

Status AppendField(const arrow::Array* array, int64_t row, const AvroType& type, std::string& out);

Status AppendRecord(const arrow::StructArray& array, int64_t row, const AvroType& type,
                    std::string& out) {
  for (const AvroType& field : type.children) {
    ARROW_RETURN_NOT_OK(AppendField(array.GetFieldByName(field.name).get(), row, field, out));
  }
  return Status::OK();
}

Status AppendList(const arrow::ListArray& array, int64_t row, const AvroType& item,
                  std::string& out) {
  if (array.value_length(row) > 0) AppendAvroLong(array.value_length(row), out);
  for (int64_t i = array.value_offset(row); i < array.value_offset(row + 1); ++i) {
    ARROW_RETURN_NOT_OK(AppendField(array.values().get(), i, item, out));
  }
  AppendAvroLong(0, out);
  return Status::OK();
}

// `array` is null for a column that the file lacks.
Status AppendField(const arrow::Array* array, int64_t row, const AvroType& type, std::string& out) {
  const bool present = array != nullptr && array->IsValid(row);
  if (type.nullable()) AppendAvroLong(present ? 1 : 0, out);
  if (!present) {
    return type.nullable() ? Status::OK() : Corrupt("field {} is missing", Quote(type.name));
  }
  const arrow::Type::type id = array->type_id();
  if (type.kind == AvroType::kRecord && id == arrow::Type::STRUCT) {
    return AppendRecord(static_cast<const arrow::StructArray&>(*array), row, type, out);
  }
  if (type.kind == AvroType::kArray && id == arrow::Type::LIST) {
    return AppendList(static_cast<const arrow::ListArray&>(*array), row, type.children[0], out);
  }
  if (type.kind == AvroType::kTimestampMillis && id == arrow::Type::TIMESTAMP) {
    AppendAvroLong(ColumnView<int64_t>(*array->data())[row] / 1'000'000, out);
  } else if ((type.kind == AvroType::kInt || type.kind == AvroType::kLong) &&
             arrow::is_signed_integer(id)) {
    AppendAvroLong(std::get<int64_t>(ValueAt(*array, row)), out);
  } else if ((type.kind == AvroType::kBytes || type.kind == AvroType::kString) &&
             arrow::is_binary_like(id)) {
    AppendAvroBytes(ColumnView<std::string_view>(*array->data())[row], out);
  } else {
    return Corrupt("field {} has the wrong type", Quote(type.name));
  }
  return Status::OK();
}

// Whatever fails in reading bytes that are already in memory is damage.
template <typename Step>
auto OrcStep(const Step& step) -> decltype(step()) {
  std::string problem;
  try {
    auto result = step();
    if (result.ok()) return result;
    problem = result.status().message();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  return Corrupt("cannot read the ORC file: {}", problem);
}

Result<std::shared_ptr<arrow::StructArray>> NextRows(arrow::RecordBatchReader& reader) {
  ARROW_ASSIGN_OR_RAISE(const auto batch, reader.Next());
  if (!batch) return nullptr;
  ARROW_RETURN_NOT_OK(batch->ValidateFull());
  return batch->ToStructArray();
}

}  // namespace

Status OrcToAvro(std::string_view file, const AvroType& record,
                 absl::FunctionRef<Status(std::string_view records, int64_t count)> visit) {
  const auto input =
      std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(file));
  ARROW_ASSIGN_OR_RAISE(const auto orc, OrcStep([&] {
                          return arrow::adapters::orc::ORCFileReader::Open(
                              input, arrow::default_memory_pool());
                        }));
  ARROW_ASSIGN_OR_RAISE(const auto reader,
                        OrcStep([&] { return orc->GetRecordBatchReader(kBatchRows, {}); }));
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const auto rows, OrcStep([&] { return NextRows(*reader); }));
    if (!rows) return Status::OK();
    std::string records;
    for (int64_t row = 0; row < rows->length(); ++row) {
      ARROW_RETURN_NOT_OK(AppendRecord(*rows, row, record, records));
    }
    ARROW_RETURN_NOT_OK(visit(records, rows->length()));
  }
}

}  // namespace tarn
