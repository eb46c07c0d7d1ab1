// One of the table's snapshots as an Iceberg snapshot over the same data files.
//
// Where reads skip level 0, a key has one row at most above it once deletion vectors are applied.
// So those files and vectors are the table, with nothing to merge. An append table's are too.
#pragma once

#include <span>
#include <string>

#include "services/iceberg_folder.h"

namespace tarn::iceberg {

/// What ListedSnapshot::commit is for this one.
std::string CommitOf(const Snapshot& snapshot);

/// kUnsupported unless Iceberg's readers can read the file as a file of `view`'s table.
Status CheckFileFits(const TableView& view, const BucketId& bucket, const DataFileMeta& file);

/// Writes the files of snapshots for one version. It takes row ids from `metadata`, and notes there
/// the files that are retired. For one thread.
class SnapshotWriter {
 public:
  SnapshotWriter(std::shared_ptr<TableStore> store, Draft& draft, Metadata& metadata)
      : store_(std::move(store)), draft_(draft), metadata_(metadata) {}

  // Both fail with kUnsupported if the snapshot cannot be shown rightly under the schema of
  // `reader`. `base` is null, or a snapshot whose manifests are kept wherever they still hold.

  /// The last of `history`, from the changes since its first, which is `base`. Without a base,
  /// `history` starts with null and then the table's first snapshot.
  Result<ListedSnapshot> FromChanges(const ListedSnapshot* base,
                                     std::span<const SnapshotPtr> history, const TableView& reader);

  /// From all of its live files.
  Result<ListedSnapshot> FromFiles(const ListedSnapshot* base, const Snapshot& snapshot,
                                   const TableView& reader);

 private:
  class Builder;

  const std::shared_ptr<TableStore> store_;
  Draft& draft_;
  Metadata& metadata_;
};

}  // namespace tarn::iceberg
