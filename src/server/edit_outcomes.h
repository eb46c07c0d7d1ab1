// What some edits make of a table's rows, worked out from its warm lookup.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "server/shared_edits.h"
#include "tarn/lookup.h"
#include "tarn/writer.h"
#include "util/batch_stream.h"
#include "util/gather.h"

namespace tarn::server {

/// For one thread.
class EditOutcomes {
 public:
  /// About so much of the stored rows is kept for each edit. With wider rows there is no Finish().
  static constexpr int64_t kKeptBytesPerEdit = 512;

  explicit EditOutcomes(ServedTable& table) : table_(table) {}

  /// Sets each edit's count, from the stored rows and the edits before it. `rows` are those of
  /// RowsOfEdits().
  Status Add(std::span<TextEdit> edits, const BatchPtr& rows);

  /// Each key's last state, if a newer row replaces an older one.
  struct WholeRows {
    BatchPtr rows;
    std::vector<RowKind> kinds;
    int64_t snapshot = 0;  ///< They are right unless their keys were written after this.
  };
  /// None if the rows were too wide, or the table's columns changed meanwhile.
  Result<std::optional<WholeRows>> Finish() const;

 private:
  Status AddProbe(Lookup& lookup, std::span<TextEdit> edits, const arrow::RecordBatch& given);
  uint32_t Keep(size_t column, const ArrayPtr& values);

  ServedTable& table_;
  SchemaPtr schema_;  // Of the first stored rows.
  int64_t snapshot_ = 0;
  bool can_finish_ = true;
  int64_t room_bytes_ = 64 << 10;

  absl::flat_hash_map<std::string, size_t> numbers_;  // Of the keys.
  std::vector<RowKind> kinds_;                        // By key. kDelete if it has no row.
  std::vector<std::vector<ArrayPtr>> sources_;        // By column.
  std::vector<std::vector<RowRef>> values_;           // By column, then by key; null for a null.
};

}  // namespace tarn::server
