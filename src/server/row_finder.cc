#include "server/row_finder.h"

#include <arrow/array/array_binary.h>
#include <arrow/array/array_primitive.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <charconv>

#include "table/metadata/store.h"
#include "util/text.h"

namespace tarn::server {
namespace {

// The commonest keys, a plain integer or ASCII text, need no KeyParser.

template <typename T>
bool ReadPlainInteger(std::string_view text, T& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

// These two give null unless every key is plain.
template <typename ArrowType>
ArrayPtr PlainIntegers(std::span<const std::string_view> keys) {
  std::vector<typename ArrowType::c_type> values(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!ReadPlainInteger(keys[i], values[i])) return nullptr;
  }
  return std::make_shared<arrow::NumericArray<ArrowType>>(
      std::ssize(keys), arrow::Buffer::FromVector(std::move(values)), nullptr, 0);
}

ArrayPtr PlainTexts(std::span<const std::string_view> keys) {
  std::vector<int32_t> offsets(keys.size() + 1);
  for (size_t i = 0; i < keys.size(); ++i) {
    offsets[i + 1] = offsets[i] + static_cast<int32_t>(keys[i].size());
  }
  std::string bytes(offsets.back(), '\0');
  for (size_t i = 0; i < keys.size(); ++i) std::ranges::copy(keys[i], bytes.data() + offsets[i]);
  if (!IsAsciiText(bytes)) return nullptr;
  return std::make_shared<arrow::StringArray>(
      std::ssize(keys), arrow::Buffer::FromVector(std::move(offsets)),
      arrow::Buffer::FromString(std::move(bytes)), nullptr, 0);
}

std::optional<Cell> PlainCell(const arrow::DataType& type, std::string_view key) {
  if (type.id() == arrow::Type::STRING && IsAsciiText(key)) return key;
  int64_t integer = 0;
  if (arrow::is_signed_integer(type.id()) && ReadPlainInteger(key, integer)) return integer;
  return std::nullopt;
}

}  // namespace

Result<bool> RowFinder::Find(std::span<const std::string_view> keys, Lookup::Wait wait) {
  table_ = last_table_.lock();
  if (table_ && !table_->retired() && granted_at_ == caller_.grants_version()) {
    if (!table_->is_dormant()) {
      table_->NoteUse();
      return FindInAttached(keys, wait);
    }
  } else {
    ARROW_ASSIGN_OR_RAISE(const bool attached, Attach(wait));
    if (!attached) return false;
    if (!table_->is_dormant()) return FindInAttached(keys, wait);
  }
  // The lookup's own refresh shows whether the table was dropped or replaced while it was dormant.
  // Asking the catalog first would cost a request, and would stall while storage is out of reach.
  if (wait != Lookup::Wait::kYes) return false;
  const SchemaPtr key_schema = lookup_->key_schema();
  Result<bool> answered = FindInAttached(keys, wait);
  if (answered.ok() && lookup_->key_schema() == key_schema &&
      !Is(lookup_->stats().refresh_error, ErrorKind::kNotFound)) {
    table_->NoteUse();
    return answered;
  }
  if (Is(answered.status(), ErrorKind::kIo)) return answered;
  ARROW_RETURN_NOT_OK(state_.warehouse.Open(caller_, Right::kRead, name_));
  ARROW_RETURN_NOT_OK(Attach(wait));
  return FindInAttached(keys, wait);
}

Result<bool> RowFinder::Attach(Lookup::Wait wait) {
  last_table_.reset();
  granted_at_ = caller_.grants_version();
  const bool is_plain = options_.at.empty() && options_.by.empty();
  table_ = state_.warehouse.Known(caller_, Right::kRead, name_);
  own_lookup_ = table_ && !is_plain ? table_->KnownLookup(options_) : nullptr;
  lookup_ = table_ && is_plain ? table_->lookup() : own_lookup_.get();
  if (lookup_ != nullptr) {
    if (!table_->is_dormant()) table_->NoteUse();
  } else {
    if (wait != Lookup::Wait::kYes) return false;
    ARROW_ASSIGN_OR_RAISE(table_, state_.warehouse.Open(caller_, Right::kRead, name_));
    if (options_.by.empty() && !table_->store()->LastSeenLayout()->keyed()) {
      return Invalid("the table {} has no key", Quote(name_));
    }
    ARROW_ASSIGN_OR_RAISE(auto lookup, table_->OpenLookup(options_));
    lookup_ = lookup.get();
    if (!is_plain) own_lookup_ = std::move(lookup);
  }
  last_table_ = table_;
  checked_schema_ = lookup_->schema();
  prints_lookup_rows_ = BatchPrinter::TakesLookupRows(*checked_schema_);
  return true;
}

Result<bool> RowFinder::FindInAttached(std::span<const std::string_view> keys, Lookup::Wait wait) {
  ARROW_RETURN_NOT_OK(FollowKeySchema());
  batch_.reset();
  if (keys.size() == 1 && single_key_type_ && prints_lookup_rows_ && options_.by.empty()) {
    if (const std::optional<Cell> key = PlainCell(*single_key_type_, keys[0])) {
      Result<bool> answered = FindOne(*key, wait);
      if (prints_lookup_rows_) return answered;  // Else the columns have changed.
    }
  }
  return FindMany(keys, wait);
}

Result<BatchPtr> RowFinder::batch() const {
  if (batch_) return batch_;
  return single_found_ ? row_.ToBatch() : arrow::RecordBatch::MakeEmpty(checked_schema_);
}

void RowFinder::Clear() {
  if (!table_) return;
  batch_.reset();
  if (memory_.is_counted()) {
    row_ = {};
    found_ = std::vector<uint8_t>();
  }
  memory_.Release();
  table_.reset();
}

Result<bool> RowFinder::Reserve(int64_t bytes, Lookup::Wait wait) {
  if (memory_.TryResize(bytes)) return true;
  if (wait != Lookup::Wait::kYes) return false;
  ARROW_RETURN_NOT_OK(memory_.Resize(bytes));
  return true;
}

Status RowFinder::FollowKeySchema() {
  SchemaPtr schema = lookup_->key_schema();
  if (schema == key_schema_) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(parser_, KeyParser::Make(schema));
  single_key_type_ = schema->num_fields() == 1 ? schema->field(0)->type() : nullptr;
  key_schema_ = std::move(schema);
  return Status::OK();
}

Result<arrow::ArrayVector> RowFinder::KeyArrays(std::span<const std::string_view> keys) {
  const arrow::Type::type type = single_key_type_ ? single_key_type_->id() : arrow::Type::NA;
  ArrayPtr plain;
  if (type == arrow::Type::INT64) plain = PlainIntegers<arrow::Int64Type>(keys);
  if (type == arrow::Type::INT32) plain = PlainIntegers<arrow::Int32Type>(keys);
  if (type == arrow::Type::STRING) plain = PlainTexts(keys);
  if (plain) return arrow::ArrayVector{std::move(plain)};
  ARROW_ASSIGN_OR_RAISE(const BatchPtr parsed, parser_->Parse(keys));
  return parsed->columns();
}

Result<bool> RowFinder::FindOne(const Cell& key, Lookup::Wait wait) {
  ARROW_ASSIGN_OR_RAISE(const Lookup::Outcome outcome, lookup_->ProbeOne({&key, 1}, row_, wait));
  found_.clear();
  single_found_ = outcome == Lookup::Outcome::kFound;
  snapshot_ = row_.snapshot;
  if (single_found_ && row_.schema != checked_schema_) {
    checked_schema_ = row_.schema;
    prints_lookup_rows_ = BatchPrinter::TakesLookupRows(*checked_schema_);
  }
  if (!single_found_) return outcome != Lookup::Outcome::kPending;
  if (prints_lookup_rows_) printer_.SetRows(row_);
  table_->NoteRowBytes(std::ssize(row_.bytes) / 2);  // It has room for twice the row.
  Result<bool> reserved = Reserve(std::ssize(row_.bytes), wait);
  if (!reserved.ValueOr(false)) row_ = {};
  return reserved;
}

Result<bool> RowFinder::FindMany(std::span<const std::string_view> keys, Lookup::Wait wait) {
  constexpr size_t kMostKeysWithoutWaiting = 4096;  // More would hold up an event loop.
  constexpr int kTries = 3;
  if (keys.size() > kMostKeysWithoutWaiting && wait != Lookup::Wait::kYes) return false;
  bool table_moved = false;
  for (int tries = 0; tries < kTries; ++tries) {
    Result<bool> answered = ProbeInSteps(*lookup_, keys, wait, table_moved);
    if (!std::exchange(table_moved, false)) return answered;
  }
  // Commits keep coming between the steps, so these keys get a lookup that stays where it is.
  if (wait != Lookup::Wait::kYes) return false;
  ARROW_ASSIGN_OR_RAISE(const int64_t latest, lookup_->Refresh());
  ARROW_ASSIGN_OR_RAISE(const auto fixed,
                        table_->OpenLookup({.at = std::to_string(latest), .by = options_.by}));
  Result<bool> answered = ProbeInSteps(*fixed, keys, wait, table_moved);
  if (table_moved) return Conflict("the table's columns changed during the lookup; ask again");
  return answered;
}

Result<bool> RowFinder::ProbeInSteps(Lookup& lookup, std::span<const std::string_view> keys,
                                     Lookup::Wait wait, bool& table_moved) {
  const bool matches_many = !options_.by.empty();
  std::vector<BatchPtr> parts;
  int64_t bytes = 0;
  found_.clear();
  key_of_row_.clear();
  if (keys.empty()) snapshot_ = lookup.stats().snapshot;
  for (size_t first = 0; first < keys.size();) {
    // A key may match any number of rows, so after the first they go by the rows so far.
    size_t count = KeysPerProbe();
    if (matches_many)
      count = std::max<size_t>(std::min(count, first) * first / (found_.size() + 1), 1);
    count = std::min(count, keys.size() - first);
    const int64_t copies = count == keys.size() ? 1 : 2;  // The parts are joined.
    const int64_t expected = std::max<int64_t>(
        count * table_->row_bytes(), matches_many ? table_->MatchBytes(state_.memory) / copies : 0);
    ARROW_ASSIGN_OR_RAISE(const bool has_room, Reserve(copies * (bytes + expected), wait));
    if (!has_room) return false;
    ARROW_ASSIGN_OR_RAISE(const arrow::ArrayVector arrays, KeyArrays(keys.subspan(first, count)));
    ARROW_ASSIGN_OR_RAISE(const LookupResult result, lookup.Probe(arrays, wait));
    if (!result.pending.empty()) return false;
    table_moved = first > 0 && (result.snapshot != snapshot_ ||
                                !result.rows->schema()->Equals(*parts[0]->schema()));
    if (table_moved) return false;
    snapshot_ = result.snapshot;
    const int64_t rows = result.rows->num_rows();
    const size_t earlier = found_.size();
    found_.resize(earlier + rows);
    for (int64_t i = 0; i < rows; ++i) found_[earlier + i] = result.found->Value(i) ? 1 : 0;
    for (int64_t i = 0; matches_many && i < rows; ++i) {
      key_of_row_.push_back(first + (result.key_of_row.empty() ? i : result.key_of_row[i]));
    }
    const int64_t taken = BytesOf(*result.rows);
    if (result.found->true_count() > 0) table_->NoteRowBytes(taken / rows);
    if (matches_many) table_->NoteMatchBytes(3 * taken);  // They were copied on the way.
    bytes += taken;
    if (bytes > state_.settings.max_message_bytes && found_.size() > 1) {
      return Invalid("the reply is longer than --max-message allows");
    }
    ARROW_ASSIGN_OR_RAISE(const bool still_has_room, Reserve(copies * bytes, wait));
    if (!still_has_room) return false;
    parts.push_back(result.rows);
    first += count;
  }
  if (parts.size() == 1) {
    batch_ = std::move(parts[0]);
  } else {
    const SchemaPtr schema = parts.empty() ? lookup.schema() : parts[0]->schema();
    BatchStream all = StreamOf(std::move(parts));
    ARROW_ASSIGN_OR_RAISE(batch_, CollectStream(all, schema));
  }
  printer_.SetRows(*batch_);
  return true;
}

}  // namespace tarn::server
