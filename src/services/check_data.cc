#include "services/check_data.h"

#include <arrow/array/array_base.h>
#include <arrow/io/interfaces.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "format/data_file.h"
#include "format/stats.h"
#include "table/merge/keys.h"
#include "table/merge/versions.h"
#include "table/read/open_data_file.h"
#include "util/text.h"

namespace tarn {
namespace {

// Writers disagree on where NaN and -0.0 lie, and readers allow for that.
bool IsBelow(const Value& left, const Value& right) {
  if (IsNull(left) || IsNull(right)) return false;
  if (const auto* number = std::get_if<double>(&left)) return *number < std::get<double>(right);
  return Compare(left, right) < 0;
}

// What one source of statistics says of a column, held against the values as they go by.
struct Promise {
  const char* source;
  std::vector<Zone> zones;  // They cover the file.
  size_t current = 0;
  int64_t nulls = 0;  // So far in the current zone.

  // `found` describes `rows`, which are the next and lie in the current zone.
  Status Check(const Field& field, RowRange rows, const ColumnStats& found) {
    const Zone& zone = zones[current];
    const bool too_low = IsBelow(found.min, zone.stats.min);
    if (too_low || IsBelow(zone.stats.max, found.max)) {
      return Corrupt("column {} holds {}, which is outside the bounds in its {}", Quote(field.name),
                     Quote(ToString(field.type, too_low ? found.min : found.max)), source);
    }
    nulls += found.null_count;
    if (rows.end < zone.rows.end) return Status::OK();
    if (zone.stats.null_count >= 0 && zone.stats.null_count != nulls) {
      return Corrupt("column {} holds {} nulls where its {} says {}", Quote(field.name), nulls,
                     source, zone.stats.null_count);
    }
    ++current;
    nulls = 0;
    return Status::OK();
  }
};

class DataFileCheck {
 public:
  DataFileCheck(const Layout& layout, const DataFileMeta& meta, const DataFileReader& file)
      : layout_(layout), meta_(meta), file_(file) {}

  Status Run(bool changelog) {
    if (file_.num_rows() != meta_.rows) {
      return Corrupt("it has {} rows, but its manifest entry says {}", file_.num_rows(),
                     meta_.rows);
    }
    if (meta_.rows == 0) return Status::OK();
    ARROW_RETURN_NOT_OK(AddValueColumns());
    if (layout_.keyed()) ARROW_RETURN_NOT_OK(AddKeyColumns());
    const bool sorted = layout_.keyed() && !changelog;

    ARROW_ASSIGN_OR_RAISE(BatchStream batches,
                          file_.Read(fields_, {{0, meta_.rows}}, Pace::kFrugal));
    int64_t retractions = 0;
    ARROW_RETURN_NOT_OK(ForEachBatch(batches, [&](const BatchPtr& batch) {
      for (int i = 0; i < batch->num_columns(); ++i) {
        ARROW_RETURN_NOT_OK(CheckValues(i, *batch->column(i)));
      }
      if (layout_.keyed()) retractions += std::ranges::count_if(KindsOf(*batch), IsRetraction);
      if (sorted) ARROW_RETURN_NOT_OK(CheckOrder(*batch));
      rows_read_ += batch->num_rows();
      return Status::OK();
    }));
    if (layout_.keyed() && retractions != meta_.delete_rows.value_or(retractions)) {
      return Corrupt("it has {} retractions, but its manifest entry says {}", retractions,
                     meta_.delete_rows.value_or(0));
    }
    if (!sorted) return Status::OK();
    ARROW_ASSIGN_OR_RAISE(const KeyRange stated, KeyRangeOf(layout_, meta_));
    if (stated.min == keys_.min && stated.max == keys_.max) return Status::OK();
    return Corrupt("its first and last keys are not those in its manifest entry");
  }

 private:
  Status AddColumn(Field field, ColumnStats stated) {
    std::vector<Promise>& promises = promises_.emplace_back();
    if (!field.type.is_nested()) {
      ARROW_ASSIGN_OR_RAISE(std::vector<Zone> groups, file_.CoarseZones(field));
      std::vector<Zone> pages;
      for (const Zone& group : groups) {
        ARROW_ASSIGN_OR_RAISE(const std::vector<Zone> some, file_.FineZones(field, group));
        pages.insert(pages.end(), some.begin(), some.end());
      }
      promises = {{"footer", std::move(groups)},
                  {"page index", std::move(pages)},
                  {"manifest entry", {{{0, meta_.rows}, std::move(stated)}}}};
    }
    fields_.push_back(std::move(field));
    return Status::OK();
  }

  Status AddValueColumns() {
    Columns described = layout_.all_columns;
    if (meta_.value_stats_columns) {
      described.clear();
      if (!meta_.value_stats_columns->empty()) {
        ARROW_ASSIGN_OR_RAISE(described, layout_.Resolve(*meta_.value_stats_columns));
      }
    }
    ARROW_ASSIGN_OR_RAISE(const auto stats,
                          DecodeStats(layout_.TypesOf(described), meta_.value_stats));
    for (const int column : layout_.all_columns) {
      Field field = layout_.schema.fields[column];
      field.type.nullable = true;  // In a retraction.
      const size_t place = std::ranges::find(described, column) - described.begin();
      ARROW_RETURN_NOT_OK(AddColumn(field, place < stats.size() ? stats[place] : ColumnStats()));
    }
    return Status::OK();
  }

  // The kinds come last, as in a version batch.
  Status AddKeyColumns() {
    ARROW_ASSIGN_OR_RAISE(const auto stats,
                          DecodeStats(layout_.TypesOf(layout_.sort_key), meta_.key_stats));
    for (size_t i = 0; i < stats.size(); ++i) {
      const Field& column = layout_.schema.fields[layout_.sort_key[i]];
      if (Field copy = KeyField(column); file_.HasColumn(copy.name)) {
        key_.push_back(static_cast<int>(fields_.size()));
        ARROW_RETURN_NOT_OK(AddColumn(std::move(copy), stats[i]));
      } else {  // Thin mode.
        key_.push_back(layout_.sort_key[i]);
        promises_[key_.back()].push_back({"manifest entry", {{{0, meta_.rows}, stats[i]}}});
      }
    }
    ARROW_RETURN_NOT_OK(
        AddColumn(SequenceField(), layout_.IsNumberedBySnapshot(meta_)
                                       ? ColumnStats()
                                       : ColumnStats{meta_.min_sequence, meta_.max_sequence, 0}));
    return AddColumn(KindField(), {int64_t{0}, static_cast<int64_t>(RowKind::kDelete), 0});
  }

  Status CheckValues(int column, const arrow::Array& values) {
    std::vector<Promise>& promises = promises_[column];
    const int64_t end = rows_read_ + values.length();
    for (RowRange rows{rows_read_, end}; rows.begin < end; rows = {rows.end, end}) {
      for (const Promise& promise : promises) {
        if (promise.current == promise.zones.size()) {
          return Corrupt("its {} does not cover row {}", promise.source, rows.begin);
        }
        rows.end = std::min(rows.end, promise.zones[promise.current].rows.end);
      }
      ColumnStats found{.null_count = 0};
      Accumulate(*values.Slice(rows.begin - rows_read_, rows.end - rows.begin), found);
      for (Promise& promise : promises) {
        ARROW_RETURN_NOT_OK(promise.Check(fields_[column], rows, found));
      }
    }
    return Status::OK();
  }

  Status CheckOrder(const arrow::RecordBatch& batch) {
    const EncodedKeys keys = EncodedKeys::Of(batch, key_);
    if (rows_read_ == 0) keys_.min = keys.Copy(0);
    for (size_t row = rows_read_ == 0 ? 1 : 0; row < keys.size(); ++row) {
      if (row == 0 ? keys_.max >= keys.Copy(0) : keys.Compare(row - 1, keys, row) >= 0) {
        return Corrupt("the key in row {} is not above the one before it",
                       rows_read_ + static_cast<int64_t>(row));
      }
    }
    keys_.max = keys.Copy(keys.size() - 1);
    return Status::OK();
  }

  const Layout& layout_;  // As the file was written.
  const DataFileMeta& meta_;
  const DataFileReader& file_;
  std::vector<Field> fields_;
  std::vector<std::vector<Promise>> promises_;  // For each of those.
  std::vector<int> key_;
  KeyRange keys_;
  int64_t rows_read_ = 0;
};

}  // namespace

Status CheckDataFile(const TableView& view, const std::string& path, const DataFileMeta& meta,
                     bool changelog) {
  ARROW_ASSIGN_OR_RAISE(const LayoutPtr layout, view.store->LayoutOf(meta.schema_id));
  // With no size given, storage asks what is there now and trusts nothing that it cached before.
  ARROW_ASSIGN_OR_RAISE(auto handle, view.store->storage().Open(path, -1));
  ARROW_ASSIGN_OR_RAISE(const int64_t size, handle->GetSize());
  if (size != meta.size) {
    return Corrupt("it has {} bytes, but its manifest entry says {}", size, meta.size);
  }
  ARROW_ASSIGN_OR_RAISE(const auto file, OpenDataFile(view, meta, path, std::move(handle)));
  return DataFileCheck(*layout, meta, *file).Run(changelog);
}

}  // namespace tarn
