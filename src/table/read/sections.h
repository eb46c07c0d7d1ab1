// Cutting a keyed bucket's files into key ranges that can be read or rewritten on their own.
#pragma once

#include <vector>

#include "format/data_file.h"
#include "table/filter/filter.h"
#include "table/merge/keys.h"
#include "table/merge/stream_merge.h"
#include "table/read/bucket.h"

namespace tarn {

/// Files that overlap each other, and no file outside.
struct Section {
  KeyRange keys;
  /// Each chain holds files of one level that do not overlap, in key order. Of two files
  /// that may give a key the same sequence number, the older is in an earlier chain.
  std::vector<std::vector<FilePtr>> chains;

  /// Then each key has one version, and nothing needs merging.
  bool is_one_file() const { return chains.size() == 1 && chains[0].size() == 1; }
  std::vector<FilePtr> files() const;
};

/// In key order.
Result<std::vector<Section>> SectionsOf(const Layout& layout, std::span<const FilePtr> files);

/// What is read of each of a bucket's files.
struct FileScan {
  TableView view;
  BucketId bucket;
  DeletionVectors deleted;
  Columns columns;
  Pace pace = Pace::kFrugal;
  /// A file that has no retractions may give plain rows, and not version batches.
  bool wants_only_values = false;

  /// Rows that `filter` rejects may be left out.
  Result<BatchStream> Read(const FilePtr& file, const Filter& filter) const;
};

/// The section's versions, key by key. `key_filter` mentions only the sort key.
GroupStream ReadSection(const std::shared_ptr<const FileScan>& scan, const Section& section,
                        const Filter& key_filter);

}  // namespace tarn
