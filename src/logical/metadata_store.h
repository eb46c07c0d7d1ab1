// Which logical tables a physical table has, kept in a keyed table of its own.
//
//  1. A commit is conditional on the snapshot that it read, and is worked out again if it loses.
//  2. Whatever is cached is true at `snapshot_`. Moving to a later snapshot first evicts the tables
//     whose name entries were written in between, by whichever process.
//  3. A fill is kept only if `snapshot_` is still the snapshot that it read.
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "logical/metadata_cache.h"
#include "logical/metadata_entries.h"
#include "logical/table_locks.h"
#include "table/metadata/store.h"

namespace tarn::logical {

/// Thread-safe. Calls that take a snapshot, which comes from Latest(), see at least that one.
class MetadataStore {
 public:
  /// The keys from the first up to, but without, the second.
  using Range = std::pair<std::string, std::string>;
  enum class Values : bool { kWithout, kWith };

  /// What one commit changes.
  class Transaction {
   public:
    const SnapshotPtr& snapshot() const { return snapshot_; }

    /// Stores `after` in place of `before`, which is null for a new table; that gets its id here.
    Result<DescriptorPtr> Put(const DescriptorPtr& before, Descriptor after);
    /// Removes the table, and queues the removal of its rows.
    void Remove(const Descriptor& table);

    // For entries that are not a table's.
    void PutEntry(Entry entry);
    void DeleteEntry(std::string key);

   private:
    friend class MetadataStore;
    Transaction(MetadataStore& store, SnapshotPtr snapshot)
        : store_(store), snapshot_(std::move(snapshot)) {}

    MetadataStore& store_;
    const SnapshotPtr snapshot_;
    int64_t next_id_ = 0;  // 0 until a table is created.
    std::vector<Entry> entries_;
    std::vector<RowKind> kinds_;
    std::vector<int64_t> changed_ids_;  // Of the tables that existed.
    std::vector<DescriptorPtr> put_;
    std::vector<LogicalTableInfo> removed_;
    std::vector<std::string> former_names_;  // Of the tables that were renamed.
  };

  /// The definition of the keyed table, without its role.
  static TableDefinition Definition();

  MetadataStore(std::shared_ptr<TableStore> store, std::shared_ptr<MetadataCache> cache);
  ~MetadataStore();
  MetadataStore(const MetadataStore&) = delete;
  MetadataStore& operator=(const MetadataStore&) = delete;

  const std::shared_ptr<TableStore>& store() const { return store_; }
  Table& table() const { return *table_; }
  TableLocks& locks() { return locks_; }

  /// Asks storage what the latest snapshot is.
  Result<SnapshotPtr> Latest() TARN_EXCLUDES(mutex_);

  /// One per name; null where there is no such table. It registers the locks of those found.
  Result<std::vector<DescriptorPtr>> Find(const SnapshotPtr& snapshot,
                                          std::span<const std::string_view> names)
      TARN_EXCLUDES(mutex_);

  /// By name.
  Result<std::vector<LogicalTableInfo>> List(const SnapshotPtr& snapshot) const;
  /// The ids in the keys with one of the prefixes that IdKey() takes, rising.
  Result<std::vector<int64_t>> ListIds(const SnapshotPtr& snapshot, std::string_view prefix) const;
  Result<int64_t> NextId(const SnapshotPtr& snapshot) const;
  /// The options that the physical table gives to all.
  Result<OptionMap> Defaults(const SnapshotPtr& snapshot) const;
  Status SetDefaults(OptionMap options);

  static Range Exactly(std::string key);
  static Range StartingWith(std::string_view prefix);
  Result<std::vector<Entry>> Read(const SnapshotPtr& snapshot, std::vector<Range> ranges,
                                  Values values) const;

  /// Commits what `work` puts into the transaction, if anything. `work` is called again after each
  /// lost race, which it may report itself as kConflict. The changed tables are locked meanwhile.
  Status Change(absl::FunctionRef<Status(Transaction&)> work) TARN_EXCLUDES(change_mutex_, mutex_);

 private:
  Status EvictChangedSince(const SnapshotPtr& latest) TARN_REQUIRES(mutex_);
  Result<std::vector<DescriptorPtr>> Load(const SnapshotPtr& snapshot,
                                          std::span<const std::string_view> names) const;
  Result<LogicalTableInfo> ParseName(const Entry& entry) const;
  Status Commit(Transaction& transaction) TARN_EXCLUDES(mutex_);

  const std::shared_ptr<TableStore> store_;
  const std::shared_ptr<Table> table_;
  const std::shared_ptr<MetadataCache> cache_;
  TableLocks locks_;
  Mutex change_mutex_;  // Spares this process's threads from racing. Readers never take it.
  Mutex mutex_;
  SnapshotPtr snapshot_ TARN_GUARDED_BY(mutex_);
};

}  // namespace tarn::logical
