// The rows that incomplete changes are completed from.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "format/value.h"
#include "ingest/batch_spool.h"
#include "table/schema/layout.h"
#include "tarn/table.h"
#include "util/gather.h"

namespace tarn::ingest {

/// The row of each *watched* key: first the stored one, and then whatever the changes have made of
/// it. Only the keys stay in memory. Keys are as EncodedKeys gives them, and rows have all of the
/// layout's columns. For one thread.
class EarlierRows {
 public:
  /// Where a row may hide its order, the key's newest version, of any kind, is watched too. Only
  /// the sequence fields of that one count.
  enum class Version : bool { kRow, kNewest };

  /// A key that differs from another in its partition alone.
  struct Namesake {
    std::string key;
    Row partition;
  };

  /// `table` is null if no stored row counts. `lookup` is made if it is null and needed.
  EarlierRows(const Table* table, const Layout& layout, std::shared_ptr<Lookup>& lookup,
              std::string directory)
      : table_(table), layout_(layout), lookup_(lookup), kept_(std::move(directory)) {}

  /// Watches the keys of the `wanted` rows.
  Status Watch(const BatchPtr& rows, std::span<const uint32_t> wanted);

  /// The same, in every partition.
  Status WatchNamesakes(const BatchPtr& rows, std::span<const uint32_t> wanted);

  /// No row was read before this snapshot. Nothing if none was read.
  std::optional<int64_t> snapshot_read() const { return snapshot_; }

  bool empty() const { return rows_.empty() && namesakes_.empty(); }

  /// Where the key's row is, which the caller may change; null if the key is not watched. The
  /// source is a number for Get(), or null if the key has no row.
  RowRef* Find(const std::string& key, Version version = Version::kRow);

  /// The watched keys with this sort key; null if that is not watched.
  std::vector<Namesake>* NamesakesOf(const std::string& sort_key);
  void AddNamesake(std::vector<Namesake>& namesakes, Namesake added);

  /// Whether a stored row has `zero` in this partition column.
  Result<bool> HasPartition(int column, const Value& zero);

  /// Makes each row that of its key in `keys`.
  Status Keep(const BatchPtr& rows, std::span<const std::string> keys, Version version);
  Result<BatchPtr> Get(uint32_t source) const { return kept_.Get(source); }

 private:
  absl::flat_hash_map<std::string, RowRef>& MapOf(Version version) {
    return version == Version::kRow ? rows_ : newest_;
  }
  bool AddKey(const std::string& key);
  Status KeepStored(const BatchPtr& rows, std::span<const std::string> keys);
  Status NoteSnapshot();
  Status LookUp(const BatchPtr& rows, std::span<const uint32_t> wanted);
  Result<BatchPtr> InLayout(const arrow::RecordBatch& stored) const;
  Status AddStoredNamesakes(const arrow::RecordBatch& stored);

  const Table* table_;
  const Layout& layout_;
  std::shared_ptr<Lookup>& lookup_;
  std::optional<int64_t> snapshot_;
  size_t keys_at_once_ = 64;  // It follows the size of the rows.
  BatchSpool kept_;
  absl::flat_hash_map<std::string, RowRef> rows_;
  absl::flat_hash_map<std::string, RowRef> newest_;
  absl::flat_hash_map<std::string, std::vector<Namesake>> namesakes_;
  absl::flat_hash_map<int, bool> has_zero_;
};

}  // namespace tarn::ingest
