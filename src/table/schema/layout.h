// One version of a table's schema, with everything that follows from it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/file_meta.h"
#include "format/schema.h"
#include "table/schema/options.h"
#include "util/batch_stream.h"

namespace tarn {

enum class MergeEngine : uint8_t { kDeduplicate, kFirstRow, kPartialUpdate, kAggregation };
enum class ChangelogProducer : uint8_t { kNone, kInput, kLookup, kFullCompaction };

/// With this as its `bucket`, a table's new rows wait in a bucket of the same number, unsorted and
/// hidden from reads, until another engine's compaction moves them to real ones.
inline constexpr int32_t kPostponedBucket = -2;

/// Some of a table's columns, by position in its schema.
using Columns = std::vector<int>;

/// Immutable. Making one fails, by name, on a feature that Tarn could not read rightly.
struct Layout {
  static Result<std::shared_ptr<const Layout>> Make(std::string root, TableSchema schema,
                                                    std::string branch = {});

  std::string root;    ///< The table's folder: absolute, with no slash at the end.
  std::string branch;  ///< The branch whose schema this is; empty for the main one.
  TableSchema schema;
  Options options;
  SchemaPtr arrow_schema;

  Columns all_columns;
  Columns primary_key;  ///< In declared order; empty in an append table.
  Columns partition_key;
  Columns sort_key;  ///< The primary key without the partition columns: the order within files.
  Columns bucket_key;
  Columns sequence_fields;

  /// `bucket`. -1 is dynamic in a keyed table, and a single bucket 0 in an append table. A
  /// partition that has files keeps the count that they carry.
  int32_t buckets = -1;
  int32_t top_level = 0;
  MergeEngine engine = MergeEngine::kDeduplicate;
  ChangelogProducer producer = ChangelogProducer::kNone;
  bool deletion_vectors = false;
  /// The key lacks a partition column. A key then has a row in one bucket of the whole table, and
  /// may have left deletes behind in others. No hash index is kept.
  bool cross_partition = false;

  struct DataPath {
    std::string root;
    int64_t weight = 1;
  };
  /// `data-file.external-paths`: if there are any, new data files go there and not under `root`.
  std::vector<DataPath> data_paths;

  /// Rows leave level 0 by being merged with their key's older row. So above level 0 a row is
  /// whole, and of a key's rows there only the one in the lowest level counts.
  bool lifts_level0 = false;
  /// Reads skip level 0. Above it, once deletion vectors are applied, a key has one row at most.
  bool hides_level0 = false;
  /// Whether a key's row is simply its version with the highest sequence number, or no row if
  /// that is a retraction. Otherwise its versions must go through a Merger.
  bool newest_version_wins = false;
  /// `sequence.snapshot-ordering`: a row's sequence number is the id of the snapshot that added it.
  bool orders_by_snapshot = false;
  /// `target-file-size`, whose default depends on the kind of table.
  int64_t target_file_bytes = 0;
  /// OK, or why Tarn may read this table but not change it.
  Status writable;
  /// OK, or why Tarn may not even delete its old snapshots and its orphans.
  Status cleanable;
  /// OK, or which column has an aggregate function that Tarn lacks.
  Status mergeable;

  bool keyed() const { return !primary_key.empty(); }
  bool dynamic_buckets() const { return keyed() && buckets == -1; }
  bool postpones_buckets() const { return buckets == kPostponedBucket; }

  /// Rows below this level have yet to enter the changelog.
  int32_t published_level() const {
    if (producer == ChangelogProducer::kFullCompaction) return top_level;
    return producer == ChangelogProducer::kLookup ? 1 : 0;
  }

  /// Whether every row of the file has `min_sequence` as its number, whatever the file stores.
  bool IsNumberedBySnapshot(const DataFileMeta& file) const {
    return orders_by_snapshot && file.source == FileSource::kAppend;
  }

  /// Whether a rewrite should merge the file with its neighbours.
  bool IsSmall(const DataFileMeta& file) const {
    return static_cast<double>(file.size) < 0.7 * static_cast<double>(target_file_bytes);
  }

  std::vector<Field> FieldsOf(std::span<const int> columns) const;
  std::vector<Type> TypesOf(std::span<const int> columns) const;
  std::vector<std::string> NamesOf(std::span<const int> columns) const;
  SchemaPtr SchemaOf(std::span<const int> columns) const;

  /// The columns with these names, or all for none. An unknown name gets a suggestion.
  Result<Columns> Resolve(std::span<const std::string> names) const;

  /// Such as `day=2024-05-14`; empty in an unpartitioned table.
  Result<std::string> PartitionDirectory(std::string_view partition) const;
  /// From the root, such as `day=2024-05-14/bucket-0`.
  Result<std::string> BucketDirectory(const BucketId& bucket) const;
  /// Where the file is, on whichever tier.
  Result<std::string> PathOf(const BucketId& bucket, const DataFileMeta& file) const;
  Result<std::string> PathOf(const IndexFileMeta& file) const;
  /// The `external_path` of a new data file, if the table has `data_paths`.
  Result<std::optional<std::string>> ExternalPathFor(const BucketId& bucket,
                                                     std::string_view name) const;
  /// Whether new data files may be put at this path.
  bool IsInDataPaths(std::string_view path) const;
};

using LayoutPtr = std::shared_ptr<const Layout>;

/// The refusal of any change to a branch.
Status BranchIsReadOnly(std::string_view branch);

/// Whether a folder is named as BucketDirectory(), or another engine, names a bucket's.
bool IsBucketFolder(std::string_view name);

/// The columns with these names, or all for none. An unknown name gets a suggestion.
Result<Columns> ResolveColumns(std::span<const Field> fields, std::span<const std::string> names);

/// Where each of `wanted` is in `columns`, which holds them all.
std::vector<int> PositionsIn(std::span<const int> columns, std::span<const int> wanted);

/// `first`, followed by those of `more` that it lacks.
Columns Union(Columns first, std::span<const int> more);

}  // namespace tarn
