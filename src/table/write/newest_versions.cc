#include "table/write/newest_versions.h"

#include <arrow/record_batch.h>

#include "table/read/bucket_reader.h"
#include "table/read/scan.h"
#include "table/write/conform.h"
#include "table/write/edit_plan.h"
#include "table/write/key_streams.h"

namespace tarn {
namespace {

// `given` has rows of keys that belong in `stored`.
Result<BatchStream> WithOrderIn(const TableView& view, const Bucket& stored, GroupStream given) {
  const Layout& layout = *view.layout;
  ARROW_ASSIGN_OR_RAISE(const Merger merger, MergerOfNewest(layout, layout.sequence_fields));
  ARROW_ASSIGN_OR_RAISE(KeyReader reader, KeyReader::Make(view, stored, merger));
  return MapGroups(
      std::move(given),
      [&layout, merger,
       reader = std::move(reader)](const VersionGroups& some) mutable -> Result<BatchPtr> {
        ARROW_ASSIGN_OR_RAISE(const BatchPtr keys, KeysOfGroups(some, layout.sort_key));
        ARROW_ASSIGN_OR_RAISE(KeyReader::Found found, reader.FindVersions(*keys));
        ARROW_ASSIGN_OR_RAISE(const Merged newest,
                              merger.Fold(std::move(found.groups), Merger::Retractions::kKeep));
        std::vector<RowRef> kept;
        for (const uint32_t key : newest.keys) kept.push_back(VersionsOf(some, key).back());
        ARROW_ASSIGN_OR_RAISE(const BatchPtr rows, GatherRows(some.sources, kept));
        std::vector<ArrayPtr> columns = rows->columns();
        for (int i = 0; const int column : layout.sequence_fields) {
          columns[column] = newest.rows->column(i++);
        }
        return arrow::RecordBatch::Make(rows->schema(), rows->num_rows(), std::move(columns));
      });
}

}  // namespace

Result<Merger> MergerOfNewest(const Layout& layout, Columns wanted) {
  auto deduplicating = std::make_shared<Layout>(layout);
  deduplicating->engine = MergeEngine::kDeduplicate;
  deduplicating->mergeable = Status::OK();
  return Merger::Make(std::move(deduplicating), std::move(wanted));
}

Result<BatchPtr> ConformAsDeletes(const Layout& layout, const BatchPtr& rows) {
  const std::vector kinds(rows->num_rows(), RowKind::kDelete);
  if (!RowMayHideItsOrder(layout)) return Conform(layout, rows, kinds);
  Layout relaxed = layout;
  for (const int column : layout.sequence_fields)
    relaxed.schema.fields[column].type.nullable = true;
  return Conform(relaxed, rows, kinds);
}

Result<BatchPtr> WithNewestOrder(const TableView& view, const BatchPtr& conformed) {
  WriteBuffer buffer(view, nullptr);
  ARROW_RETURN_NOT_OK(buffer.Add(conformed));
  ARROW_RETURN_NOT_OK(buffer.Finish());
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, view.store->history().Latest());
  const auto read = [&]() -> Result<BatchPtr> {
    ARROW_RETURN_NOT_OK(buffer.CatchUp(snapshot));
    ARROW_ASSIGN_OR_RAISE(const auto buckets,
                          LoadBuckets(view, snapshot, PartitionsWritten(buffer)));
    BatchStream rows = ConcatStreams(buckets.size(), [&](size_t i) -> Result<BatchStream> {
      const std::optional<uint32_t> number = buffer.router().NumberOf(buckets[i].id);
      if (!number) return StreamOf({});
      return WithOrderIn(view, buckets[i], buffer.Groups(*number));
    });
    return CollectStream(rows, conformed->schema());
  };
  Result<BatchPtr> rows = read();
  return rows.ok() ? rows : BlameExpiry(view, snapshot, rows.status());
}

}  // namespace tarn
