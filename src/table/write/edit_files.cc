// An edit as files that are dropped or replaced. A keyed table's new files go to the top level:
// no older version of their keys is left, and that level is in every scan and changelog.
#include <arrow/record_batch.h>

#include <algorithm>
#include <iterator>
#include <ranges>

#include "format/cast_text.h"
#include "table/merge/versions.h"
#include "table/read/bucket_reader.h"
#include "table/read/diff.h"
#include "table/read/stored_column.h"
#include "table/write/file_writer.h"
#include "table/write/key_streams.h"
#include "table/write/row_edit.h"

namespace tarn {
namespace {

FileTarget TopLevelOf(const Layout& layout, const Bucket& bucket) {
  FileTarget target{bucket.id, bucket.total_buckets, layout.top_level};
  for (const FilePtr& file : bucket.files) target.level = std::max(target.level, file->level);
  return target;
}

// Version batches of all columns.
Result<BatchStream> MergedRowsOf(const TableView& view, const Bucket& files) {
  ARROW_ASSIGN_OR_RAISE(const Merger merger, Merger::Make(view.layout, view.layout->all_columns));
  return MergeBucket(view, files, merger, Merger::Retractions::kDrop);
}

// Logs how `rows` differ from what the changelog last said of the files that they replace.
Status LogReplacement(const TableView& view, Bucket replaced, BatchStream rows, Changes& changes) {
  const Layout& layout = *view.layout;
  std::erase_if(replaced.files,
                [&](const FilePtr& file) { return file->level < layout.published_level(); });
  ARROW_ASSIGN_OR_RAISE(BatchStream before, MergedRowsOf(view, replaced));
  return WriteFiles(
      view, {.bucket = replaced.id, .total_buckets = replaced.total_buckets, .changelog = true},
      DiffStreams(view.layout, layout.all_columns, std::move(before), std::move(rows), {}),
      changes);
}

bool KeepsChangelog(const EditInput& input) {
  return input.view.layout->producer != ChangelogProducer::kNone && !input.edit.dry_run;
}

Status WriteRows(const EditInput& input, FileTarget target, BatchStream rows, EditPart& part) {
  rows = Observed(std::move(rows),
                  [&](const auto& batch) { part.counts.rows_written += batch.num_rows(); });
  if (input.edit.dry_run) return ForEachBatch(rows, [](const BatchPtr&) { return Status::OK(); });
  return WriteFiles(input.view, std::move(target),
                    ReadAhead(std::move(rows), input.view.runtime().executor, kWriteAheadBytes),
                    part.changes);
}

Result<int64_t> CountRows(BatchStream rows) {
  int64_t count = 0;
  ARROW_RETURN_NOT_OK(ForEachBatch(rows, [&](const BatchPtr& batch) {
    count += batch->num_rows();
    return Status::OK();
  }));
  return count;
}

class SectionEdit {
 public:
  SectionEdit(const EditInput& input, const EditedBucket& bucket, const Bucket& section,
              EditPart& part)
      : input_(input),
        view_(input.view),
        layout_(*input.view.layout),
        edit_(input.edit),
        bucket_(bucket),
        section_(section),
        part_(part) {}

  Status Drop() {
    RemoveFiles();
    part_.counts.files_dropped = std::ssize(section_.files);
    CountStoredRows();
    if (edit_.dry_run && std::exchange(part_.counts.deleted_is_upper_bound, false)) {
      ARROW_ASSIGN_OR_RAISE(BatchStream rows, ReadBucket(view_, section_, {}));
      return CountRows(std::move(rows)).Value(&part_.counts.deleted);
    }
    if (!KeepsChangelog(input_) || edit_.kind == RowEdit::kOverwrite) return Status::OK();
    return LogReplacement(view_, section_, StreamOf({}), part_.changes);
  }

  Status Rewrite() {
    ARROW_ASSIGN_OR_RAISE(const int64_t meant, CountMeantRows());
    (edit_.kind == RowEdit::kUpdate ? part_.counts.updated : part_.counts.deleted) = meant;
    if (meant == 0 || edit_.dry_run) return Status::OK();
    RemoveFiles();
    FileTarget target = TopLevelOf(layout_, bucket_.stored);
    if (!layout_.keyed()) {  // The file keeps its place among the others.
      const DataFileMeta& file = *section_.files.front();
      target.level = file.level;
      target.min_sequence = file.min_sequence;
      target.max_sequence = file.max_sequence;
    }
    ARROW_ASSIGN_OR_RAISE(BatchStream rows, EditedRows());
    ARROW_RETURN_NOT_OK(WriteRows(input_, std::move(target), std::move(rows), part_));
    if (!KeepsChangelog(input_)) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(rows, EditedRows());
    return LogReplacement(view_, section_, std::move(rows), part_.changes);
  }

 private:
  void RemoveFiles() {
    for (const FilePtr& file : section_.files) {
      part_.changes.entries.push_back(
          {EntryKind::kDelete, section_.id, section_.total_buckets, file});
    }
  }

  // From the manifests alone.
  void CountStoredRows() {
    CommitSummary& counts = part_.counts;
    counts.deleted_is_upper_bound = section_.files.size() > 1;
    for (const FilePtr& file : section_.files) {
      const int64_t retractions = layout_.keyed() ? file->delete_rows.value_or(0) : 0;
      counts.deleted += file->rows - retractions;
      counts.deleted_is_upper_bound |= layout_.keyed() && !file->delete_rows;
      if (const DeletionRange* range = FindDeletionRange(section_, file->name)) {
        const bool is_known = range->cardinality && retractions == 0;
        counts.deleted -= is_known ? range->cardinality.value_or(0) : 0;
        counts.deleted_is_upper_bound |= !is_known;
      }
    }
  }

  BatchStream GivenKeys() const {
    if (!bucket_.number) return StreamOf({});
    return KeysOfGroups(input_.given.Groups(*bucket_.number), layout_.sort_key);
  }

  Result<int64_t> CountMeantRows() const {
    if (!edit_.by_key()) {
      const Columns columns = edit_.condition.columns();
      ARROW_ASSIGN_OR_RAISE(BatchStream rows,
                            ReadBucket(view_, section_, columns, edit_.condition.filter));
      return CountRows(edit_.condition.Apply(std::move(rows), columns));
    }
    ARROW_ASSIGN_OR_RAISE(Merger merger, Merger::Make(view_.layout, {}));
    ARROW_ASSIGN_OR_RAISE(KeyReader reader, KeyReader::Make(view_, section_, std::move(merger)));
    return CountRows(MapStream(GivenKeys(), [&](const BatchPtr& keys) {
      return reader.FindRows(*keys).Map([](const Merged& found) { return found.rows; });
    }));
  }

  // All that the section holds afterwards.
  Result<BatchStream> EditedRows() const {
    ARROW_ASSIGN_OR_RAISE(BatchStream rows, layout_.keyed()
                                                ? MergedRowsOf(view_, section_)
                                                : ReadBucket(view_, section_, layout_.all_columns));
    return MapStream(
        std::move(rows),
        [this, keys = KeyCursor(GivenKeys())](const BatchPtr& batch) mutable -> Result<BatchPtr> {
          ARROW_ASSIGN_OR_RAISE(const std::vector<uint32_t> meant,
                                edit_.by_key()
                                    ? keys.Select(*batch, layout_.sort_key)
                                    : edit_.condition.Select(*batch, layout_.all_columns));
          if (meant.empty()) return batch;
          if (edit_.kind == RowEdit::kUpdate) return WithValues(edit_, batch, meant);
          std::vector<uint32_t> kept;
          std::ranges::set_difference(
              std::views::iota(uint32_t{0}, static_cast<uint32_t>(batch->num_rows())), meant,
              std::back_inserter(kept));
          return KeepRows(batch, kept);
        });
  }

  const EditInput& input_;
  const TableView& view_;
  const Layout& layout_;
  const RowEdit& edit_;
  const EditedBucket& bucket_;
  const Bucket& section_;
  EditPart& part_;
};

}  // namespace

Result<bool> DeletesWhole(const EditInput& input, const Bucket& section) {
  const RowEdit& edit = input.edit;
  if (edit.kind == RowEdit::kOverwrite) return true;
  if (edit.kind != RowEdit::kDelete || edit.condition.test) return false;
  const Layout& layout = *input.view.layout;
  for (const FilePtr& file : section.files) {
    ARROW_ASSIGN_OR_RAISE(auto stats, StatsOfPartition(layout, section.id.partition, file->rows));
    ARROW_ASSIGN_OR_RAISE(auto of_file, StatsOfFile(input.view, *file));
    // Merging may make values that no version has.
    for (const int column : section.files.size() > 1 ? layout.sort_key : layout.all_columns) {
      // Other writers leave NaN out of a float's bounds.
      const bool is_bounded = !IsFloat(layout.schema.fields[column].type);
      if (is_bounded && stats[column].null_count < 0) stats[column] = std::move(of_file[column]);
    }
    const auto stats_of = [&](int column) { return stats[column]; };
    if (!edit.condition.filter.MustMatch(file->rows, stats_of)) return false;
  }
  return true;
}

Status ReplaceSection(const EditInput& input, const EditedBucket& bucket, const Bucket& section,
                      EditPart& part) {
  ARROW_ASSIGN_OR_RAISE(const bool goes_whole, DeletesWhole(input, section));
  SectionEdit work(input, bucket, section, part);
  return goes_whole ? work.Drop() : work.Rewrite();
}

Status WriteReplacement(const EditInput& input, const EditedBucket& bucket, EditPart& part) {
  const Layout& layout = *input.view.layout;
  const auto given_rows = [&](CommitSummary& counts) -> Result<BatchStream> {
    if (!bucket.number) return StreamOf({});
    if (!layout.keyed()) return input.given.Sorted(*bucket.number);
    ARROW_ASSIGN_OR_RAISE(const Merger merger, Merger::Make(input.view.layout, layout.all_columns));
    return MapStream(input.given.MergedRows(*bucket.number, part.sequence, merger, counts),
                     DropRetractions);
  };
  FileTarget target = TopLevelOf(layout, bucket.stored);
  if (!layout.keyed() && bucket.number) {
    target.level = 0;
    target.min_sequence = part.sequence;
    target.max_sequence = part.sequence + input.given.RowsIn(*bucket.number) - 1;
  }
  ARROW_ASSIGN_OR_RAISE(BatchStream rows, given_rows(part.counts));
  ARROW_RETURN_NOT_OK(WriteRows(input, std::move(target), std::move(rows), part));
  part.counts.inserted = part.counts.rows_written;
  if (!KeepsChangelog(input)) return Status::OK();
  CommitSummary counted_before;
  ARROW_ASSIGN_OR_RAISE(rows, given_rows(counted_before));
  return LogReplacement(input.view, bucket.stored, std::move(rows), part.changes);
}

}  // namespace tarn
