#include "engine/deletes.h"

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>

#include <algorithm>
#include <optional>

#include "lookup/open.h"
#include "table/merge/versions.h"
#include "table/schema/merge_rules.h"
#include "table/write/conform.h"
#include "table/write/newest_versions.h"
#include "table/write/row_edit.h"
#include "util/gather.h"
#include "util/text.h"

namespace tarn {
namespace {

// The columns in which a delete must be as new as the row.
Result<Columns> OrderOfDeletes(const Layout& layout) {
  ARROW_ASSIGN_OR_RAISE(const MergeRules rules, MergeRules::Of(layout));
  if (rules.ignores_retractions || !rules.accepts_delete.ok()) return Columns();  // See Conform().
  Columns order = layout.sequence_fields;
  bool removes_row = rules.columns.empty() || rules.delete_removes_row;
  for (const SequenceGroup& group : rules.groups) {
    if (group.deletes_row) order = Union(std::move(order), group.order);
    removes_row |= group.deletes_row;
  }
  if (removes_row) return order;
  return Invalid(
      "in this table a -D row only takes back the values that it carries, so a key alone would "
      "change nothing; to remove its row, delete by key in a commit of its own");
}

Result<BatchPtr> WithStoredValues(const TableView& view, BatchPtr keys, const Columns& columns) {
  const Layout& layout = *view.layout;
  ARROW_ASSIGN_OR_RAISE(const auto key, ConformColumns(layout, *keys, layout.primary_key));
  ARROW_ASSIGN_OR_RAISE(const auto lookup,
                        OpenLookup(view.store, {.columns = layout.NamesOf(columns)}));
  ARROW_ASSIGN_OR_RAISE(const LookupResult stored, lookup->Find(key));
  for (int i = 0; i < stored.rows->num_columns(); ++i) {
    if (keys->GetColumnByName(stored.rows->column_name(i))) continue;
    ARROW_ASSIGN_OR_RAISE(keys,
                          keys->AddColumn(0, stored.rows->column_name(i), stored.rows->column(i)));
  }
  std::vector<uint32_t> kept;
  for (uint32_t row = 0; row < keys->num_rows(); ++row) {
    const auto is_null = [&](const ArrayPtr& part) { return part->IsNull(row); };
    // A null key stays, to be refused.
    if (stored.found->Value(row) || std::ranges::any_of(key, is_null)) kept.push_back(row);
  }
  return KeepRows(keys, kept);
}

// The first retraction, or if `only_deletes` the first -D, that is null in all of `columns`.
std::optional<int64_t> FindBlank(const arrow::RecordBatch& conformed, const Columns& columns,
                                 bool only_deletes) {
  const std::vector<ArrayPtr> values = ColumnsAt(conformed, columns);
  const std::span<const RowKind> kinds = KindsOf(conformed);
  for (int64_t row = 0; !values.empty() && row < conformed.num_rows(); ++row) {
    const auto is_null = [&](const ArrayPtr& column) { return column->IsNull(row); };
    const bool counts = only_deletes ? kinds[row] == RowKind::kDelete : IsRetraction(kinds[row]);
    if (counts && std::ranges::all_of(values, is_null)) return row;
  }
  return std::nullopt;
}

Columns ValueColumns(const Layout& layout) {
  Columns columns = Union(layout.primary_key, layout.all_columns);
  columns.erase(columns.begin(), columns.begin() + std::ssize(layout.primary_key));
  return columns;
}

// Where a delete works through its values, one without any would change nothing.
Status CheckDeletesCount(const Layout& layout, const MergeRules& rules,
                         const arrow::RecordBatch& conformed) {
  Columns needed = rules.groups.empty() ? ValueColumns(layout) : Columns();
  for (const SequenceGroup& group : rules.groups) needed = Union(std::move(needed), group.order);
  const std::optional<int64_t> row = FindBlank(conformed, needed, /*only_deletes=*/true);
  if (!row) return Status::OK();
  return Invalid("row {}: in this table a delete changes nothing unless it has a value in {}",
                 *row + 1, Quote(JoinNames(layout.NamesOf(needed))));
}

// A key's next row is merged onto whatever its delete carries, in Java too.
Result<BatchPtr> WithoutDeletedValues(const Layout& layout, BatchPtr conformed) {
  std::vector<RowRef> rows;
  for (uint32_t row = 0; const RowKind kind : KindsOf(*conformed)) {
    rows.push_back(kind == RowKind::kDelete ? RowRef() : RowRef{0, row});
    ++row;
  }
  std::vector<ArrayPtr> columns = conformed->columns();
  for (const int column : ValueColumns(layout)) {
    const bool orders = std::ranges::count(layout.sequence_fields, column) > 0;
    if (orders || !layout.schema.fields[column].type.nullable) continue;
    ARROW_ASSIGN_OR_RAISE(columns[column], GatherColumn({&conformed, 1}, column, rows));
  }
  return arrow::RecordBatch::Make(conformed->schema(), conformed->num_rows(), std::move(columns));
}

// For the engines that merge column by column.
Result<BatchPtr> PrepareDeletesForFolding(const Layout& layout, BatchPtr conformed) {
  const bool folds =
      layout.engine == MergeEngine::kPartialUpdate || layout.engine == MergeEngine::kAggregation;
  if (!folds || std::ranges::count(KindsOf(*conformed), RowKind::kDelete) == 0) return conformed;
  ARROW_ASSIGN_OR_RAISE(const MergeRules rules, MergeRules::Of(layout));
  if (!rules.delete_removes_row) {
    ARROW_RETURN_NOT_OK(CheckDeletesCount(layout, rules, *conformed));
    return conformed;
  }
  // That changelog is the rows as written, and its readers need a delete's values.
  if (layout.producer == ChangelogProducer::kInput) return conformed;
  return WithoutDeletedValues(layout, std::move(conformed));
}

}  // namespace

bool AreKeysToDelete(const Layout& layout, const arrow::RecordBatch& rows,
                     std::span<const RowKind> kinds) {
  const auto is_given = [&](const std::string& name) {
    return rows.GetColumnByName(name) != nullptr;
  };
  return layout.keyed() && !kinds.empty() && std::ssize(kinds) == rows.num_rows() &&
         rows.num_columns() == std::ssize(layout.primary_key) &&
         std::ranges::all_of(layout.NamesOf(layout.primary_key), is_given) &&
         std::ranges::count(kinds, RowKind::kDelete) == rows.num_rows();
}

Status CheckAreKeys(const Layout& layout, const arrow::RecordBatch& rows,
                    std::span<const RowKind> kinds) {
  if (AreKeysToDelete(layout, rows, kinds)) return Status::OK();
  return Invalid("a delete by key takes only deletes, with the columns {} and no others",
                 Quote(JoinNames(layout.NamesOf(layout.primary_key))));
}

bool DeletesTakeStoredValues(const Layout& layout) {
  return !OrderOfDeletes(layout).ValueOr(Columns()).empty();
}

Result<BatchPtr> ConformKeysToDelete(const TableView& view, const BatchPtr& keys) {
  ARROW_ASSIGN_OR_RAISE(const Columns order, OrderOfDeletes(*view.layout));
  ARROW_ASSIGN_OR_RAISE(const BatchPtr rows,
                        order.empty() ? keys : WithStoredValues(view, keys, order));
  ARROW_ASSIGN_OR_RAISE(BatchPtr conformed, ConformAsDeletes(*view.layout, rows));
  if (!order.empty() && RowMayHideItsOrder(*view.layout)) {
    ARROW_ASSIGN_OR_RAISE(conformed, WithNewestOrder(view, conformed));
  }
  return PrepareDeletesForFolding(*view.layout, std::move(conformed));
}

Result<BatchPtr> ConformChanges(const Layout& layout, const BatchPtr& rows,
                                std::span<const RowKind> kinds) {
  ARROW_ASSIGN_OR_RAISE(BatchPtr conformed, Conform(layout, rows, kinds));
  // Rows that name their own kind are Paimon's changelog, and must give what Java makes of them.
  if (!layout.keyed() || layout.options.Has("rowkind.field")) return conformed;
  if (const auto row = FindBlank(*conformed, layout.sequence_fields, /*only_deletes=*/false)) {
    return Invalid(
        "row {}: a delete without a value in {} (the sequence.field) would count as older than its "
        "row; give it one, or delete by key in a commit of its own",
        *row + 1, Quote(JoinNames(layout.NamesOf(layout.sequence_fields))));
  }
  return PrepareDeletesForFolding(layout, std::move(conformed));
}

}  // namespace tarn
