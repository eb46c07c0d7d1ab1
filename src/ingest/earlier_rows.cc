#include "ingest/earlier_rows.h"

#include <arrow/array/array_primitive.h>
#include <arrow/record_batch.h>
#include <arrow/util/byte_size.h>

#include <algorithm>

#include "engine/table.h"
#include "table/merge/keys.h"
#include "table/merge/versions.h"
#include "table/write/conform.h"
#include "table/write/newest_versions.h"
#include "table/write/row_edit.h"
#include "tarn/lookup.h"
#include "text/print.h"

namespace tarn::ingest {
namespace {

Predicate::Literal LiteralOfValue(const Type& type, const Value& value) {
  if (const auto* number = std::get_if<int64_t>(&value)) return *number;
  if (const auto* real = std::get_if<double>(&value)) return *real;
  if (const auto* unscaled = std::get_if<Int128>(&value)) return DecimalText(*unscaled, type.scale);
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  return {};
}

Status CheckSameColumns(const Layout& layout, const arrow::Schema& stored) {
  const auto is_same = [](const auto& left, const auto& right) {
    return left->name() == right->name() && left->type()->Equals(*right->type());
  };
  if (std::ranges::equal(stored.fields(), layout.arrow_schema->fields(), is_same))
    return Status::OK();
  return Conflict("{}: its columns were altered during this write; write again", layout.root);
}

}  // namespace

// Whether the key was not yet watched.
bool EarlierRows::AddKey(const std::string& key) {
  if (RowMayHideItsOrder(layout_)) newest_.try_emplace(key);
  return rows_.try_emplace(key).second;
}

Status EarlierRows::KeepStored(const BatchPtr& rows, std::span<const std::string> keys) {
  ARROW_RETURN_NOT_OK(Keep(rows, keys, Version::kRow));
  const auto* stored = dynamic_cast<const StoredTable*>(table_);
  if (keys.empty() || stored == nullptr || !RowMayHideItsOrder(layout_)) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(const TableView view, CurrentView(stored->store()));
  ARROW_RETURN_NOT_OK(CheckSameColumns(layout_, *view.layout->arrow_schema));
  arrow::ArrayVector columns = rows->columns();
  columns.push_back(KindArray(std::vector(keys.size(), RowKind::kDelete)));
  ARROW_ASSIGN_OR_RAISE(
      BatchPtr newest,
      WithNewestOrder(view, arrow::RecordBatch::Make(ConformedSchema(*view.layout),
                                                     rows->num_rows(), std::move(columns))));
  ARROW_ASSIGN_OR_RAISE(newest, newest->SelectColumns(layout_.all_columns));
  ARROW_ASSIGN_OR_RAISE(newest, InLayout(*newest));
  const EncodedKeys found = EncodedKeys::Of(*newest, layout_.primary_key);
  std::vector<std::string> names;
  for (uint32_t row = 0; row < found.size(); ++row) names.push_back(found.Copy(row));
  return Keep(newest, names, Version::kNewest);
}

Status EarlierRows::NoteSnapshot() {
  if (snapshot_) return Status::OK();
  ARROW_ASSIGN_OR_RAISE(snapshot_, table_->LatestSnapshot());
  if (lookup_) return lookup_->Refresh().status();
  return table_->NewLookup({}).Value(&lookup_);
}

Status EarlierRows::Watch(const BatchPtr& rows, std::span<const uint32_t> wanted) {
  if (wanted.empty()) return Status::OK();
  const EncodedKeys keys = EncodedKeys::Of(*rows, layout_.primary_key);
  std::vector<uint32_t> unread;
  for (const uint32_t row : wanted) {
    if (AddKey(keys.Copy(row))) unread.push_back(row);
  }
  if (table_ == nullptr) return Status::OK();
  // In key order, so that each call reads few pages.
  std::ranges::sort(unread, [&](uint32_t a, uint32_t b) { return keys.Compare(a, keys, b) < 0; });
  for (std::span<const uint32_t> rest = unread; !rest.empty();) {
    const auto some = rest.first(std::min(rest.size(), keys_at_once_));
    rest = rest.subspan(some.size());
    ARROW_RETURN_NOT_OK(LookUp(rows, some));
  }
  return Status::OK();
}

Status EarlierRows::LookUp(const BatchPtr& rows, std::span<const uint32_t> wanted) {
  constexpr size_t kBytesAtOnce = 8 << 20;
  ARROW_RETURN_NOT_OK(NoteSnapshot());
  std::vector<RowRef> chosen;
  for (const uint32_t row : wanted) chosen.push_back({0, row});
  arrow::ArrayVector key;
  for (const int column : layout_.primary_key) {
    ARROW_ASSIGN_OR_RAISE(key.emplace_back(), GatherColumn({&rows, 1}, column, chosen));
  }
  ARROW_ASSIGN_OR_RAISE(const LookupResult stored, lookup_->Find(key));
  const size_t bytes = arrow::util::TotalBufferSize(*stored.rows) + 1;
  keys_at_once_ = std::clamp<size_t>(wanted.size() * kBytesAtOnce / bytes, 1, 8 * keys_at_once_);
  keys_at_once_ = std::min<size_t>(keys_at_once_, 8192);

  const EncodedKeys encoded = EncodedKeys::Of(key);
  std::vector<uint32_t> found;
  std::vector<std::string> keys;
  for (uint32_t row = 0; row < wanted.size(); ++row) {
    if (!stored.found->Value(row)) continue;
    found.push_back(row);
    keys.push_back(encoded.Copy(row));
  }
  ARROW_ASSIGN_OR_RAISE(BatchPtr kept, InLayout(*stored.rows));
  ARROW_ASSIGN_OR_RAISE(kept, KeepRows(kept, found));
  return KeepStored(kept, keys);
}

Result<BatchPtr> EarlierRows::InLayout(const arrow::RecordBatch& stored) const {
  ARROW_RETURN_NOT_OK(CheckSameColumns(layout_, *stored.schema()));
  return arrow::RecordBatch::Make(layout_.arrow_schema, stored.num_rows(), stored.columns());
}

Status EarlierRows::WatchNamesakes(const BatchPtr& rows, std::span<const uint32_t> wanted) {
  if (wanted.empty()) return Status::OK();
  const EncodedKeys keys = EncodedKeys::Of(*rows, layout_.sort_key);
  std::vector<uint32_t> unread;
  for (const uint32_t row : wanted) {
    if (namesakes_.try_emplace(keys.Copy(row)).second) unread.push_back(row);
  }
  if (table_ == nullptr || unread.empty()) return Status::OK();
  ARROW_RETURN_NOT_OK(NoteSnapshot());
  std::vector<Predicate> conditions;
  for (const int column : layout_.sort_key) {
    const Field& field = layout_.schema.fields[column];
    std::vector<Predicate::Literal> values;
    for (const uint32_t row : unread) {
      values.push_back(LiteralOfValue(field.type, ValueAt(*rows->column(column), row)));
    }
    conditions.push_back(Predicate::In(field.name, std::move(values)));
  }
  ARROW_ASSIGN_OR_RAISE(const auto reader,
                        table_->Scan({.predicate = Predicate::And(std::move(conditions))}));
  for (const Result<BatchPtr>& stored : *reader) {
    ARROW_RETURN_NOT_OK(stored);
    ARROW_RETURN_NOT_OK(AddStoredNamesakes(**stored));
  }
  return Status::OK();
}

Status EarlierRows::AddStoredNamesakes(const arrow::RecordBatch& stored) {
  ARROW_ASSIGN_OR_RAISE(BatchPtr rows, InLayout(stored));
  const EncodedKeys sort_keys = EncodedKeys::Of(*rows, layout_.sort_key);
  const EncodedKeys whole_keys = EncodedKeys::Of(*rows, layout_.primary_key);
  std::vector<uint32_t> found;
  std::vector<std::string> keys;
  for (uint32_t row = 0; row < rows->num_rows(); ++row) {
    std::vector<Namesake>* namesakes = NamesakesOf(sort_keys.Copy(row));
    if (namesakes == nullptr) continue;
    Namesake namesake{keys.emplace_back(whole_keys.Copy(row))};
    for (const int column : layout_.partition_key) {
      namesake.partition.push_back(ValueAt(*rows->column(column), row));
    }
    AddNamesake(*namesakes, std::move(namesake));
    found.push_back(row);
  }
  ARROW_ASSIGN_OR_RAISE(rows, KeepRows(rows, found));
  return KeepStored(rows, keys);
}

RowRef* EarlierRows::Find(const std::string& key, Version version) {
  const auto found = MapOf(version).find(key);
  return found == MapOf(version).end() ? nullptr : &found->second;
}

std::vector<EarlierRows::Namesake>* EarlierRows::NamesakesOf(const std::string& sort_key) {
  const auto found = namesakes_.find(sort_key);
  return found == namesakes_.end() ? nullptr : &found->second;
}

void EarlierRows::AddNamesake(std::vector<Namesake>& namesakes, Namesake added) {
  if (std::ranges::count(namesakes, added.key, &Namesake::key) > 0) return;
  AddKey(added.key);
  namesakes.push_back(std::move(added));
}

Result<bool> EarlierRows::HasPartition(int column, const Value& zero) {
  if (table_ == nullptr) return false;
  if (const auto known = has_zero_.find(column); known != has_zero_.end()) return known->second;
  const Field& field = layout_.schema.fields[column];
  const Predicate is_zero =
      Predicate::Compare(field.name, Predicate::kEqual, LiteralOfValue(field.type, zero));
  ARROW_ASSIGN_OR_RAISE(const int64_t rows, table_->Count({.limit = 1, .predicate = is_zero}));
  return has_zero_[column] = rows > 0;
}

Status EarlierRows::Keep(const BatchPtr& rows, std::span<const std::string> keys, Version version) {
  // In small batches, since one row of each may be all that is read back.
  constexpr int64_t kBatchBytes = 128 << 10;
  const int64_t count = rows->num_rows();
  const int64_t at_once =
      std::max<int64_t>(count * kBatchBytes / (arrow::util::TotalBufferSize(*rows) + 1), 1);
  for (int64_t first = 0; first < count; first += at_once) {
    const auto source = static_cast<uint32_t>(kept_.size());
    ARROW_RETURN_NOT_OK(kept_.Add(rows->Slice(first, at_once)));
    for (int64_t row = first; row < std::min(first + at_once, count); ++row) {
      MapOf(version)[keys[row]] = {source, static_cast<uint32_t>(row - first)};
    }
  }
  return Status::OK();
}

}  // namespace tarn::ingest
