#include "table/write/level_lift.h"

#include <algorithm>

#include "format/index_file.h"
#include "table/merge/stream_merge.h"

namespace tarn {

Result<LevelLift> LevelLift::Make(const TableView& view, Bucket older) {
  const Layout& layout = *view.layout;
  const bool replaces_blindly = layout.engine == MergeEngine::kDeduplicate &&
                                layout.sequence_fields.empty() &&
                                layout.producer != ChangelogProducer::kLookup;
  const bool needs_rows = !replaces_blindly && layout.engine != MergeEngine::kFirstRow;
  ARROW_ASSIGN_OR_RAISE(Merger merger,
                        Merger::Make(view.layout, needs_rows ? layout.all_columns : Columns()));
  ARROW_ASSIGN_OR_RAISE(KeyReader reader,
                        KeyReader::Make(view, std::move(older), std::move(merger)));
  return LevelLift(view.layout, std::move(reader), needs_rows);
}

Result<VersionGroups> LevelLift::Apply(VersionGroups groups) {
  std::vector<size_t> sought;
  std::vector<RowRef> key_rows;
  for (size_t key = 0; key < groups.ends.size(); ++key) {
    const std::span<const RowRef> versions = VersionsOf(groups, key);
    if (std::ranges::all_of(versions, [&](RowRef row) { return groups.levels[row.source] == 0; })) {
      sought.push_back(key);
      key_rows.push_back(versions.front());
    }
  }
  if (sought.empty()) return groups;
  ARROW_ASSIGN_OR_RAISE(const BatchPtr keys, KeyColumns(groups, key_rows, layout_->sort_key));
  ARROW_ASSIGN_OR_RAISE(const KeyReader::Found found, reader_.FindVersions(*keys));

  const bool first_row = layout_->engine == MergeEngine::kFirstRow;
  for (size_t i = 0; i < found.files.size() && layout_->deletion_vectors && !first_row; ++i) {
    auto& vector = replaced_[found.files[i]->name];
    if (!vector) vector = std::make_shared<DeletionVector>();
    for (const int64_t position : found.positions[i])
      vector->rows.add(static_cast<uint64_t>(position));
  }
  if (!needs_rows_ && !first_row) return groups;

  VersionGroups joined{groups.sources, groups.levels};
  const auto first_found = static_cast<uint32_t>(joined.sources.size());
  for (size_t i = 0; i < found.files.size() && needs_rows_; ++i) {
    joined.sources.push_back(found.groups.sources[i]);
    joined.levels.push_back(found.groups.levels[i]);
  }
  for (size_t key = 0, next = 0; key < groups.ends.size(); ++key) {
    std::span<const RowRef> older;
    if (next < sought.size() && sought[next] == key) older = VersionsOf(found.groups, next++);
    if (first_row && !older.empty()) continue;
    for (const RowRef row : older) joined.versions.push_back({first_found + row.source, row.row});
    std::ranges::copy(VersionsOf(groups, key), std::back_inserter(joined.versions));
    joined.ends.push_back(static_cast<uint32_t>(joined.versions.size()));
  }
  return joined;
}

bool LevelLift::MarkReplaced(DeletionVectors& vectors) const {
  for (const auto& [name, rows] : replaced_) {
    auto marked = std::make_shared<DeletionVector>(*rows);
    if (const auto& known = vectors[name]) marked->rows |= known->rows;
    vectors[name] = std::move(marked);
  }
  return !replaced_.empty();
}

}  // namespace tarn
