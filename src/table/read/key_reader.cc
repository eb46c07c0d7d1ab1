#include <arrow/record_batch.h>

#include <algorithm>
#include <optional>

#include "storage/path.h"
#include "table/merge/keys.h"
#include "table/merge/versions.h"
#include "table/read/bucket_reader.h"
#include "table/read/file_reader.h"
#include "table/read/row_ranges.h"
#include "util/parallel.h"

namespace tarn {
namespace {

struct Candidate {
  FilePtr file;
  KeyRange keys;
  std::optional<FileReader> reader;  // Opened when a key first falls in its range.
  RowRanges live;
};

// What one file holds of the keys.
struct Matches {
  BatchPtr rows;
  std::vector<uint32_t> keys;
  std::vector<int64_t> positions;
};

// Turns the number of a row among those read into its position in the file. Numbers must rise.
class PositionCursor {
 public:
  explicit PositionCursor(const RowRanges& ranges) : range_(ranges.begin()) {}

  int64_t operator()(int64_t number) {
    while (number - skipped_ >= range_->end - range_->begin) {
      skipped_ += range_->end - range_->begin;
      ++range_;
    }
    return range_->begin + (number - skipped_);
  }

 private:
  RowRanges::const_iterator range_;
  int64_t skipped_ = 0;
};

}  // namespace

struct KeyReader::State {
  TableView view;
  BucketId bucket;
  Merger merger;
  DeletionVectors deleted;
  std::vector<Candidate> candidates;

  // For different candidates, from several threads at once.
  Result<Matches> Search(Candidate& candidate, const arrow::RecordBatch& keys,
                         const EncodedKeys& wanted) const {
    Matches matches;
    size_t next = wanted.LowerBound(candidate.keys.min);
    const size_t end = wanted.LowerBound(candidate.keys.max + '\0', next);
    if (next == end) {
      candidate.reader.reset();  // Callers mostly move on through the keys.
      return matches;
    }
    if (!candidate.reader) {
      ARROW_ASSIGN_OR_RAISE(candidate.reader, FileReader::Open(view, bucket, candidate.file));
      candidate.live = candidate.reader->LiveRows(DeletedIn(deleted, *candidate.file));
    }
    const BatchPtr in_range =
        keys.Slice(static_cast<int64_t>(next), static_cast<int64_t>(end - next));
    ARROW_ASSIGN_OR_RAISE(const RowRanges ranges,
                          candidate.reader->PruneToKeys(*in_range, candidate.live));
    if (ranges.empty()) return matches;

    // A page of keys may span many pages of values. So where few rows are wanted and a second
    // read costs no round trip, the keys alone are read first.
    constexpr int64_t kSparseRowsPerKey = 1024;
    int64_t rows_in_pages = 0;
    for (const RowRange& range : ranges) rows_in_pages += range.end - range.begin;
    const bool keys_first = rows_in_pages > kSparseRowsPerKey * in_range->num_rows() &&
                            IsLocal(candidate.file->external_path.value_or(view.store->root()));
    const Columns& columns = keys_first ? view.layout->sort_key : merger.columns();

    const std::vector<int> key = PositionsIn(columns, view.layout->sort_key);
    PositionCursor position_of(ranges);
    int64_t rows_read = 0;
    ARROW_ASSIGN_OR_RAISE(BatchStream stored, candidate.reader->Read(columns, ranges));
    BatchStream matching = MapStream(std::move(stored), [&](const BatchPtr& batch) {
      const EncodedKeys present = EncodedKeys::Of(*batch, key);
      std::vector<uint32_t> rows;
      for (uint32_t row = 0; row < present.size() && next < end;) {
        const int order = present.Compare(row, wanted, next);
        if (order == 0) {
          rows.push_back(row);
          matches.keys.push_back(static_cast<uint32_t>(next));
          matches.positions.push_back(position_of(rows_read + row));
        }
        if (order <= 0) ++row;
        if (order >= 0) ++next;
      }
      rows_read += batch->num_rows();
      return KeepRows(batch, rows);
    });
    if (keys_first) {
      ARROW_RETURN_NOT_OK(ForEachBatch(matching, [](const BatchPtr&) { return Status::OK(); }));
      RowRanges exact;
      for (const int64_t position : matches.positions) Extend(exact, {position, position + 1});
      if (exact.empty()) return matches;
      ARROW_ASSIGN_OR_RAISE(matching, candidate.reader->Read(merger.columns(), std::move(exact)));
    }
    ARROW_ASSIGN_OR_RAISE(matches.rows,
                          CollectStream(matching, VersionSchema(*view.layout, merger.columns())));
    return matches;
  }
};

Result<KeyReader> KeyReader::Make(TableView view, Bucket bucket, Merger merger) {
  ARROW_ASSIGN_OR_RAISE(DeletionVectors deleted, LoadDeletionVectors(view, bucket));
  std::vector<Candidate> candidates;
  // Oldest first, so that versions with equal sequence numbers fold as they do in a scan.
  for (auto file = bucket.files.rbegin(); file != bucket.files.rend(); ++file) {
    ARROW_ASSIGN_OR_RAISE(KeyRange keys, KeyRangeOf(*view.layout, **file));
    candidates.push_back({*file, std::move(keys)});
  }
  return KeyReader(std::make_unique<State>(std::move(view), std::move(bucket.id), std::move(merger),
                                           std::move(deleted), std::move(candidates)));
}

KeyReader::KeyReader(std::unique_ptr<State> state) : state_(std::move(state)) {}
KeyReader::KeyReader(KeyReader&&) noexcept = default;
KeyReader::~KeyReader() = default;

Result<KeyReader::Found> KeyReader::FindVersions(const arrow::RecordBatch& keys) {
  const EncodedKeys wanted = EncodedKeys::Of(keys.columns());
  std::vector<Candidate>& candidates = state_->candidates;
  std::vector<Matches> matches(candidates.size());
  ARROW_RETURN_NOT_OK(ParallelFor(
      *state_->view.runtime().executor, candidates.size(),
      [&](size_t i) { return state_->Search(candidates[i], keys, wanted).Value(&matches[i]); }));

  // Each key's count, then where its versions start, and at last where they end.
  Found found;
  std::vector<uint32_t>& cursors = found.groups.ends;
  cursors.resize(wanted.size());
  for (const Matches& match : matches) {
    for (const uint32_t key : match.keys) ++cursors[key];
  }
  uint32_t total = 0;
  for (uint32_t& cursor : cursors) total += std::exchange(cursor, total);
  found.groups.versions.resize(total);
  for (size_t i = 0; i < matches.size(); ++i) {
    if (matches[i].keys.empty()) continue;
    const auto source = static_cast<uint32_t>(found.files.size());
    for (uint32_t row = 0; const uint32_t key : matches[i].keys) {
      found.groups.versions[cursors[key]++] = {source, row++};
    }
    found.groups.sources.push_back(std::move(matches[i].rows));
    found.groups.levels.push_back(candidates[i].file->level);
    found.files.push_back(candidates[i].file);
    found.positions.push_back(std::move(matches[i].positions));
  }
  return found;
}

Result<Merged> KeyReader::FindRows(const arrow::RecordBatch& keys) {
  ARROW_ASSIGN_OR_RAISE(Found found, FindVersions(keys));
  return state_->merger.Fold(std::move(found.groups), Merger::Retractions::kDrop);
}

}  // namespace tarn
