#include "services/append_files.h"

#include <algorithm>
#include <utility>

#include "table/metadata/cold_name.h"
#include "table/write/compaction.h"
#include "table/write/file_writer.h"

namespace tarn {

bool CanRewrite(const Bucket& bucket, const DataFileMeta& file) {
  return !IsCold(file) && FindDeletionRange(bucket, file.name) == nullptr;
}

Work WorkOnFiles(const Bucket& bucket, std::span<const FilePtr> files) {
  return {.buckets = {{bucket.id,
                       bucket.total_buckets,
                       {files.begin(), files.end()},
                       bucket.deletion_indexes}},
          .files = std::ssize(files),
          .bytes = TotalBytes(files)};
}

Result<Changes> ReplaceAppendFiles(const TableView& view, const Bucket& bucket, int32_t level,
                                   BatchStream rows) {
  if (NewestSchemaIn(bucket) > view.layout->schema.id) {
    return Conflict("the table's columns have changed");
  }
  Changes changes;
  FileTarget target{.bucket = bucket.id,
                    .total_buckets = bucket.total_buckets,
                    .level = level,
                    .source = FileSource::kCompact,
                    .min_sequence = INT64_MAX};
  int64_t rows_missing = 0;
  for (const FilePtr& file : bucket.files) {
    changes.entries.push_back({EntryKind::kDelete, bucket.id, bucket.total_buckets, file});
    target.min_sequence = std::min(target.min_sequence, file->min_sequence);
    target.max_sequence = std::max(target.max_sequence, file->max_sequence);
    rows_missing += file->rows;
  }
  if (view.layout->deletion_vectors) {  // Rows deleted meanwhile must not come back.
    changes.indexes.push_back(
        {bucket.id, kDeletionIndex, bucket.deletion_indexes, bucket.deletion_indexes});
  }

  Status status = WriteFiles(view, std::move(target), std::move(rows), changes);
  for (const ManifestEntry& entry : changes.entries) {
    if (entry.kind == EntryKind::kAdd) rows_missing -= entry.file->rows;
  }
  if (status.ok() && rows_missing != 0) {
    status = Corrupt("the files differ by {} rows from what the manifests say", rows_missing);
  }
  if (status.ok()) return changes;
  Discard(view, changes);
  return status;
}

}  // namespace tarn
