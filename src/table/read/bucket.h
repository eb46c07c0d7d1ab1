// The files of one bucket at one snapshot: the unit of merging, compaction and conflict.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "format/file_meta.h"
#include "table/metadata/store.h"

namespace tarn {

struct DeletionVector;

/// The index files of one type in one bucket, in no order.
using IndexFileSet = std::vector<IndexFilePtr>;

/// By name.
bool SameIndexFiles(const IndexFileSet& left, const IndexFileSet& right);

struct Bucket {
  BucketId id;
  int32_t total_buckets = 0;
  /// Keyed: newest first, that is level 0 as IsNewerInLevel0() says, then levels 1, 2, ..., each
  /// in key order. Append: in the order written.
  std::vector<FilePtr> files;
  /// Empty if no row is marked deleted. Spark leaves several in an append table, each with the
  /// vectors of other data files. Whenever Tarn changes a bucket's vectors, it writes them as one.
  IndexFileSet deletion_indexes;
};

/// Where a data file's vector lies in one of the bucket's index files; null if it has none.
const DeletionRange* FindDeletionRange(const Bucket& bucket, std::string_view data_file);

/// Some of a bucket's files, for reading: it may lack the vectors of the others.
Bucket PartOf(const Bucket& bucket, std::vector<FilePtr> files);

/// A total order that rests on the files alone: by highest sequence number, then the wider range of
/// numbers, the later creation and the name.
bool IsNewerInLevel0(const DataFileMeta& file, const DataFileMeta& other);

/// The buckets of these partitions that have files, sorted by id.
Result<std::vector<Bucket>> LoadBuckets(const TableView& view, const SnapshotPtr& snapshot,
                                        std::span<const std::string> partitions);

/// The same for all partitions that pass `test`, some whole partitions at a time.
Status VisitBuckets(const TableView& view, const SnapshotPtr& snapshot, const PartitionTest& test,
                    const std::function<Status(std::vector<Bucket>)>& visit);

/// Sorts ADD entries into buckets, without deletion vectors. It leaves out postponed files.
Result<std::vector<Bucket>> GroupIntoBuckets(const Layout& layout,
                                             std::vector<ManifestEntry> entries);

/// In a list sorted by id; null if it is not there.
const Bucket* FindBucket(std::span<const Bucket> buckets, const BucketId& id);

/// `bucket` without the files that reads must not see.
Bucket VisiblePart(const Layout& layout, Bucket bucket);

/// A level-0 file, or all the files of one higher level.
struct SortedRun {
  int32_t level = 0;
  std::vector<FilePtr> files;
  int64_t bytes = 0;
};

/// Newest first. `files` are in a keyed Bucket's order.
std::vector<SortedRun> SortedRuns(std::span<const FilePtr> files);

/// By data file name.
using DeletionVectors = std::map<std::string, std::shared_ptr<const DeletionVector>>;

Result<DeletionVectors> LoadDeletionVectors(const TableView& view, const Bucket& bucket);

/// Null if none of the file's rows is deleted.
const DeletionVector* DeletedIn(const DeletionVectors& vectors, const DataFileMeta& file);

/// Buckets as opaque bytes, for plans and splits that another process carries out.
Result<std::string> SerializeBuckets(std::span<const Bucket> buckets);
Result<std::vector<Bucket>> ParseBuckets(const Layout& layout, std::string_view bytes);

}  // namespace tarn
