// Rewriting files of an append table, for merging and for clustering.
#pragma once

#include <span>

#include "services/strategy.h"
#include "util/batch_stream.h"

namespace tarn {

/// Cold files stay where they are, and so do those in which another engine has deleted rows.
bool CanRewrite(const Bucket& bucket, const DataFileMeta& file);

/// Work that reads and replaces these files of the bucket.
Work WorkOnFiles(const Bucket& bucket, std::span<const FilePtr> files);

/// Writes `rows` in place of all of `bucket.files`. On an error it leaves no files behind.
Result<Changes> ReplaceAppendFiles(const TableView& view, const Bucket& bucket, int32_t level,
                                   BatchStream rows);

}  // namespace tarn
