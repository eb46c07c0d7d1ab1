#include <algorithm>
#include <iterator>

#include "format/manifest.h"
#include "table/write/commit.h"
#include "util/log.h"
#include "util/packed.h"
#include "util/parallel.h"

namespace tarn {
namespace {

constexpr RecordFormat kChangesFormat{"tarn changes", 1};

template <typename T>
void MoveAll(std::vector<T>& from, std::vector<T>& to) {
  std::ranges::move(from, std::back_inserter(to));
}

Status SpillEntries(const TableView& view, std::vector<ManifestEntry> entries,
                    SpilledFiles& spilled, std::vector<std::string>& created) {
  std::vector<BucketId>& buckets = spilled.buckets;
  const ptrdiff_t sorted = std::ssize(buckets);
  for (const ManifestEntry& entry : entries) {
    if (buckets.empty() || buckets.back() != entry.bucket) buckets.push_back(entry.bucket);
    ++spilled.files;
    spilled.rows += entry.file->rows;
    spilled.bytes += entry.file->size;
  }
  std::sort(buckets.begin() + sorted, buckets.end());
  std::ranges::inplace_merge(buckets, buckets.begin() + sorted);
  ARROW_ASSIGN_OR_RAISE(auto manifests,
                        view.store->manifests().WriteManifests(
                            std::move(entries), view.layout->schema.id,
                            view.options().Number("manifest.target-file-size"), created));
  MoveAll(manifests, spilled.manifests);
  return Status::OK();
}

}  // namespace

Status Spill(const TableView& view, Changes more, Changes& changes) {
  Status status = view.store->storage().Sync(more.created);
  if (status.ok()) {
    status = SpillEntries(view, std::move(more.entries), changes.spilled, changes.created);
  }
  if (status.ok()) {
    status =
        SpillEntries(view, std::move(more.changelog), changes.spilled_changelog, changes.created);
  }
  if (!status.ok()) MoveAll(more.created, changes.created);
  return status;
}

void Changes::Append(Changes more) {
  MoveAll(more.entries, entries);
  MoveAll(more.changelog, changelog);
  MoveAll(more.indexes, indexes);
  MoveAll(more.relied_on, relied_on);
  MoveAll(more.created, created);
}

Result<std::string> SealChanges(const TableView& view, const Changes& changes) {
  ARROW_RETURN_NOT_OK(view.store->storage().Sync(changes.created));
  std::string body;
  for (const auto* entries : {&changes.entries, &changes.changelog, &changes.relied_on}) {
    ARROW_ASSIGN_OR_RAISE(const std::string manifest, EncodeManifest(*entries));
    PackBytes(manifest, body);
  }
  PackInt(std::ssize(changes.indexes), body);
  for (const IndexChange& change : changes.indexes) {
    PackBytes(change.bucket.partition, body);
    PackInt(change.bucket.bucket, body);
    PackBytes(change.type, body);
    for (const IndexFileSet* files : {&change.before, &change.after}) {
      ARROW_ASSIGN_OR_RAISE(const std::string manifest, EncodeIndexManifest(*files));
      PackBytes(manifest, body);
    }
  }
  PackInt(std::ssize(changes.created), body);
  for (const std::string& path : changes.created) PackBytes(path, body);
  return kChangesFormat.Wrap(body);
}

Result<Changes> ParseChanges(std::string_view bytes) {
  ARROW_ASSIGN_OR_RAISE(const std::string_view body, kChangesFormat.Unwrap(bytes));
  Unpacker input(body);
  Changes changes;
  for (auto* entries : {&changes.entries, &changes.changelog, &changes.relied_on}) {
    ARROW_ASSIGN_OR_RAISE(*entries, DecodeManifest(input.Bytes()));
  }
  changes.indexes.resize(input.Count());
  for (IndexChange& change : changes.indexes) {
    change.bucket.partition = input.Bytes();
    change.bucket.bucket = static_cast<int32_t>(input.Int());
    change.type = input.Bytes();
    for (IndexFileSet* files : {&change.before, &change.after}) {
      ARROW_ASSIGN_OR_RAISE(*files, DecodeIndexManifest(input.Bytes()));
    }
  }
  changes.created.resize(input.Count());
  for (std::string& path : changes.created) path = input.Bytes();
  if (!input.ok()) return Corrupt("a record of {} is cut short", kChangesFormat.name);
  return changes;
}

Status CheckFilesAreThere(const TableView& view, const Changes& changes) {
  std::vector<std::string> paths;
  for (const auto* entries : {&changes.entries, &changes.changelog}) {
    for (const ManifestEntry& entry : *entries) {
      if (entry.kind != EntryKind::kAdd) continue;
      ARROW_ASSIGN_OR_RAISE(paths.emplace_back(), view.layout->PathOf(entry.bucket, *entry.file));
    }
  }
  for (const IndexChange& index : changes.indexes) {
    for (const IndexFilePtr& file : index.after) {
      ARROW_ASSIGN_OR_RAISE(paths.emplace_back(), view.layout->PathOf(*file));
    }
  }
  return ParallelFor(*view.store->requests(), paths.size(),
                     [&](size_t i) { return view.store->storage().Stat(paths[i]).status(); });
}

Status VisitCreated(const TableView& view, const Changes& changes,
                    const std::function<Status(const std::string&)>& visit) {
  for (const SpilledFiles* spilled : {&changes.spilled, &changes.spilled_changelog}) {
    for (const ManifestMeta& manifest : spilled->manifests) {
      ARROW_RETURN_NOT_OK(view.store->manifests().VisitEntries(manifest, [&](const auto& entry) {
        ARROW_ASSIGN_OR_RAISE(const auto path, view.layout->PathOf(entry.bucket, *entry.file));
        return visit(path);
      }));
    }
  }
  for (const std::string& path : changes.created) ARROW_RETURN_NOT_OK(visit(path));
  return Status::OK();
}

// It stops at the first failure: each further try could wait as long for a store out of reach.
void Discard(const TableView& view, const Changes& changes) {
  constexpr size_t kPathsAtOnce = 1000;
  std::vector<std::string> paths;
  const auto flush = [&] { return view.store->storage().DeleteMany(std::exchange(paths, {})); };
  Status status = VisitCreated(view, changes, [&](const std::string& path) {
    paths.push_back(path);
    return paths.size() == kPathsAtOnce ? flush() : Status::OK();
  });
  if (status.ok() && !paths.empty()) status = flush();
  if (!status.ok()) LogDebug(status.message());
}

}  // namespace tarn
