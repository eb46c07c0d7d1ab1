// From keys as text to rows that are ready to be printed: what Redis and HTTP lookups share.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/server.h"
#include "tarn/import.h"
#include "tarn/lookup.h"
#include "text/batch_printer.h"
#include "util/batch_stream.h"

namespace tarn::server {

/// One client's view of one table. Between answers it does not keep the table open. For one thread
/// at a time.
class RowFinder {
 public:
  /// No more keys are looked up at once, however narrow the rows.
  static constexpr size_t kMostKeysPerProbe = 256;

  /// Of `options`, only `at` and `by` may be set.
  RowFinder(ServerState& state, const Caller& caller, std::string_view table,
            LookupOptions options = {})
      : state_(state),
        caller_(caller),
        name_(table),
        options_(std::move(options)),
        memory_(state.memory) {}

  /// Looks up keys, written as KeyParser takes them, in one snapshot. With Wait::kNo it gives false
  /// if it would have to wait for storage or for memory. Rows past --max-message are kInvalid.
  Result<bool> Find(std::span<const std::string_view> keys, Lookup::Wait wait);

  /// After Find(): more keys than this take several probes.
  size_t KeysPerProbe() const { return table_->KeysPerProbe(kMostKeysPerProbe); }

  // The last answer. Without `by`, row i is that of key i.
  bool found(size_t row) const { return found_.empty() ? single_found_ : found_[row] != 0; }
  const BatchPrinter& rows() const { return printer_; }
  int64_t snapshot() const { return snapshot_; }
  Result<BatchPtr> batch() const;
  const std::vector<uint32_t>& key_of_row() const { return key_of_row_; }  ///< Only with `by`.

  /// Lets go of that answer's memory, and of the table.
  void Clear();

 private:
  Result<bool> Attach(Lookup::Wait wait);
  Result<bool> FindInAttached(std::span<const std::string_view> keys, Lookup::Wait wait);
  Status FollowKeySchema();
  Result<arrow::ArrayVector> KeyArrays(std::span<const std::string_view> keys);
  Result<bool> FindOne(const Cell& key, Lookup::Wait wait);
  Result<bool> FindMany(std::span<const std::string_view> keys, Lookup::Wait wait);
  Result<bool> ProbeInSteps(Lookup& lookup, std::span<const std::string_view> keys,
                            Lookup::Wait wait, bool& table_moved);
  Result<bool> Reserve(int64_t bytes, Lookup::Wait wait);

  ServerState& state_;
  const Caller& caller_;
  const std::string name_;
  const LookupOptions options_;
  Reservation memory_;

  std::weak_ptr<ServedTable> last_table_;
  uint64_t granted_at_ = 0;  // The caller's grants_version() when that passed.
  ServedTablePtr table_;
  std::shared_ptr<Lookup> own_lookup_;  // With `at` or `by`.
  Lookup* lookup_ = nullptr;

  SchemaPtr key_schema_;
  std::optional<KeyParser> parser_;
  std::shared_ptr<arrow::DataType> single_key_type_;  // Null if the key has several columns.
  SchemaPtr checked_schema_;
  bool prints_lookup_rows_ = false;  // Of that schema.

  LookupRow row_;
  BatchPtr batch_;
  bool single_found_ = false;
  std::vector<uint8_t> found_;
  std::vector<uint32_t> key_of_row_;
  int64_t snapshot_ = 0;
  BatchPrinter printer_;
};

}  // namespace tarn::server
