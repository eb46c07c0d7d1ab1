#include "table/schema/defaults.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <arrow/array/array_base.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/type.h>
#include <arrow/util/key_value_metadata.h>

#include <algorithm>
#include <array>

#include "format/cast.h"
#include "format/cast_text.h"
#include "util/gather.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr const char* kDefaultKey = "paimon.default";

using Items = std::vector<std::string_view>;

Status NotALiteral(const Type& type, std::string_view text) {
  return Unsupported("Tarn cannot read {} as {}", Quote(text), ToString(type));
}

// At the commas outside brackets. As in Java, single quotes are characters like any other.
Items SplitItems(std::string_view text) {
  Items items;
  size_t begin = 0;
  int depth = 0;
  for (size_t end = 0; end <= text.size(); ++end) {
    if (end == text.size() || (text[end] == ',' && depth == 0)) {
      if (end > begin) items.push_back(absl::StripAsciiWhitespace(text.substr(begin, end - begin)));
      begin = end + 1;
    } else if (absl::StrContains("([{", text[end])) {
      ++depth;
    } else if (absl::StrContains(")]}", text[end]) && depth > 0) {
      --depth;
    }
  }
  return items;
}

// The items of `ARRAY(a, b)` or `[a, b]`, of `STRUCT(a, b)` or `{a, b}`, or the key and the value
// of `MAP(k, v)` or `{k -> v}`.
Result<Items> ItemsOf(const Type& type, std::string_view whole) {
  const bool is_array = type.id == TypeId::kArray;
  const bool is_map = type.id == TypeId::kMap;
  std::string_view function = is_array ? "ARRAY" : "STRUCT";
  if (is_map) function = "MAP";
  std::string_view text = absl::StripAsciiWhitespace(whole);
  std::string_view brackets = is_array ? "[]" : "{}";
  const bool is_call = absl::StartsWithIgnoreCase(text, function);
  if (is_call) {
    text = absl::StripAsciiWhitespace(text.substr(function.size()));
    brackets = "()";
  }
  // Java's rules for double quotes and escapes differ from type to type.
  if (text.size() < 2 || text.front() != brackets[0] || text.back() != brackets[1] ||
      text.find_first_of("\"\\") != std::string_view::npos || type.id == TypeId::kMultiset) {
    return NotALiteral(type, whole);
  }
  Items items = SplitItems(absl::StripAsciiWhitespace(text.substr(1, text.size() - 2)));
  if (!is_map || is_call) return items;
  Items pairs;
  for (const std::string_view entry : items) {
    const size_t arrow = entry.find("->", 1);
    if (arrow == std::string_view::npos) return NotALiteral(type, whole);
    pairs.push_back(absl::StripAsciiWhitespace(entry.substr(0, arrow)));
    pairs.push_back(absl::StripAsciiWhitespace(entry.substr(arrow + 2)));
  }
  return pairs;
}

Result<ArrayPtr> ParseLiteral(const Type& type, std::string_view text);

// Every `step`th of the items from `first` on, as one array.
Result<ArrayPtr> ParseItems(const Type& type, const Items& items, size_t first, size_t step) {
  arrow::ArrayVector parts(1);
  ARROW_ASSIGN_OR_RAISE(parts[0], arrow::MakeArrayOfNull(ToArrow(type), 0));
  for (size_t i = first; i < items.size(); i += step) {
    ARROW_ASSIGN_OR_RAISE(parts.emplace_back(), items[i] == "null"
                                                    ? arrow::MakeArrayOfNull(ToArrow(type), 1)
                                                    : ParseLiteral(type, items[i]));
  }
  return arrow::Concatenate(parts);
}

Result<ArrayPtr> ParseNested(const Type& type, std::string_view text) {
  ARROW_ASSIGN_OR_RAISE(Items items, ItemsOf(type, text));
  const size_t width = type.children.size();
  const bool is_row = type.id == TypeId::kRow;
  if (is_row && items.empty()) items.assign(width, "null");
  if (is_row ? items.size() != width : items.size() % width != 0) return NotALiteral(type, text);
  arrow::ArrayDataVector children;
  for (size_t i = 0; i < width; ++i) {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr child, ParseItems(type.children[i].type, items, i, width));
    children.push_back(child->data());
  }
  const std::shared_ptr<arrow::DataType> arrow_type = ToArrow(type);
  if (is_row) return arrow::MakeArray(arrow::ArrayData::Make(arrow_type, 1, {nullptr}, children));
  const auto count = static_cast<int32_t>(items.size() / width);
  if (type.id == TypeId::kMap) {
    if (children[0]->GetNullCount() > 0) return NotALiteral(type, text);
    children = {arrow::ArrayData::Make(arrow_type->field(0)->type(), count, {nullptr}, children)};
  }
  return arrow::MakeArray(arrow::ArrayData::Make(
      arrow_type, 1, {nullptr, arrow::Buffer::FromVector(std::vector{0, count})}, children));
}

Result<ArrayPtr> ParseLiteral(const Type& type, std::string_view text) {
  if (type.id == TypeId::kMap && absl::EqualsIgnoreCase(text, "null")) {
    return arrow::MakeArrayOfNull(ToArrow(type), 1);
  }
  if (type.is_nested()) return ParseNested(type, text);
  // Java takes digits alone for a count since 1970, where Tarn would see a year and a month.
  if (IsTemporal(type) && ParseInt(text)) return NotALiteral(type, text);
  const Type string{.id = TypeId::kVarChar, .precision = Type::kUnbounded};
  const Value value = std::string(text);
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr given, ToArray(string, {&value, 1}));
  Result<ArrayPtr> cast = CastStored(given, string, type);
  if (!cast.ok()) return NotALiteral(type, text);
  return cast;
}

}  // namespace

Result<ArrayPtr> DefaultOf(const Field& field) {
  const std::string stored = field.default_value.value_or("");
  std::string_view text = stored;
  if (text.size() >= 2 && text.starts_with('\'') && text.ends_with('\'')) {
    text = text.substr(1, text.size() - 2);
  }
  return At("the default of column " + Quote(field.name), ParseLiteral(field.type, text));
}

Result<ArrayPtr> FillInDefault(const Field& field, ArrayPtr values,
                               absl::FunctionRef<bool(uint32_t row)> takes) {
  if (!field.default_value) return values;
  std::vector<RowRef> rows(values->length());
  bool is_needed = false;
  for (uint32_t row = 0; row < rows.size(); ++row) {
    const bool is_filled = values->IsNull(row) && takes(row);
    rows[row] = is_filled ? RowRef{1, 0} : RowRef{0, row};
    is_needed |= is_filled;
  }
  if (!is_needed) return values;
  ARROW_ASSIGN_OR_RAISE(ArrayPtr one, DefaultOf(field));
  return Gather(std::array{std::move(values), std::move(one)}, rows);
}

SchemaPtr SchemaWithDefaults(const Layout& layout) {
  arrow::FieldVector fields = layout.arrow_schema->fields();
  for (const int column : layout.all_columns) {
    if (const auto& text = layout.schema.fields[column].default_value) {
      fields[column] =
          fields[column]->WithMergedMetadata(arrow::key_value_metadata({kDefaultKey}, {*text}));
    }
  }
  return arrow::schema(std::move(fields));
}

std::optional<std::string> DefaultNotedIn(const arrow::Field& field) {
  const int index = field.metadata() ? field.metadata()->FindKey(kDefaultKey) : -1;
  return index < 0 ? std::nullopt : std::optional(field.metadata()->value(index));
}

}  // namespace tarn
