#include "server/row_finder.h"

#include <arrow/array/array_binary.h>
#include <arrow/array/array_primitive.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/type_traits.h>

#include <charconv>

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
  if (!lookup_ || table_->retired()) {
    ARROW_ASSIGN_OR_RAISE(const bool attached, Attach(wait));
    if (!attached) return false;
  }
  ARROW_RETURN_NOT_OK(FollowKeySchema());
  if (keys.size() == 1 && single_key_type_ && prints_lookup_rows_) {
    if (const std::optional<Cell> key = PlainCell(*single_key_type_, keys[0])) {
      Result<bool> answered = FindOne(*key, wait);
      if (prints_lookup_rows_) return answered;  // Else the columns have changed.
    }
  }
  return FindMany(keys, wait);
}

Result<bool> RowFinder::Attach(Lookup::Wait wait) {
  // Letting go of a retired table may wait for its background work.
  if (table_ && wait == Lookup::Wait::kNo) return false;
  lookup_.reset();
  table_.reset();
  ServedTablePtr table = warehouse_.Known(name_);
  std::shared_ptr<Lookup> lookup = table ? table->lookup() : nullptr;
  if (!lookup) {
    if (wait == Lookup::Wait::kNo) return false;
    ARROW_ASSIGN_OR_RAISE(table, warehouse_.Open(name_));
    ARROW_ASSIGN_OR_RAISE(const TableDefinition definition, table->table()->Definition());
    if (definition.key.empty()) return Invalid("the table {} has no key", Quote(name_));
    ARROW_ASSIGN_OR_RAISE(lookup, table->OpenLookup({}));
  }
  table_ = std::move(table);
  lookup_ = std::move(lookup);
  checked_schema_ = lookup_->schema();
  prints_lookup_rows_ = BatchPrinter::TakesLookupRows(*checked_schema_);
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
  if (single_found_ && prints_lookup_rows_) printer_.SetRows(row_);
  return outcome != Lookup::Outcome::kPending;
}

Result<bool> RowFinder::FindMany(std::span<const std::string_view> keys, Lookup::Wait wait) {
  ARROW_ASSIGN_OR_RAISE(const arrow::ArrayVector arrays, KeyArrays(keys));
  ARROW_ASSIGN_OR_RAISE(LookupResult result, lookup_->Probe(arrays, wait));
  if (!result.pending.empty()) return false;
  found_.resize(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) found_[i] = result.found->Value(i) ? 1 : 0;
  snapshot_ = result.snapshot;
  batch_ = std::move(result.rows);
  printer_.SetRows(*batch_);
  return true;
}

}  // namespace tarn::server
