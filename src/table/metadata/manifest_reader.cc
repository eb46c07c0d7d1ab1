#include "table/metadata/manifest_reader.h"

#include <algorithm>
#include <utility>

#include "format/manifest.h"
#include "format/stats.h"
#include "tarn/storage.h"
#include "util/log.h"
#include "util/text.h"

namespace tarn {
namespace {

constexpr int64_t kMinIndexedEntries = 512;

// A search for more partitions than this is a bulk job, whose results would flush the cache.
constexpr size_t kMaxCachedKeys = 1024;

int64_t BytesOf(const StoredStats& stats) {
  const size_t counts = stats.null_counts ? stats.null_counts->size() : 0;
  return static_cast<int64_t>(stats.min_values.size() + stats.max_values.size() + (16 * counts));
}

int64_t BytesOf(std::span<const ManifestEntry> entries) {
  constexpr int64_t kFixedBytes = sizeof(ManifestEntry) + sizeof(DataFileMeta) + 256;
  int64_t bytes = 0;
  for (const ManifestEntry& entry : entries) {
    const DataFileMeta& file = *entry.file;
    bytes += kFixedBytes + std::ssize(entry.bucket.partition) + std::ssize(file.min_key) +
             std::ssize(file.max_key) + BytesOf(file.key_stats) + BytesOf(file.value_stats) +
             (file.embedded_index ? std::ssize(*file.embedded_index) : 0);
  }
  return bytes;
}

void Append(std::span<const ManifestEntry> more, std::vector<ManifestEntry>& entries) {
  entries.insert(entries.end(), more.begin(), more.end());
}

}  // namespace

ManifestReader::ManifestReader(std::string root, std::vector<Type> partition_types, Runtime runtime)
    : root_(std::move(root)), types_(std::move(partition_types)), runtime_(std::move(runtime)) {}

std::string ManifestReader::PathOf(std::string_view name) const {
  return Format("{}/manifest/{}", root_, name);
}

std::string ManifestReader::IndexDirectory() const { return root_ + "/tarn/manifest-index"; }

std::string ManifestReader::IndexPathOf(const ManifestMeta& manifest) const {
  return Format("{}/{}", IndexDirectory(), manifest.name);
}

bool ManifestReader::NeedsIndex(const ManifestMeta& manifest) const {
  return !types_.empty() && EntryCount(manifest) >= kMinIndexedEntries;
}

std::vector<ColumnStats> ManifestReader::StatsOf(const ManifestMeta& manifest) const {
  return DecodeStats(types_, manifest.partition_stats)
      .ValueOr(std::vector<ColumnStats>(types_.size()));
}

Result<std::string> ManifestReader::ReadFile(const std::string& name) const {
  if (name.find('/') != std::string::npos) {
    return Corrupt("{} is named as a manifest of {}, but is not a file name", Quote(name), root_);
  }
  return runtime_.storage->Read(PathOf(name));
}

Result<std::shared_ptr<const std::vector<ManifestMeta>>> ManifestReader::List(
    const ManifestListRef& reference) {
  const std::string& name = reference.name;
  if (auto cached = lists_.Get(name)) return cached;
  ARROW_ASSIGN_OR_RAISE(const std::string bytes, ReadFile(name));
  if (std::ssize(bytes) < reference.size) {
    return Corrupt("{}: has {} bytes, where its snapshot promises {}", PathOf(name), bytes.size(),
                   reference.size);
  }
  ARROW_ASSIGN_OR_RAISE(auto list, At(PathOf(name), DecodeManifestList(bytes)));
  for (const ManifestMeta& manifest : list) {
    if (manifest.name.find('/') != std::string::npos || manifest.added_files < 0 ||
        manifest.deleted_files < 0) {
      return Corrupt("{}: a bad row for {}", PathOf(name), Quote(manifest.name));
    }
  }
  return Remember(name, std::move(list));
}

Result<std::shared_ptr<const std::vector<IndexFilePtr>>> ManifestReader::IndexFiles(
    const std::string& name) {
  if (auto cached = index_files_.Get(name)) return cached;
  ARROW_ASSIGN_OR_RAISE(const std::string bytes, ReadFile(name));
  ARROW_ASSIGN_OR_RAISE(auto files, At(PathOf(name), DecodeIndexManifest(bytes)));
  return Remember(name, std::move(files));
}

Status ManifestReader::Visit(const ManifestMeta& manifest,
                             const std::function<Status(ManifestEntry)>& visit) {
  ARROW_ASSIGN_OR_RAISE(const std::string bytes, ReadFile(manifest.name));
  ++manifests_read_;
  int64_t count = 0;
  Status visited;
  const Status decoded = VisitManifest(bytes, [&](ManifestEntry entry) {
    ++count;
    return visited = visit(std::move(entry));
  });
  entries_decoded_ += count;
  ARROW_RETURN_NOT_OK(visited);
  ARROW_RETURN_NOT_OK(At(PathOf(manifest.name), decoded));
  return CheckCount(manifest, count);
}

// An Avro file that is cut between two blocks is still well formed.
Status ManifestReader::CheckCount(const ManifestMeta& manifest, int64_t count) const {
  if (count < EntryCount(manifest)) {
    return Corrupt("{}: holds {} entries, where its list promises {}", PathOf(manifest.name), count,
                   EntryCount(manifest));
  }
  return Status::OK();
}

Result<std::string> ManifestReader::BuildIndex(const ManifestMeta& manifest) {
  ManifestIndexBuilder builder(types_);
  ARROW_RETURN_NOT_OK(Visit(manifest, [&](const ManifestEntry& entry) {
    const Status added = builder.Add(entry);
    return added.ok() ? added : At(PathOf(manifest.name), added);
  }));
  return builder.Finish(manifest);
}

Result<ManifestReader::IndexPtr> ManifestReader::IndexInMemory(const ManifestMeta& manifest,
                                                               const Status& why) {
  LogDebug(Format("reading all of {}: {}", manifest.name, why.message()));
  ARROW_ASSIGN_OR_RAISE(std::string bytes, BuildIndex(manifest));
  ARROW_ASSIGN_OR_RAISE(IndexPtr index, ManifestIndex::InMemory(std::move(bytes), manifest));
  indexes_.Put(manifest.name, index, index->memory_bytes());
  return index;
}

Result<ManifestReader::IndexPtr> ManifestReader::ExistingIndex(const ManifestMeta& manifest) {
  if (IndexPtr known = indexes_.Get(manifest.name)) return known;
  ARROW_ASSIGN_OR_RAISE(IndexPtr stored,
                        ManifestIndex::Open(runtime_, IndexPathOf(manifest), manifest));
  indexes_.Put(manifest.name, stored, stored->memory_bytes());
  return stored;
}

Result<ManifestReader::Source> ManifestReader::Open(const ManifestMeta& manifest) {
  if (auto groups = manifests_.Get(manifest.name)) return Source{&manifest, std::move(groups)};
  if (!NeedsIndex(manifest)) {
    std::vector<ManifestEntry> entries;
    ARROW_RETURN_NOT_OK(Visit(manifest, [&](ManifestEntry entry) {
      entries.push_back(std::move(entry));
      return Status::OK();
    }));
    ARROW_ASSIGN_OR_RAISE(Groups groups,
                          At(PathOf(manifest.name), GroupByPartition(types_, std::move(entries))));
    return Source{&manifest, Remember(manifest, std::move(groups))};
  }
  Result<IndexPtr> index = ExistingIndex(manifest);
  if (!index.ok()) index = IndexInMemory(manifest, index.status());
  ARROW_RETURN_NOT_OK(index);
  return Source{.manifest = &manifest, .index = *std::move(index)};
}

void ManifestReader::CountDecoded(const Groups& groups) {
  int64_t count = 0;
  for (const PartitionEntries& group : groups) count += std::ssize(group.entries);
  entries_decoded_ += count;
}

// One item for each key, as from an index.
Result<ManifestReader::Groups> ManifestReader::Sift(const ManifestMeta& manifest,
                                                    std::span<const std::string> keys) {
  ARROW_ASSIGN_OR_RAISE(const std::string bytes, ReadFile(manifest.name));
  ++manifests_read_;
  Groups groups;
  for (const std::string& key : keys) groups.push_back({.key = key});
  auto group = groups.end();
  int64_t count = 0;
  const auto wanted = [&](std::string_view partition) -> Result<bool> {
    ++count;
    ARROW_ASSIGN_OR_RAISE(const std::string key, PartitionOrderKey(types_, partition));
    group = std::ranges::lower_bound(groups, key, {}, &PartitionEntries::key);
    return group != groups.end() && group->key == key;
  };
  const Status sifted = SiftManifest(bytes, wanted, [&](ManifestEntry entry) {
    group->entries.push_back(std::move(entry));
    return Status::OK();
  });
  entries_decoded_ += count;
  ARROW_RETURN_NOT_OK(At(PathOf(manifest.name), sifted));
  ARROW_RETURN_NOT_OK(CheckCount(manifest, count));
  return groups;
}

// Building an index takes several times as long as sifting, so it waits for a second search.
Result<ManifestReader::Groups> ManifestReader::SearchLarge(const ManifestMeta& manifest,
                                                           std::span<const std::string> keys) {
  const Result<IndexPtr> index = ExistingIndex(manifest);
  if (!index.ok() && !sifted_.Get(manifest.name)) {
    sifted_.Put(manifest.name, std::make_shared<const bool>(true), sizeof(bool));
    return Sift(manifest, keys);
  }
  Result<Groups> found = index.ok() ? (*index)->Find(keys) : index.status();
  if (!found.ok() && !(index.ok() && (*index)->in_memory())) {
    ARROW_ASSIGN_OR_RAISE(const IndexPtr rebuilt, IndexInMemory(manifest, found.status()));
    found = rebuilt->Find(keys);
  }
  if (found.ok()) CountDecoded(*found);
  return found;
}

Status ManifestReader::FindInLarge(const ManifestMeta& manifest, std::span<const std::string> keys,
                                   std::vector<ManifestEntry>& entries) {
  const std::string& name = manifest.name;
  const bool use_cache = keys.size() <= kMaxCachedKeys;
  std::vector<std::string> unknown;
  if (use_cache) {
    std::string cache_key;
    for (const std::string& key : keys) {
      if (const auto cached = found_.Get(cache_key.assign(name).append(key))) {
        Append(*cached, entries);
      } else {
        unknown.push_back(key);
      }
    }
    if (unknown.empty()) return Status::OK();
    keys = unknown;
  }
  ARROW_ASSIGN_OR_RAISE(Groups found, SearchLarge(manifest, keys));
  for (PartitionEntries& group : found) {
    Append(group.entries, entries);
    if (!use_cache) continue;
    const int64_t bytes = BytesOf(group.entries);
    found_.Put(name + group.key,
               std::make_shared<const std::vector<ManifestEntry>>(std::move(group.entries)), bytes);
  }
  return Status::OK();
}

Status ManifestReader::Find(const ManifestMeta& manifest, std::span<const std::string> keys,
                            std::vector<ManifestEntry>& entries) {
  std::shared_ptr<const Groups> groups = manifests_.Get(manifest.name);
  if (!groups && NeedsIndex(manifest)) return FindInLarge(manifest, keys, entries);
  if (!groups) {
    ARROW_ASSIGN_OR_RAISE(const Source source, Open(manifest));
    groups = source.groups;
  }
  auto group = groups->begin();
  for (const std::string& key : keys) {
    group = std::ranges::lower_bound(group, groups->end(), key, {}, &PartitionEntries::key);
    if (group == groups->end()) break;
    if (group->key == key) Append(group->entries, entries);
  }
  return Status::OK();
}

Status ManifestReader::Read(Source& source, PartitionRange range,
                            const ManifestIndex::PartitionFilter& wanted, Groups& groups) {
  if (!source.index) {
    auto group = std::ranges::lower_bound(*source.groups, range.begin, std::less<>(),
                                          &PartitionEntries::key);
    for (; group != source.groups->end() && (range.end.empty() || group->key < range.end);
         ++group) {
      const std::string& partition = group->entries.front().bucket.partition;
      ARROW_ASSIGN_OR_RAISE(const bool keep, wanted ? wanted(partition) : Result<bool>(true));
      if (keep) groups.push_back(*group);
    }
    return Status::OK();
  }
  Result<Groups> found = source.index->Read(range, wanted);
  if (!found.ok() && !source.index->in_memory()) {
    ARROW_ASSIGN_OR_RAISE(source.index, IndexInMemory(*source.manifest, found.status()));
    found = source.index->Read(range, wanted);
  }
  ARROW_RETURN_NOT_OK(found);
  CountDecoded(*found);
  std::ranges::move(*found, std::back_inserter(groups));
  return Status::OK();
}

Result<bool> ManifestReader::StoreIndex(const ManifestMeta& manifest) {
  if (!NeedsIndex(manifest)) return false;
  // An index in memory stands in for a file that was missing or damaged.
  if (const auto index = ExistingIndex(manifest); index.ok() && !(*index)->in_memory())
    return false;
  ARROW_ASSIGN_OR_RAISE(const std::string bytes, BuildIndex(manifest));
  ARROW_RETURN_NOT_OK(
      runtime_.storage->Put(IndexPathOf(manifest), bytes, Storage::Durability::kHint));
  indexes_.Erase(manifest.name);
  return true;
}

std::shared_ptr<const std::vector<ManifestMeta>> ManifestReader::Remember(
    const std::string& name, std::vector<ManifestMeta> list) {
  int64_t bytes = 0;
  for (const ManifestMeta& manifest : list) {
    bytes += int64_t{sizeof(ManifestMeta)} + 128 + BytesOf(manifest.partition_stats);
  }
  auto shared = std::make_shared<const std::vector<ManifestMeta>>(std::move(list));
  lists_.Put(name, shared, bytes);
  return shared;
}

std::shared_ptr<const std::vector<IndexFilePtr>> ManifestReader::Remember(
    const std::string& name, std::vector<IndexFilePtr> files) {
  std::ranges::stable_sort(files, {}, &IndexFileMeta::bucket);
  int64_t bytes = 0;
  for (const IndexFilePtr& file : files) bytes += 384 + (128 * std::ssize(file->deletion_ranges));
  auto shared = std::make_shared<const std::vector<IndexFilePtr>>(std::move(files));
  index_files_.Put(name, shared, bytes);
  return shared;
}

std::shared_ptr<const ManifestReader::Groups> ManifestReader::Remember(const ManifestMeta& manifest,
                                                                       Groups groups) {
  int64_t bytes = 0;
  for (const PartitionEntries& group : groups) bytes += BytesOf(group.entries);
  auto shared = std::make_shared<const Groups>(std::move(groups));
  manifests_.Put(manifest.name, shared, bytes);
  return shared;
}

void ManifestReader::Forget(const ManifestMeta& manifest) {
  manifests_.Erase(manifest.name);
  indexes_.Erase(manifest.name);
}

}  // namespace tarn
