#include "table/read/bucket.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "format/index_file.h"
#include "format/manifest.h"
#include "table/merge/keys.h"
#include "util/packed.h"

namespace tarn {
namespace {

constexpr RecordFormat kBucketsFormat{"tarn buckets", 1};

Status SortFiles(const Layout& layout, std::vector<FilePtr>& files) {
  if (files.size() < 2) return Status::OK();
  if (!layout.keyed()) {
    std::ranges::stable_sort(files, {}, [](const FilePtr& file) { return file->min_sequence; });
    return Status::OK();
  }
  struct Place {
    std::string key;
    FilePtr file;
  };
  std::vector<Place> places;
  for (const FilePtr& file : files) {
    std::string key;
    if (file->level > 0) {
      ARROW_ASSIGN_OR_RAISE(key, EncodeKey(layout, file->min_key));
    }
    places.push_back({std::move(key), file});
  }
  std::ranges::stable_sort(places, [](const Place& left, const Place& right) {
    if (left.file->level != right.file->level) return left.file->level < right.file->level;
    return left.file->level == 0 ? IsNewerInLevel0(*left.file, *right.file) : left.key < right.key;
  });
  std::ranges::transform(places, files.begin(), &Place::file);
  return Status::OK();
}

// `indexes` is sorted by bucket.
void AttachDeletionIndexes(std::span<const IndexFilePtr> indexes, std::span<Bucket> buckets) {
  for (Bucket& bucket : buckets) {
    for (const IndexFilePtr& index :
         std::ranges::equal_range(indexes, bucket.id, {}, &IndexFileMeta::bucket)) {
      if (index->type == kDeletionIndex) bucket.deletion_indexes.push_back(index);
    }
  }
}

Result<std::vector<Bucket>> BucketsOf(const TableView& view, const Snapshot& snapshot,
                                      std::vector<ManifestEntry> entries) {
  ARROW_ASSIGN_OR_RAISE(auto buckets, GroupIntoBuckets(*view.layout, std::move(entries)));
  if (view.layout->deletion_vectors) {
    ARROW_ASSIGN_OR_RAISE(const auto indexes, view.store->manifests().IndexFiles(snapshot));
    AttachDeletionIndexes(*indexes, buckets);
  }
  return buckets;
}

}  // namespace

bool SameIndexFiles(const IndexFileSet& left, const IndexFileSet& right) {
  return std::ranges::is_permutation(left, right, {}, &IndexFileMeta::name, &IndexFileMeta::name);
}

const DeletionRange* FindDeletionRange(const Bucket& bucket, std::string_view data_file) {
  for (const IndexFilePtr& index : bucket.deletion_indexes) {
    const auto range =
        std::ranges::find(index->deletion_ranges, data_file, &DeletionRange::data_file);
    if (range != index->deletion_ranges.end()) return &*range;
  }
  return nullptr;
}

Bucket PartOf(const Bucket& bucket, std::vector<FilePtr> files) {
  Bucket part{bucket.id, bucket.total_buckets, std::move(files), bucket.deletion_indexes};
  if (part.deletion_indexes.size() < 2) return part;
  absl::flat_hash_set<std::string_view> names;
  for (const FilePtr& file : part.files) names.insert(file->name);
  const auto is_needed = [&](const DeletionRange& range) {
    return names.contains(range.data_file);
  };
  std::erase_if(part.deletion_indexes, [&](const IndexFilePtr& index) {
    return std::ranges::none_of(index->deletion_ranges, is_needed);
  });
  return part;
}

bool IsNewerInLevel0(const DataFileMeta& file, const DataFileMeta& other) {
  return std::tie(file.max_sequence, other.min_sequence, file.creation_time_ms, file.name) >
         std::tie(other.max_sequence, file.min_sequence, other.creation_time_ms, other.name);
}

Result<std::vector<Bucket>> LoadBuckets(const TableView& view, const SnapshotPtr& snapshot,
                                        std::span<const std::string> partitions) {
  if (!snapshot) return std::vector<Bucket>();
  ARROW_ASSIGN_OR_RAISE(auto entries, view.store->manifests().LiveFiles(*snapshot, partitions));
  return BucketsOf(view, *snapshot, std::move(entries));
}

Status VisitBuckets(const TableView& view, const SnapshotPtr& snapshot, const PartitionTest& test,
                    const std::function<Status(std::vector<Bucket>)>& visit) {
  if (!snapshot) return Status::OK();
  return view.store->manifests().VisitLiveFiles(
      *snapshot, test, [&](std::vector<ManifestEntry> entries) -> Status {
        ARROW_ASSIGN_OR_RAISE(auto buckets, BucketsOf(view, *snapshot, std::move(entries)));
        return visit(std::move(buckets));
      });
}

Result<std::vector<Bucket>> GroupIntoBuckets(const Layout& layout,
                                             std::vector<ManifestEntry> entries) {
  std::ranges::stable_sort(entries, {}, &ManifestEntry::bucket);
  std::vector<Bucket> buckets;
  for (ManifestEntry& entry : entries) {
    if (entry.bucket.bucket == kPostponedBucket) continue;
    if (buckets.empty() || buckets.back().id != entry.bucket) {
      buckets.push_back({.id = std::move(entry.bucket), .total_buckets = entry.total_buckets});
    }
    buckets.back().files.push_back(std::move(entry.file));
  }
  for (Bucket& bucket : buckets) ARROW_RETURN_NOT_OK(SortFiles(layout, bucket.files));
  return buckets;
}

const Bucket* FindBucket(std::span<const Bucket> buckets, const BucketId& id) {
  const auto found = std::ranges::lower_bound(buckets, id, {}, &Bucket::id);
  return found != buckets.end() && found->id == id ? &*found : nullptr;
}

Bucket VisiblePart(const Layout& layout, Bucket bucket) {
  if (layout.hides_level0) {
    std::erase_if(bucket.files, [](const FilePtr& file) { return file->level == 0; });
  }
  return bucket;
}

std::vector<SortedRun> SortedRuns(std::span<const FilePtr> files) {
  std::vector<SortedRun> runs;
  for (const FilePtr& file : files) {
    if (runs.empty() || file->level == 0 || runs.back().level != file->level) {
      runs.push_back({.level = file->level});
    }
    runs.back().files.push_back(file);
    runs.back().bytes += file->size;
  }
  return runs;
}

Result<DeletionVectors> LoadDeletionVectors(const TableView& view, const Bucket& bucket) {
  DeletionVectors vectors;
  for (const IndexFilePtr& index : bucket.deletion_indexes) {
    ARROW_ASSIGN_OR_RAISE(const std::string path, view.layout->PathOf(*index));
    ARROW_ASSIGN_OR_RAISE(const std::string bytes, view.store->storage().Read(path));
    for (const DeletionRange& range : index->deletion_ranges) {
      ARROW_ASSIGN_OR_RAISE(DeletionVector vector, At(path, DecodeDeletionVector(bytes, range)));
      auto& known = vectors[range.data_file];
      if (known) return Corrupt("{}: {} has another deletion vector too", path, range.data_file);
      known = std::make_shared<const DeletionVector>(std::move(vector));
    }
  }
  return vectors;
}

const DeletionVector* DeletedIn(const DeletionVectors& vectors, const DataFileMeta& file) {
  const auto found = vectors.find(file.name);
  return found != vectors.end() ? found->second.get() : nullptr;
}

Result<std::string> SerializeBuckets(std::span<const Bucket> buckets) {
  std::vector<ManifestEntry> entries;
  std::vector<IndexFilePtr> indexes;
  for (const Bucket& bucket : buckets) {
    for (const FilePtr& file : bucket.files) {
      entries.push_back({EntryKind::kAdd, bucket.id, bucket.total_buckets, file});
    }
    indexes.insert(indexes.end(), bucket.deletion_indexes.begin(), bucket.deletion_indexes.end());
  }
  ARROW_ASSIGN_OR_RAISE(const std::string manifest, EncodeManifest(entries));
  ARROW_ASSIGN_OR_RAISE(const std::string index_manifest, EncodeIndexManifest(indexes));
  std::string body;
  PackBytes(manifest, body);
  PackBytes(index_manifest, body);
  return kBucketsFormat.Wrap(body);
}

Result<std::vector<Bucket>> ParseBuckets(const Layout& layout, std::string_view bytes) {
  ARROW_ASSIGN_OR_RAISE(const std::string_view body, kBucketsFormat.Unwrap(bytes));
  Unpacker parts(body);
  ARROW_ASSIGN_OR_RAISE(auto entries, DecodeManifest(parts.Bytes()));
  ARROW_ASSIGN_OR_RAISE(auto indexes, DecodeIndexManifest(parts.Bytes()));
  ARROW_ASSIGN_OR_RAISE(auto buckets, GroupIntoBuckets(layout, std::move(entries)));
  std::ranges::sort(indexes, {}, &IndexFileMeta::bucket);
  AttachDeletionIndexes(indexes, buckets);
  return buckets;
}

}  // namespace tarn
