#include "server/text_rows.h"

#include <arrow/compute/cast.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <numeric>

#include "ingest/convert.h"
#include "ingest/json.h"
#include "tarn/import.h"
#include "util/text.h"

namespace tarn::server {
namespace {

using ingest::TextCell;

constexpr ingest::Notation kClientsNotation{.markers_are_null = false};

Result<Field> ColumnNamed(const arrow::Schema& schema, std::string_view name) {
  const auto field = schema.GetFieldByName(std::string(name));
  if (!field) {
    return Invalid("the table has no column {}{}", Quote(name),
                   DidYouMean(name, schema.field_names()));
  }
  ARROW_ASSIGN_OR_RAISE(Type type, FromArrow(*field));
  type.nullable = true;  // The table judges that.
  return Field{.name = field->name(), .type = std::move(type)};
}

// The converter's remedies are flags of `tarn import`.
Result<ArrayPtr> ConvertClientsText(ingest::CellSpan cells, const Field& field,
                                    const ingest::Notation& notation, ingest::Arena& arena) {
  Result<ArrayPtr> values = Convert(cells, field, notation, arena);
  const std::string& message = values.status().message();
  const size_t remedy = message.rfind("; ");
  if (remedy == message.npos || message.find("--", remedy) == message.npos) return values;
  return Invalid("{}", message.substr(0, remedy));
}

Status CheckNoneNull(const arrow::Array& values, const std::string& name,
                     std::span<const int64_t> lines) {
  for (int64_t row = 0; values.null_count() > 0 && row < values.length(); ++row) {
    if (values.IsValid(row)) continue;
    return Invalid("line {}: the column {} needs a value", lines[row], Quote(name));
  }
  return Status::OK();
}

Result<BatchPtr> RowsOfJsonBlock(const TableDefinition& table, const SchemaPtr& schema,
                                 std::string_view text, int64_t line) {
  if (!IsUtf8(text)) return Invalid("the body is not UTF-8, at or after line {}", line);
  ingest::Arena arena;
  const Result<ingest::CellList> records =
      ingest::SplitJsonRecords(arena.Copy(text), line, /*last=*/true, {});
  if (!records.ok()) {
    const std::string& message = records.status().message();
    return Invalid("{}", message.substr(0, message.rfind(". Correct or remove")));
  }
  for (size_t row = 0; row < records->cells.size(); ++row) {
    if (!records->cells[row].is_null()) continue;
    return Invalid("line {}: null is not a JSON object", records->lines[row]);
  }
  // A few unknown names are let through, to be named below.
  ARROW_ASSIGN_OR_RAISE(const std::optional<ingest::Grid> grid,
                        ingest::SplitFewObjects(records->view(), schema->num_fields() + 16, arena));
  if (!grid) return Invalid("the lines from {} on name columns that the table lacks", line);
  for (size_t i = 0; i < grid->names.size(); ++i) {
    const auto first = std::ranges::find_if(grid->columns[i], [](const TextCell& cell) {
      return cell.kind != ingest::CellKind::kAbsent;
    });
    ARROW_RETURN_NOT_OK(At(Format("line {}", grid->lines[first - grid->columns[i].begin()]),
                           ColumnNamed(*schema, grid->names[i]).status()));
  }
  arrow::ArrayVector columns;
  for (const auto& column : table.schema->fields()) {
    ARROW_ASSIGN_OR_RAISE(const Field field, ColumnNamed(*table.schema, column->name()));
    const std::vector<TextCell> cells = ingest::Member(*grid, field.name);
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(),
                          ConvertClientsText({cells, grid->lines}, field, kClientsNotation, arena));
    if (column->nullable()) continue;
    ARROW_RETURN_NOT_OK(CheckNoneNull(*columns.back(), field.name, grid->lines));
  }
  return arrow::RecordBatch::Make(schema, std::ssize(grid->lines), std::move(columns));
}

std::shared_ptr<arrow::DataType> WithTextForBigInt(const std::shared_ptr<arrow::DataType>& type) {
  if (type->id() == arrow::Type::INT64) return arrow::utf8();
  arrow::FieldVector fields;
  for (const auto& field : type->fields()) {
    fields.push_back(field->WithType(WithTextForBigInt(field->type())));
  }
  switch (type->id()) {
    case arrow::Type::LIST:
      return arrow::list(fields[0]);
    case arrow::Type::MAP:
      return std::make_shared<arrow::MapType>(fields[0]);
    case arrow::Type::STRUCT:
      return arrow::struct_(fields);
    default:
      return type;
  }
}

}  // namespace

Result<SchemaPtr> KeySchemaOf(const TableDefinition& table) {
  if (table.key.empty()) return Invalid("the table has no key");
  arrow::FieldVector fields;
  for (const std::string& name : table.key) fields.push_back(table.schema->GetFieldByName(name));
  return arrow::schema(std::move(fields));
}

Result<BatchPtr> KeysFromText(const TableDefinition& table,
                              std::span<const std::string_view> keys) {
  ARROW_ASSIGN_OR_RAISE(const SchemaPtr schema, KeySchemaOf(table));
  ARROW_ASSIGN_OR_RAISE(const KeyParser parser, KeyParser::Make(schema));
  ARROW_ASSIGN_OR_RAISE(BatchPtr parsed, parser.Parse(keys));
  const bool all_fit = parser.ParseStrictly(keys).ok();
  for (int i = 0; i < parsed->num_columns(); ++i) {
    const arrow::Array& values = *parsed->column(i);
    const bool may_be_null = all_fit && schema->field(i)->nullable();  // As a logical table's tag.
    for (int64_t row = 0; !may_be_null && values.null_count() > 0 && row < values.length(); ++row) {
      if (values.IsValid(row)) continue;
      return Invalid("the key {} does not fit the column {}", Quote(keys[row]),
                     Quote(table.key[i]));
    }
  }
  return parsed;
}

Result<BatchPtr> RowsOfEdits(const TableDefinition& table, std::span<const TextEdit> edits) {
  std::vector<std::string_view> keys;
  for (const TextEdit& edit : edits) keys.push_back(edit.key);
  ARROW_ASSIGN_OR_RAISE(BatchPtr rows, KeysFromText(table, keys));
  const std::span<const std::string_view> named = edits.front().fields;
  std::vector<int64_t> numbers(edits.size());
  std::iota(numbers.begin(), numbers.end(), 1);
  std::vector<TextCell> cells(edits.size());
  ingest::Arena arena;
  // From the last, which wins where a column is named twice.
  for (size_t at = named.size(); at >= 2; at -= 2) {
    ARROW_ASSIGN_OR_RAISE(const Field field, ColumnNamed(*table.schema, named[at - 2]));
    const bool is_key = std::ranges::count(table.key, field.name) > 0;
    const ArrayPtr earlier = rows->GetColumnByName(field.name);
    if (earlier && !is_key) continue;
    for (size_t row = 0; row < edits.size(); ++row) {
      const std::string_view text = edits[row].fields[at - 1];
      if (text.size() > ingest::kMaxFieldBytes || !IsUtf8(text)) {
        return Invalid("a value for {} is over {} MB or is not UTF-8; binary goes as base64",
                       Quote(field.name), ingest::kMaxFieldBytes >> 20);
      }
      cells[row] = {text, ingest::CellKind::kString};
    }
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr values,
                          ConvertClientsText({cells, numbers}, field,
                                             {.markers_are_null = false, .place = "row"}, arena));
    if (!is_key) {
      ARROW_ASSIGN_OR_RAISE(rows, rows->AddColumn(rows->num_columns(), ToArrow(field), values));
    } else if (!values->Equals(*earlier)) {
      return Invalid("the column {} is part of the key, which gives it another value",
                     Quote(field.name));
    }
  }
  return rows;
}

Result<BatchPtr> RowsOfJsonLines(const TableDefinition& table, std::string_view text,
                                 Reservation& memory) {
  // A short line of a wide table takes far more than its text, so a block is a few lines.
  constexpr int64_t kBlockBytes = 256 << 10;
  constexpr int64_t kCellsPerBlock = 64 << 10;
  constexpr int64_t kBytesPerCell = 2 * sizeof(TextCell);
  constexpr int64_t kBytesPerListItem = 32;
  arrow::FieldVector fields;
  for (const auto& field : table.schema->fields()) fields.push_back(field->WithNullable(true));
  const SchemaPtr schema = arrow::schema(std::move(fields));
  const int64_t width = schema->num_fields();
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::vector<BatchPtr> blocks;
  for (int64_t line = 1; !text.empty();) {
    size_t size = 0;
    int64_t lines = 0;
    for (; size < text.size() && size < kBlockBytes && lines * width < kCellsPerBlock; ++lines) {
      size = std::min(text.find('\n', size), text.size() - 1) + 1;
    }
    const std::string_view block = text.substr(0, size);
    const int64_t held = memory.bytes();
    ARROW_RETURN_NOT_OK(memory.Add(3 * std::ssize(block) + lines * width * kBytesPerCell +
                                   ingest::CountOf(',', block) * kBytesPerListItem));
    ARROW_ASSIGN_OR_RAISE(blocks.emplace_back(), RowsOfJsonBlock(table, schema, block, line));
    // The rows are copied as they are joined, and again as they are sorted.
    ARROW_RETURN_NOT_OK(memory.Resize(held + 3 * BytesOf(*blocks.back())));
    line += lines;
    text.remove_prefix(size);
  }
  BatchStream all = StreamOf(std::move(blocks));
  return CollectStream(all, schema);
}

Result<BatchPtr> WithIntegersAsText(const BatchPtr& rows) {
  arrow::FieldVector fields = rows->schema()->fields();
  arrow::ArrayVector columns = rows->columns();
  for (size_t i = 0; i < fields.size(); ++i) {
    const auto type = WithTextForBigInt(fields[i]->type());
    if (type->Equals(*fields[i]->type())) continue;
    fields[i] = fields[i]->WithType(type);
    ARROW_ASSIGN_OR_RAISE(columns[i], arrow::compute::Cast(*columns[i], type));
  }
  return arrow::RecordBatch::Make(arrow::schema(std::move(fields)), rows->num_rows(),
                                  std::move(columns));
}

}  // namespace tarn::server
