#include "server/row_finder.h"

#include <arrow/array/array_binary.h>
#include <arrow/array/array_primitive.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <charconv>
#include <limits>
#include <numeric>

#include "table/metadata/store.h"
#include "util/text.h"

namespace tarn::server {
namespace {

constexpr int64_t kMostKeptRowBytes = Reservation::kFreeBytes;

// The commonest keys, a plain integer or ASCII text, need no KeyParser.

template <typename T>
bool ReadPlainInteger(std::string_view text, T& value) {
  // So few digits cannot overflow, and std::from_chars() spends most of its time checking that.
  if (!text.empty() && text.size() <= std::numeric_limits<T>::digits10) {
    uint64_t number = 0;
    bool all_digits = true;
    for (const char letter : text) {
      const auto digit = static_cast<uint8_t>(letter - '0');
      all_digits &= digit < 10;
      number = 10 * number + digit;
    }
    value = static_cast<T>(number);
    if (all_digits) return true;
  }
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
  if (!table_ || table_->retired() || granted_at_ != caller_.grants_version()) {
    ARROW_ASSIGN_OR_RAISE(const bool attached, Attach(wait));
    if (!attached) return false;
  }
  // The name may have come to mean another table, or the keys other columns.
  const auto find_anew = [&](const Status& cause) -> Result<bool> {
    if (wait != Lookup::Wait::kYes) return false;
    ARROW_RETURN_NOT_OK(state_.warehouse.Open(caller_, Right::kRead, name_));
    ARROW_RETURN_NOT_OK(Attach(wait));
    // A key that was refused has not reached the lookup, which would thus never refresh.
    if (Is(cause, ErrorKind::kInvalid)) ARROW_RETURN_NOT_OK(lookup_->Refresh());
    return FindInAttached(keys, wait);
  };
  if (!table_->is_dormant()) {
    table_->NoteUse();
    Result<bool> answered = FindInAttached(keys, wait);
    if (answered.ok()) return answered;
    const bool key_may_change = table_->is_logical() || !options_.by.empty();
    const bool may_be_stale = Is(answered.status(), ErrorKind::kNotFound) ||
                              (key_may_change && Is(answered.status(), ErrorKind::kInvalid));
    return may_be_stale ? find_anew(answered.status()) : answered;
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
  return Is(answered.status(), ErrorKind::kIo) ? answered : find_anew(answered.status());
}

const ServedTable* RowFinder::KnownTable() {
  table_ = last_table_.lock();
  const bool is_current = table_ && !table_->retired() && granted_at_ == caller_.grants_version();
  return is_current && !table_->is_dormant() ? table_.get() : nullptr;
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
    ARROW_ASSIGN_OR_RAISE(auto lookup, table_->OpenLookup(options_, has_left_));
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
  if (many_.rows) many_ = {};
  if (keys.size() == 1 && single_key_type_ && prints_lookup_rows_ && options_.by.empty() &&
      table_->row_bytes() < kMostKeptRowBytes / 2) {
    if (const std::optional<Cell> key = PlainCell(*single_key_type_, keys[0])) {
      Result<bool> answered = FindOne(*key, wait);
      // Else the columns have changed, or the row is too wide to be held without a reservation.
      if (prints_lookup_rows_ && std::ssize(row_.bytes) <= kMostKeptRowBytes) return answered;
      row_ = {};
    }
  }
  return FindMany(keys, wait);
}

Result<BatchPtr> RowFinder::batch() const {
  if (many_.rows) return many_.rows;
  return single_found_ ? row_.ToBatch() : arrow::RecordBatch::MakeEmpty(checked_schema_);
}

void RowFinder::Clear() {
  if (!table_) return;
  if (many_.rows) many_ = {};
  table_.reset();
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
  single_found_ = outcome == Lookup::Outcome::kFound;
  if (single_found_ && row_.schema != checked_schema_) {
    checked_schema_ = row_.schema;
    prints_lookup_rows_ = BatchPrinter::TakesLookupRows(*checked_schema_);
  }
  if (!single_found_) return outcome != Lookup::Outcome::kPending;
  if (prints_lookup_rows_) printer_.SetRows(row_);
  table_->NoteRowBytes(std::ssize(row_.bytes) / 2);  // It has room for twice the row.
  return true;
}

Result<bool> RowFinder::FindMany(std::span<const std::string_view> keys, Lookup::Wait wait) {
  constexpr size_t kMostKeysWithoutWaiting = 4096;  // More would hold up an event loop.
  if (keys.size() > kMostKeysWithoutWaiting && wait != Lookup::Wait::kYes) return false;
  ARROW_ASSIGN_OR_RAISE(const arrow::ArrayVector arrays, KeyArrays(keys));
  ARROW_ASSIGN_OR_RAISE(LookupResult result, lookup_->Probe(arrays, wait));
  if (!result.pending.empty()) return false;
  many_ = std::move(result);
  const int64_t rows = many_.rows->num_rows();
  if (!options_.by.empty() && many_.key_of_row.empty()) {
    many_.key_of_row.resize(rows);
    std::iota(many_.key_of_row.begin(), many_.key_of_row.end(), 0);
  }
  if (many_.found->true_count() > 0) table_->NoteRowBytes(BytesOf(*many_.rows) / rows);
  printer_.SetRows(*many_.rows);
  return true;
}

}  // namespace tarn::server
