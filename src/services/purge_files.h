// The first step of a purge: live files and indexes that hold nothing dead.
#pragma once

#include <functional>
#include <stop_token>

#include "table/metadata/store.h"
#include "table/read/bucket.h"
#include "tarn/restore.h"

namespace tarn {

/// Takes a keyed table's merged rows as a version batch of all columns, and leaves out what only
/// the caller knows to be dead. Gives the same batch if nothing is. Thread-safe. May be empty.
using RowEraser = std::function<Result<BatchPtr>(const Layout& layout, const BatchPtr& rows)>;

/// Rewrites the buckets that hold old versions, deleted rows or dropped columns; with `erase`, all.
/// It counts their files in `summary`.
Status RewriteWithoutDeadRows(const TableView& view, const PurgeOptions& options,
                              const RowEraser& erase, PurgeSummary& summary);

using BucketTest = bool (*)(const TableView& view, const Bucket& bucket);
using FileTest = Result<bool> (*)(const TableView& view, const BucketId& bucket,
                                  const DataFileMeta& file);

/// The same for another purpose: compacts the buckets that need merging or have an outdated file,
/// and leaves none of those files.
Status RewriteBuckets(const TableView& view, BucketTest needs_merging, FileTest is_outdated);

/// Leaves in the indexes of dynamic buckets only the hashes of stored keys, and removes the
/// indexes of buckets that have no files.
Status RewriteIndexesWithoutDeadKeys(const TableView& view, const std::stop_token& stop);

}  // namespace tarn
