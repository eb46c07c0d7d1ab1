// An edit of a logical table's rows, as one of the physical table's.
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>

#include "engine/row_edits.h"
#include "logical/rows.h"
#include "logical/tables.h"
#include "table/filter/predicate.h"
#include "table/write/edit_writer.h"

namespace tarn::logical {

Result<RowEdit> TranslateLogicalEdit(const DescriptorPtr& table, TableView& view,
                                     const Predicate& predicate, const std::string& where,
                                     const BatchPtr& values) {
  // The table may have gained slots since the schema of `view`.
  ARROW_ASSIGN_OR_RAISE(const Columns all, table->Resolve({}));
  if (!view.layout->Resolve(table->StoredIn(all)).ok()) {
    ARROW_ASSIGN_OR_RAISE(view, CurrentView(view.store));
    ARROW_RETURN_NOT_OK(view.layout->Resolve(table->StoredIn(all)));
  }
  const Layout& physical = *view.layout;
  const auto slot_of = [&](int column) { return physical.schema.Find(table->StoredIn(column)); };

  ARROW_ASSIGN_OR_RAISE(const Predicate condition, ParseCondition(where, table->fields, predicate,
                                                                  view.runtime().clock->NowMs()));
  ARROW_ASSIGN_OR_RAISE(const Filter filter, Filter::Bind(condition, table->fields));
  RowEdit edit{.condition = {OnPhysicalColumns(*table, filter, physical)}};
  const Columns tested = filter.Columns();
  if (std::ranges::any_of(tested, [&](int column) { return table->NeedsDecoding(column); })) {
    ARROW_ASSIGN_OR_RAISE(edit.condition.tested, physical.Resolve(table->StoredIn(tested)));
    edit.condition.test = [decoder = RowDecoder(table, tested, /*all_nullable=*/true), filter,
                           tested](const auto& stored) -> Result<std::vector<uint32_t>> {
      ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, decoder.Decode(stored));
      return filter.Select(*rows, tested);
    };
  }
  for (const int column : all) {
    const Field& field = table->fields[column];
    if (!field.type.nullable && !table->InKey(column)) edit.required[slot_of(column)] = field.name;
  }
  if (!values) return edit;
  ARROW_ASSIGN_OR_RAISE(const auto set, ValuesToSet(table->fields, table->Key(), values));
  for (const auto& [column, value] : set) {
    edit.values[slot_of(column)] = value;
    for (const std::string& earlier : table->places[column].earlier_slots) {
      const int slot = physical.schema.Find(earlier);
      ARROW_ASSIGN_OR_RAISE(edit.values[slot],
                            arrow::MakeArrayOfNull(physical.arrow_schema->field(slot)->type(), 1));
    }
  }
  return edit;
}

Status CheckEditFits(Physical& physical, const Descriptor& table, bool reads_tags) {
  ARROW_ASSIGN_OR_RAISE(const DescriptorPtr now, physical.Current({table.name, table.id}));
  bool fits = !reads_tags || now->tags.size() == table.tags.size();
  for (const Place& place : now->places) {
    for (const std::string& earlier : place.earlier_slots) {
      fits &= std::ranges::count(table.places, earlier, &Place::slot) == 0;
    }
  }
  if (fits) return Status::OK();
  return EditWriter::AlterationOf(Format("{}#{}", physical.store()->root(), table.name));
}

}  // namespace tarn::logical
