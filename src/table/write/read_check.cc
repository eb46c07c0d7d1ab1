#include "table/write/read_check.h"

#include <arrow/record_batch.h>

#include <algorithm>

#include "table/metadata/ancestry.h"
#include "table/metadata/lineage.h"
#include "table/read/diff.h"
#include "table/read/sections.h"
#include "table/read/stored_column.h"
#include "table/write/key_streams.h"
#include "util/text.h"

namespace tarn {
namespace {

bool IsGone(const Status& status) {
  return Is(status, ErrorKind::kExpired) || Is(status, ErrorKind::kNotFound);
}

// False if the snapshot changes rows in another way.
Result<bool> AddWrittenFiles(const TableView& view, const Snapshot& snapshot, WrittenFiles& files) {
  if (snapshot.kind == CommitKind::kOverwrite) return false;
  if (snapshot.kind == CommitKind::kCompact) return !MayChangeRows(*view.layout, snapshot);
  if (snapshot.kind != CommitKind::kAppend) return true;
  ARROW_ASSIGN_OR_RAISE(const auto entries, view.store->manifests().ReadEntries(snapshot.delta));
  for (const ManifestEntry& entry : entries) {
    if (entry.kind != EntryKind::kAdd) return false;
    files[entry.bucket].push_back(entry.file);
  }
  return true;
}

// Whether `select` finds a row in any batch.
template <typename Select>
Result<bool> FindsAnyRow(BatchStream rows, Select select) {
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const BatchPtr batch, rows());
    if (!batch) return false;
    if (batch->num_rows() == 0) continue;
    ARROW_ASSIGN_OR_RAISE(const std::vector<uint32_t> found, select(*batch));
    if (!found.empty()) return true;
  }
}

Result<std::optional<WrittenFiles>> HiddenFilesOf(const TableView& view, int64_t id) {
  WrittenFiles hidden;
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot, view.store->history().Get(id));
  if (LiftedThrough(*snapshot) >= id) return hidden;
  ARROW_RETURN_NOT_OK(VisitBuckets(view, snapshot, {}, [&](const std::vector<Bucket>& buckets) {
    for (const Bucket& bucket : buckets) {
      for (const FilePtr& file : bucket.files) {
        if (file->level == 0) hidden[bucket.id].push_back(file);
      }
    }
    return Status::OK();
  }));
  return hidden;
}

Status CheckNoneRead(const Result<std::optional<WrittenFiles>>& written, int64_t since,
                     const ReadTest& was_read) {
  const auto any_was_read = [&]() -> Result<bool> {
    ARROW_RETURN_NOT_OK(written);
    const std::optional<WrittenFiles>& known = *written;
    if (!known) return true;
    for (const auto& [bucket, files] : *known) {
      ARROW_ASSIGN_OR_RAISE(const bool is_read, was_read(bucket, files));
      if (is_read) return true;
    }
    return false;
  }();
  if (!IsGone(any_was_read.status())) ARROW_RETURN_NOT_OK(any_was_read);
  if (!any_was_read.ValueOr(true)) return Status::OK();
  return Conflict("the table has changed since snapshot {}", since);
}

}  // namespace

Result<std::optional<WrittenFiles>> WrittenSince(const TableView& view, int64_t since,
                                                 const SnapshotPtr& latest) {
  if (IdOf(latest) < since) return std::nullopt;
  WrittenFiles files;
  for (int64_t id = IdOf(latest); id > since; --id) {
    const auto only_adds = [&]() -> Result<bool> {
      ARROW_ASSIGN_OR_RAISE(const SnapshotPtr snapshot,
                            id == latest->id ? latest : view.store->history().Get(id));
      return AddWrittenFiles(view, *snapshot, files);
    }();
    if (!IsGone(only_adds.status())) ARROW_RETURN_NOT_OK(only_adds);
    if (!only_adds.ValueOr(false)) return std::nullopt;
  }
  return files;
}

ReadTest ReadsRows(const TableView& view, const Filter& filter) {
  return [=](const BucketId& bucket, std::span<const FilePtr> files) -> Result<bool> {
    if (filter.keeps_all()) return true;
    const FileScan scan{view, bucket, {}, filter.Columns()};
    return FindsAnyRow(
        ConcatStreams(files.size(), [&](size_t i) { return scan.Read(files[i], filter); }),
        [&](const arrow::RecordBatch& rows) { return filter.Select(rows, scan.columns); });
  };
}

ReadTest ReadsRange(const TableView& view, const Filter& filter) {
  // A new version may make a key's row meet the filter, or cease to, whatever values it has.
  const ReadTest has_row =
      ReadsRows(view, view.layout->keyed() ? filter.Restrict(view.layout->sort_key) : filter);
  return [=](const BucketId& bucket, std::span<const FilePtr> files) -> Result<bool> {
    ARROW_ASSIGN_OR_RAISE(const auto partition,
                          StatsOfPartition(*view.layout, bucket.partition, 1));
    if (!filter.MayMatch(1, [&](int column) { return partition[column]; })) return false;
    return has_row(bucket, files);
  };
}

ReadTest ReadsKeys(const TableView& view, const WriteBuffer& buffer) {
  return [view, &buffer](const BucketId& bucket, std::span<const FilePtr> files) -> Result<bool> {
    BatchStream given = buffer.RowsThatMayBeIn(bucket);
    if (!given) return false;
    ARROW_ASSIGN_OR_RAISE(BatchStream keys, KeysInFiles(view, bucket, files));
    KeyCursor written(std::move(keys));
    return FindsAnyRow(std::move(given), [&](const arrow::RecordBatch& rows) {
      return written.Select(rows, view.layout->sort_key);
    });
  };
}

Status CheckRead(const TableView& view, int64_t since, const SnapshotPtr& latest,
                 const ReadTest& was_read) {
  if (IdOf(latest) < since) return Conflict("the table has no snapshot {}", since);
  return CheckNoneRead(WrittenSince(view, since, latest), since, was_read);
}

Status CheckCallersRead(const TableView& view, std::optional<int64_t> since,
                        const SnapshotPtr& latest, const ReadTest& was_read) {
  if (!since) return Status::OK();
  if (*since < 0) return Invalid("a snapshot's id cannot be {}", *since);
  ARROW_RETURN_NOT_OK(CheckRead(view, *since, latest, was_read));
  if (!view.layout->hides_level0 || *since == 0) return Status::OK();
  return CheckNoneRead(HiddenFilesOf(view, *since), *since, was_read);
}

Status CheckPosition(const TableView& view, const WriteOptions& options,
                     const SnapshotPtr& latest) {
  if (!options.position) return Status::OK();
  const std::string& name = options.position->name;
  ARROW_ASSIGN_OR_RAISE(const Ancestry ancestry, AncestryOf(view, latest));
  const auto stored = std::ranges::find(ancestry.positions, name, &SourcePosition::name);
  const std::string offset = stored == ancestry.positions.end() ? "" : stored->offset;
  if (offset == options.previous_offset) return Status::OK();
  return Conflict("the position {} is at {} rather than {}", Quote(name), Quote(offset),
                  Quote(options.previous_offset));
}

}  // namespace tarn
