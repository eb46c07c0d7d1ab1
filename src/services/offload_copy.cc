#include "services/offload_copy.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "services/offload_attempts.h"
#include "storage/path.h"
#include "table/metadata/cold_name.h"
#include "table/write/file_writer.h"
#include "util/log.h"
#include "util/parallel.h"

namespace tarn {
namespace {

constexpr int64_t kChunkBytes = int64_t{1} << 20;
constexpr int64_t kVerifiedTailBytes = int64_t{16} << 10;

// The bytes were checksummed on their way. This shows that the file can be read where it is now.
Status Verify(Storage& storage, arrow::io::RandomAccessFile& original, const std::string& path) {
  ARROW_ASSIGN_OR_RAISE(const int64_t size, original.GetSize());
  ARROW_ASSIGN_OR_RAISE(const auto copy, storage.Open(path, size));
  ARROW_ASSIGN_OR_RAISE(const int64_t copy_size, copy->GetSize());
  const int64_t offset = std::max<int64_t>(size - kVerifiedTailBytes, 0);
  ARROW_ASSIGN_OR_RAISE(const auto wanted, original.ReadAt(offset, size - offset));
  ARROW_ASSIGN_OR_RAISE(const auto got, copy->ReadAt(offset, size - offset));
  if (copy_size == size && got->Equals(*wanted)) return Status::OK();
  return IoError("{} does not read back as it was written", path);
}

// Turns a task's changes into ones that name cold copies, and lists the copies to make.
class Relocation {
 public:
  Relocation(const TableView& view, const Attempt& attempt, std::string cold_directory)
      : view_(view),
        attempt_(attempt),
        cold_directory_(std::move(cold_directory)),
        nonce_(static_cast<uint32_t>(view.runtime().random->Next())) {}

  Status Plan(const Bucket& bucket, Changes& changes) {
    std::set<std::string> removed;
    for (const ManifestEntry& entry : changes.entries) {
      if (entry.kind == EntryKind::kDelete) removed.insert(entry.file->name);
    }
    for (const FilePtr& file : bucket.files) {
      if (IsCold(*file) || removed.contains(file->name)) continue;
      for (const EntryKind kind : {EntryKind::kDelete, EntryKind::kAdd}) {
        changes.entries.push_back({kind, bucket.id, bucket.total_buckets, file});
      }
    }
    for (ManifestEntry& entry : changes.entries) {
      if (entry.kind == EntryKind::kDelete || IsCold(*entry.file)) continue;
      ARROW_ASSIGN_OR_RAISE(entry.file, Relocate(entry.bucket, *entry.file));
    }
    return Status::OK();
  }

  Status Run() const {
    if (copies_.empty()) return Status::OK();
    Storage& storage = view_.store->storage();
    std::vector<std::string> targets;
    targets.reserve(copies_.size());
    for (const FileCopy& copy : copies_) targets.push_back(copy.to);
    ARROW_ASSIGN_OR_RAISE(const std::string record,
                          WriteAttemptRecord(view_, attempt_, nonce_, targets));
    const bool waits =
        !IsLocal(cold_directory_) && std::ranges::all_of(copies_, [](const FileCopy& copy) {
          return copy.size <= kSmallCopyBytes;
        });
    const auto executor = waits ? view_.runtime().io_executor : view_.runtime().executor;
    Status status = ParallelFor(*executor, copies_.size(),
                                [&](size_t i) { return CopyFile(storage, copies_[i]); });
    if (status.ok()) status = storage.Sync(targets);
    if (status.ok()) return status;
    // Nobody has been given these names to commit, so they can go with no further ado.
    const auto remove = [&](const std::string& path) {
      return storage.DeleteUnfinished(path).ok();
    };
    if (std::ranges::all_of(targets, remove)) remove(record);
    return status;
  }

  // What a compaction has just written will never be named on the hot tier.
  void DeleteUncommittedOriginals(Changes& changes) const {
    for (const FileCopy& copy : copies_) {
      if (std::erase(changes.created, copy.from) == 0) continue;
      const Status deleted = view_.store->storage().Delete(copy.from);
      if (!deleted.ok()) LogInfo(deleted.message());
    }
  }

 private:
  Result<FilePtr> Relocate(const BucketId& bucket, const DataFileMeta& hot) {
    ARROW_ASSIGN_OR_RAISE(const std::string path, view_.layout->PathOf(bucket, hot));
    auto cold = std::make_shared<DataFileMeta>(hot);
    cold->name = Add(path, hot.size);
    cold->external_path = ToUri(copies_.back().to);
    // Or Java's expiry may spare it as a changelog. But the source also says how rows are numbered.
    if (!view_.layout->IsNumberedBySnapshot(hot)) cold->source = FileSource::kCompact;
    for (std::string& extra : cold->extra_files) {
      extra = Add(Format("{}/{}", ParentOf(path), extra), -1);
    }
    return cold;
  }

  std::string Add(const std::string& path, int64_t size) {
    std::string name = ColdNameOf(BaseName(path), attempt_.id, nonce_);
    copies_.push_back({.from = path, .to = cold_directory_ + '/' + name, .size = size});
    return name;
  }

  const TableView& view_;
  const Attempt& attempt_;
  const std::string cold_directory_;
  const uint32_t nonce_;
  std::vector<FileCopy> copies_;
};

using NewNames = std::map<std::string, std::string>;  // By hot name.

Status RenameVectors(const TableView& view, const Bucket& bucket, const NewNames& new_names,
                     Changes& out) {
  const auto is_moved = [&](const DeletionRange& range) {
    return new_names.contains(range.data_file);
  };
  const IndexFileSet& indexes = bucket.deletion_indexes;
  if (std::ranges::none_of(indexes, [&](const IndexFilePtr& index) {
        return std::ranges::any_of(index->deletion_ranges, is_moved);
      })) {
    // A vector that appears before the commit would be left behind, so insist that none does.
    out.indexes.push_back({bucket.id, kDeletionIndex, indexes, indexes});
    return Status::OK();
  }
  ARROW_ASSIGN_OR_RAISE(const DeletionVectors vectors, LoadDeletionVectors(view, bucket));
  DeletionVectors renamed;
  for (const auto& [name, vector] : vectors) {
    const auto moved = new_names.find(name);
    renamed.emplace(moved == new_names.end() ? name : moved->second, vector);
  }
  return WriteDeletionVectors(view, bucket, renamed, out);
}

}  // namespace

Status CopyFile(Storage& storage, const FileCopy& copy) {
  ARROW_ASSIGN_OR_RAISE(const auto in, storage.Open(copy.from, copy.size));
  ARROW_ASSIGN_OR_RAISE(const int64_t size, in->GetSize());
  if (copy.size >= 0 && size != copy.size) {
    return Corrupt("{} has {} bytes, but its manifest entry says {}", copy.from, size, copy.size);
  }
  ARROW_ASSIGN_OR_RAISE(const auto out, storage.Create(copy.to));
  std::string chunk(std::min(size, kChunkBytes), '\0');
  for (int64_t offset = 0; offset < size; offset += kChunkBytes) {
    ARROW_ASSIGN_OR_RAISE(const int64_t count, in->ReadAt(offset, std::ssize(chunk), chunk.data()));
    ARROW_RETURN_NOT_OK(out->Write(chunk.data(), count));
  }
  ARROW_RETURN_NOT_OK(out->Close());
  return Verify(storage, *in, copy.to);
}

Result<Changes> CopyToColdTier(const TableView& view, const Attempt& attempt,
                               const std::string& cold_root, const Bucket& bucket,
                               Changes changes) {
  const Status status = [&]() -> Status {
    ARROW_ASSIGN_OR_RAISE(const std::string directory, view.layout->BucketDirectory(bucket.id));
    Relocation relocation(view, attempt, cold_root + '/' + directory);
    ARROW_RETURN_NOT_OK(relocation.Plan(bucket, changes));
    ARROW_RETURN_NOT_OK(relocation.Run());
    relocation.DeleteUncommittedOriginals(changes);
    return Status::OK();
  }();
  if (status.ok()) return changes;
  Discard(view, changes);
  return status;
}

Result<Changes> MoveDeletionVectors(const TableView& view, const Changes& changes) {
  Changes out;
  ARROW_ASSIGN_OR_RAISE(const SnapshotPtr latest, view.store->history().Latest());
  if (!latest || (!view.layout->deletion_vectors && !latest->index_manifest)) return out;

  std::map<BucketId, NewNames> moved;
  for (const ManifestEntry& entry : changes.entries) {
    if (entry.kind != EntryKind::kAdd) continue;
    moved[entry.bucket].emplace(HotNameOf(entry.file->name), entry.file->name);
  }
  // A bucket that was compacted on the way has no vectors left, and its own change says so.
  for (const IndexChange& index : changes.indexes) {
    if (index.type == kDeletionIndex) moved.erase(index.bucket);
  }
  std::vector<std::string> partitions;
  for (const auto& [bucket, names] : moved) {
    if (partitions.empty() || partitions.back() != bucket.partition) {
      partitions.push_back(bucket.partition);
    }
  }
  ARROW_ASSIGN_OR_RAISE(const std::vector<Bucket> buckets, LoadBuckets(view, latest, partitions));
  for (const Bucket& bucket : buckets) {
    const auto names = moved.find(bucket.id);
    if (names == moved.end()) continue;
    if (const Status status = RenameVectors(view, bucket, names->second, out); !status.ok()) {
      Discard(view, out);
      return status;
    }
  }
  return out;
}

}  // namespace tarn
