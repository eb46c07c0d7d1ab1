// An edit as new versions at level 0.
#include <arrow/record_batch.h>

#include <algorithm>
#include <numeric>

#include "table/merge/versions.h"
#include "table/read/bucket_reader.h"
#include "table/read/diff.h"
#include "table/write/conform.h"
#include "table/write/file_writer.h"
#include "table/write/key_streams.h"
#include "table/write/newest_versions.h"
#include "table/write/row_edit.h"

namespace tarn {
namespace {

class VersionMaker {
 public:
  VersionMaker(const EditInput& input, const EditedBucket& bucket,
               const std::vector<FilePtr>* suspects, EditPart& part)
      : input_(input),
        view_(input.view),
        layout_(*input.view.layout),
        bucket_(bucket),
        suspects_(suspects),
        part_(part) {}

  // Version batches of all columns. This object outlives them.
  Result<BatchStream> Versions() {
    const RowEdit::Kind kind = input_.edit.kind;
    if (kind == RowEdit::kPatch) return PatchedVersions(input_, bucket_, part_);
    if (kind == RowEdit::kSync) return Differences();
    return kind == RowEdit::kUpdate ? Updates() : Deletes();
  }

 private:
  bool LogsInput() const { return layout_.producer == ChangelogProducer::kInput; }

  // The stored rows that meet the condition or have the given keys, in key order. The batches start
  // with `wanted`.
  Result<BatchStream> MeantRows(const Columns& wanted) const {
    const RowCondition& condition = input_.edit.condition;
    const Columns columns = Union(wanted, condition.columns());
    const bool by_key = input_.edit.by_key();
    if (by_key && !bucket_.number) return StreamOf({});
    if (!by_key && suspects_ == nullptr) {
      return condition.Apply(ConcatStreams(bucket_.sections.size(),
                                           [this, columns, &condition](size_t i) {
                                             return ReadBucket(view_, bucket_.sections[i], columns,
                                                               condition.filter);
                                           }),
                             columns);
    }
    ARROW_ASSIGN_OR_RAISE(Merger merger, Merger::Make(view_.layout, columns));
    ARROW_ASSIGN_OR_RAISE(KeyReader reader,
                          KeyReader::Make(view_, bucket_.stored, std::move(merger)));
    ARROW_ASSIGN_OR_RAISE(BatchStream keys,
                          by_key
                              ? KeysOfGroups(input_.given.Groups(*bucket_.number), layout_.sort_key)
                              : KeysInFiles(view_, bucket_.stored.id, *suspects_));
    BatchStream rows =
        MapStream(std::move(keys), [reader = std::move(reader)](const BatchPtr& some) mutable {
          return reader.FindRows(*some).Map([](const Merged& found) { return found.rows; });
        });
    return condition.Apply(std::move(rows), columns);
  }

  // `rows`, which start with all columns, as versions of one kind.
  BatchStream AsVersions(BatchStream rows, RowKind kind) const {
    BatchStream conformed = MapStream(
        std::move(rows), [kind, schema = ConformedSchema(layout_)](const BatchPtr& batch) {
          std::vector<ArrayPtr> columns = batch->columns();
          columns.resize(schema->num_fields());
          columns.back() = KindArray(std::vector(batch->num_rows(), kind));
          return arrow::RecordBatch::Make(schema, batch->num_rows(), std::move(columns));
        });
    return Numbered(layout_, std::move(conformed), part_.sequence);
  }

  // For each of `rows` its key's newest version, of any kind. Both start with `columns`.
  Result<BatchStream> NewestVersions(BatchStream rows, const Columns& columns) const {
    ARROW_ASSIGN_OR_RAISE(const Merger merger, MergerOfNewest(layout_, columns));
    ARROW_ASSIGN_OR_RAISE(KeyReader reader, KeyReader::Make(view_, bucket_.stored, merger));
    return MapStream(
        std::move(rows),
        [merger, key = PositionsIn(columns, layout_.sort_key),
         reader = std::move(reader)](const BatchPtr& batch) mutable -> Result<BatchPtr> {
          ARROW_ASSIGN_OR_RAISE(const BatchPtr keys, batch->SelectColumns(key));
          ARROW_ASSIGN_OR_RAISE(KeyReader::Found found, reader.FindVersions(*keys));
          return merger.Fold(std::move(found.groups), Merger::Retractions::kKeep)
              .Map([](const Merged& newest) { return newest.rows; });
        });
  }

  Result<BatchStream> Deletes() const {
    // The readers of an input changelog need the values. But where columns merge, the key's next
    // row would be built on them.
    const bool keeps_values = LogsInput() && layout_.engine == MergeEngine::kDeduplicate;
    const Columns kept = keeps_values ? layout_.all_columns
                                      : Union(Union(layout_.primary_key, layout_.partition_key),
                                              layout_.sequence_fields);
    ARROW_ASSIGN_OR_RAISE(BatchStream rows, MeantRows(kept));
    if (RowMayHideItsOrder(layout_)) {
      ARROW_ASSIGN_OR_RAISE(rows, NewestVersions(std::move(rows), kept));
    }
    rows = MapStream(std::move(rows), [this, kept](const BatchPtr& batch) -> Result<BatchPtr> {
      part_.counts.deleted += batch->num_rows();
      ARROW_ASSIGN_OR_RAISE(const BatchPtr keys, batch->SelectColumns(PositionsIn(kept, kept)));
      return ConformAsDeletes(layout_, keys);
    });
    return Numbered(layout_, std::move(rows), part_.sequence);
  }

  Result<BatchStream> Updates() const {
    ARROW_ASSIGN_OR_RAISE(BatchStream rows, MeantRows(layout_.all_columns));
    rows = MapStream(std::move(rows), [this](const BatchPtr& batch) {
      part_.counts.updated += batch->num_rows();
      std::vector<uint32_t> all(batch->num_rows());
      std::iota(all.begin(), all.end(), 0);
      return WithValues(input_.edit, batch, all);
    });
    return AsVersions(std::move(rows), RowKind::kUpdateAfter);
  }

  // The rows that a sync was given, or those of them that are suspects.
  Result<BatchStream> GivenRows() const {
    if (!bucket_.number) return StreamOf({});
    ARROW_ASSIGN_OR_RAISE(const Merger merger, Merger::Make(view_.layout, layout_.all_columns));
    BatchStream rows = Observed(
        MapStream(input_.given.MergedRows(*bucket_.number, part_.sequence, merger, part_.counts),
                  DropRetractions),
        [this](const auto& batch) { part_.counts.unchanged += batch.num_rows(); });
    if (suspects_ == nullptr) return rows;
    ARROW_ASSIGN_OR_RAISE(BatchStream keys, KeysInFiles(view_, bucket_.stored.id, *suspects_));
    return MapStream(
        std::move(rows),
        [this,
         suspects = KeyCursor(std::move(keys))](const BatchPtr& batch) mutable -> Result<BatchPtr> {
          ARROW_ASSIGN_OR_RAISE(const auto kept, suspects.Select(*batch, layout_.sort_key));
          return KeepRows(batch, kept);
        });
  }

  // A row that moves to another partition leaves this one even if it does not meet the condition.
  Result<BatchStream> WithDepartures(BatchStream differences) const {
    ARROW_ASSIGN_OR_RAISE(const Merger merger, Merger::Make(view_.layout, layout_.all_columns));
    const auto only_retractions = [](const BatchPtr& batch) {
      return KeepKinds(batch, IsRetraction);
    };
    std::vector<SortedInput> both;
    both.push_back({std::move(differences)});
    both.push_back({MapStream(FoldGroups(input_.given.Versions(*bucket_.number, part_.sequence),
                                         merger, Merger::Retractions::kKeep),
                              only_retractions)});
    return MapGroups(MergeRuns(std::move(both), layout_.sort_key), [](const VersionGroups& keys) {
      std::vector<RowRef> kept;
      for (size_t key = 0; key < keys.ends.size(); ++key) {
        const std::span<const RowRef> rows = VersionsOf(keys, key);
        const bool deletes =
            KindsOf(*keys.sources[rows[0].source])[rows[0].row] == RowKind::kDelete;
        kept.insert(kept.end(), rows.begin(), deletes ? rows.begin() + 1 : rows.end());
      }
      return GatherRows(keys.sources, kept);
    });
  }

  Result<BatchStream> Differences() const {
    ARROW_ASSIGN_OR_RAISE(BatchStream stored, MeantRows(layout_.all_columns));
    ARROW_ASSIGN_OR_RAISE(BatchStream given, GivenRows());
    BatchStream differences = DiffStreams(view_.layout, layout_.all_columns,
                                          AsVersions(std::move(stored), RowKind::kInsert),
                                          std::move(given), {.with_old_rows = LogsInput()});
    if (layout_.cross_partition && bucket_.number) {
      ARROW_ASSIGN_OR_RAISE(differences, WithDepartures(std::move(differences)));
    }
    return Observed(std::move(differences), [&counts = part_.counts](const auto& batch) {
      const std::span<const RowKind> kinds = KindsOf(batch);
      const int64_t inserted = std::ranges::count(kinds, RowKind::kInsert);
      const int64_t updated = std::ranges::count(kinds, RowKind::kUpdateAfter);
      counts.inserted += inserted;
      counts.updated += updated;
      counts.deleted += std::ranges::count(kinds, RowKind::kDelete);
      counts.unchanged -= inserted + updated;
    });
  }

  const EditInput& input_;
  const TableView& view_;
  const Layout& layout_;
  const EditedBucket& bucket_;
  const std::vector<FilePtr>* suspects_;
  EditPart& part_;
};

}  // namespace

Status AddVersions(const EditInput& input, const EditedBucket& bucket,
                   const std::vector<FilePtr>* suspects, EditPart& part) {
  constexpr int64_t kRowsWorthAThread = 32 << 10;
  const TableView& view = input.view;
  VersionMaker maker(input, bucket, suspects, part);
  ARROW_ASSIGN_OR_RAISE(BatchStream versions, maker.Versions());
  if (!bucket.number || input.given.RowsIn(*bucket.number) > kRowsWorthAThread) {
    versions = ReadAhead(std::move(versions), view.runtime().executor, kWriteAheadBytes);
  }
  FileTarget target{bucket.stored.id, bucket.stored.total_buckets};
  RollingWriter data(view, target, part.changes);
  target.changelog = true;
  RollingWriter changelog(view, target, part.changes);
  ARROW_RETURN_NOT_OK(ForEachBatch(versions, [&](const BatchPtr& batch) {
    const bool logs = view.layout->producer == ChangelogProducer::kInput;
    // A sync gives each old row before the new one, for the changelog alone.
    ARROW_ASSIGN_OR_RAISE(
        const BatchPtr stored,
        logs&& input.edit.kind == RowEdit::kSync
            ? KeepKinds(batch, [](RowKind kind) { return kind != RowKind::kUpdateBefore; })
            : batch);
    part.counts.rows_written += stored->num_rows();
    if (input.edit.dry_run) return Status::OK();
    ARROW_RETURN_NOT_OK(data.Write(stored));
    return logs ? changelog.Write(batch) : Status::OK();
  }));
  ARROW_RETURN_NOT_OK(data.Finish());
  return changelog.Finish();
}

}  // namespace tarn
