#include "table/read/diff.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <arrow/array/array_base.h>
#include <arrow/compare.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include "format/index_file.h"
#include "table/merge/versions.h"
#include "table/read/bucket_reader.h"
#include "table/read/sections.h"

namespace tarn {
namespace {

// The two sides travel through MergeRuns() as levels.
constexpr int32_t kBefore = 1;
constexpr int32_t kAfter = 0;

void MarkDifferences(const ArrayPtr& left, const ArrayPtr& right, std::vector<bool>& differs) {
  const int64_t rows = left->length();
  if (arrow::is_nested(left->type_id())) {
    const auto exact = arrow::EqualOptions().nans_equal(true).signed_zeros_equal(false);
    for (int64_t i = 0; i < rows; ++i) {
      if (!differs[i] && !left->RangeEquals(i, i + 1, i, right, exact)) differs[i] = true;
    }
    return;
  }
  const EncodedKeys left_values = EncodedKeys::Of({&left, 1});
  const EncodedKeys right_values = EncodedKeys::Of({&right, 1});
  for (int64_t i = 0; i < rows; ++i) {
    const bool null = left->IsNull(i);
    if (null != right->IsNull(i) || (!null && left_values.Compare(i, right_values, i) != 0)) {
      differs[i] = true;
    }
  }
}

// For each key that is on both sides, in order, whether its rows differ.
Result<std::vector<bool>> ComparePairs(const VersionGroups& groups) {
  std::vector<RowRef> old_rows;
  std::vector<RowRef> new_rows;
  for (size_t key = 0; key < groups.ends.size(); ++key) {
    if (const auto rows = VersionsOf(groups, key); rows.size() > 1) {
      old_rows.push_back(rows.front());
      new_rows.push_back(rows.back());
    }
  }
  std::vector<bool> differs(old_rows.size());
  for (int column = 0; column < groups.sources[0]->num_columns() - 2; ++column) {
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr left, GatherColumn(groups.sources, column, old_rows));
    ARROW_ASSIGN_OR_RAISE(const ArrayPtr right, GatherColumn(groups.sources, column, new_rows));
    MarkDifferences(left, right, differs);
  }
  return differs;
}

Result<BatchPtr> ChangesIn(const VersionGroups& groups, DiffOptions options) {
  std::vector<bool> differs;
  if (options.skip_unchanged) {
    ARROW_ASSIGN_OR_RAISE(differs, ComparePairs(groups));
  }
  std::vector<RowRef> rows;
  std::vector<RowKind> kinds;
  const auto emit = [&](RowRef row, RowKind kind) {
    rows.push_back(row);
    kinds.push_back(kind);
  };
  for (size_t key = 0, pair = 0; key < groups.ends.size(); ++key) {
    const std::span<const RowRef> sides = VersionsOf(groups, key);
    if (sides.size() == 1) {
      const bool is_old = groups.levels[sides[0].source] == kBefore;
      emit(sides[0], is_old ? RowKind::kDelete : RowKind::kInsert);
    } else if (!options.skip_unchanged || differs[pair++]) {
      if (options.with_old_rows) emit(sides.front(), RowKind::kUpdateBefore);
      emit(sides.back(), RowKind::kUpdateAfter);
    }
  }
  ARROW_ASSIGN_OR_RAISE(const BatchPtr changes, GatherRows(groups.sources, rows));
  return WithKinds(changes, std::move(kinds));
}

// The keys, in order but with repeats, of `side`'s live rows that `other` does not have live.
Status AddOwnRows(const TableView& view, const Bucket& side, const Bucket& other,
                  std::vector<SortedInput>& inputs) {
  ARROW_ASSIGN_OR_RAISE(OwnRows own, OwnRowsOf(view, side, other));
  const auto scan = std::make_shared<const FileScan>(view, side.id, std::move(own.skipped),
                                                     view.layout->sort_key);
  ARROW_ASSIGN_OR_RAISE(auto sections, SectionsOf(*view.layout, own.files));
  const size_t count = sections.size();
  inputs.push_back({ConcatStreams(count, [scan, sections = std::move(sections)](size_t i) {
    return MapGroups(ReadSection(scan, sections[i], {}), [](const VersionGroups& groups) {
      return GatherRows(groups.sources, groups.versions);
    });
  })});
  return Status::OK();
}

// Which of a bucket's stored versions count at one snapshot.
class BucketState {
 public:
  static Result<BucketState> Of(const TableView& view, const Bucket& bucket) {
    BucketState state;
    ARROW_ASSIGN_OR_RAISE(const DeletionVectors vectors, LoadDeletionVectors(view, bucket));
    for (size_t age = 0; const FilePtr& file : bucket.files) {
      const auto vector = vectors.find(file->name);
      state.files_[file->name] = {age++, file->level,
                                  vector != vectors.end() ? vector->second : nullptr};
    }
    return state;
  }

  bool Has(const DataFileMeta& file) const { return files_.contains(file.name); }

  // What a search of this state's files alone would have found.
  VersionGroups Select(const KeyReader::Found& found) const {
    VersionGroups groups{found.groups.sources};
    std::vector<const File*> files;
    for (const FilePtr& file : found.files) {
      const auto known = files_.find(file->name);
      files.push_back(known != files_.end() ? &known->second : nullptr);
      groups.levels.push_back(files.back() != nullptr ? files.back()->level : 0);
    }
    const auto is_live = [&](RowRef row) {
      const File* file = files[row.source];
      return file != nullptr &&
             !(file->deleted && file->deleted->rows.contains(
                                    static_cast<uint64_t>(found.positions[row.source][row.row])));
    };
    for (size_t key = 0; key < found.groups.ends.size(); ++key) {
      const ptrdiff_t first = std::ssize(groups.versions);
      std::ranges::copy_if(VersionsOf(found.groups, key), std::back_inserter(groups.versions),
                           is_live);
      std::ranges::sort(groups.versions.begin() + first, groups.versions.end(), std::greater(),
                        [&](RowRef row) { return files[row.source]->age; });
      groups.ends.push_back(static_cast<uint32_t>(groups.versions.size()));
    }
    return groups;
  }

 private:
  struct File {
    size_t age = 0;
    int32_t level = 0;
    std::shared_ptr<const DeletionVector> deleted;
  };

  absl::flat_hash_map<std::string, File> files_;
};

}  // namespace

Result<OwnRows> OwnRowsOf(const TableView& view, const Bucket& side, const Bucket& other) {
  ARROW_ASSIGN_OR_RAISE(DeletionVectors deleted, LoadDeletionVectors(view, side));
  ARROW_ASSIGN_OR_RAISE(const DeletionVectors deleted_there, LoadDeletionVectors(view, other));
  absl::flat_hash_set<std::string_view> files_there;
  for (const FilePtr& file : other.files) files_there.insert(file->name);

  std::vector<FilePtr> files;
  for (const FilePtr& file : side.files) {
    if (files_there.contains(file->name)) {
      const DeletionVector* there = DeletedIn(deleted_there, *file);
      if (there == nullptr) continue;
      auto skipped = std::make_shared<DeletionVector>(*there);
      if (const DeletionVector* here = DeletedIn(deleted, *file)) skipped->rows -= here->rows;
      if (skipped->rows.isEmpty()) continue;
      skipped->rows.flip(0, file->rows);
      deleted[file->name] = std::move(skipped);
    }
    files.push_back(file);
  }
  return OwnRows{std::move(files), std::move(deleted)};
}

BatchStream DiffStreams(LayoutPtr layout, Columns columns, BatchStream before, BatchStream after,
                        DiffOptions options) {
  std::vector<SortedInput> sides;
  sides.push_back({std::move(before), kBefore});
  sides.push_back({std::move(after), kAfter});
  return MapGroups(MergeRuns(std::move(sides), PositionsIn(columns, layout->sort_key)),
                   [options](const VersionGroups& groups) { return ChangesIn(groups, options); });
}

Result<BatchStream> DiffBuckets(const TableView& view, const Bucket& before, const Bucket& after,
                                DiffOptions options, std::span<const FilePtr> written) {
  std::vector<SortedInput> inputs;
  if (written.empty()) {
    ARROW_RETURN_NOT_OK(AddOwnRows(view, before, after, inputs));
    ARROW_RETURN_NOT_OK(AddOwnRows(view, after, before, inputs));
  } else {
    const Bucket source{.id = after.id, .files = {written.begin(), written.end()}};
    ARROW_RETURN_NOT_OK(AddOwnRows(view, source, {}, inputs));
  }

  // The sides share most of their files, so one search serves both.
  const LayoutPtr& layout = view.layout;
  ARROW_ASSIGN_OR_RAISE(const Merger merger, Merger::Make(layout, layout->all_columns));
  ARROW_ASSIGN_OR_RAISE(BucketState old_side, BucketState::Of(view, before));
  ARROW_ASSIGN_OR_RAISE(BucketState new_side, BucketState::Of(view, after));
  Bucket both{.id = after.id, .files = after.files};
  std::ranges::copy_if(before.files, std::back_inserter(both.files),
                       [&](const FilePtr& file) { return !new_side.Has(*file); });
  ARROW_ASSIGN_OR_RAISE(KeyReader reader, KeyReader::Make(view, std::move(both), merger));

  std::vector<int> key = PositionsIn(layout->sort_key, layout->sort_key);
  return MapGroups(
      MergeRuns(std::move(inputs), key),
      [layout, key, options, merger, reader = std::move(reader), old_side = std::move(old_side),
       new_side = std::move(new_side)](const VersionGroups& groups) mutable -> Result<BatchPtr> {
        std::vector<RowRef> distinct;
        for (const uint32_t end : groups.ends) distinct.push_back(groups.versions[end - 1]);
        ARROW_ASSIGN_OR_RAISE(const BatchPtr keys, KeyColumns(groups, distinct, key));
        ARROW_ASSIGN_OR_RAISE(const KeyReader::Found found, reader.FindVersions(*keys));
        constexpr auto kDrop = Merger::Retractions::kDrop;
        ARROW_ASSIGN_OR_RAISE(const Merged old_rows, merger.Fold(old_side.Select(found), kDrop));
        ARROW_ASSIGN_OR_RAISE(const Merged new_rows, merger.Fold(new_side.Select(found), kDrop));
        BatchStream changes = DiffStreams(layout, layout->all_columns, StreamOf({old_rows.rows}),
                                          StreamOf({new_rows.rows}), options);
        return CollectStream(changes, new_rows.rows->schema());
      });
}

}  // namespace tarn
