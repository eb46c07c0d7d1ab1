#include "table/write/write_buffer.h"

#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>
#include <array>
#include <functional>

#include "table/merge/stream_merge.h"
#include "table/merge/versions.h"
#include "table/write/conform.h"
#include "table/write/file_writer.h"
#include "table/write/read_check.h"
#include "util/mutex.h"
#include "util/parallel.h"

namespace tarn {
namespace {

Status BucketsHaveChanged() {
  return Conflict("another writer has placed these keys in other buckets");
}

}  // namespace

BatchStream Observed(BatchStream rows,
                     absl::AnyInvocable<void(const arrow::RecordBatch&)> observe) {
  return MapStream(std::move(rows), [observe = std::move(observe)](BatchPtr batch) mutable {
    observe(*batch);
    return batch;
  });
}

void AddCounts(const CommitSummary& part, CommitSummary& total) {
  for (const auto count :
       {&CommitSummary::repeated_keys, &CommitSummary::rows_written, &CommitSummary::inserted,
        &CommitSummary::updated, &CommitSummary::deleted, &CommitSummary::unchanged,
        &CommitSummary::files_dropped}) {
    total.*count += part.*count;
  }
  total.deleted_is_upper_bound |= part.deleted_is_upper_bound;
}

BatchStream Numbered(const Layout& layout, BatchStream rows, int64_t sequence) {
  return MapStream(std::move(rows),
                   [schema = VersionSchema(layout, layout.all_columns),
                    sequence](const BatchPtr& batch) -> Result<BatchPtr> {
                     std::vector<ArrayPtr> columns = batch->columns();
                     columns.resize(schema->num_fields(), columns.back());
                     ARROW_ASSIGN_OR_RAISE(columns[columns.size() - 2],
                                           ConstantSequence(sequence, batch->num_rows()));
                     return arrow::RecordBatch::Make(schema, batch->num_rows(), std::move(columns));
                   });
}

WriteBuffer::WriteBuffer(TableView view, std::shared_ptr<HashIndexCache> indexes, SchemaPtr schema,
                         Placing placing)
    : view_(std::move(view)),
      indexes_(std::move(indexes)),
      schema_(schema ? std::move(schema) : ConformedSchema(*view_.layout)),
      unplaced_(view_.layout->cross_partition ? NewSorter() : nullptr),
      placing_(placing) {
  Reset();
}

std::unique_ptr<Sorter> WriteBuffer::NewSorter() const {
  const int64_t sorters = view_.layout->cross_partition ? 2 : 1;
  return std::make_unique<Sorter>(schema_, view_.layout->sort_key,
                                  view_.options().Number("write-buffer-size") / sorters,
                                  view_.runtime());
}

void WriteBuffer::Reset() {
  router_ = std::make_unique<BucketRouter>(view_, indexes_);
  sorter_ = NewSorter();
}

Status WriteBuffer::Add(const BatchPtr& rows) {
  constexpr int64_t kRowsAtOnce = 256 << 10;
  for (int64_t first = 0; first < rows->num_rows(); first += kRowsAtOnce) {
    const BatchPtr slice = rows->Slice(first, kRowsAtOnce);
    ARROW_RETURN_NOT_OK(unplaced_ ? unplaced_->Add(slice, std::array{uint32_t{0}})
                                  : Route(slice, {}));
  }
  return Status::OK();
}

Status WriteBuffer::Route(const BatchPtr& rows, std::span<const int32_t> chosen) {
  const Layout& layout = *view_.layout;
  ARROW_ASSIGN_OR_RAISE(const std::vector<uint32_t> buckets,
                        router_->Route(ColumnsAt(*rows, layout.partition_key),
                                       ColumnsAt(*rows, layout.bucket_key), chosen));
  return sorter_->Add(rows, buckets);
}

Status WriteBuffer::CheckBuckets(const SnapshotPtr& snapshot) const {
  if (!placed_at_) return router_->CheckIndexes(snapshot);
  return CheckRead(view_, *placed_at_, snapshot, ReadsKeys(view_, *this));
}

Result<bool> WriteBuffer::PlaceAt(const SnapshotPtr& snapshot) {
  const Status holds = placed_at_ ? CheckBuckets(snapshot) : Status::OK();
  if (!Is(holds, ErrorKind::kConflict)) ARROW_RETURN_NOT_OK(holds);
  if (!placed_at_.has_value() || !holds.ok()) {
    placed_at_.reset();
    Reset();
    ARROW_RETURN_NOT_OK(PlaceKeys(view_, snapshot, placing_, unplaced_->Groups(0),
                                  std::bind_front(&WriteBuffer::Route, this)));
    ARROW_RETURN_NOT_OK(sorter_->Finish());
  }
  ARROW_ASSIGN_OR_RAISE(const bool agrees, router_->CatchUp(snapshot));
  placed_at_ = agrees ? std::optional(IdOf(snapshot)) : std::nullopt;
  if (!agrees) return BucketsHaveChanged();
  return holds.ok();
}

Result<bool> WriteBuffer::CatchUp(const SnapshotPtr& snapshot) {
  if (unplaced_ && unplaced_->RowsIn(0) > 0) return PlaceAt(snapshot);
  // Rows are routed by the last snapshot seen, which may be later than this one.
  for (const bool is_first : {true, false}) {
    ARROW_ASSIGN_OR_RAISE(const bool agrees, router_->CatchUp(snapshot));
    if (agrees) return is_first;
    const size_t buckets = router_->size();
    const std::unique_ptr<Sorter> sorted = std::move(sorter_);
    Reset();
    for (uint32_t number = 0; number < buckets; ++number) {
      BatchStream rows = sorted->Sorted(number);
      const Status added = ForEachBatch(rows, [&](const BatchPtr& batch) { return Add(batch); });
      // The buffer now lacks rows, so this must not pass for a lost race, which is tried again.
      if (Is(added, ErrorKind::kNotFound)) return IoError("{}", added.message());
      ARROW_RETURN_NOT_OK(added);
    }
    ARROW_RETURN_NOT_OK(Finish());
  }
  return BucketsHaveChanged();
}

Status WriteBuffer::Write(const Flush& flush, Changes& changes, CommitSummary& summary) {
  std::optional<Merger> merger;
  if (view_.layout->keyed()) {
    ARROW_ASSIGN_OR_RAISE(merger, Merger::Make(view_.layout, view_.layout->all_columns));
  }
  const auto write_range = [&](size_t begin, size_t end, Changes& range) {
    Mutex mutex;
    return ParallelFor(*view_.runtime().executor, end - begin, [&](size_t i) {
      Changes written;
      CommitSummary counts;
      Status status = WriteBucket(begin + i, flush, merger ? &*merger : nullptr, written, counts);
      const MutexLock lock(mutex);
      range.Append(std::move(written));
      AddCounts(counts, summary);
      return status;
    });
  };
  const size_t buckets = router_->size();
  if (buckets <= flush.most_buckets) return write_range(0, buckets, changes);
  const size_t ranges = 1 + ((buckets - 1) / flush.most_buckets);
  for (size_t i = 0; i < ranges; ++i) {
    Changes range;
    const Status status = write_range(buckets * i / ranges, buckets * (i + 1) / ranges, range);
    if (!status.ok()) Discard(view_, range);
    ARROW_RETURN_NOT_OK(status);
    ARROW_RETURN_NOT_OK(Spill(view_, std::move(range), changes));
  }
  return Status::OK();
}

Status WriteBuffer::WriteBucket(uint32_t number, const Flush& flush, const Merger* merger,
                                Changes& changes, CommitSummary& summary) const {
  constexpr int64_t kRowsWorthAThread = 32 << 10;
  const int64_t rows_in = sorter_->RowsIn(number);
  FileTarget target{router_->IdOf(number), router_->TotalBucketsOf(number)};
  const int64_t sequence =
      router_->HighestSequenceIn(number) + 1 + (merger != nullptr ? flush.head_start : 0);
  target.min_sequence = sequence;
  target.max_sequence = sequence + rows_in - 1;

  BatchStream rows =
      merger != nullptr ? MergedRows(number, sequence, *merger, summary) : Sorted(number);
  rows = Observed(std::move(rows),
                  [&](const auto& batch) { summary.rows_written += batch.num_rows(); });
  if (flush.dry_run) return ForEachBatch(rows, [](const BatchPtr&) { return Status::OK(); });
  if (rows_in > kRowsWorthAThread)
    rows = ReadAhead(std::move(rows), view_.runtime().executor, kWriteAheadBytes);
  ARROW_RETURN_NOT_OK(WriteFiles(view_, target, std::move(rows), changes));

  if (view_.layout->producer != ChangelogProducer::kInput) return Status::OK();
  target.changelog = true;
  return WriteFiles(view_, target, Numbered(*view_.layout, Sorted(number), sequence), changes);
}

GroupStream WriteBuffer::Groups(uint32_t number) const { return sorter_->Groups(number); }

BatchStream WriteBuffer::RowsThatMayBeIn(const BucketId& bucket) const {
  if (unplaced_) return unplaced_->Sorted(0);
  const std::optional<uint32_t> number = router_->NumberOf(bucket);
  return number ? Sorted(*number) : nullptr;
}

GroupStream WriteBuffer::Versions(uint32_t number, int64_t sequence) const {
  std::vector<SortedInput> runs;
  for (BatchStream& run : sorter_->Runs(number)) {
    runs.push_back({Numbered(*view_.layout, std::move(run), sequence)});
  }
  return MergeRuns(std::move(runs), view_.layout->sort_key);
}

BatchStream WriteBuffer::MergedRows(uint32_t number, int64_t sequence, const Merger& merger,
                                    CommitSummary& summary) const {
  summary.repeated_keys = sorter_->RowsIn(number);
  return Observed(FoldGroups(Versions(number, sequence), merger, Merger::Retractions::kKeep),
                  [&](const auto& batch) { summary.repeated_keys -= batch.num_rows(); });
}

}  // namespace tarn
