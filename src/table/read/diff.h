// The changes between two states of the same keys.
#pragma once

#include "table/merge/merger.h"
#include "table/metadata/lineage.h"
#include "table/read/bucket.h"

namespace tarn {

/// Marks a COMPACT snapshot that may change what a scan shows, so that followers must compare.
inline constexpr const char* kChangesRowsProperty = "tarn.changes-rows";

/// Java's compactions drop expired rows in passing. Tarn deletes them in a commit of their own.
/// Postponed rows first show when a compaction gives them a bucket.
inline bool MayChangeRows(const Layout& layout, const Snapshot& compaction) {
  return compaction.properties.contains(kChangesRowsProperty) || layout.postpones_buckets() ||
         (layout.options.Has("record-level.expire-time") && !IsTarns(compaction));
}

struct DiffOptions {
  /// Give an update as -U with the old row and +U with the new, rather than the +U alone.
  bool with_old_rows = true;
  /// Leave out keys whose row is the same on both sides.
  bool skip_unchanged = true;
};

/// Some of a bucket's rows: those of `files` that are not `skipped`.
struct OwnRows {
  std::vector<FilePtr> files;
  DeletionVectors skipped;
};

/// The rows that are live in `side` and not in `other`, which is another state of the same bucket.
Result<OwnRows> OwnRowsOf(const TableView& view, const Bucket& side, const Bucket& other);

/// Joins two key-ordered streams of version batches of `columns`, which hold no retractions, into
/// one whose kinds are +I, -U, +U and -D. A delete carries the old row.
BatchStream DiffStreams(LayoutPtr layout, Columns columns, BatchStream before, BatchStream after,
                        DiffOptions options);

/// The same for two states of a keyed bucket, from exactly the files given, with all columns. It
/// looks up, on both sides, only the keys in files or deletion vectors that differ; or, if
/// the caller knows that no others changed, those in the files `written`.
Result<BatchStream> DiffBuckets(const TableView& view, const Bucket& before, const Bucket& after,
                                DiffOptions options, std::span<const FilePtr> written = {});

}  // namespace tarn
