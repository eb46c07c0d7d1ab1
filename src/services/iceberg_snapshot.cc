#include "services/iceberg_snapshot.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <set>

#include "format/bytes.h"
#include "format/index_file.h"
#include "format/parquet_field_ids.h"
#include "services/iceberg_entries.h"
#include "storage/path.h"
#include "table/metadata/boundary.h"
#include "table/metadata/manifest_order.h"
#include "table/read/diff.h"
#include "table/read/stored_column.h"
#include "table/schema/iceberg_rules.h"
#include "util/packed.h"
#include "util/parallel.h"

namespace tarn::iceberg {
namespace {

// An entry's key is its bucket's prefix, and then these bytes: the data file's creation time, so
// that new files are neighbours, and the checksum of its path.
constexpr size_t kKeySuffixBytes = 16;

std::string PrefixOfKey(const std::string& key) {
  return key.substr(0, key.size() - kKeySuffixBytes);
}

// How a bucket's deletion vectors change.
struct BucketVectors {
  std::string prefix;
  std::vector<IndexFilePtr> indexes;  // As the table has them now.
  std::set<std::string> kept;         // The keys of the entries that still hold.
  std::vector<Entry> added;
};

// Readers find a column by its id, or in a file without ids by the first column to have its name.
Status CheckColumnsAreFound(const TableView& view, const BucketId& bucket, const DataFileMeta& file,
                            std::span<const Field> fields) {
  for (int64_t id = 0; id < file.schema_id; ++id) {
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr earlier, view.store->LayoutOf(id));
    if (!ReusesName(earlier->schema.fields, fields)) continue;
    ARROW_ASSIGN_OR_RAISE(const std::string path, view.layout->PathOf(bucket, file));
    ARROW_ASSIGN_OR_RAISE(auto handle, view.store->storage().Open(path, file.size));
    ARROW_ASSIGN_OR_RAISE(const bool has_ids, HasFieldIds(std::move(handle), path));
    if (has_ids) break;
    return Unsupported("{} has no field ids, and a column with the name of an earlier one",
                       file.name);
  }
  return Status::OK();
}

}  // namespace

std::string CommitOf(const Snapshot& snapshot) {
  return Format("{:016x}", FingerprintOf(snapshot));
}

Status CheckFileFits(const TableView& view, const BucketId& bucket, const DataFileMeta& file) {
  if (!file.name.ends_with(".parquet")) return Unsupported("{} is not a Parquet file", file.name);
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr written_as, view.store->LayoutOf(file.schema_id));
  const std::vector<Field>& fields = written_as->schema.fields;
  ARROW_RETURN_NOT_OK(
      At(file.name, CheckColumns(fields) & CheckEvolution(fields, view.layout->schema.fields)));
  return CheckColumnsAreFound(view, bucket, file, fields);
}

class SnapshotWriter::Builder {
 public:
  static Result<std::unique_ptr<Builder>> Make(SnapshotWriter& writer, const ListedSnapshot* base,
                                               const Snapshot& snapshot, const TableView& reader) {
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, writer.store_->LayoutOf(snapshot.schema_id));
    ARROW_RETURN_NOT_OK(CheckColumns(layout->schema.fields));
    if (MergesOnRead(*layout)) {
      return Unsupported("snapshot {} is from before the table had deletion vectors", snapshot.id);
    }
    auto list = std::make_shared<const std::vector<ManifestFile>>();
    if (base != nullptr) {
      ARROW_ASSIGN_OR_RAISE(list, writer.draft_.folder().ReadList(base->list));
    }
    return std::make_unique<Builder>(writer, base, snapshot, layout, reader, *list);
  }

  Builder(SnapshotWriter& writer, const ListedSnapshot* base, const Snapshot& snapshot,
          LayoutPtr layout, const TableView& reader, std::span<const ManifestFile> list)
      : writer_(writer),
        store_(*writer.store_),
        base_(base),
        snapshot_(snapshot),
        layout_(std::move(layout)),
        reader_(reader),
        partition_types_(layout_->TypesOf(layout_->partition_key)),
        first_row_id_(writer.metadata_.next_row_id),
        encoder_(layout_->schema, snapshot.id, first_row_id_),
        files_(writer.draft_, Content::kData, list),
        vectors_(writer.draft_, Content::kDeletes, list) {}

  // False, with nothing done, if the deltas do not name every change.
  Result<bool> ApplyChanges(std::span<const SnapshotPtr> history) {
    std::map<std::string, ManifestEntry> last;  // The last word on each file, by key.
    std::vector<std::string> removed_first;
    for (size_t i = 1; i < history.size(); ++i) {
      ARROW_ASSIGN_OR_RAISE(auto delta, store_.manifests().ReadEntries(history[i]->delta));
      const int64_t records_before = history[i - 1] ? history[i - 1]->total_records : 0;
      if (MayHideChanges(*history[i], records_before, delta.empty())) return false;
      for (ManifestEntry& entry : delta) {
        if (!IsVisible(*entry.file)) continue;
        ARROW_ASSIGN_OR_RAISE(const std::string key, KeyOf(entry));
        if (entry.kind == EntryKind::kDelete && !last.contains(key)) removed_first.push_back(key);
        last.insert_or_assign(key, std::move(entry));
      }
    }
    std::vector<std::string> keys;
    for (const auto& [key, entry] : last) keys.push_back(key);
    ARROW_RETURN_NOT_OK(files_.Load(keys));
    // Another engine may describe a file in one way when it adds it, and in another when it goes.
    const auto is_known = [&](const std::string& key) { return files_.Find(key) != nullptr; };
    if (!std::ranges::all_of(removed_first, is_known)) return false;
    for (const auto& [key, entry] : last) {
      if (entry.kind == EntryKind::kAdd) {
        ARROW_RETURN_NOT_OK(AddFile(key, entry));
      } else if (is_known(key)) {
        RemoveFile(key, entry.bucket);
      }
    }
    ARROW_RETURN_NOT_OK(TouchChangedIndexes(history.front()));
    keeps_rows_ = history.size() == 2 && !layout_->keyed() &&
                  snapshot_.kind == CommitKind::kCompact && !MayChangeRows(*layout_, snapshot_);
    return true;
  }

  Status CompareAllFiles() {
    const std::string everything;
    ARROW_RETURN_NOT_OK(files_.Load({&everything, 1}));
    std::set<std::string> gone;
    for (const Entry* entry : files_.StartingWith(everything)) gone.insert(gone.end(), entry->key);
    ARROW_RETURN_NOT_OK(store_.manifests().VisitLiveFiles(
        snapshot_, nullptr, [&](const std::vector<ManifestEntry>& entries) -> Status {
          for (const ManifestEntry& entry : entries) {
            if (!IsVisible(*entry.file)) continue;
            ARROW_ASSIGN_OR_RAISE(const std::string key, KeyOf(entry));
            gone.erase(key);
            touched_[PrefixOfKey(key)] = entry.bucket;
            ARROW_RETURN_NOT_OK(AddFile(key, entry));
          }
          return Status::OK();
        }));
    for (const std::string& key : gone) {
      // A bucket that has no files left has no vectors, whatever its id.
      touched_.try_emplace(PrefixOfKey(key));
      files_.Remove(key);
      has_removed_ = true;
    }
    return Status::OK();
  }

  Result<ListedSnapshot> Finish(int64_t parent_id) {
    ARROW_RETURN_NOT_OK(UpdateVectors());
    const bool has_changed = files_.has_changed() || vectors_.has_changed();
    std::vector<ManifestFile> list;
    ARROW_RETURN_NOT_OK(files_.Write(encoder_, list, retired_));
    ARROW_RETURN_NOT_OK(vectors_.Write(encoder_, list, retired_));
    SnapshotSummary summary{
        .operation = has_removed_ || vectors_.has_changed() ? "overwrite" : "append",
        .parent_id = parent_id,
        .first_row_id = first_row_id_,
        .added_rows = added_rows_};
    if (keeps_rows_ || !has_changed) summary.operation = "replace";
    for (const ManifestFile& manifest : list) {
      const bool is_data = manifest.content == Content::kData;
      (is_data ? summary.data_files : summary.vectors) += manifest.files;
      (is_data ? summary.stored_rows : summary.deleted_rows) += manifest.rows;
    }
    ListedSnapshot listed{snapshot_.id, snapshot_.time_ms, snapshot_.schema_id,
                          CommitOf(snapshot_)};
    if (base_ != nullptr && !has_changed) {
      listed.list = base_->list;
    } else {
      ARROW_ASSIGN_OR_RAISE(listed.list, WriteList(std::move(list)));
    }
    listed.json = SnapshotJson(listed, summary);
    writer_.metadata_.next_row_id += added_rows_;
    for (const std::string& path : retired_) {
      writer_.metadata_.retired.push_back({snapshot_.id, std::string(BaseName(path))});
    }
    return listed;
  }

 private:
  bool IsVisible(const DataFileMeta& file) const { return !layout_->keyed() || file.level > 0; }

  Result<std::string> PrefixOf(const BucketId& bucket) const {
    ARROW_ASSIGN_OR_RAISE(std::string prefix,
                          PartitionOrderKey(partition_types_, bucket.partition));
    AppendBig(bucket.bucket, prefix);
    return prefix;
  }

  Result<std::string> ShownPathOf(const ManifestEntry& entry) const {
    ARROW_ASSIGN_OR_RAISE(std::string path, layout_->PathOf(entry.bucket, *entry.file));
    return writer_.draft_.AsShown(std::move(path));
  }

  Result<std::string> KeyOf(const ManifestEntry& entry) const {
    ARROW_ASSIGN_OR_RAISE(std::string key, PrefixOf(entry.bucket));
    ARROW_ASSIGN_OR_RAISE(const std::string path, ShownPathOf(entry));
    AppendBig(entry.file->creation_time_ms.value_or(0), key);
    AppendBig(Checksum(path), key);
    return key;
  }

  Status AddFile(const std::string& key, const ManifestEntry& added) {
    if (files_.Find(key) != nullptr) return Status::OK();  // It has only changed level.
    const DataFileMeta& file = *added.file;
    ARROW_RETURN_NOT_OK(CheckFileFits(reader_, added.bucket, file));
    if (layout_->keyed() && file.delete_rows.value_or(0) > 0) {
      return Unsupported("{} holds deletes above level 0", file.name);
    }
    ARROW_ASSIGN_OR_RAISE(const LayoutPtr written_as, store_.LayoutOf(file.schema_id));
    ARROW_ASSIGN_OR_RAISE(auto stats, StatsOfFile({writer_.store_, written_as}, file));
    ARROW_ASSIGN_OR_RAISE(auto constants,
                          StatsOfPartition(*written_as, added.bucket.partition, file.rows));
    for (const int column : written_as->partition_key) stats[column] = std::move(constants[column]);
    Entry entry{key, added.bucket.partition, "", file.rows, snapshot_.id};
    ARROW_ASSIGN_OR_RAISE(entry.path, ShownPathOf(added));
    ARROW_RETURN_NOT_OK(encoder_.DescribeDataFile(
        {file.size, first_row_id_ + added_rows_, written_as->schema.fields, stats}, entry));
    added_rows_ += file.rows;
    touched_[PrefixOfKey(key)] = added.bucket;
    files_.Add(std::move(entry));
    return Status::OK();
  }

  void RemoveFile(const std::string& key, const BucketId& bucket) {
    touched_[PrefixOfKey(key)] = bucket;
    files_.Remove(key);
    has_removed_ = true;
  }

  Status TouchChangedIndexes(const SnapshotPtr& previous) {
    if (!layout_->deletion_vectors) return Status::OK();
    if (!previous || previous->index_manifest == snapshot_.index_manifest) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto before, store_.manifests().IndexFiles(*previous));
    ARROW_ASSIGN_OR_RAISE(const auto after, store_.manifests().IndexFiles(snapshot_));
    // Within a bucket they are in no order, which at worst has it looked at in vain.
    std::vector<IndexFilePtr> changed;
    std::ranges::set_symmetric_difference(*before, *after, std::back_inserter(changed),
                                          [](const IndexFilePtr& a, const IndexFilePtr& b) {
                                            return a != b && std::tie(a->bucket, a->name) <
                                                                 std::tie(b->bucket, b->name);
                                          });
    for (const IndexFilePtr& index : changed) {
      if (index->type != kDeletionIndex) continue;
      ARROW_ASSIGN_OR_RAISE(const std::string prefix, PrefixOf(index->bucket));
      touched_[prefix] = index->bucket;
    }
    return Status::OK();
  }

  // Called for several buckets at once, like the next. A vector whose file is gone is left out.
  Status WriteVectors(BucketVectors& bucket) const {
    if (bucket.indexes.empty()) return Status::OK();
    absl::flat_hash_map<std::string_view, const Entry*> live;
    for (const Entry* file : files_.StartingWith(bucket.prefix)) live[BaseName(file->path)] = file;
    for (const IndexFilePtr& index : bucket.indexes) {
      ARROW_ASSIGN_OR_RAISE(const std::string path, layout_->PathOf(*index));
      ARROW_ASSIGN_OR_RAISE(const std::string bytes, store_.storage().Read(path));
      for (const DeletionRange& range : index->deletion_ranges) {
        const auto file = live.find(range.data_file);
        if (file == live.end()) continue;
        ARROW_ASSIGN_OR_RAISE(const DeletionVector vector,
                              At(path, DecodeDeletionVector(bytes, range)));
        if (!vector.rows.isEmpty()) ARROW_RETURN_NOT_OK(WriteVector(*file->second, vector, bucket));
      }
    }
    return Status::OK();
  }

  Status WriteVector(const Entry& file, const DeletionVector& vector, BucketVectors& bucket) const {
    ARROW_ASSIGN_OR_RAISE(const PuffinFile puffin, EncodePuffin(file.path, vector));
    // The name tells the contents, and the data file's age: a vector applies to none that is newer.
    const std::string ending = Format("-{}-{:016x}.puffin", file.snapshot, Checksum(puffin.bytes));
    const Entry* old = vectors_.Find(file.key);
    if (old != nullptr && old->path.ends_with(ending)) {
      bucket.kept.insert(file.key);
      return Status::OK();
    }
    Entry& entry = bucket.added.emplace_back(Entry{file.key, file.partition,
                                                   writer_.draft_.NewPath("vectors", ending),
                                                   puffin.blob.deleted_rows, snapshot_.id});
    ARROW_RETURN_NOT_OK(encoder_.DescribeVector(puffin.blob, std::ssize(puffin.bytes), entry));
    return writer_.draft_.Write(entry.path, puffin.bytes);
  }

  Status UpdateVectors() {
    if (!layout_->deletion_vectors || touched_.empty()) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const auto all_indexes, store_.manifests().IndexFiles(snapshot_));
    std::vector<BucketVectors> buckets;
    std::vector<std::string> prefixes;
    std::vector<std::string> indexed;
    for (const auto& [prefix, id] : touched_) {
      BucketVectors& bucket = buckets.emplace_back(BucketVectors{prefix});
      for (const IndexFilePtr& index :
           std::ranges::equal_range(*all_indexes, id, {}, &IndexFileMeta::bucket)) {
        if (index->type == kDeletionIndex) bucket.indexes.push_back(index);
      }
      prefixes.push_back(prefix);
      if (!bucket.indexes.empty()) indexed.push_back(prefix);
    }
    ARROW_RETURN_NOT_OK(vectors_.Load(prefixes));
    ARROW_RETURN_NOT_OK(files_.Load(indexed));
    ARROW_RETURN_NOT_OK(ParallelFor(*store_.requests(), buckets.size(),
                                    [&](size_t i) { return WriteVectors(buckets[i]); }));
    for (BucketVectors& bucket : buckets) {
      for (const Entry* entry : vectors_.StartingWith(bucket.prefix)) {
        if (bucket.kept.contains(entry->key)) continue;
        retired_.push_back(entry->path);
        vectors_.Remove(entry->key);
      }
      for (Entry& entry : bucket.added) vectors_.Add(std::move(entry));
    }
    return Status::OK();
  }

  Result<std::string> WriteList(std::vector<ManifestFile> list) {
    std::string path = writer_.draft_.NewPath("list", ".avro");
    ARROW_ASSIGN_OR_RAISE(const std::string bytes, encoder_.EncodeList(list));
    ARROW_RETURN_NOT_OK(writer_.draft_.Write(path, bytes));
    writer_.draft_.folder().Remember(path, std::move(list));
    if (base_ != nullptr) retired_.push_back(base_->list);
    return path;
  }

  SnapshotWriter& writer_;
  TableStore& store_;
  const ListedSnapshot* const base_;
  const Snapshot& snapshot_;
  const LayoutPtr layout_;  // The snapshot's own.
  const TableView& reader_;
  const std::vector<Type> partition_types_;
  const int64_t first_row_id_;
  const ManifestEncoder encoder_;
  EntryMap files_;
  EntryMap vectors_;                         // Each has the key of its data file.
  std::map<std::string, BucketId> touched_;  // Those whose vectors may have changed, by prefix.
  std::vector<std::string> retired_;
  int64_t added_rows_ = 0;
  bool has_removed_ = false;
  bool keeps_rows_ = false;
};

Result<ListedSnapshot> SnapshotWriter::FromChanges(const ListedSnapshot* base,
                                                   std::span<const SnapshotPtr> history,
                                                   const TableView& reader) {
  ARROW_ASSIGN_OR_RAISE(const auto builder, Builder::Make(*this, base, *history.back(), reader));
  ARROW_ASSIGN_OR_RAISE(const bool applied, builder->ApplyChanges(history));
  if (!applied) ARROW_RETURN_NOT_OK(builder->CompareAllFiles());
  return builder->Finish(IdOf(history.front()));
}

Result<ListedSnapshot> SnapshotWriter::FromFiles(const ListedSnapshot* base,
                                                 const Snapshot& snapshot,
                                                 const TableView& reader) {
  ARROW_ASSIGN_OR_RAISE(const auto builder, Builder::Make(*this, base, snapshot, reader));
  ARROW_RETURN_NOT_OK(builder->CompareAllFiles());
  return builder->Finish(base != nullptr ? base->id : 0);
}

}  // namespace tarn::iceberg
