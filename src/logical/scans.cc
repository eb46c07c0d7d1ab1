// A scan of a logical table, as a scan of the physical table.
#include <arrow/record_batch.h>

#include <algorithm>
#include <numeric>

#include "logical/rows.h"
#include "logical/tables.h"
#include "logical/tag_key.h"
#include "table/filter/predicate.h"

namespace tarn::logical {
namespace {

// Keeps the keys that start with the leading tags, as far as `filter` gives each one value.
Filter KeyPrefixOf(const Descriptor& table, const Filter& filter) {
  std::string prefix;
  for (int number = 0; number < std::ssize(table.tags); ++number) {
    const auto values = filter.ValuesOf(table.tags[number]);
    if (!values || values->size() != 1) break;
    AppendTagValue(number, values->front(), prefix);
  }
  return KeysStartingWith(prefix);
}

}  // namespace

Filter KeysStartingWith(const std::string& tags) {
  if (tags.empty()) return {};
  // What follows is a tag's number, which is below 0xFFFF.
  return Filter::InRanges(kKeyPosition, {{tags, tags + "\xff\xff"}});
}

Filter OnPhysicalColumns(const Descriptor& table, const Filter& filter, const Layout& physical) {
  Columns columns = filter.Columns();
  std::erase_if(columns, [&](int column) { return table.NeedsDecoding(column); });
  std::vector<int> positions(table.fields.size());
  for (const int column : columns) positions[column] = physical.schema.Find(table.StoredIn(column));
  return KeyPrefixOf(table, filter).And(filter.Restrict(columns).Renumber(positions));
}

Result<ScanQuery> TranslateLogicalScan(const DescriptorPtr& table, PinnedView source,
                                       const ScanOptions& options, ScanOutput output) {
  ScanQuery query{std::move(source)};
  ARROW_ASSIGN_OR_RAISE(Columns shown, table->Resolve(options.columns));
  ARROW_ASSIGN_OR_RAISE(query.condition,
                        ParseCondition(options.where, table->fields, options.predicate,
                                       query.source.view.runtime().clock->NowMs()));
  ARROW_ASSIGN_OR_RAISE(Filter filter, Filter::Bind(query.condition, table->fields));
  query.schema = table->SchemaOf(shown);
  if (output == ScanOutput::kCount) shown.clear();

  // The table may have gained slots since the schema of `source`.
  TableView& view = query.source.view;
  const std::vector<std::string> used = table->StoredIn(Union(shown, filter.Columns()));
  if (!view.layout->Resolve(used).ok()) {
    ARROW_ASSIGN_OR_RAISE(view, CurrentView(view.store));
    ARROW_RETURN_NOT_OK(view.layout->Resolve(used));
  }
  query.filter = OnPhysicalColumns(*table, filter, *view.layout);

  // Only a filter on tags or widened fields is left to test once the rows are decoded.
  if (std::ranges::none_of(filter.Columns(), [&](int it) { return table->NeedsDecoding(it); })) {
    filter = {};
  }
  const Columns decoded = Union(shown, filter.Columns());
  if (decoded.empty()) return query;
  ARROW_ASSIGN_OR_RAISE(query.columns, view.layout->Resolve(table->StoredIn(decoded)));
  std::iota(shown.begin(), shown.end(), 0);  // Now positions in the decoded rows.
  query.convert = [decoder = RowDecoder(table, decoded, /*all_nullable=*/false), filter, decoded,
                   shown](const BatchPtr& stored) -> Result<BatchPtr> {
    ARROW_ASSIGN_OR_RAISE(BatchPtr rows, decoder.Decode(*stored));
    if (filter.keeps_all()) return rows;
    ARROW_ASSIGN_OR_RAISE(const auto kept, filter.Select(*rows, decoded));
    ARROW_ASSIGN_OR_RAISE(rows, rows->SelectColumns(shown));
    return shown.empty() ? rows->Slice(0, std::ssize(kept)) : KeepRows(rows, kept);
  };
  return query;
}

}  // namespace tarn::logical
