#include "table/read/bucket_reader.h"

#include <arrow/record_batch.h>

#include "table/merge/versions.h"
#include "table/read/sections.h"

namespace tarn {
namespace {

Result<std::shared_ptr<FileScan>> ScanOf(const TableView& view, const Bucket& bucket,
                                         Columns columns) {
  ARROW_ASSIGN_OR_RAISE(DeletionVectors deleted, LoadDeletionVectors(view, bucket));
  return std::make_shared<FileScan>(view, bucket.id, std::move(deleted), std::move(columns));
}

// A key's only version is its row, so here any condition may prune.
Result<BatchStream> ReadLoneFile(const FileScan& scan, const FilePtr& file, const Filter& filter,
                                 Merger::Retractions retractions) {
  ARROW_ASSIGN_OR_RAISE(BatchStream rows, scan.Read(file, filter));
  if (!scan.view.layout->keyed() || retractions == Merger::Retractions::kKeep ||
      (scan.wants_only_values && !MayRetract(file))) {
    return rows;
  }
  return MapStream(std::move(rows), DropRetractions);
}

// Batches that start with `lone_columns`, with which the merger's columns start too. Without those,
// version batches of the merger's.
Result<BatchStream> ReadSections(const TableView& view, const Bucket& bucket, const Merger& merger,
                                 std::optional<Columns> lone_columns, Pace lone_pace,
                                 Merger::Retractions retractions, const Filter& filter) {
  ARROW_ASSIGN_OR_RAISE(auto sections, SectionsOf(*view.layout, bucket.files));
  ARROW_ASSIGN_OR_RAISE(const auto merged, ScanOf(view, bucket, merger.columns()));
  FileScan lone = *merged;
  lone.wants_only_values = lone_columns.has_value();
  if (lone_columns) lone.columns = *std::move(lone_columns);
  lone.pace = lone_pace;
  const size_t count = sections.size();
  return ConcatStreams(
      count,
      [=, sections = std::move(sections), lone = std::move(lone)](size_t i) -> Result<BatchStream> {
        const Section& section = sections[i];
        if (section.is_one_file())
          return ReadLoneFile(lone, section.chains[0][0], filter, retractions);
        const Filter key_filter = filter.Restrict(lone.view.layout->sort_key);
        return FoldGroups(ReadSection(merged, section, key_filter), merger, retractions);
      });
}

}  // namespace

Result<BatchStream> ReadBucket(const TableView& view, const Bucket& bucket, Columns columns,
                               const Filter& filter, Pace pace) {
  Columns needed = Union(columns, filter.Columns());
  BatchStream rows;
  if (view.layout->keyed()) {
    ARROW_ASSIGN_OR_RAISE(const Merger merger, Merger::Make(view.layout, needed));
    ARROW_ASSIGN_OR_RAISE(
        rows, ReadSections(view, bucket, merger, needed, pace, Merger::Retractions::kDrop, filter));
  } else {
    ARROW_ASSIGN_OR_RAISE(const auto scan, ScanOf(view, bucket, needed));
    scan->pace = pace;
    rows = ConcatStreams(bucket.files.size(), [scan, files = bucket.files, filter](size_t i) {
      return scan->Read(files[i], filter);
    });
  }
  return MapStream(std::move(rows),
                   [schema = view.layout->SchemaOf(columns), count = std::ssize(columns),
                    needed = std::move(needed), filter](const BatchPtr& batch) -> Result<BatchPtr> {
                     const std::vector<ArrayPtr>& all = batch->columns();
                     BatchPtr projected = arrow::RecordBatch::Make(
                         schema, batch->num_rows(), std::vector(all.begin(), all.begin() + count));
                     if (filter.keeps_all()) return projected;
                     ARROW_ASSIGN_OR_RAISE(const auto kept, filter.Select(*batch, needed));
                     return KeepRows(projected, kept);
                   });
}

Result<BatchStream> MergeBucket(const TableView& view, const Bucket& bucket, const Merger& merger,
                                Merger::Retractions retractions, const Filter& key_filter) {
  return ReadSections(view, bucket, merger, std::nullopt, Pace::kFrugal, retractions,
                      key_filter.Restrict(view.layout->sort_key));
}

}  // namespace tarn
