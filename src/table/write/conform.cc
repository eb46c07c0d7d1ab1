#include "table/write/conform.h"

#include <absl/strings/ascii.h>
#include <arrow/array/array_base.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <array>

#include "format/cast.h"
#include "format/value.h"
#include "table/merge/element_fold.h"
#include "table/merge/keys.h"
#include "table/merge/versions.h"
#include "table/schema/defaults.h"
#include "table/schema/merge_rules.h"
#include "util/gather.h"
#include "util/text.h"

namespace tarn {
namespace {

Result<ArrayPtr> CastColumn(const ArrayPtr& given, const Layout& layout, int column) {
  const Field& field = layout.schema.fields[column];
  Result<ArrayPtr> cast = CastInput(given, field.type);
  if (!cast.ok()) return At("column " + Quote(field.name), cast.status());
  // All NaNs are one key, and must hash to one bucket.
  const bool in_key = std::ranges::count(layout.primary_key, column) > 0 ||
                      std::ranges::count(layout.partition_key, column) > 0;
  return in_key ? WithCanonicalFloats(*cast, /*merge_zeros=*/false) : cast;
}

// A delete gets no default for a column that it leaves out: the key's next row may be merged onto
// it. And as in Java, a null that is given for a NOT NULL column stays, to be refused.
Result<ArrayPtr> WithDefault(const Field& field, ArrayPtr values, bool is_given,
                             std::span<const RowKind> kinds) {
  if (is_given && !field.type.nullable) return values;
  return FillInDefault(field, std::move(values),
                       [&](uint32_t row) { return is_given || kinds[row] != RowKind::kDelete; });
}

Status CheckMergeable(const Layout& layout, std::span<const ArrayPtr> columns) {
  const auto is_array = [](const Field& field) { return field.type.id == TypeId::kArray; };
  if (!layout.mergeable.ok() || layout.engine == MergeEngine::kDeduplicate ||
      std::ranges::none_of(layout.schema.fields, is_array)) {
    return layout.mergeable;
  }
  ARROW_ASSIGN_OR_RAISE(const MergeRules rules, MergeRules::Of(layout));
  for (size_t i = 0; i < rules.columns.size(); ++i) {
    ARROW_RETURN_NOT_OK(CheckNestedKeys(layout.schema.fields[i], rules.columns[i], columns[i]));
  }
  return Status::OK();
}

// `rowkind.field` speaks for each row that the caller has not marked as a retraction.
Status ReadKinds(const arrow::Array& column, const std::string& name, std::vector<RowKind>& kinds) {
  constexpr std::array<std::string_view, 4> kNames{"+I", "-U", "+U", "-D"};
  for (int64_t row = 0; row < column.length(); ++row) {
    if (IsRetraction(kinds[row])) continue;
    const Value value = ValueAt(column, row);
    const auto* text = std::get_if<std::string>(&value);
    const auto* found = std::ranges::find(kNames, text ? absl::AsciiStrToUpper(*text) : "");
    if (found == kNames.end()) {
      return Invalid("column {}, row {}: {} is not one of +I, -U, +U, -D (see rowkind.field)",
                     Quote(name), row + 1, text != nullptr ? Quote(*text) : "null");
    }
    kinds[row] = static_cast<RowKind>(found - kNames.begin());
  }
  return Status::OK();
}

// The rows that are to be stored, or nothing if that is all of them.
Result<std::optional<std::vector<uint32_t>>> ScreenRetractions(const Layout& layout,
                                                               std::span<const RowKind> kinds) {
  if (std::ranges::count_if(kinds, IsRetraction) == 0) return std::nullopt;
  const bool ignores_all = layout.options.Flag("ignore-delete");
  const bool ignores_before = ignores_all || layout.options.Flag("ignore-update-before");
  MergeRules rules;
  if (layout.keyed()) {
    ARROW_ASSIGN_OR_RAISE(rules, MergeRules::Of(layout));
  } else {
    rules.accepts_delete = rules.accepts_update_before =
        Invalid("an append table has no key, so it takes no updates or deletes");
  }
  std::vector<uint32_t> kept;
  for (uint32_t row = 0; row < kinds.size(); ++row) {
    if (kinds[row] == RowKind::kDelete) {
      if (ignores_all) continue;
      ARROW_RETURN_NOT_OK(rules.accepts_delete);
    } else if (kinds[row] == RowKind::kUpdateBefore) {
      if (ignores_before) continue;
      ARROW_RETURN_NOT_OK(rules.accepts_update_before);
    }
    kept.push_back(row);
  }
  return kept;
}

// What stands for a NOT NULL value that a delete does not give: Java expects some value there.
Value Filler(const Type& type) {
  if (type.id == TypeId::kFloat || type.id == TypeId::kDouble) return 0.0;
  if (type.id == TypeId::kDecimal) return Int128{0};
  if (type.id >= TypeId::kChar && type.id <= TypeId::kVarBinary) return std::string();
  return int64_t{0};
}

Result<ArrayPtr> EnforceNotNull(const Layout& layout, int column, ArrayPtr values,
                                std::span<const RowKind> kinds) {
  const Field& field = layout.schema.fields[column];
  const bool in_key = std::ranges::count(layout.primary_key, column) > 0;
  // A filler in a sum or a sequence would take part in the merge.
  const bool may_fill = !in_key && std::ranges::count(layout.sequence_fields, column) == 0 &&
                        (layout.engine != MergeEngine::kAggregation ||
                         layout.options.Flag("aggregation.remove-record-on-delete"));
  if ((field.type.nullable && !in_key) || values->null_count() == 0) return values;

  std::vector<RowRef> rows(values->length());
  for (uint32_t row = 0; row < rows.size(); ++row) {
    rows[row] = values->IsValid(row) ? RowRef{0, row} : RowRef{1, 0};
    if (values->IsValid(row) || (may_fill && IsRetraction(kinds[row]))) continue;
    return Invalid("column {}, row {}: {}", Quote(field.name), row + 1,
                   in_key ? "a key cannot be null; give it a value or leave the row out"
                          : "the column is NOT NULL, but the row has no value for it");
  }
  if (field.type.is_nested()) return values;
  const Value filler = Filler(field.type);
  ARROW_ASSIGN_OR_RAISE(ArrayPtr one, ToArray(field.type, {&filler, 1}));
  return Gather(std::array{std::move(values), std::move(one)}, rows);
}

}  // namespace

SchemaPtr ConformedSchema(const Layout& layout) {
  if (!layout.keyed()) return layout.arrow_schema;
  arrow::FieldVector fields = VersionSchema(layout, layout.all_columns)->fields();
  fields.erase(fields.end() - 2);
  return arrow::schema(std::move(fields));
}

Result<BatchPtr> Conform(const Layout& layout, const BatchPtr& rows,
                         std::span<const RowKind> kinds) {
  const int64_t count = rows->num_rows();
  if (!kinds.empty() && std::ssize(kinds) != count) {
    return Invalid("{} row kinds were given for {} rows", kinds.size(), count);
  }
  if (std::ranges::any_of(kinds, [](RowKind kind) { return static_cast<uint8_t>(kind) > 3; })) {
    return Invalid("a row kind must be from 0 to 3");
  }
  if (rows->num_columns() == 0) return Invalid("the rows have no columns");
  ARROW_ASSIGN_OR_RAISE(const Columns given, layout.Resolve(rows->ColumnNames()));
  std::vector<ArrayPtr> columns(layout.all_columns.size());
  for (int i = 0; const int column : given) {
    ARROW_ASSIGN_OR_RAISE(columns[column], CastColumn(rows->column(i++), layout, column));
  }
  std::vector<RowKind> all_kinds(kinds.begin(), kinds.end());
  all_kinds.resize(count, RowKind::kInsert);
  for (const int column : layout.all_columns) {
    const Field& field = layout.schema.fields[column];
    ArrayPtr& values = columns[column];
    const bool is_given = values != nullptr;
    if (!is_given) {
      // A default for any other key column would fold all the rows into one.
      const bool has_default =
          field.default_value && std::ranges::count(layout.partition_key, column) > 0;
      if (std::ranges::count(layout.primary_key, column) > 0 && !has_default) {
        return Invalid("the rows lack key column {}", Quote(field.name));
      }
      ARROW_ASSIGN_OR_RAISE(
          values, arrow::MakeArrayOfNull(layout.arrow_schema->field(column)->type(), count));
    }
    ARROW_ASSIGN_OR_RAISE(values, WithDefault(field, values, is_given, all_kinds));
  }
  ARROW_RETURN_NOT_OK(CheckMergeable(layout, columns));

  if (const std::string& name = layout.options.Text("rowkind.field"); !name.empty()) {
    ARROW_ASSIGN_OR_RAISE(const Columns source,
                          At("option rowkind.field", layout.Resolve({&name, 1})));
    ARROW_RETURN_NOT_OK(ReadKinds(*columns[source[0]], name, all_kinds));
  }
  ARROW_ASSIGN_OR_RAISE(const auto kept, ScreenRetractions(layout, all_kinds));
  for (const int column : layout.all_columns) {
    ARROW_ASSIGN_OR_RAISE(columns[column],
                          EnforceNotNull(layout, column, columns[column], all_kinds));
  }
  if (layout.keyed()) columns.push_back(KindArray(std::move(all_kinds)));
  const BatchPtr conformed =
      arrow::RecordBatch::Make(ConformedSchema(layout), count, std::move(columns));
  return kept ? KeepRows(conformed, *kept) : conformed;
}

Result<std::vector<ArrayPtr>> ConformColumns(const Layout& layout, const arrow::RecordBatch& rows,
                                             std::span<const int> columns) {
  std::vector<ArrayPtr> arrays;
  for (const int column : columns) {
    const Field& field = layout.schema.fields[column];
    const ArrayPtr given = rows.GetColumnByName(field.name);
    if (!given) return Invalid("the rows lack column {}", Quote(field.name));
    ARROW_ASSIGN_OR_RAISE(arrays.emplace_back(), CastColumn(given, layout, column));
  }
  return arrays;
}

}  // namespace tarn
