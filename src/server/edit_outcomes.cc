#include "server/edit_outcomes.h"

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>

#include "server/warehouse.h"
#include "text/batch_printer.h"

namespace tarn::server {

Status EditOutcomes::Add(std::span<TextEdit> edits, const BatchPtr& rows) {
  constexpr size_t kMostKeysPerProbe = 4096;
  ARROW_ASSIGN_OR_RAISE(const auto lookup, table_.OpenLookup({}));
  for (size_t first = 0; first < edits.size();) {
    const size_t count = std::min(table_.KeysPerProbe(kMostKeysPerProbe), edits.size() - first);
    ARROW_RETURN_NOT_OK(AddProbe(*lookup, edits.subspan(first, count), *rows->Slice(first, count)));
    first += count;
  }
  return Status::OK();
}

// Gives the number of the new source.
uint32_t EditOutcomes::Keep(size_t column, const ArrayPtr& values) {
  can_finish_ = can_finish_ && column < sources_.size() &&
                values->type()->Equals(*schema_->field(static_cast<int>(column))->type());
  if (!can_finish_) return 0;
  sources_[column].push_back(values);
  return sources_[column].size() - 1;
}

Status EditOutcomes::AddProbe(Lookup& lookup, std::span<TextEdit> edits,
                              const arrow::RecordBatch& given) {
  // First, since a logical table may gain a label that `given` lacks at any moment.
  const auto key_width = static_cast<size_t>(lookup.key_schema()->num_fields());
  ARROW_ASSIGN_OR_RAISE(const LookupResult stored, lookup.Find(given));
  const int64_t bytes = BytesOf(*stored.rows);
  if (stored.found->true_count() > 0) table_.NoteRowBytes(bytes / stored.rows->num_rows());
  if (!schema_) {
    schema_ = stored.rows->schema();
    snapshot_ = stored.snapshot;
    sources_.resize(schema_->num_fields());
    values_.resize(schema_->num_fields());
  }
  room_bytes_ += kKeptBytesPerEdit * std::ssize(edits) - bytes;
  can_finish_ = can_finish_ && room_bytes_ >= 0 && stored.rows->schema()->Equals(*schema_);

  struct Source {
    size_t column;  // Past the last if it is newer than the lookup's, and so has had no value.
    ArrayPtr values;
    uint32_t number;

    RowRef At(uint32_t row) const { return values->IsValid(row) ? RowRef{number, row} : RowRef(); }
  };
  const auto sources_of = [&](const arrow::RecordBatch& rows) {
    std::vector<Source> sources;
    for (int i = 0; i < rows.num_columns(); ++i) {
      const auto column = static_cast<size_t>(schema_->GetFieldIndex(rows.column_name(i)));
      sources.push_back({column, rows.column(i), Keep(column, rows.column(i))});
    }
    return sources;
  };
  const std::vector<Source> before = sources_of(*stored.rows);
  const std::vector<Source> named = sources_of(given);
  std::vector<ColumnPrinter> key_parts;
  for (size_t i = 0; i < key_width; ++i) key_parts.emplace_back(*named[i].values);

  ByteBuffer text;
  for (uint32_t row = 0; row < edits.size(); ++row) {
    text.Truncate(0);
    for (const ColumnPrinter& part : key_parts) {
      part.AppendJson(row, text);
      text.Append(',');
    }
    const auto [entry, is_new] = numbers_.try_emplace(text.view(), kinds_.size());
    const size_t key = entry->second;
    // Gives whether the column has gained a value.
    const auto set = [&](const Source& source) {
      const RowRef value = source.At(row);
      const bool had_value = source.column < values_.size() &&
                             !std::exchange(values_[source.column][key], value).is_null();
      return !had_value && !value.is_null();
    };
    if (is_new) {
      kinds_.push_back(stored.found->Value(row) ? RowKind::kInsert : RowKind::kDelete);
      for (std::vector<RowRef>& column : values_) column.emplace_back();
      std::ranges::for_each(before, set);
    }
    TextEdit& edit = edits[row];
    edit.count = edit.deletes() && kinds_[key] != RowKind::kDelete ? 1 : 0;
    kinds_[key] = edit.deletes() ? RowKind::kDelete : RowKind::kInsert;
    for (size_t i = 0; edit.deletes() && i < values_.size(); ++i) values_[i][key] = {};
    for (size_t i = 0; i < named.size(); ++i) edit.count += set(named[i]) && i >= key_width ? 1 : 0;
  }
  return Status::OK();
}

Result<std::optional<EditOutcomes::WholeRows>> EditOutcomes::Finish() const {
  if (!can_finish_) return std::nullopt;
  arrow::ArrayVector columns(values_.size());
  for (size_t i = 0; i < columns.size(); ++i) {
    ARROW_ASSIGN_OR_RAISE(columns[i], Gather(sources_[i], values_[i]));
  }
  return WholeRows{arrow::RecordBatch::Make(schema_, std::ssize(kinds_), std::move(columns)),
                   kinds_, snapshot_};
}

}  // namespace tarn::server
