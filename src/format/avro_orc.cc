#include "format/avro_orc.h"

#include <arrow/adapters/orc/adapter.h>
#include <arrow/array/array_nested.h>
#include <arrow/array/builder_base.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_nested.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/builder_time.h>
#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/record_batch.h>
#include <arrow/type_traits.h>

#include <vector>

#include "format/column_view.h"
#include "format/data_file_parts.h"
#include "util/text.h"

namespace tarn {
namespace {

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
    AppendAvroLong(ColumnView<int64_t>(*array->data())[row], out);
  } else if (type.kind <= AvroType::kLong && arrow::is_signed_integer(id)) {
    AppendAvroLong(std::get<int64_t>(ValueAt(*array, row)), out);
  } else if ((type.kind == AvroType::kBytes || type.kind == AvroType::kString) &&
             arrow::is_binary_like(id)) {
    AppendAvroBytes(ColumnView<std::string_view>(*array->data())[row], out);
  } else {
    return Corrupt("field {} has the wrong type", Quote(type.name));
  }
  return Status::OK();
}

std::shared_ptr<arrow::DataType> ArrowTypeOf(const AvroType& type) {
  switch (type.kind) {
    case AvroType::kTinyInt:
      return arrow::int8();
    case AvroType::kInt:
      return arrow::int32();
    case AvroType::kLong:
      return arrow::int64();
    case AvroType::kTimestampMillis:
      return arrow::timestamp(arrow::TimeUnit::MILLI);
    case AvroType::kBytes:
      return arrow::binary();
    case AvroType::kString:
      return arrow::utf8();
    case AvroType::kArray:
      return arrow::list(ArrowTypeOf(type.children[0]));
    default:
      break;
  }
  arrow::FieldVector fields;
  for (const AvroType& field : type.children) {
    fields.push_back(arrow::field(field.name, ArrowTypeOf(field)));
  }
  return arrow::struct_(fields);
}

Status Build(AvroReader& reader, const AvroType& type, arrow::ArrayBuilder& builder);

Status BuildList(AvroReader& reader, const AvroType& item, arrow::ListBuilder& builder) {
  ARROW_RETURN_NOT_OK(builder.Append());
  for (int64_t count = reader.ItemCount(); count > 0; count = reader.ItemCount()) {
    for (; count > 0; --count) ARROW_RETURN_NOT_OK(Build(reader, item, *builder.value_builder()));
  }
  return Status::OK();
}

Status BuildRecord(AvroReader& reader, const AvroType& type, arrow::StructBuilder& builder) {
  for (int i = 0; i < builder.num_fields(); ++i) {
    ARROW_RETURN_NOT_OK(Build(reader, type.children[i], *builder.field_builder(i)));
  }
  return builder.Append();
}

// `builder` is of ArrowTypeOf(`type`).
Status Build(AvroReader& reader, const AvroType& type, arrow::ArrayBuilder& builder) {
  if (!ReadPresence(reader, type)) return builder.AppendNull();
  switch (type.kind) {
    case AvroType::kTinyInt:
      return static_cast<arrow::Int8Builder&>(builder).Append(static_cast<int8_t>(reader.Int()));
    case AvroType::kInt:
      return static_cast<arrow::Int32Builder&>(builder).Append(reader.Int());
    case AvroType::kLong:
      return static_cast<arrow::Int64Builder&>(builder).Append(reader.Long());
    case AvroType::kTimestampMillis:
      return static_cast<arrow::TimestampBuilder&>(builder).Append(reader.Long());
    case AvroType::kBytes:
    case AvroType::kString:
      return static_cast<arrow::BinaryBuilder&>(builder).Append(reader.Bytes());
    case AvroType::kArray:
      return BuildList(reader, type.children[0], static_cast<arrow::ListBuilder&>(builder));
    default:
      return BuildRecord(reader, type, static_cast<arrow::StructBuilder&>(builder));
  }
}

}  // namespace

Status OrcToAvro(std::string_view file, const AvroType& record,
                 absl::FunctionRef<Status(std::string_view records, int64_t count)> visit) {
  const auto input =
      std::make_shared<arrow::io::BufferReader>(std::make_shared<arrow::Buffer>(file));
  ARROW_ASSIGN_OR_RAISE(const auto orc, OpenOrcReader(input, "its ORC content", {}));
  ARROW_ASSIGN_OR_RAISE(Type stored, FromArrow(*arrow::field("", ArrowTypeOf(record))));
  std::erase_if(stored.children, [&](const Field& field) { return !orc->HasColumn(field.name); });
  ARROW_ASSIGN_OR_RAISE(BatchStream batches,
                        orc->Read(stored.children, {{0, orc->num_rows()}}, Pace::kFrugal));
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, batches());
    if (!batch) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto rows, batch->ToStructArray());
    std::string records;
    for (int64_t row = 0; row < rows->length(); ++row) {
      ARROW_RETURN_NOT_OK(AppendRecord(*rows, row, record, records));
    }
    ARROW_RETURN_NOT_OK(visit(records, rows->length()));
  }
}

Result<std::string> AvroToOrc(std::string_view records, const AvroType& record) {
  ARROW_ASSIGN_OR_RAISE(const auto builder, arrow::MakeBuilder(ArrowTypeOf(record)));
  AvroReader reader(records);
  while (!reader.rest().empty()) ARROW_RETURN_NOT_OK(Build(reader, record, *builder));
  TARN_CHECK(reader.ok());
  ARROW_ASSIGN_OR_RAISE(const auto rows, builder->Finish());
  ARROW_ASSIGN_OR_RAISE(const auto batch, arrow::RecordBatch::FromStructArray(rows));

  ARROW_ASSIGN_OR_RAISE(const auto output, arrow::io::BufferOutputStream::Create());
  arrow::adapters::orc::WriteOptions options;
  options.compression = arrow::Compression::ZSTD;
  ARROW_ASSIGN_OR_RAISE(const auto orc,
                        arrow::adapters::orc::ORCFileWriter::Open(output.get(), options));
  ARROW_RETURN_NOT_OK(orc->Write(*batch));
  ARROW_RETURN_NOT_OK(orc->Close());
  ARROW_ASSIGN_OR_RAISE(const auto file, output->Finish());
  return file->ToString();
}

}  // namespace tarn
