// From keys as text to rows that are ready to be printed: what Redis and HTTP lookups share.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/warehouse.h"
#include "tarn/import.h"
#include "tarn/lookup.h"
#include "text/batch_printer.h"
#include "util/batch_stream.h"

namespace tarn::server {

/// One client's view of one table. For one thread at a time.
class RowFinder {
 public:
  RowFinder(Warehouse& warehouse, std::string_view table) : warehouse_(warehouse), name_(table) {}

  /// Looks up keys, written as KeyParser takes them, in one snapshot. With Wait::kNo it gives false
  /// if storage has to be asked first.
  Result<bool> Find(std::span<const std::string_view> keys, Lookup::Wait wait);

  // The last answer. Row i is that of key i.
  bool found(size_t key) const { return found_.empty() ? single_found_ : found_[key] != 0; }
  const BatchPrinter& rows() const { return printer_; }
  int64_t snapshot() const { return snapshot_; }

  /// Lets go of that answer's memory.
  void Clear() { batch_.reset(); }

 private:
  Result<bool> Attach(Lookup::Wait wait);
  Status FollowKeySchema();
  Result<arrow::ArrayVector> KeyArrays(std::span<const std::string_view> keys);
  Result<bool> FindOne(const Cell& key, Lookup::Wait wait);
  Result<bool> FindMany(std::span<const std::string_view> keys, Lookup::Wait wait);

  Warehouse& warehouse_;
  const std::string name_;
  ServedTablePtr table_;
  std::shared_ptr<Lookup> lookup_;

  SchemaPtr key_schema_;
  std::optional<KeyParser> parser_;
  std::shared_ptr<arrow::DataType> single_key_type_;  // Null if the key has several columns.
  SchemaPtr checked_schema_;
  bool prints_lookup_rows_ = false;  // Of that schema.

  LookupRow row_;
  BatchPtr batch_;
  bool single_found_ = false;
  std::vector<uint8_t> found_;
  int64_t snapshot_ = 0;
  BatchPrinter printer_;
};

}  // namespace tarn::server
