#include "stream/moved_rows.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <array>

#include "table/merge/sorter.h"
#include "table/merge/stream_merge.h"
#include "table/merge/versions.h"

namespace tarn {
namespace {

// Each key's changes, with those of the bucket in which it ends up last. They are version batches
// whose sequence numbers are the numbers of their buckets.
Result<BatchPtr> WithFinalBucketLast(VersionGroups keys) {
  const auto bucket_of = [&](RowRef row) {
    return SequencesOf(*keys.sources[row.source])[row.row];
  };
  auto first = keys.versions.begin();
  for (const uint32_t end : keys.ends) {
    const std::span rows(first, keys.versions.begin() + end);
    first += std::ssize(rows);
    std::ranges::stable_sort(rows, {}, bucket_of);
    for (auto last = rows.begin(); last != rows.end(); ++last) {
      const int64_t bucket = bucket_of(*last);
      if (last + 1 != rows.end() && bucket_of(last[1]) == bucket) continue;
      if (IsRetraction(KindsOf(*keys.sources[last->source])[last->row])) continue;
      std::ranges::stable_partition(rows, [&](RowRef row) { return bucket_of(row) != bucket; });
      break;
    }
  }
  return GatherRows(keys.sources, keys.versions);
}

Result<BatchStream> SortChanges(const TableView& view, const ChangeParts& parts,
                                const std::vector<int32_t>& buckets) {
  constexpr int64_t kBudgetBytes = int64_t{64} << 20;
  const Layout& layout = *view.layout;
  const SchemaPtr schema = VersionSchema(layout, layout.all_columns);
  const auto sorter =
      std::make_shared<Sorter>(schema, layout.primary_key, kBudgetBytes, view.runtime());
  for (int32_t part = 0; part < std::ssize(parts); ++part) {
    ARROW_ASSIGN_OR_RAISE(BatchStream changes, parts[part]());
    ARROW_RETURN_NOT_OK(ForEachBatch(changes, [&](const BatchPtr& batch) -> Status {
      std::vector<ArrayPtr> columns = ColumnsAt(*batch, layout.all_columns);
      ARROW_ASSIGN_OR_RAISE(
          columns.emplace_back(),
          ConstantSequence(buckets.empty() ? part : buckets[part], batch->num_rows()));
      columns.push_back(batch->columns().back());
      return sorter->Add(arrow::RecordBatch::Make(schema, batch->num_rows(), std::move(columns)),
                         std::array{uint32_t{0}});
    }));
  }
  ARROW_RETURN_NOT_OK(sorter->Finish());
  return [sorter, changes = MapGroups(sorter->Groups(0), WithFinalBucketLast)]() mutable {
    return changes();
  };
}

}  // namespace

ChangeParts InOrderOfMoves(const TableView& view, ChangeParts parts, std::vector<int32_t> buckets) {
  if (!view.layout->cross_partition || parts.size() < 2) return parts;
  return {[view, parts = std::move(parts), buckets = std::move(buckets)] {
    return SortChanges(view, parts, buckets);
  }};
}

}  // namespace tarn
