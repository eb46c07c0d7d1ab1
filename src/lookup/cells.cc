// A nested value is packed as its members in order, lists and maps after a 32-bit count. Each
// member is the index of its kind of Cell in one byte, then 8 bytes for a number, or a 32-bit
// length and that many bytes.
#include "lookup/cells.h"

#include <arrow/array/array_binary.h>
#include <arrow/array/array_nested.h>
#include <arrow/array/array_primitive.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/builder_nested.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/builder_time.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>

#include <utility>

#include "format/bytes.h"
#include "format/cast.h"
#include "format/column_view.h"

namespace tarn {
namespace {

using TypePtr = std::shared_ptr<arrow::DataType>;

void PackMember(const arrow::Array& array, int64_t row, std::string& out) {
  std::string scratch;
  const Cell cell = CellAt(array, row, scratch);
  AppendLittle(static_cast<uint8_t>(cell.index()), out);
  if (const auto* integer = std::get_if<int64_t>(&cell)) {
    AppendLittle(*integer, out);
  } else if (const auto* real = std::get_if<double>(&cell)) {
    AppendLittle(*real, out);
  } else if (const auto* bytes = std::get_if<std::string_view>(&cell)) {
    AppendLittle(static_cast<uint32_t>(bytes->size()), out);
    out.append(*bytes);
  }
}

void PackNested(const arrow::Array& array, int64_t row, std::string& out) {
  if (array.type_id() == arrow::Type::STRUCT) {
    for (const ArrayPtr& member : static_cast<const arrow::StructArray&>(array).fields()) {
      PackMember(*member, row, out);
    }
    return;
  }
  const auto& list = static_cast<const arrow::ListArray&>(array);
  AppendLittle(static_cast<uint32_t>(list.value_length(row)), out);
  for (int64_t item = list.value_offset(row); item < list.value_offset(row + 1); ++item) {
    if (array.type_id() == arrow::Type::MAP) {
      PackNested(*list.values(), item, out);
    } else {
      PackMember(*list.values(), item, out);
    }
  }
}

Status AppendCell(const Cell& cell, arrow::ArrayBuilder& builder);

class NestedReader {
 public:
  explicit NestedReader(std::string_view bytes) : rest_(bytes) {}

  Status AppendTo(arrow::ArrayBuilder& builder) {
    switch (builder.type()->id()) {
      case arrow::Type::STRUCT:
        ARROW_RETURN_NOT_OK(static_cast<arrow::StructBuilder&>(builder).Append());
        for (int member = 0; member < builder.num_children(); ++member) {
          ARROW_RETURN_NOT_OK(AppendMember(*builder.child(member)));
        }
        return Status::OK();
      case arrow::Type::MAP: {
        auto& map = static_cast<arrow::MapBuilder&>(builder);
        ARROW_RETURN_NOT_OK(map.Append());
        return AppendItems({map.key_builder(), map.item_builder()});
      }
      default: {
        auto& list = static_cast<arrow::ListBuilder&>(builder);
        ARROW_RETURN_NOT_OK(list.Append());
        return AppendItems({list.value_builder()});
      }
    }
  }

 private:
  Result<std::string_view> Take(size_t size) {
    if (size > rest_.size()) return Invalid("a nested value is cut short");
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  template <typename T>
  Result<T> Take() {
    ARROW_ASSIGN_OR_RAISE(const std::string_view bytes, Take(sizeof(T)));
    return LoadLittle<T>(bytes.data());
  }

  Status AppendItems(std::initializer_list<arrow::ArrayBuilder*> parts) {
    ARROW_ASSIGN_OR_RAISE(const uint32_t count, Take<uint32_t>());
    for (uint32_t item = 0; item < count; ++item) {
      for (arrow::ArrayBuilder* part : parts) ARROW_RETURN_NOT_OK(AppendMember(*part));
    }
    return Status::OK();
  }

  Status AppendMember(arrow::ArrayBuilder& builder) {
    ARROW_ASSIGN_OR_RAISE(const uint8_t kind, Take<uint8_t>());
    Cell cell;
    if (kind == Cell(int64_t{}).index()) {
      ARROW_ASSIGN_OR_RAISE(cell, Take<int64_t>());
    } else if (kind == Cell(double{}).index()) {
      ARROW_ASSIGN_OR_RAISE(cell, Take<double>());
    } else if (kind == Cell(std::string_view{}).index()) {
      ARROW_ASSIGN_OR_RAISE(const uint32_t size, Take<uint32_t>());
      ARROW_ASSIGN_OR_RAISE(cell, Take(size));
    }
    return AppendCell(cell, builder);
  }

  std::string_view rest_;
};

template <typename Builder>
Status AppendNumber(auto number, arrow::ArrayBuilder& builder) {
  return static_cast<Builder&>(builder).Append(static_cast<typename Builder::value_type>(number));
}

Status AppendCell(const Cell& cell, arrow::ArrayBuilder& builder) {
  const TypePtr type = builder.type();
  if (const auto* integer = std::get_if<int64_t>(&cell)) {
    switch (type->id()) {
      case arrow::Type::BOOL:
        return AppendNumber<arrow::BooleanBuilder>(*integer, builder);
      case arrow::Type::INT8:
        return AppendNumber<arrow::Int8Builder>(*integer, builder);
      case arrow::Type::INT16:
        return AppendNumber<arrow::Int16Builder>(*integer, builder);
      case arrow::Type::INT32:
        return AppendNumber<arrow::Int32Builder>(*integer, builder);
      case arrow::Type::INT64:
        return AppendNumber<arrow::Int64Builder>(*integer, builder);
      case arrow::Type::DATE32:
        return AppendNumber<arrow::Date32Builder>(*integer, builder);
      case arrow::Type::TIME32:
        return AppendNumber<arrow::Time32Builder>(*integer, builder);
      case arrow::Type::TIMESTAMP:
        return AppendNumber<arrow::TimestampBuilder>(*integer, builder);
      default:
        break;
    }
  } else if (const auto* real = std::get_if<double>(&cell)) {
    if (type->id() == arrow::Type::FLOAT) return AppendNumber<arrow::FloatBuilder>(*real, builder);
    if (type->id() == arrow::Type::DOUBLE) {
      return AppendNumber<arrow::DoubleBuilder>(*real, builder);
    }
  } else if (const auto* bytes = std::get_if<std::string_view>(&cell)) {
    if (arrow::is_binary_like(type->id())) {
      return static_cast<arrow::BinaryBuilder&>(builder).Append(*bytes);
    }
    if (arrow::is_decimal(type->id()) && std::cmp_equal(bytes->size(), type->byte_width())) {
      return static_cast<arrow::FixedSizeBinaryBuilder&>(builder).Append(*bytes);
    }
    if (arrow::is_nested(type->id())) return NestedReader(*bytes).AppendTo(builder);
  } else {
    return builder.AppendNull();
  }
  return Invalid("a cell does not hold a value of type {}", type->ToString());
}

}  // namespace

Cell CellAt(const arrow::Array& array, int64_t row, std::string& scratch) {
  if (array.IsNull(row)) return {};
  Cell cell;
  const auto read = [&]<typename T>(const ColumnView<T>& column) {
    if constexpr (std::is_same_v<T, Int128>) {
      cell = static_cast<const arrow::FixedSizeBinaryArray&>(array).GetView(row);
    } else if constexpr (std::is_integral_v<T>) {
      cell = int64_t{column[row]};
    } else {
      cell = column[row];
    }
  };
  if (VisitColumn(*array.data(), read)) return cell;
  TARN_CHECK(arrow::is_nested(array.type_id()));
  scratch.clear();
  PackNested(array, row, scratch);
  return std::string_view(scratch);
}

Result<ArrayPtr> ArrayOfCells(const TypePtr& type, std::span<const Cell> cells) {
  ARROW_ASSIGN_OR_RAISE(const auto builder, arrow::MakeBuilder(type));
  for (const Cell& cell : cells) ARROW_RETURN_NOT_OK(AppendCell(cell, *builder));
  return builder->Finish();
}

Result<ArrayPtr> KeyArrayOf(const Cell& cell, const TypePtr& type) {
  const std::span cells(&cell, 1);
  if (std::holds_alternative<double>(cell)) return ArrayOfCells(arrow::float64(), cells);
  if (std::holds_alternative<std::string_view>(cell) && !arrow::is_binary_like(type->id())) {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr text, ArrayOfCells(arrow::utf8(), cells));
    ARROW_ASSIGN_OR_RAISE(const Type key_type, FromArrow(*arrow::field("", type)));
    return CastProbe(text, key_type);
  }
  if (!std::holds_alternative<int64_t>(cell)) return ArrayOfCells(type, cells);
  if (type->id() != arrow::Type::BOOL && !arrow::is_temporal(type->id())) {
    return ArrayOfCells(arrow::int64(), cells);
  }
  ARROW_ASSIGN_OR_RAISE(ArrayPtr array, ArrayOfCells(type, cells));
  std::string scratch;
  if (CellAt(*array, 0, scratch) != cell) return arrow::MakeArrayOfNull(type, 1);
  return array;
}

void OwnCells(std::span<Cell> cells, std::vector<char>& bytes) {
  size_t size = 0;
  for (const Cell& cell : cells) {
    if (const auto* view = std::get_if<std::string_view>(&cell)) size += view->size();
  }
  bytes.resize(size + 1);  // So that an empty view has an address too.
  char* next = bytes.data();
  for (Cell& cell : cells) {
    if (auto* view = std::get_if<std::string_view>(&cell)) {
      *view = {next, view->copy(next, view->size())};
      next += view->size();
    }
  }
}

void FillRow(const arrow::RecordBatch& batch, int64_t index, LookupRow& row) {
  std::vector<std::string> scratch(batch.num_columns());
  row.cells.clear();
  for (int column = 0; column < batch.num_columns(); ++column) {
    row.cells.push_back(CellAt(*batch.column(column), index, scratch[column]));
  }
  OwnCells(row.cells, row.bytes);
  row.schema = batch.schema();
}

Result<BatchPtr> LookupRow::ToBatch() const {
  if (schema == nullptr || std::ssize(cells) != schema->num_fields()) {
    return Invalid("the row is empty: no lookup has found it");
  }
  arrow::ArrayVector columns(cells.size());
  for (int column = 0; column < schema->num_fields(); ++column) {
    ARROW_ASSIGN_OR_RAISE(columns[column],
                          ArrayOfCells(schema->field(column)->type(), {&cells[column], 1}));
  }
  return arrow::RecordBatch::Make(schema, 1, std::move(columns));
}

}  // namespace tarn
