#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <numeric>

#include "ingest/convert.h"
#include "ingest/csv.h"
#include "tarn/import.h"
#include "util/text.h"

namespace tarn {

using ingest::CellKind;
using ingest::TextCell;

struct KeyParser::Columns {
  Result<BatchPtr> Parse(std::span<const std::string_view> texts, bool strict) const {
    ingest::Arena arena;
    std::vector<std::vector<TextCell>> cells(fields.size());
    std::vector<TextCell> parts;
    for (const std::string_view text : texts) {
      ARROW_RETURN_NOT_OK(Split(text, strict, arena, parts));
      for (size_t i = 0; i < fields.size(); ++i) cells[i].push_back(parts[i]);
    }
    std::vector<int64_t> numbers(texts.size());
    std::iota(numbers.begin(), numbers.end(), 1);
    const ingest::Notation notation{.markers_are_null = false,
                                    .drop_leading_zeros = true,
                                    .are_keys = true,
                                    .misfits_are_null = !strict,
                                    .place = "key"};
    arrow::ArrayVector arrays(fields.size());
    for (size_t i = 0; i < fields.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(arrays[i], Convert({cells[i], numbers}, fields[i], notation, arena));
    }
    return arrow::RecordBatch::Make(schema, std::ssize(texts), std::move(arrays));
  }

  Status Split(std::string_view text, bool strict, ingest::Arena& arena,
               std::vector<TextCell>& parts) const {
    if (text.size() > ingest::kMaxFieldBytes || !IsUtf8(text)) {
      parts.assign(fields.size(), TextCell());
      return strict ? Invalid("a key is too long, or is not UTF-8") : Status::OK();
    }
    if (fields.size() == 1) {
      parts.assign(1, {text, CellKind::kBare});
      return Status::OK();
    }
    ingest::CsvScanner scanner(text, 1, {}, arena);
    if (scanner.Next(parts).ok() && scanner.done() && parts.size() == fields.size()) {
      return Status::OK();
    }
    return Invalid(
        "the key {} must be {} values with commas between them ({}); put a value that holds a "
        "comma in double quotes",
        Quote(text), fields.size(), JoinNames(schema->field_names()));
  }

  SchemaPtr schema;
  std::vector<Field> fields;
};

Result<KeyParser> KeyParser::Make(SchemaPtr key) {
  if (key->num_fields() == 0) return Invalid("the table has no key; name the columns with --by");
  auto columns = std::make_shared<Columns>();
  for (const auto& field : key->fields()) {
    ARROW_ASSIGN_OR_RAISE(Type type, FromArrow(*field));
    type.nullable = true;
    columns->fields.push_back({.name = field->name(), .type = std::move(type)});
  }
  columns->schema = ToArrow(columns->fields);
  return KeyParser(std::move(columns));
}

Result<BatchPtr> KeyParser::Parse(std::span<const std::string_view> texts) const {
  return columns_->Parse(texts, /*strict=*/false);
}

Result<BatchPtr> KeyParser::ParseStrictly(std::span<const std::string_view> texts) const {
  return columns_->Parse(texts, /*strict=*/true);
}

}  // namespace tarn
