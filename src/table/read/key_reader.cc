#include <arrow/record_batch.h>

#include <algorithm>
#include <optional>

#include "table/merge/keys.h"
#include "table/read/bucket_reader.h"
#include "table/read/file_reader.h"
#include "table/read/key_search.h"
#include "util/parallel.h"

namespace tarn {
namespace {

struct Candidate {
  FilePtr file;
  KeyRange keys;
  std::optional<FileReader> reader;  // Opened when a key first falls in its range.
  RowRanges live;
};

}  // namespace

struct KeyReader::State {
  TableView view;
  BucketId bucket;
  Merger merger;
  DeletionVectors deleted;
  std::vector<Candidate> candidates;

  // For different candidates, from several threads at once.
  Result<KeyMatches> Search(Candidate& candidate, const arrow::RecordBatch& keys,
                            const EncodedKeys& wanted) const {
    const size_t first = wanted.LowerBound(candidate.keys.min);
    const size_t end = wanted.LowerBound(candidate.keys.max + '\0', first);
    if (first == end) {
      candidate.reader.reset();  // Callers mostly move on through the keys.
      return KeyMatches();
    }
    if (!candidate.reader) {
      ARROW_ASSIGN_OR_RAISE(candidate.reader, FileReader::Open(view, bucket, candidate.file));
      candidate.live = candidate.reader->LiveRows(DeletedIn(deleted, *candidate.file));
    }
    const BatchPtr in_range =
        keys.Slice(static_cast<int64_t>(first), static_cast<int64_t>(end - first));
    ARROW_ASSIGN_OR_RAISE(KeyMatches matches,
                          SearchFile(view, *candidate.file, *candidate.reader, candidate.live,
                                     *in_range, merger.columns()));
    for (uint32_t& key : matches.keys) key += first;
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
  std::vector<KeyMatches> matches(candidates.size());
  ARROW_RETURN_NOT_OK(ParallelFor(
      *state_->view.runtime().executor, candidates.size(),
      [&](size_t i) { return state_->Search(candidates[i], keys, wanted).Value(&matches[i]); }));

  // Each key's count, then where its versions start, and at last where they end.
  Found found;
  std::vector<uint32_t>& cursors = found.groups.ends;
  cursors.resize(wanted.size());
  for (const KeyMatches& match : matches) {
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
