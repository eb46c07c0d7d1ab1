// Merging level-0 rows with their keys' older rows, in tables that lift level 0 (see Layout).
#pragma once

#include <map>
#include <string>

#include "table/read/bucket_reader.h"

namespace tarn {

/// The before-and-after lookup of one compaction. For one thread.
class LevelLift {
 public:
  /// `older` has the files that the compaction leaves alone.
  static Result<LevelLift> Make(const TableView& view, Bucket older);

  /// For each key that has only level-0 versions, finds its older row. That joins the key's
  /// versions if the merge or the changelog needs it. In a first-row table it ends the key instead.
  /// `groups` hold all columns.
  Result<VersionGroups> Apply(VersionGroups groups);

  /// Adds the rows that were found, and so replaced, to their files' deletion vectors.
  /// Returns whether there were any.
  bool MarkReplaced(DeletionVectors& vectors) const;

 private:
  LevelLift(LayoutPtr layout, KeyReader reader, bool needs_rows)
      : layout_(std::move(layout)), reader_(std::move(reader)), needs_rows_(needs_rows) {}

  LayoutPtr layout_;
  KeyReader reader_;
  bool needs_rows_;
  std::map<std::string, std::shared_ptr<DeletionVector>> replaced_;
};

}  // namespace tarn
