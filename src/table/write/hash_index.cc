#include "table/write/hash_index.h"

#include <algorithm>

#include "format/index_file.h"
#include "table/write/file_writer.h"

namespace tarn {
namespace {

// The HASH index files of one partition at one snapshot, by bucket.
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

Result<std::vector<int32_t>> ReadHashes(const TableView& view, const IndexFileMeta& file) {
  constexpr int32_t kMostBuckets = 1 << 20;
  ARROW_ASSIGN_OR_RAISE(const std::string path, view.layout->PathOf(file));
  const int32_t bucket = file.bucket.bucket;
  if (bucket < 0 || bucket >= kMostBuckets) return Corrupt("{} is for bucket {}", path, bucket);
  ARROW_ASSIGN_OR_RAISE(const std::string bytes, view.store->storage().Read(path));
  ARROW_ASSIGN_OR_RAISE(std::vector<int32_t> hashes, At(path, DecodeHashIndex(bytes)));
  if (std::ssize(hashes) != file.rows) {
    return Corrupt("{} has {} hashes, but should have {}", path, hashes.size(), file.rows);
  }
  return hashes;
}

}  // namespace

Result<bool> HashIndex::CatchUp(const TableView& view, const SnapshotPtr& snapshot) {
  bucket_rows_ = view.options().Number("dynamic-bucket.target-row-num");
  most_buckets_ = view.options().Number("dynamic-bucket.max-buckets");
  ARROW_ASSIGN_OR_RAISE(const auto files, HashIndexFiles(view, snapshot, partition_));
  for (const auto& [bucket, known] : files_) {
    if (!files.contains(bucket)) return false;
  }
  for (const auto& [bucket, file] : files) {
    if (files_.contains(bucket) && files_[bucket].meta->name == file->name) continue;
    ARROW_ASSIGN_OR_RAISE(std::vector<int32_t> hashes, ReadHashes(view, *file));
    if (!TakeIn(bucket, {file, std::move(hashes)})) return false;
  }
  return true;
}

// An index only grows, unless it was replaced, as by a rollback or a purge. Tarn adds at the end.
bool HashIndex::TakeIn(int32_t bucket, IndexFile file) {
  std::span<const int32_t> unseen = file.hashes;
  std::span<const int32_t> old = files_[bucket].hashes;
  if (std::ranges::mismatch(old, unseen).in1 == old.end()) {
    unseen = unseen.subspan(old.size());
    old = {};
  }
  sizes_.resize(std::max<size_t>(sizes_.size(), bucket + 1));
  entries_.reserve(entries_.size() + unseen.size() - std::min(unseen.size(), old.size()));
  size_t seen_again = 0;
  for (const int32_t hash : unseen) {
    const auto [entry, added] = entries_.try_emplace(hash, Entry{bucket});
    if (entry->second.bucket != bucket && !entry->second.stored) return false;
    const bool was_stored = std::exchange(entry->second.stored, true);
    seen_again += static_cast<size_t>(was_stored && entry->second.bucket == bucket);
    sizes_[bucket] += static_cast<int64_t>(added);
  }
  const bool has_all_old = seen_again >= old.size();
  files_[bucket] = std::move(file);
  return has_all_old;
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
  assigned_.push_back(hash);
  return entry->second.bucket = static_cast<int32_t>(bucket);
}

Status HashIndex::Write(const TableView& view, Changes& changes) {
  written_.clear();
  for (const int32_t hash : assigned_) {
    const Entry& entry = entries_.at(hash);
    if (!entry.stored) written_[entry.bucket].hashes.push_back(hash);
  }
  for (auto& [bucket, file] : written_) {
    IndexChange change{{partition_, bucket}, kHashIndex};
    std::string bytes;
    IndexFileMeta meta{
        .bucket = change.bucket, .type = kHashIndex, .rows = std::ssize(file.hashes)};
    if (const auto before = files_.find(bucket); before != files_.end()) {
      change.before = {before->second.meta};
      bytes = EncodeHashIndex(before->second.hashes);
      meta.rows += before->second.meta->rows;
    }
    bytes += EncodeHashIndex(file.hashes);
    ARROW_ASSIGN_OR_RAISE(file.meta, WriteIndexFile(view, std::move(meta), bytes, changes));
    change.after = {file.meta};
    changes.indexes.push_back(std::move(change));
  }
  return Status::OK();
}

Status HashIndex::CheckCurrent(const TableView& view, const SnapshotPtr& snapshot) const {
  ARROW_ASSIGN_OR_RAISE(const auto files, HashIndexFiles(view, snapshot, partition_));
  const auto same = [](const auto& now, const auto& known) {
    return now.second->name == known.second.meta->name;
  };
  if (std::ranges::equal(files, files_, same)) return Status::OK();
  return Conflict("another writer has since added keys to a dynamic bucket");
}

void HashIndex::NoteCommitted() {
  for (auto& [bucket, added] : std::exchange(written_, {})) {
    for (const int32_t hash : added.hashes) entries_.at(hash).stored = true;
    IndexFile& file = files_[bucket];
    file.meta = std::move(added.meta);
    file.hashes.insert(file.hashes.end(), added.hashes.begin(), added.hashes.end());
  }
  assigned_ = std::vector<int32_t>();
}

std::unique_ptr<HashIndex> HashIndexCache::Take(const std::string& partition) {
  const MutexLock lock(mutex_);
  const auto found = std::ranges::find(indexes_, partition, &HashIndex::partition);
  if (found == indexes_.end()) return nullptr;
  std::unique_ptr<HashIndex> index = std::move(*found);
  indexes_.erase(found);
  return index;
}

void HashIndexCache::Keep(std::vector<std::unique_ptr<HashIndex>> indexes) {
  constexpr size_t kMostIndexes = 256;
  constexpr size_t kMostHashes = 8 << 20;
  size_t hashes = 0;
  for (const auto& index : indexes) hashes += index->size();
  const MutexLock lock(mutex_);
  for (auto& older : indexes_) {
    hashes += older->size();
    if (hashes > kMostHashes) break;
    indexes.push_back(std::move(older));
  }
  indexes.resize(std::min(indexes.size(), kMostIndexes));
  indexes_ = std::move(indexes);
}

}  // namespace tarn
