#include "logical/rows.h"

#include <arrow/array/array_binary.h>
#include <arrow/array/array_primitive.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/compute/cast.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "format/cast.h"
#include "logical/tag_key.h"
#include "lookup/cells.h"
#include "util/text.h"

namespace tarn::logical {
namespace {

Status CheckNulls(const Descriptor& table, int column, const ArrayPtr& values, int64_t rows,
                  std::span<const RowKind> kinds) {
  const Field& field = table.fields[column];
  if (field.type.nullable || (values && values->null_count() == 0)) return Status::OK();
  const bool in_key = table.InKey(column);
  if (in_key && !values) return Invalid("the rows lack key column {}", Quote(field.name));
  for (int64_t row = 0; row < rows; ++row) {
    if (values && values->IsValid(row)) continue;
    if (!in_key && !kinds.empty() && IsRetraction(kinds[row])) continue;
    return Invalid("column {}, row {}: {}", Quote(field.name), row + 1,
                   in_key ? "a key cannot be null; give it a value or leave the row out"
                          : "the column is NOT NULL, but the row has no value for it");
  }
  return Status::OK();
}

Result<ArrayPtr> TimesAs(const std::shared_ptr<arrow::DataType>& type, ArrayPtr stored) {
  if (type->id() == arrow::Type::DATE32) {
    ARROW_ASSIGN_OR_RAISE(stored, arrow::compute::Cast(*stored, arrow::int32()));
  }
  return stored->View(type);
}

// `values`, and where that is null what a widened field's earlier slots hold.
Result<ArrayPtr> WithEarlierValues(const Descriptor& table, int column, ArrayPtr values,
                                   const arrow::RecordBatch& physical) {
  arrow::ArrayVector slots = {std::move(values)};
  for (const std::string& name : table.places[column].earlier_slots) {
    const ArrayPtr stored = physical.GetColumnByName(name);
    if (!stored || stored->null_count() == stored->length()) continue;
    ARROW_ASSIGN_OR_RAISE(slots.emplace_back(), CastInput(stored, table.fields[column].type));
  }
  if (slots.size() == 1) return slots[0];
  std::vector<RowRef> rows(physical.num_rows());
  for (uint32_t row = 0; row < rows.size(); ++row) {
    for (uint32_t slot = 0; slot < slots.size() && rows[row].is_null(); ++slot) {
      if (slots[slot]->IsValid(row)) rows[row] = {slot, row};
    }
  }
  return Gather(slots, rows);
}

// The tags of a column of keys. Neighbours with one key, as in a series, are decoded once.
class DecodedKeys {
 public:
  Status Decode(const Descriptor& table, const arrow::BinaryArray& keys) {
    tags_ = table.tags.size();
    bytes_.reserve(keys.total_values_length());  // The cells view it, so it must not move.
    rows_.resize(keys.length());
    std::optional<std::string_view> previous;
    for (int64_t row = 0; row < keys.length(); ++row) {
      if (keys.IsNull(row)) continue;
      const std::string_view key = keys.GetView(row);
      if (key != previous) {
        previous = key;
        ++distinct_;
        bytes_.insert(bytes_.end(), key.begin(), key.end());
        cells_.resize(distinct_ * tags_);
        ARROW_RETURN_NOT_OK(
            DecodeTags(table, std::span(bytes_).last(key.size()), std::span(cells_).last(tags_)));
      }
      rows_[row] = {0, distinct_ - 1};
    }
    return Status::OK();
  }

  Result<ArrayPtr> Tag(int number, const std::shared_ptr<arrow::DataType>& type) const {
    std::vector<Cell> cells(distinct_);
    for (size_t i = 0; i < cells.size(); ++i) cells[i] = cells_[i * tags_ + number];
    ARROW_ASSIGN_OR_RAISE(ArrayPtr values, ArrayOfCells(type, cells));
    if (cells.size() == rows_.size()) return values;
    return Gather({&values, 1}, rows_);
  }

 private:
  size_t tags_ = 0;
  uint32_t distinct_ = 0;
  std::vector<char> bytes_;
  std::vector<Cell> cells_;  // By distinct key, then by tag.
  std::vector<RowRef> rows_;
};

}  // namespace

Result<CheckedRows> CheckedRows::Make(const Descriptor& table, const BatchPtr& given,
                                      std::span<const RowKind> kinds) {
  if (!given) return Invalid("the rows are a null pointer");
  if (given->num_columns() == 0) return Invalid("the rows have no columns");
  CheckedRows checked{given->num_rows(), std::vector<ArrayPtr>(table.fields.size())};
  if (!kinds.empty() && std::ssize(kinds) != checked.rows) {
    return Invalid("{} row kinds were given for {} rows", kinds.size(), checked.rows);
  }
  if (std::ranges::any_of(kinds, [](RowKind kind) { return static_cast<uint8_t>(kind) > 3; })) {
    return Invalid("a row kind must be from 0 to 3");
  }
  ARROW_ASSIGN_OR_RAISE(const Columns columns, table.Resolve(given->ColumnNames()));
  for (int i = 0; const int column : columns) {
    Result<ArrayPtr> cast = CastInput(given->column(i++), table.fields[column].type);
    if (!cast.ok()) return At("column " + Quote(table.fields[column].name), cast.status());
    checked.columns[column] = *std::move(cast);
  }
  for (int column = 0; column < std::ssize(table.fields); ++column) {
    ARROW_RETURN_NOT_OK(CheckNulls(table, column, checked.columns[column], checked.rows, kinds));
  }
  return checked;
}

Result<ArrayPtr> PhysicalColumn(const Descriptor& table, std::string_view name,
                                std::span<const ArrayPtr> columns, int64_t rows) {
  if (name == kKeyColumn) {
    std::vector<ArrayPtr> tags;
    for (const int column : table.tags) {
      if (column < std::ssize(columns)) tags.push_back(columns[column]);
    }
    return EncodeTags(tags, rows);
  }
  if (name != kTimeColumn) {
    return columns[std::ranges::find(table.places, name, &Place::slot) - table.places.begin()];
  }
  if (table.time < 0) return Int64ArrayOf(std::vector<int64_t>(rows));
  const ArrayPtr& times = columns[table.time];
  if (times->type_id() != arrow::Type::DATE32) return times->View(arrow::int64());
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr days, times->View(arrow::int32()));
  return arrow::compute::Cast(*days, arrow::int64());
}

Result<BatchPtr> ToPhysical(const Descriptor& table, const CheckedRows& checked) {
  const auto& [rows, columns] = checked;
  std::map<std::string_view, ArrayPtr> slots;
  for (int column = 0; column < std::ssize(columns); ++column) {
    if (table.InKey(column) || !columns[column]) continue;
    slots[table.places[column].slot] = columns[column];
    // A patch would otherwise keep what they hold.
    for (const std::string& earlier : table.places[column].earlier_slots) {
      slots[earlier] = std::make_shared<arrow::NullArray>(rows);
    }
  }
  ARROW_ASSIGN_OR_RAISE(ArrayPtr keys, PhysicalColumn(table, kKeyColumn, columns, rows));
  ARROW_ASSIGN_OR_RAISE(ArrayPtr times, PhysicalColumn(table, kTimeColumn, columns, rows));
  return PhysicalBatch(Int64ArrayOf(std::vector<int64_t>(rows, table.id)), std::move(keys),
                       std::move(times), slots);
}

Result<BatchPtr> ToPhysical(std::span<const DescriptorPtr> tables,
                            std::span<const CheckedRows> rows) {
  if (tables.size() == 1) return ToPhysical(*tables[0], rows[0]);
  struct Pieces {
    std::vector<ArrayPtr> arrays;
    std::vector<size_t> starts;
  };
  std::map<std::string_view, Pieces> pieces;
  std::vector<int64_t> ids;
  std::vector<int64_t> times;
  arrow::ArrayVector keys;
  for (size_t i = 0; i < tables.size(); ++i) {
    const Descriptor& table = *tables[i];
    for (int column = 0; column < std::ssize(rows[i].columns); ++column) {
      if (table.InKey(column) || !rows[i].columns[column]) continue;
      Pieces& slot = pieces[table.places[column].slot];
      slot.arrays.push_back(rows[i].columns[column]);
      slot.starts.push_back(ids.size());
    }
    ARROW_ASSIGN_OR_RAISE(keys.emplace_back(),
                          PhysicalColumn(table, kKeyColumn, rows[i].columns, rows[i].rows));
    if (table.time >= 0) {
      ARROW_ASSIGN_OR_RAISE(const ArrayPtr stored,
                            PhysicalColumn(table, kTimeColumn, rows[i].columns, rows[i].rows));
      const auto* values = stored->data()->GetValues<int64_t>(1);
      times.insert(times.end(), values, values + stored->length());
    }
    ids.resize(ids.size() + rows[i].rows, table.id);
    times.resize(ids.size());
  }

  std::map<std::string_view, ArrayPtr> slots;
  for (const auto& [name, slot] : pieces) {
    std::vector<RowRef> sources(ids.size());
    for (uint32_t piece = 0; piece < slot.arrays.size(); ++piece) {
      for (uint32_t row = 0; row < slot.arrays[piece]->length(); ++row) {
        sources[slot.starts[piece] + row] = {piece, row};
      }
    }
    ARROW_ASSIGN_OR_RAISE(slots[name], Gather(slot.arrays, sources));
  }
  ARROW_ASSIGN_OR_RAISE(ArrayPtr all_keys, arrow::Concatenate(keys));
  return PhysicalBatch(Int64ArrayOf(std::move(ids)), std::move(all_keys),
                       Int64ArrayOf(std::move(times)), slots);
}

BatchPtr PhysicalBatch(ArrayPtr ids, ArrayPtr keys, ArrayPtr times,
                       const std::map<std::string_view, ArrayPtr>& slots) {
  const int64_t rows = ids->length();
  arrow::FieldVector fields = {arrow::field(kIdColumn, arrow::int64()),
                               arrow::field(kKeyColumn, arrow::binary()),
                               arrow::field(kTimeColumn, arrow::int64())};
  arrow::ArrayVector columns = {std::move(ids), std::move(keys), std::move(times)};
  for (const auto& [name, values] : slots) {
    fields.push_back(arrow::field(std::string(name), values->type()));
    columns.push_back(values);
  }
  return arrow::RecordBatch::Make(arrow::schema(std::move(fields)), rows, std::move(columns));
}

ArrayPtr Int64ArrayOf(std::vector<int64_t> values) {
  const int64_t rows = std::ssize(values);
  return std::make_shared<arrow::Int64Array>(rows, arrow::Buffer::FromVector(std::move(values)));
}

RowDecoder::RowDecoder(DescriptorPtr table, Columns columns, bool all_nullable)
    : table_(std::move(table)),
      columns_(std::move(columns)),
      schema_(table_->SchemaOf(columns_, all_nullable)) {}

Result<BatchPtr> RowDecoder::Decode(const arrow::RecordBatch& physical,
                                    std::span<const ArrayPtr> known) const {
  arrow::ArrayVector arrays;
  std::optional<DecodedKeys> keys;
  for (const int column : columns_) {
    const auto& type = schema_->field(static_cast<int>(arrays.size()))->type();
    ArrayPtr& array = arrays.emplace_back(known.empty() ? nullptr : known[column]);
    if (array) continue;
    array = physical.GetColumnByName(std::string(table_->StoredIn(column)));
    if (!array) {
      ARROW_ASSIGN_OR_RAISE(array, arrow::MakeArrayOfNull(type, physical.num_rows()));
    } else if (column == table_->time) {
      ARROW_ASSIGN_OR_RAISE(array, TimesAs(type, array));
    } else if (table_->InKey(column)) {
      if (!keys) {
        ARROW_RETURN_NOT_OK(
            keys.emplace().Decode(*table_, static_cast<const arrow::BinaryArray&>(*array)));
      }
      ARROW_ASSIGN_OR_RAISE(array, keys->Tag(table_->places[column].tag, type));
    } else if (!array->type()->Equals(*type)) {
      return Corrupt("physical column {} no longer has the type of column {} of logical table {}",
                     Quote(table_->StoredIn(column)), Quote(table_->fields[column].name),
                     Quote(table_->name));
    }
    if (table_->IsWidened(column)) {
      ARROW_ASSIGN_OR_RAISE(array, WithEarlierValues(*table_, column, array, physical));
    }
  }
  return arrow::RecordBatch::Make(schema_, physical.num_rows(), std::move(arrays));
}

}  // namespace tarn::logical
