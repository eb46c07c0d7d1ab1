#include "services/check_sharing.h"

#include <arrow/record_batch.h>

#include <algorithm>
#include <utility>

#include "format/binary_row.h"
#include "table/merge/sorter.h"
#include "table/merge/stream_merge.h"
#include "table/merge/versions.h"
#include "table/read/bucket_reader.h"
#include "table/read/scan.h"
#include "table/schema/foreign_options.h"
#include "util/text.h"

namespace tarn {
namespace {

// The keys that are out of place, and what is wrong with the first.
struct MisplacedKeys {
  int64_t count = 0;
  std::string first;
};

// `rows` start with the columns of the primary key.
std::string DescribeKey(const Layout& layout, const arrow::RecordBatch& rows, int64_t row) {
  std::vector<std::string> parts;
  for (int position = 0; const Field& field : layout.FieldsOf(layout.primary_key)) {
    parts.push_back(ToString(field.type, ValueAt(*rows.column(position++), row)));
  }
  return Quote(JoinNames(parts));
}

// With fixed buckets, a key that is in two is in a wrong one.
Status FindKeysInWrongBucket(const TableView& view, const Bucket& bucket, MisplacedKeys& found) {
  const Layout& layout = *view.layout;
  if (bucket.total_buckets < 2 || !CheckOptionsAllow(layout, Operation::kHashKeys).ok()) {
    return Status::OK();
  }
  const Columns columns = Union(layout.primary_key, layout.bucket_key);
  ARROW_ASSIGN_OR_RAISE(BatchStream keys, ReadBucket(view, bucket, columns));
  return ForEachBatch(keys, [&](const BatchPtr& batch) {
    std::vector<int32_t> hashes(batch->num_rows());
    HashRows(layout.TypesOf(layout.bucket_key),
             ColumnsAt(*batch, PositionsIn(columns, layout.bucket_key)), hashes);
    for (int64_t row = 0; row < batch->num_rows(); ++row) {
      const int32_t right = BucketOfHash(hashes[row], bucket.total_buckets);
      if (right == bucket.id.bucket || found.count++ > 0) continue;
      found.first = Format("the key {} lies in bucket {}, but belongs in bucket {}",
                           DescribeKey(layout, *batch, row), bucket.id.bucket, right);
    }
    return Status::OK();
  });
}

// `places` says where a key is, from the levels of two of its rows.
Status FindRepeatedKeys(const Layout& layout, GroupStream merged, MisplacedKeys& found,
                        std::string (*places)(int32_t, int32_t)) {
  while (true) {
    ARROW_ASSIGN_OR_RAISE(const VersionGroups groups, merged());
    if (groups.ends.empty()) return Status::OK();
    for (size_t key = 0; key < groups.ends.size(); ++key) {
      const std::span<const RowRef> rows = VersionsOf(groups, key);
      if (rows.size() < 2 || found.count++ > 0) continue;
      found.first = Format("the key {} lies in {}",
                           DescribeKey(layout, *groups.sources[rows[0].source], rows[0].row),
                           places(groups.levels[rows[0].source], groups.levels[rows[1].source]));
    }
  }
}

Status FindKeysInTwoBuckets(const TableView& view, std::span<const Bucket> partition,
                            MisplacedKeys& found) {
  const Layout& layout = *view.layout;
  if (partition.size() < 2) return Status::OK();
  std::vector<SortedInput> inputs;  // A bucket's number travels as its level.
  for (const Bucket& bucket : partition) {
    ARROW_ASSIGN_OR_RAISE(BatchStream keys, ReadBucket(view, bucket, layout.primary_key));
    inputs.push_back({std::move(keys), bucket.id.bucket});
  }
  return FindRepeatedKeys(
      layout, MergeRuns(std::move(inputs), PositionsIn(layout.primary_key, layout.sort_key)), found,
      [](int32_t one, int32_t other) { return Format("two buckets, {} and {}", one, other); });
}

// Sorts the keys of all buckets, which may be too many to merge.
Status FindKeysInTwoPartitions(const TableView& view, const SnapshotPtr& snapshot,
                               MisplacedKeys& found) {
  constexpr int64_t kBudgetBytes = int64_t{64} << 20;
  const Layout& layout = *view.layout;
  const std::vector<int> key = PositionsIn(layout.primary_key, layout.primary_key);
  Sorter sorter(layout.SchemaOf(layout.primary_key), key, kBudgetBytes, view.runtime());
  ARROW_RETURN_NOT_OK(VisitMatchingBuckets(view, snapshot, {}, [&](const Bucket& bucket) -> Status {
    ARROW_ASSIGN_OR_RAISE(BatchStream keys, ReadBucket(view, bucket, layout.primary_key));
    return ForEachBatch(
        keys, [&](const BatchPtr& batch) { return sorter.Add(batch, std::array{uint32_t{0}}); });
  }));
  ARROW_RETURN_NOT_OK(sorter.Finish());
  return FindRepeatedKeys(layout, sorter.Groups(0), found,
                          [](int32_t, int32_t) { return std::string("two partitions"); });
}

}  // namespace

Result<bool> BuildsOn(TableStore& store, const Snapshot& child, const Snapshot& parent) {
  if (child.kind == CommitKind::kOverwrite) return true;  // It may have swapped its base.
  ManifestStore& manifests = store.manifests();
  ARROW_ASSIGN_OR_RAISE(const auto base, manifests.ReadList(child.base));
  ARROW_ASSIGN_OR_RAISE(const auto delta, manifests.ReadList(parent.delta));
  if (std::ranges::all_of(delta, [&](const ManifestMeta& manifest) {
        return std::ranges::count(base, manifest.name, &ManifestMeta::name) > 0;
      })) {
    return true;
  }
  // The child may have merged them.
  ARROW_ASSIGN_OR_RAISE(auto added, manifests.ReadEntries(parent.delta));
  std::erase_if(added, [](const ManifestEntry& entry) { return entry.kind != EntryKind::kAdd; });
  if (added.empty()) return true;
  const ManifestEntry& sample = added.back();
  ARROW_ASSIGN_OR_RAISE(const auto live, manifests.LiveFiles(base, {&sample.bucket.partition, 1}));
  return std::ranges::any_of(
      live, [&](const ManifestEntry& entry) { return entry.file->name == sample.file->name; });
}

Status CheckKeyPlacement(const TableView& view, const SnapshotPtr& snapshot) {
  MisplacedKeys found;
  ARROW_RETURN_NOT_OK(VisitBuckets(view, snapshot, {}, [&](std::vector<Bucket> buckets) {
    // Rows in a negative bucket wait for another engine to choose theirs.
    std::erase_if(buckets, [](const Bucket& bucket) { return bucket.id.bucket < 0; });
    for (auto first = buckets.begin(); first != buckets.end();) {
      if (!view.layout->dynamic_buckets()) {
        ARROW_RETURN_NOT_OK(FindKeysInWrongBucket(view, *first++, found));
        continue;
      }
      const auto end = std::find_if(first, buckets.end(), [&](const Bucket& bucket) {
        return bucket.id.partition != first->id.partition;
      });
      ARROW_RETURN_NOT_OK(FindKeysInTwoBuckets(view, {std::exchange(first, end), end}, found));
    }
    return Status::OK();
  }));
  if (found.count == 0 && view.layout->cross_partition) {
    ARROW_RETURN_NOT_OK(FindKeysInTwoPartitions(view, snapshot, found));
  }
  if (found.count == 0) return Status::OK();
  return Corrupt(
      "{} ({} in all). Two writers have placed keys without knowing of each other, so scans and "
      "lookups may disagree. Stop all writers, save the rows with `tarn scan`, choose one for each "
      "key, and import them into a new table",
      found.first, Counted(found.count, "such key"));
}

}  // namespace tarn
