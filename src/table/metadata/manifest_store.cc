#include "table/metadata/manifest_store.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "format/binary_row.h"
#include "format/manifest.h"
#include "format/stats.h"
#include "storage/request_pool.h"
#include "table/metadata/manifest_reader.h"
#include "tarn/storage.h"
#include "util/log.h"
#include "util/parallel.h"
#include "util/random.h"

#include <arrow/io/interfaces.h>

namespace tarn {
namespace {

using Groups = ManifestReader::Groups;
using Source = ManifestReader::Source;

constexpr int64_t kEntriesPerVisit = 8192;
constexpr size_t kSampleEntries = 1024;
constexpr int64_t kMaxRememberedEntries = 8192;

ManifestFormat FormatOf(bool orc) { return orc ? ManifestFormat::kOrc : ManifestFormat::kAvro; }

std::shared_ptr<Executor> FetchExecutor(const ManifestReader& reader) {
  return RequestPool(reader.runtime(), reader.IndexDirectory());
}

std::vector<ManifestEntry> Flatten(Groups groups) {
  std::vector<ManifestEntry> entries;
  for (PartitionEntries& group : groups) {
    std::ranges::move(group.entries, std::back_inserter(entries));
  }
  return entries;
}

// The keys at which ranges of about kEntriesPerVisit entries begin, the first of them empty.
std::vector<std::string> CutIntoRanges(std::span<const Source> sources) {
  std::vector<std::pair<std::string_view, int64_t>> weights;
  for (const Source& source : sources) {
    if (source.index) {
      for (const auto& chunk : source.index->chunks()) {
        weights.emplace_back(chunk.first_key, chunk.entries);
      }
    } else {
      for (const auto& group : *source.groups)
        weights.emplace_back(group.key, group.entries.size());
    }
  }
  std::ranges::sort(weights);
  std::vector<std::string> begins(1);
  int64_t entries = 0;
  for (const auto& [key, weight] : weights) {
    if (entries >= kEntriesPerVisit && key != begins.back()) {
      begins.emplace_back(key);
      entries = 0;
    }
    entries += weight;
  }
  return begins;
}

ManifestIndex::PartitionFilter FilterFor(std::span<const Type> types, const PartitionTest& test) {
  if (!test) return nullptr;
  return [types, &test](std::string_view partition) -> Result<bool> {
    ARROW_ASSIGN_OR_RAISE(const Row values, DecodeRow(types, partition));
    std::vector<ColumnStats> stats;
    stats.reserve(values.size());
    for (const Value& value : values) stats.push_back({value, value, IsNull(value) ? 1 : 0});
    return test(stats);
  };
}

void KeepAdds(std::vector<ManifestEntry>& entries) {
  std::erase_if(entries, [](const ManifestEntry& entry) { return entry.kind != EntryKind::kAdd; });
}

void Widen(std::optional<int32_t>& min, std::optional<int32_t>& max, int32_t value) {
  min = std::min(min.value_or(value), value);
  max = std::max(max.value_or(value), value);
}

// A list's row for these entries, but for the name and size.
Result<ManifestMeta> Describe(std::span<const Type> types, std::span<const ManifestEntry> entries,
                              int64_t schema_id) {
  ManifestMeta manifest{.schema_id = schema_id};
  std::vector<ColumnStats> stats(types.size(), {.null_count = 0});
  const std::string* partition = nullptr;
  Row values;
  for (const ManifestEntry& entry : entries) {
    ++(entry.kind == EntryKind::kAdd ? manifest.added_files : manifest.deleted_files);
    Widen(manifest.min_bucket, manifest.max_bucket, entry.bucket.bucket);
    Widen(manifest.min_level, manifest.max_level, entry.file->level);
    if (partition == nullptr || *partition != entry.bucket.partition) {
      partition = &entry.bucket.partition;
      ARROW_ASSIGN_OR_RAISE(values, DecodeRow(types, *partition));
    }
    for (size_t column = 0; column < values.size(); ++column) {
      ColumnStats& known = stats[column];
      const Value& value = values[column];
      if (IsNull(value)) {
        ++known.null_count;
        continue;
      }
      if (IsNull(known.min) || Compare(value, known.min) < 0) known.min = value;
      if (Compare(value, known.max) > 0) known.max = value;
    }
  }
  manifest.partition_stats = EncodeStats(types, stats);
  return manifest;
}

// Gives the file a fresh name that starts with `prefix`.
Result<std::string> WriteFile(const ManifestReader& reader, std::string_view prefix,
                              std::string_view bytes, std::vector<std::string>& created) {
  std::string name = Format("{}-{}-0", prefix, NewUuid(*reader.runtime().random));
  ARROW_ASSIGN_OR_RAISE(
      const auto file, reader.runtime().storage->Create(created.emplace_back(reader.PathOf(name))));
  ARROW_RETURN_NOT_OK(file->Write(bytes));
  ARROW_RETURN_NOT_OK(file->Close());
  return name;
}

Status WriteIndex(const ManifestReader& reader, const ManifestMeta& manifest,
                  std::span<const ManifestEntry> entries, std::vector<std::string>& created) {
  ManifestIndexBuilder builder(reader.types());
  for (const ManifestEntry& entry : entries) ARROW_RETURN_NOT_OK(builder.Add(entry));
  ARROW_ASSIGN_OR_RAISE(const std::string bytes, builder.Finish(manifest));
  std::string path = reader.IndexPathOf(manifest);
  ARROW_RETURN_NOT_OK(reader.runtime().storage->Put(path, bytes, Storage::Durability::kHint));
  created.push_back(std::move(path));
  return Status::OK();
}

Result<ManifestMeta> WriteManifest(ManifestReader& reader, ManifestFormat format,
                                   std::span<const ManifestEntry> entries, int64_t schema_id,
                                   std::vector<std::string>& created) {
  ARROW_ASSIGN_OR_RAISE(ManifestMeta manifest, Describe(reader.types(), entries, schema_id));
  ARROW_ASSIGN_OR_RAISE(const std::string bytes, EncodeManifest(entries, format));
  ARROW_ASSIGN_OR_RAISE(manifest.name, WriteFile(reader, "manifest", bytes, created));
  manifest.size = std::ssize(bytes);
  if (reader.NeedsIndex(manifest)) {
    const Status indexed = WriteIndex(reader, manifest, entries, created);
    if (!indexed.ok()) LogWarning(Format("a manifest has no index yet: {}", indexed.message()));
  }
  if (!reader.NeedsIndex(manifest) || EntryCount(manifest) <= kMaxRememberedEntries) {
    ARROW_ASSIGN_OR_RAISE(Groups groups,
                          GroupByPartition(reader.types(), {entries.begin(), entries.end()}));
    reader.Remember(manifest, std::move(groups));
  }
  return manifest;
}

// How many files of about `target_bytes` the entries fill.
Result<int64_t> CountManifests(std::span<const ManifestEntry> entries, int64_t target_bytes) {
  if (entries.size() <= kSampleEntries) return entries.empty() ? 0 : 1;
  ARROW_ASSIGN_OR_RAISE(const std::string sample, EncodeManifest(entries.first(kSampleEntries)));
  const int64_t each = std::clamp<int64_t>(target_bytes / ((sample.size() / kSampleEntries) + 1),
                                           kSampleEntries, ManifestStore::kMaxEntries);
  return (std::ssize(entries) + each - 1) / each;
}

}  // namespace

ManifestStore::ManifestStore(std::string root, std::vector<Type> partition_types, Runtime runtime,
                             bool orc_manifests)
    : reader_(std::make_unique<ManifestReader>(std::move(root), std::move(partition_types),
                                               std::move(runtime))),
      orc_manifests_(orc_manifests) {}

ManifestStore::~ManifestStore() = default;

std::string ManifestStore::PathOf(std::string_view name) const { return reader_->PathOf(name); }

std::string ManifestStore::IndexDirectory() const { return reader_->IndexDirectory(); }

ManifestReads ManifestStore::reads() const { return reader_->reads(); }

Result<std::vector<ManifestMeta>> ManifestStore::ReadList(const ManifestListRef& list) {
  ARROW_ASSIGN_OR_RAISE(const auto manifests, reader_->List(list));
  return *manifests;
}

Result<std::vector<ManifestMeta>> ManifestStore::ManifestsOf(const Snapshot& snapshot) {
  std::vector<ManifestMeta> manifests;
  std::vector<ManifestMeta> delta;
  ARROW_RETURN_NOT_OK(RunTogether(
      *FetchExecutor(*reader_), [&] { return ReadList(snapshot.base).Value(&manifests); },
      [&] { return ReadList(snapshot.delta).Value(&delta); }));
  std::ranges::move(delta, std::back_inserter(manifests));
  return manifests;
}

Status ManifestStore::VisitManifest(const ManifestMeta& manifest,
                                    const std::function<Status(ManifestEntry)>& visit) {
  return reader_->Visit(manifest, visit);
}

Status ManifestStore::VisitEntries(const ManifestMeta& manifest,
                                   const std::function<Status(const ManifestEntry&)>& visit) {
  if (reader_->NeedsIndex(manifest)) return reader_->Visit(manifest, visit);
  ARROW_ASSIGN_OR_RAISE(const Source source, reader_->Open(manifest));
  for (const PartitionEntries& group : *source.groups) {
    for (const ManifestEntry& entry : group.entries) ARROW_RETURN_NOT_OK(visit(entry));
  }
  return Status::OK();
}

Result<std::vector<ManifestEntry>> ManifestStore::ReadEntries(const ManifestListRef& list) {
  ARROW_ASSIGN_OR_RAISE(const auto manifests, reader_->List(list));
  std::vector<ManifestEntry> entries;
  for (const ManifestMeta& manifest : *manifests) {
    ARROW_RETURN_NOT_OK(VisitEntries(manifest, [&](const ManifestEntry& entry) {
      entries.push_back(entry);
      return Status::OK();
    }));
  }
  return entries;
}

Result<std::vector<ManifestEntry>> ManifestStore::LiveFiles(
    const Snapshot& snapshot, std::span<const std::string> partitions) {
  if (partitions.empty()) return std::vector<ManifestEntry>();
  ARROW_ASSIGN_OR_RAISE(const auto manifests, ManifestsOf(snapshot));
  return LiveFiles(manifests, partitions);
}

Result<std::vector<ManifestEntry>> ManifestStore::LiveFiles(
    std::span<const ManifestMeta> manifests, std::span<const std::string> partitions) {
  std::vector<std::string> keys;
  for (const std::string& partition : partitions) {
    ARROW_ASSIGN_OR_RAISE(keys.emplace_back(), PartitionOrderKey(reader_->types(), partition));
  }
  std::ranges::sort(keys);
  keys.erase(std::ranges::unique(keys).begin(), keys.end());

  std::vector<std::vector<ManifestEntry>> found(manifests.size());
  ARROW_RETURN_NOT_OK(ParallelFor(*FetchExecutor(*reader_), manifests.size(), [&](size_t i) {
    const auto within = KeysWithin(keys, reader_->StatsOf(manifests[i]));
    return within.empty() ? Status::OK() : reader_->Find(manifests[i], within, found[i]);
  }));
  std::vector<ManifestEntry> entries;
  for (auto& some : found) std::ranges::move(some, std::back_inserter(entries));
  CancelDeleted(entries);
  KeepAdds(entries);
  return entries;
}

Status ManifestStore::VisitMerged(std::span<const ManifestMeta> manifests,
                                  const PartitionTest& test,
                                  const std::function<Status(std::vector<ManifestEntry>)>& visit) {
  std::vector<Source> sources;
  for (const ManifestMeta& manifest : manifests) {
    if (!test || test(reader_->StatsOf(manifest))) sources.push_back({.manifest = &manifest});
  }
  ARROW_RETURN_NOT_OK(ParallelFor(*FetchExecutor(*reader_), sources.size(), [&](size_t i) {
    return reader_->Open(*sources[i].manifest).Value(&sources[i]);
  }));

  const auto wanted = FilterFor(reader_->types(), test);
  const std::vector<std::string> begins = CutIntoRanges(sources);
  for (size_t i = 0; i < begins.size(); ++i) {
    PartitionRange range{.begin = begins[i]};
    if (i + 1 < begins.size()) range.end = begins[i + 1];
    Groups groups;
    for (Source& source : sources)
      ARROW_RETURN_NOT_OK(reader_->Read(source, range, wanted, groups));
    std::ranges::stable_sort(groups, {}, &PartitionEntries::key);
    std::vector<ManifestEntry> entries = Flatten(std::move(groups));
    CancelDeleted(entries);
    if (!entries.empty()) ARROW_RETURN_NOT_OK(visit(std::move(entries)));
  }
  return Status::OK();
}

Status ManifestStore::VisitLiveFiles(
    const Snapshot& snapshot, const PartitionTest& test,
    const std::function<Status(std::vector<ManifestEntry>)>& visit) {
  ARROW_ASSIGN_OR_RAISE(const auto manifests, ManifestsOf(snapshot));
  return VisitMerged(manifests, test, [&](std::vector<ManifestEntry> entries) {
    KeepAdds(entries);
    return entries.empty() ? Status::OK() : visit(std::move(entries));
  });
}

Result<std::shared_ptr<const std::vector<IndexFilePtr>>> ManifestStore::IndexFiles(
    const Snapshot& snapshot) {
  if (!snapshot.index_manifest) return std::make_shared<const std::vector<IndexFilePtr>>();
  return reader_->IndexFiles(*snapshot.index_manifest);
}

Result<std::vector<ManifestMeta>> ManifestStore::WriteManifests(std::vector<ManifestEntry> entries,
                                                                int64_t schema_id,
                                                                int64_t target_bytes,
                                                                std::vector<std::string>& created) {
  ARROW_ASSIGN_OR_RAISE(Groups groups, GroupByPartition(reader_->types(), std::move(entries)));
  entries = Flatten(std::move(groups));
  ARROW_ASSIGN_OR_RAISE(const int64_t count, CountManifests(entries, target_bytes));
  std::vector<ManifestMeta> manifests;
  for (int64_t i = 0; i < count; ++i) {
    const std::span part(entries.begin() + (std::ssize(entries) * i / count),
                         entries.begin() + (std::ssize(entries) * (i + 1) / count));
    ARROW_ASSIGN_OR_RAISE(
        manifests.emplace_back(),
        WriteManifest(*reader_, FormatOf(orc_manifests_), part, schema_id, created));
  }
  return manifests;
}

Result<ManifestListRef> ManifestStore::WriteList(std::span<const ManifestMeta> manifests,
                                                 std::vector<std::string>& created) {
  ARROW_ASSIGN_OR_RAISE(const std::string bytes,
                        EncodeManifestList(manifests, FormatOf(orc_manifests_)));
  ARROW_ASSIGN_OR_RAISE(std::string name, WriteFile(*reader_, "manifest-list", bytes, created));
  reader_->Remember(name, std::vector<ManifestMeta>(manifests.begin(), manifests.end()));
  return ManifestListRef{std::move(name), std::ssize(bytes)};
}

Result<std::string> ManifestStore::WriteIndexManifest(std::vector<IndexFilePtr> files,
                                                      std::vector<std::string>& created) {
  ARROW_ASSIGN_OR_RAISE(const std::string bytes,
                        EncodeIndexManifest(files, FormatOf(orc_manifests_)));
  ARROW_ASSIGN_OR_RAISE(std::string name, WriteFile(*reader_, "index-manifest", bytes, created));
  reader_->Remember(name, std::move(files));
  return name;
}

Result<int64_t> ManifestStore::StoreIndexes(std::span<const ManifestMeta> manifests) {
  int64_t stored = 0;
  for (const ManifestMeta& manifest : manifests) {
    ARROW_ASSIGN_OR_RAISE(const bool was_missing, reader_->StoreIndex(manifest));
    stored += was_missing ? 1 : 0;
  }
  return stored;
}

void ManifestStore::AddPathsToDelete(const ManifestMeta& manifest,
                                     std::vector<std::string>& paths) {
  reader_->Forget(manifest);
  if (reader_->NeedsIndex(manifest)) paths.push_back(reader_->IndexPathOf(manifest));
  paths.push_back(PathOf(manifest.name));
}

}  // namespace tarn
