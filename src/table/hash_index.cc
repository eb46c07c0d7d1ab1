#include "table/hash_index.h"

#include <algorithm>

#include "format/index_file.h"
#include "table/file_writer.h"

namespace tarn {

Result<std::map<int32_t, IndexFilePtr>> HashIndexFiles(const TableView& view,
                                                       const SnapshotPtr& snapshot,
                                                       const std::string& partition) {
  std::map<int32_t, IndexFilePtr> files;
  if (!snapshot) return files;
  ARROW_ASSIGN_OR_RAISE(const auto all, view.store->manifests().IndexFiles(*snapshot));
  const auto partition_of = [](const IndexFilePtr& file) -> const std::string& {
    return file->bucket.partition;
  };
  for (const IndexFilePtr& file : std::ranges::equal_range(*all, partition, {}, partition_of)) {
    if (file->type == kHashIndex) files[file->bucket.bucket] = file;
  }
  return files;
}

Result<bool> HashIndex::CatchUp(const TableView& view, const SnapshotPtr& snapshot) {
  bucket_rows_ = view.options().Number("dynamic-bucket.target-row-num");
  most_buckets_ = view.options().Number("dynamic-bucket.max-buckets");
  ARROW_ASSIGN_OR_RAISE(auto files, HashIndexFiles(view, snapshot, partition_));
  // An index only grows, unless its partition was dropped or overwritten.
  for (const auto& [bucket, known] : files_) {
    if (!files.contains(bucket) || files[bucket]->rows < known->rows) return false;
  }
  for (const auto& [bucket, file] : files) {
    if (files_.contains(bucket) && files_[bucket]->name == file->name) continue;
    ARROW_ASSIGN_OR_RAISE(const std::string path, view.layout->PathOf(*file));
    constexpr int32_t kMostBuckets = 1 << 20;
    if (bucket < 0 || bucket >= kMostBuckets) return Corrupt("{} is for bucket {}", path, bucket);
    ARROW_ASSIGN_OR_RAISE(const std::string bytes, view.store->storage().Read(path));
    ARROW_ASSIGN_OR_RAISE(const std::vector<int32_t> hashes, At(path, DecodeHashIndex(bytes)));
    if (std::ssize(hashes) != file->rows) {
      return Corrupt("{} has {} hashes, but should have {}", path, hashes.size(), file->rows);
    }
    sizes_.resize(std::max<size_t>(sizes_.size(), bucket + 1));
    entries_.reserve(entries_.size() + hashes.size());
    for (const int32_t hash : hashes) {
      const auto [entry, added] = entries_.try_emplace(hash, Entry{bucket});
      if (entry->second.bucket != bucket && !entry->second.stored) return false;
      entry->second.stored = true;
      sizes_[bucket] += static_cast<int64_t>(added);
    }
  }
  files_ = std::move(files);
  return true;
}

int32_t HashIndex::Assign(int32_t hash) {
  const auto [entry, added] = entries_.try_emplace(hash);
  if (!added) return entry->second.bucket;
  while (filling_ < sizes_.size() && sizes_[filling_] >= bucket_rows_) ++filling_;
  size_t bucket = filling_;
  if (most_buckets_ > 0 && std::cmp_greater_equal(bucket, most_buckets_)) {
    bucket = static_cast<uint32_t>(hash) % most_buckets_;
  }
  sizes_.resize(std::max(sizes_.size(), bucket + 1));
  ++sizes_[bucket];
  return entry->second.bucket = static_cast<int32_t>(bucket);
}

Status HashIndex::Write(const TableView& view, Changes& changes) const {
  std::map<int32_t, std::vector<int32_t>> grown;
  for (const auto& [hash, entry] : entries_) {
    if (!entry.stored) grown[entry.bucket];
  }
  if (grown.empty()) return Status::OK();
  for (const auto& [hash, entry] : entries_) {
    if (const auto bucket = grown.find(entry.bucket); bucket != grown.end()) {
      bucket->second.push_back(hash);
    }
  }
  for (const auto& [bucket, hashes] : grown) {
    const auto before = files_.find(bucket);
    IndexChange change{
        {partition_, bucket}, kHashIndex, before != files_.end() ? before->second : nullptr};
    IndexFileMeta meta{.bucket = change.bucket, .type = kHashIndex, .rows = std::ssize(hashes)};
    ARROW_ASSIGN_OR_RAISE(change.after,
                          WriteIndexFile(view, std::move(meta), EncodeHashIndex(hashes), changes));
    changes.indexes.push_back(std::move(change));
  }
  return Status::OK();
}

Status HashIndex::CheckCurrent(const TableView& view, const SnapshotPtr& snapshot) const {
  ARROW_ASSIGN_OR_RAISE(const auto files, HashIndexFiles(view, snapshot, partition_));
  const auto name = [](const auto& entry) -> const std::string& { return entry.second->name; };
  if (std::ranges::equal(files, files_, {}, name, name)) return Status::OK();
  return Conflict("another writer has since added keys to a dynamic bucket");
}

}  // namespace tarn
