#include "table/write/conflicts.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <map>

#include "table/merge/keys.h"

namespace tarn {
namespace {

using LiveFiles = absl::flat_hash_map<std::string, const ManifestEntry*>;  // By identity.

std::string Identity(const ManifestEntry& entry) { return IdentityOf(entry.bucket, *entry.file); }

Status Gone(const ManifestEntry& entry) {
  return Conflict("another commit has removed or moved {}", entry.file->name);
}

Status CheckSequences(std::span<const ManifestEntry* const> added,
                      std::span<const ManifestEntry> live) {
  absl::flat_hash_map<int32_t, int64_t> highest;
  for (const ManifestEntry& entry : live) {
    int64_t& sequence = highest.try_emplace(entry.bucket.bucket, -1).first->second;
    sequence = std::max(sequence, entry.file->max_sequence);
  }
  for (const ManifestEntry* entry : added) {
    const auto found = highest.find(entry->bucket.bucket);
    if (found != highest.end() && entry->file->min_sequence <= found->second) {
      return Conflict("another writer has since written to bucket {}", entry->bucket.bucket);
    }
  }
  return Status::OK();
}

// A writer that does not know the option numbers its rows in the usual way.
Status CheckSnapshotOutranks(const Layout& layout, int64_t id,
                             std::span<const ManifestEntry> live) {
  for (const ManifestEntry& entry : live) {
    const DataFileMeta& file = *entry.file;
    const int64_t sequence =
        layout.IsNumberedBySnapshot(file) ? file.min_sequence : file.max_sequence;
    if (sequence < id) continue;
    return Unsupported(
        "{} was written without regard to sequence.snapshot-ordering: rows of snapshot {} would "
        "lose to its own, which are numbered {}. Import the table's rows into a new table",
        file.name, id, sequence);
  }
  return Status::OK();
}

Status CheckLevels(const Layout& layout, std::span<const ManifestEntry* const> added,
                   const LiveFiles& after) {
  std::map<std::pair<int32_t, int32_t>, std::vector<KeyRange>> levels;
  for (const ManifestEntry* entry : added) {
    if (entry->file->level > 0) levels[{entry->bucket.bucket, entry->file->level}];
  }
  for (const auto& [identity, entry] : after) {
    const auto level = levels.find({entry->bucket.bucket, entry->file->level});
    if (level == levels.end()) continue;
    ARROW_ASSIGN_OR_RAISE(level->second.emplace_back(), KeyRangeOf(layout, *entry->file));
  }
  for (auto& [level, ranges] : levels) {
    std::ranges::sort(ranges, {}, &KeyRange::min);
    if (std::ranges::adjacent_find(ranges, &KeyRange::Overlaps) != ranges.end()) {
      return Conflict("another compaction has since written to level {} of bucket {}", level.second,
                      level.first);
    }
  }
  return Status::OK();
}

// A late version merges otherwise once a retraction is gone, or the versions around it are folded.
// Refusing the compaction instead would let steady writers starve it.
bool IsOvertaken(const Layout& layout, std::span<const ManifestEntry* const> compaction,
                 const LiveFiles& after) {
  if (layout.newest_version_wins || layout.hides_level0) return false;
  const bool folds_in_order =
      layout.engine != MergeEngine::kDeduplicate && !layout.sequence_fields.empty();
  struct Rewrite {
    bool order_matters = false;
    bool lifts = false;
    int64_t net_rows = 0;
    int32_t level = 1;  // Whatever stays below it is newer.
  };
  absl::flat_hash_map<int32_t, Rewrite> rewrites;
  for (const ManifestEntry* entry : compaction) {
    Rewrite& rewrite = rewrites[entry->bucket.bucket];
    rewrite.order_matters |= folds_in_order || MayRetract(entry->file);
    rewrite.lifts |= layout.lifts_level0 && entry->file->level == 0;
    rewrite.net_rows += entry->kind == EntryKind::kAdd ? entry->file->rows : -entry->file->rows;
    rewrite.level = std::max(rewrite.level, entry->file->level);
  }
  return std::ranges::any_of(after, [&](const auto& live) {
    const auto found = rewrites.find(live.second->bucket.bucket);
    if (found == rewrites.end()) return false;
    const Rewrite& rewrite = found->second;
    return rewrite.order_matters && (rewrite.lifts || rewrite.net_rows != 0) &&
           live.second->file->level < rewrite.level;
  });
}

// Another writer's late rows may have numbers no higher than those that a compaction has merged.
// They may then have lost to a retraction that is now dropped, or to a file that is now older.
bool HasLateRows(const Layout& layout, std::span<const ManifestEntry* const> compaction,
                 const LiveFiles& after) {
  if (layout.hides_level0) return false;
  absl::flat_hash_map<int32_t, int64_t> highest;
  for (const ManifestEntry* entry : compaction) {
    int64_t& sequence = highest.try_emplace(entry->bucket.bucket, -1).first->second;
    sequence = std::max(sequence, entry->file->max_sequence);
  }
  return std::ranges::any_of(after, [&](const auto& live) {
    const DataFileMeta& file = *live.second->file;
    const auto found = highest.find(live.second->bucket.bucket);
    return file.level == 0 && found != highest.end() && file.min_sequence <= found->second &&
           std::ranges::count(compaction, live.second) == 0;
  });
}

}  // namespace

ConflictCheck::ConflictCheck(TableView view, const Changes& changes, CommitKind kind)
    : view_(std::move(view)), kind_(kind), spilled_(changes.spilled) {
  for (const ManifestEntry& entry : changes.entries) {
    partitions_[entry.bucket.partition].entries.push_back(&entry);
  }
  for (const ManifestEntry& entry : changes.relied_on) {
    partitions_[entry.bucket.partition].relied_on.push_back(&entry);
  }
}

Status ConflictCheck::Against(const SnapshotPtr& snapshot, bool needs_highest_sequence) {
  next_id_ = IdOf(snapshot) + 1;
  needs_highest_sequence_ = needs_highest_sequence;
  if (!snapshot) {
    for (const auto& [name, partition] : partitions_) ARROW_RETURN_NOT_OK(Check(partition, {}));
  } else {
    constexpr size_t kPartitionsAtOnce = 16 << 10;
    ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> names, PartitionsToCheck(*snapshot));
    for (size_t first = 0; first < names.size(); first += kPartitionsAtOnce) {
      const auto some =
          std::span(names).subspan(first, std::min(kPartitionsAtOnce, names.size() - first));
      ARROW_RETURN_NOT_OK(CheckSome(*snapshot, some));
    }
  }
  checked_ = true;
  passed_ = snapshot;
  return Status::OK();
}

Status ConflictCheck::CheckSome(const Snapshot& snapshot, std::span<const std::string> names) {
  ManifestStore& manifests = view_.store->manifests();
  ARROW_ASSIGN_OR_RAISE(auto live, manifests.LiveFiles(snapshot, names));
  ARROW_ASSIGN_OR_RAISE(auto spilled, manifests.LiveFiles(spilled_.manifests, names));
  const auto partition_of = [](const ManifestEntry& entry) -> const std::string& {
    return entry.bucket.partition;
  };
  std::ranges::sort(live, {}, partition_of);
  std::ranges::sort(spilled, {}, partition_of);
  for (const std::string& name : names) {
    Partition own;
    for (const ManifestEntry& entry : std::ranges::equal_range(spilled, name, {}, partition_of)) {
      own.entries.push_back(&entry);
    }
    ARROW_RETURN_NOT_OK(Check(own.entries.empty() ? partitions_.at(name) : own,
                              std::ranges::equal_range(live, name, {}, partition_of)));
  }
  return Status::OK();
}

Result<std::vector<std::string>> ConflictCheck::PartitionsToCheck(const Snapshot& snapshot) const {
  absl::flat_hash_set<std::string> touched;
  // With few partitions, checking them all is cheaper than reading the history.
  bool all = !checked_ ||
             std::ssize(partitions_) + std::ssize(spilled_.buckets) <= snapshot.id - IdOf(passed_);
  for (int64_t id = std::max<int64_t>(IdOf(passed_), 1); !all && id <= snapshot.id; ++id) {
    const Result<SnapshotPtr> step = view_.store->history().Get(id);
    if (!step.ok()) {
      all = true;
    } else if (id == IdOf(passed_)) {
      all = (*step)->delta.name != passed_->delta.name;  // Rolled back.
    } else {
      ARROW_ASSIGN_OR_RAISE(auto entries, view_.store->manifests().ReadEntries((*step)->delta));
      for (ManifestEntry& entry : entries) touched.insert(std::move(entry.bucket.partition));
      all = (*step)->kind == CommitKind::kOverwrite;  // It may have replaced the base.
    }
  }
  std::vector<std::string> names;
  if (all || snapshot.id < IdOf(passed_)) {
    for (const auto& [name, partition] : partitions_) names.emplace_back(name);
    for (const BucketId& bucket : spilled_.buckets) names.push_back(bucket.partition);
  } else {
    for (const std::string& name : touched) {
      if (partitions_.contains(name) ||
          std::ranges::binary_search(spilled_.buckets, name, {}, &BucketId::partition)) {
        names.push_back(name);
      }
    }
  }
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

Status ConflictCheck::Check(const Partition& partition, std::span<const ManifestEntry> live) {
  LiveFiles files;
  for (const ManifestEntry& entry : live) files[Identity(entry)] = &entry;
  for (const ManifestEntry* entry : partition.relied_on) {
    if (!files.contains(Identity(*entry))) return Gone(*entry);
  }
  std::vector<const ManifestEntry*> added;
  for (const ManifestEntry* entry : partition.entries) {
    if (entry->kind == EntryKind::kDelete) {
      if (files.erase(Identity(*entry)) == 0) return Gone(*entry);
    } else if (files.try_emplace(Identity(*entry), entry).second) {
      added.push_back(entry);
    } else {
      return Conflict("{} has already been committed", entry->file->name);
    }
  }
  if (kind_ == CommitKind::kCompact && view_.layout->keyed()) {
    may_change_rows_ |= IsOvertaken(*view_.layout, partition.entries, files) ||
                        HasLateRows(*view_.layout, partition.entries, files);
  }
  if (added.empty()) return Status::OK();
  for (const auto& [identity, entry] : files) {
    if (entry->total_buckets != added[0]->total_buckets) {
      return Conflict("a partition with {} buckets was written as if it had {}",
                      entry->total_buckets, added[0]->total_buckets);
    }
  }
  if (!view_.layout->keyed()) return Status::OK();
  if (kind_ == CommitKind::kAppend && view_.layout->orders_by_snapshot) {
    ARROW_RETURN_NOT_OK(CheckSnapshotOutranks(*view_.layout, next_id_, live));
  } else if (kind_ == CommitKind::kAppend && needs_highest_sequence_) {
    ARROW_RETURN_NOT_OK(CheckSequences(added, live));
  }
  return CheckLevels(*view_.layout, added, files);
}

}  // namespace tarn
