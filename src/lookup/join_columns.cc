#include "lookup/join_columns.h"

#include <arrow/array/array_base.h>
#include <arrow/type.h>

#include <algorithm>
#include <set>

#include "util/gather.h"
#include "util/text.h"

namespace tarn {
namespace {

const std::string& TableSide(const JoinOptions::Pair& pair) {
  return pair.table.empty() ? pair.input : pair.table;
}

// For each key column, the name of the input column that it is joined to.
Result<std::vector<std::string>> InputNames(const std::vector<std::string>& key,
                                            std::span<const JoinOptions::Pair> on) {
  if (on.empty()) return key;
  for (const JoinOptions::Pair& pair : on) {
    if (std::ranges::count(key, TableSide(pair)) == 0) {
      return Invalid("cannot join on {}: the lookup's key is {}", Quote(TableSide(pair)),
                     JoinNames(key));
    }
  }
  std::vector<std::string> names;
  for (const std::string& column : key) {
    if (std::ranges::count(on, column, TableSide) != 1) {
      return Invalid("the join must name the key column {} once", Quote(column));
    }
    names.push_back(std::ranges::find(on, column, TableSide)->input);
  }
  return names;
}

}  // namespace

Result<JoinColumns> JoinColumns::Make(const Lookup& lookup, const SchemaPtr& input,
                                      std::span<const JoinOptions::Pair> on) {
  const std::vector<std::string> key = lookup.key_schema()->field_names();
  const std::vector<std::string> available = input->field_names();
  ARROW_ASSIGN_OR_RAISE(const std::vector<std::string> names, InputNames(key, on));
  JoinColumns columns;
  columns.input_ = input;
  std::set<std::string> shared;
  for (size_t part = 0; part < key.size(); ++part) {
    const std::string& name = names[part];
    const auto count = std::ranges::count(available, name);
    if (count > 1) return Invalid("the input has {} columns named {}", count, Quote(name));
    if (count == 0) {
      return Invalid("the input has no column {} to join on{}", Quote(name),
                     DidYouMean(name, available));
    }
    columns.keys_.push_back(input->GetFieldIndex(name));
    if (name == key[part]) shared.insert(name);
  }

  const SchemaPtr table = lookup.schema();
  std::set<std::string> taken(available.begin(), available.end());
  arrow::FieldVector fields = input->fields();
  arrow::FieldVector right;
  for (const auto& field : table->fields()) {
    if (shared.contains(field->name())) continue;
    std::string name = field->name();
    while (taken.contains(name) || (name != field->name() && table->GetFieldIndex(name) >= 0)) {
      name += "_right";
    }
    taken.insert(name);
    fields.push_back(field->WithName(name));
    right.push_back(field);
  }
  columns.schema_ = arrow::schema(std::move(fields));
  columns.right_ = arrow::schema(std::move(right));
  return columns;
}

Status JoinColumns::Check(const arrow::RecordBatch& input) const {
  const auto same_type = [](const auto& left, const auto& right) {
    return left->type()->Equals(right->type());
  };
  if (std::ranges::equal(input.schema()->fields(), input_->fields(), same_type))
    return Status::OK();
  return Invalid("a batch of the input does not have the input's column types");
}

arrow::ArrayVector JoinColumns::KeysOf(const arrow::RecordBatch& input) const {
  arrow::ArrayVector keys;
  for (const int column : keys_) keys.push_back(input.column(column));
  return keys;
}

Result<BatchPtr> JoinColumns::Combine(const BatchPtr& input, std::span<const uint32_t> input_rows,
                                      const arrow::RecordBatch& right) const {
  BatchPtr left = input;
  if (std::ssize(input_rows) != input->num_rows() ||
      std::ranges::adjacent_find(input_rows) != input_rows.end()) {
    std::vector<RowRef> rows;
    rows.reserve(input_rows.size());
    for (const uint32_t row : input_rows) rows.push_back({0, row});
    ARROW_ASSIGN_OR_RAISE(left, GatherRows({&input, 1}, rows));
  }
  arrow::ArrayVector columns = left->columns();
  columns.insert(columns.end(), right.columns().begin(), right.columns().end());
  return arrow::RecordBatch::Make(schema_, std::ssize(input_rows), std::move(columns));
}

Result<BatchPtr> JoinColumns::RightOf(const arrow::RecordBatch& found) const {
  arrow::ArrayVector columns;
  for (const auto& field : right_->fields()) {
    ArrayPtr column = found.GetColumnByName(field->name());
    if (column == nullptr || !column->type()->Equals(field->type())) {
      return Conflict("the table's column {} was changed during the join; run it again",
                      Quote(field->name()));
    }
    columns.push_back(std::move(column));
  }
  return arrow::RecordBatch::Make(right_, found.num_rows(), std::move(columns));
}

}  // namespace tarn
