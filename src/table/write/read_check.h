// Whether later commits have written what a write has read.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "table/filter/filter.h"
#include "table/write/write_buffer.h"

namespace tarn {

/// The data files that some commits wrote. Compactions do not count.
using WrittenFiles = std::map<BucketId, std::vector<FilePtr>>;

/// For the snapshots after `since`, up to `latest`. Nothing if any row may have changed: one of
/// them has expired, or has changed rows in another way than by adding files.
Result<std::optional<WrittenFiles>> WrittenSince(const TableView& view, int64_t since,
                                                 const SnapshotPtr& latest);

/// Whether these new files of a bucket hold a row, or a delete, that was read. Thread-safe.
using ReadTest = std::function<Result<bool>(const BucketId&, std::span<const FilePtr>)>;

/// Reads the stored rows and deletes that `filter` keeps, each by its own values.
ReadTest ReadsRows(const TableView& view, const Filter& filter);

/// Reads every key that a row which `filter` keeps could have; in an append table, those rows.
ReadTest ReadsRange(const TableView& view, const Filter& filter);

/// Reads the keys in `buffer`, which must outlive the test.
ReadTest ReadsKeys(const TableView& view, const WriteBuffer& buffer);

/// kConflict if a snapshot after `since`, up to `latest`, may have changed what was read.
Status CheckRead(const TableView& view, int64_t since, const SnapshotPtr& latest,
                 const ReadTest& was_read);

/// The same for a caller who has scanned or looked up snapshot `since`, if there is one, and so
/// has not seen its hidden level 0 either.
Status CheckCallersRead(const TableView& view, std::optional<int64_t> since,
                        const SnapshotPtr& latest, const ReadTest& was_read);

/// kConflict if the write has a position, and as of `latest` that is not where it expects it.
Status CheckPosition(const TableView& view, const WriteOptions& options, const SnapshotPtr& latest);

}  // namespace tarn
