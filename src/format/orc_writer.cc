#include <arrow/array/array_binary.h>
#include <arrow/array/array_nested.h>
#include <arrow/array/array_primitive.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/byte_size.h>

#include <algorithm>
#include <cstring>
#include <orc/OrcFile.hh>

#include "format/cast_text.h"
#include "format/data_file_parts.h"
#include "util/gather.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr int64_t kSliceRows = 4096;

class OrcOutput final : public orc::OutputStream {
 public:
  explicit OrcOutput(SinkPtr sink) : sink_(std::move(sink)) {}

  uint64_t getLength() const override { return length_; }
  uint64_t getNaturalWriteSize() const override { return 256 << 10; }
  const std::string& getName() const override { return name_; }
  void close() override { ThrowIfError(FromStorage(sink_->Close())); }

  void write(const void* bytes, size_t length) override {
    ThrowIfError(FromStorage(sink_->Write(bytes, static_cast<int64_t>(length))));
    length_ += length;
  }

 private:
  SinkPtr sink_;
  std::string name_ = "data file";
  uint64_t length_ = 0;
};

Result<orc::CompressionKind> OrcCodecNamed(const std::string& name) {
  if (name == "zstd") return orc::CompressionKind_ZSTD;
  if (name == "snappy") return orc::CompressionKind_SNAPPY;
  if (name == "zlib") return orc::CompressionKind_ZLIB;
  if (name == "lz4") return orc::CompressionKind_LZ4;
  if (name == "none" || name == "uncompressed") return orc::CompressionKind_NONE;
  return Unsupported(
      "file.compression {} is not supported for ORC; use zstd, snappy, zlib, lz4 or none",
      Quote(name));
}

// CHAR and VARCHAR become strings, which ORC neither pads nor cuts.
orc::TypeKind KindFor(TypeId id) {
  switch (id) {
    case TypeId::kBoolean:
      return orc::BOOLEAN;
    case TypeId::kTinyInt:
      return orc::BYTE;
    case TypeId::kSmallInt:
      return orc::SHORT;
    case TypeId::kInt:
    case TypeId::kTime:
      return orc::INT;
    case TypeId::kBigInt:
      return orc::LONG;
    case TypeId::kFloat:
      return orc::FLOAT;
    case TypeId::kDouble:
      return orc::DOUBLE;
    case TypeId::kDate:
      return orc::DATE;
    case TypeId::kTimestamp:
      return orc::TIMESTAMP;
    case TypeId::kTimestampLtz:
      return orc::TIMESTAMP_INSTANT;
    case TypeId::kChar:
    case TypeId::kVarChar:
      return orc::STRING;
    default:
      return orc::BINARY;
  }
}

Type WithoutZones(Type type) {
  if (type.id == TypeId::kTimestampLtz) type.id = TypeId::kTimestamp;
  for (Field& child : type.children) child.type = WithoutZones(std::move(child.type));
  return type;
}

// `owner` is the nearest enclosing field that has an id of its own.
std::unique_ptr<orc::Type> ToOrc(const Type& type, int32_t owner, int depth) {
  if (type.id == TypeId::kDecimal) return orc::createDecimalType(type.precision, type.scale);
  if (!type.is_nested()) return orc::createPrimitiveType(KindFor(type.id));
  const bool is_row = type.id == TypeId::kRow;
  const std::vector<Field> fields = StoredChildren(type, owner, depth + 1);
  std::vector<std::unique_ptr<orc::Type>> children;
  for (const Field& field : fields) {
    children.push_back(is_row ? ToOrc(field.type, field.id, 0)
                              : ToOrc(field.type, owner, depth + 1));
    children.back()->setAttribute("paimon.id", std::to_string(field.id));
  }
  if (type.id == TypeId::kArray) return orc::createListType(std::move(children[0]));
  if (!is_row) return orc::createMapType(std::move(children[0]), std::move(children[1]));
  std::unique_ptr<orc::Type> row = orc::createStructType();
  for (size_t i = 0; i < fields.size(); ++i) {
    row->addStructField(fields[i].name, std::move(children[i]));
  }
  return row;
}

template <typename From, typename Batch>
void CopyValues(const arrow::Array& array, orc::ColumnVectorBatch& out) {
  std::copy_n(array.data()->GetValues<From>(1), array.length(),
              dynamic_cast<Batch&>(out).data.data());
}

void FillDecimals(const arrow::Array& array, orc::ColumnVectorBatch& out) {
  auto* narrow = dynamic_cast<orc::Decimal64VectorBatch*>(&out);
  auto* wide = dynamic_cast<orc::Decimal128VectorBatch*>(&out);
  for (int64_t row = 0; row < array.length(); ++row) {
    if (array.IsNull(row)) continue;
    const Int128 value = std::get<Int128>(ValueAt(array, row));
    if (narrow != nullptr) {
      narrow->values[row] = static_cast<int64_t>(value);
    } else {
      wide->values[row] = {static_cast<int64_t>(value >> 64), static_cast<uint64_t>(value)};
    }
  }
}

Status FillTimestamps(const arrow::Array& array, const Type& type, orc::TimestampVectorBatch& out) {
  const int64_t unit = NanosecondsPerUnit(type);
  const int64_t per_second = kNanosecondsPerSecond / unit;
  for (int64_t row = 0; row < array.length(); ++row) {
    if (array.IsNull(row)) continue;
    const int64_t value = array.data()->GetValues<int64_t>(1)[row];
    const int64_t rest = value % per_second;
    out.data[row] = (value / per_second) - (rest < 0 ? 1 : 0);
    out.nanoseconds[row] = (rest < 0 ? rest + per_second : rest) * unit;
    if (out.data[row] == -1 && out.nanoseconds[row] >= 1'000'000) {
      return Invalid(
          "ORC would store {} a second late, as it does all of that second; use "
          "file.format=parquet",
          ToString(type, value));
    }
  }
  return Status::OK();
}

// Fills the library's batches, which point into Arrow arrays that it keeps alive.
class BatchFiller {
 public:
  Status Fill(const ArrayPtr& array, const Type& type, orc::ColumnVectorBatch& out) {
    held_.push_back(array);
    const int64_t length = array->length();
    out.resize(length);
    out.numElements = length;
    out.hasNulls = array->null_count() > 0;
    for (int64_t row = 0; row < length; ++row) out.notNull[row] = array->IsValid(row) ? 1 : 0;
    if (type.id == TypeId::kRow) {
      const auto& row = static_cast<const arrow::StructArray&>(*array);
      for (int i = 0; i < row.num_fields(); ++i) {
        ARROW_ASSIGN_OR_RAISE(const ArrayPtr member, row.GetFlattenedField(i));
        ARROW_RETURN_NOT_OK(Fill(member, type.children[i].type,
                                 *dynamic_cast<orc::StructVectorBatch&>(out).fields[i]));
      }
      return Status::OK();
    }
    if (type.is_nested()) return FillList(static_cast<const arrow::ListArray&>(*array), type, out);
    return length == 0 ? Status::OK() : FillScalars(*array, type, out);
  }

 private:
  // A null list may cover elements in Arrow, but not in ORC.
  Status FillList(const arrow::ListArray& array, const Type& type, orc::ColumnVectorBatch& out) {
    auto* list = dynamic_cast<orc::ListVectorBatch*>(&out);
    auto* map = dynamic_cast<orc::MapVectorBatch*>(&out);
    orc::DataBuffer<int64_t>& offsets = list != nullptr ? list->offsets : map->offsets;
    std::vector<RowRef> elements;
    offsets[0] = 0;
    for (int64_t row = 0; row < array.length(); ++row) {
      for (int32_t i = 0; array.IsValid(row) && i < array.value_length(row); ++i) {
        elements.push_back({0, static_cast<uint32_t>(array.value_offset(row) + i)});
      }
      offsets[row + 1] = std::ssize(elements);
    }
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr values, Gather({&array.values(), 1}, elements));
    const std::vector<Field> children = StoredChildren(type, 0, 0);
    if (list != nullptr) return Fill(values, children[0].type, *list->elements);
    const auto& entries = static_cast<const arrow::StructArray&>(*values);
    ARROW_RETURN_NOT_OK(Fill(entries.field(0), children[0].type, *map->keys));
    return Fill(entries.field(1), children[1].type, *map->elements);
  }

  static Status FillScalars(const arrow::Array& array, const Type& type,
                            orc::ColumnVectorBatch& out) {
    switch (array.type_id()) {
      case arrow::Type::BOOL:
        std::ranges::transform(static_cast<const arrow::BooleanArray&>(array),
                               dynamic_cast<orc::LongVectorBatch&>(out).data.data(),
                               [](std::optional<bool> value) { return value.value_or(false); });
        break;
      case arrow::Type::INT8:
        CopyValues<int8_t, orc::LongVectorBatch>(array, out);
        break;
      case arrow::Type::INT16:
        CopyValues<int16_t, orc::LongVectorBatch>(array, out);
        break;
      case arrow::Type::INT64:
        CopyValues<int64_t, orc::LongVectorBatch>(array, out);
        break;
      case arrow::Type::FLOAT:
        CopyValues<float, orc::DoubleVectorBatch>(array, out);
        break;
      case arrow::Type::DOUBLE:
        CopyValues<double, orc::DoubleVectorBatch>(array, out);
        break;
      case arrow::Type::DECIMAL128:
        FillDecimals(array, out);
        break;
      case arrow::Type::TIMESTAMP:
        return FillTimestamps(array, type, dynamic_cast<orc::TimestampVectorBatch&>(out));
      case arrow::Type::STRING:
      case arrow::Type::BINARY:
        FillStrings(static_cast<const arrow::BinaryArray&>(array),
                    dynamic_cast<orc::StringVectorBatch&>(out));
        break;
      default:
        CopyValues<int32_t, orc::LongVectorBatch>(array, out);
    }
    return Status::OK();
  }

  // The library only reads through these pointers, and leaves a null one out of its statistics.
  static void FillStrings(const arrow::BinaryArray& array, orc::StringVectorBatch& out) {
    for (int64_t row = 0; row < array.length(); ++row) {
      const std::string_view text = array.GetView(row);
      out.data[row] = const_cast<char*>(text.empty() ? "" : text.data());
      out.length[row] = std::ssize(text);
    }
  }

  std::vector<ArrayPtr> held_;
};

class OrcWriter final : public DataFileWriter {
 public:
  OrcWriter(SinkPtr sink, std::span<const Field> columns, const orc::WriterOptions& options,
            bool legacy_zoned)
      : row_{.id = TypeId::kRow, .children = {columns.begin(), columns.end()}},
        schema_(ToArrow(columns)),
        type_(ToOrc(legacy_zoned ? WithoutZones(row_) : row_, 0, 0)),
        output_(std::move(sink)),
        writer_(orc::createWriter(*type_, &output_, options)),
        batch_(writer_->createRowBatch(kSliceRows)) {}

  Status Write(const BatchPtr& batch) override {
    ARROW_RETURN_NOT_OK(CheckWritable(*batch, *schema_));
    return CatchErrors(ErrorKind::kIo, [&] {
      for (int64_t row = 0; row < batch->num_rows(); row += kSliceRows) {
        ARROW_ASSIGN_OR_RAISE(const ArrayPtr rows, batch->Slice(row, kSliceRows)->ToStructArray());
        ARROW_ASSIGN_OR_RAISE(const int64_t bytes, arrow::util::ReferencedBufferSize(*rows));
        BatchFiller filler;
        ARROW_RETURN_NOT_OK(filler.Fill(rows, row_, *batch_));
        const uint64_t length_before = output_.getLength();
        writer_->add(*batch_);
        unflushed_bytes_ = output_.getLength() == length_before ? unflushed_bytes_ + bytes : 0;
      }
      return Status::OK();
    });
  }

  int64_t estimated_bytes() const override {
    constexpr int64_t kAssumedCompression = 3;
    return static_cast<int64_t>(output_.getLength()) + (unflushed_bytes_ / kAssumedCompression);
  }

  Result<int64_t> Close() override {
    ARROW_RETURN_NOT_OK(CatchErrors(ErrorKind::kIo, [&] {
      writer_->close();
      return Status::OK();
    }));
    return static_cast<int64_t>(output_.getLength());
  }

 private:
  const Type row_;
  const SchemaPtr schema_;
  const std::unique_ptr<orc::Type> type_;
  OrcOutput output_;
  const std::unique_ptr<orc::Writer> writer_;
  const std::unique_ptr<orc::ColumnVectorBatch> batch_;
  int64_t unflushed_bytes_ = 0;
};

}  // namespace

Result<std::unique_ptr<DataFileWriter>> OpenOrcWriter(SinkPtr sink, std::span<const Field> columns,
                                                      const DataFileOptions& options) {
  ARROW_ASSIGN_OR_RAISE(const orc::CompressionKind codec, OrcCodecNamed(options.compression));
  std::unique_ptr<DataFileWriter> writer;
  ARROW_RETURN_NOT_OK(CatchErrors(ErrorKind::kIo, [&] {
    orc::WriterOptions settings;
    settings.setCompression(codec).setStripeSize(options.row_group_bytes);
    if (codec == orc::CompressionKind_ZSTD && options.zstd_level > 1) {
      settings.setCompressionStrategy(orc::CompressionStrategy_COMPRESSION);  // Level 3, not 1.
    }
    settings.setDictionaryKeySizeThreshold(0.8);
    writer = std::make_unique<OrcWriter>(std::move(sink), columns, settings, options.legacy_zoned);
    return Status::OK();
  }));
  return writer;
}

}  // namespace tarn
