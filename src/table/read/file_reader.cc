#include "table/read/file_reader.h"

#include <arrow/array/array_base.h>
#include <arrow/array/util.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>

#include <algorithm>

#include "format/binary_row.h"
#include "format/cast.h"
#include "format/index_file.h"
#include "table/merge/versions.h"
#include "table/read/open_data_file.h"
#include "table/read/row_ranges.h"
#include "table/read/stored_column.h"
#include "util/gather.h"

namespace tarn {

struct FileReader::State {
  LayoutPtr layout;
  LayoutPtr written_as;
  std::string partition;
  FilePtr meta;
  std::string path;
  std::shared_ptr<DataFileReader> file;

  // Where the file holds the column, if it does. A retraction may lack its key's values outside
  // the _KEY_ columns, which thin mode leaves out.
  std::optional<Field> Stored(int column) const {
    const int position = StoredPosition(*layout, *written_as, column);
    if (position < 0) return std::nullopt;
    Field field = written_as->schema.fields[position];
    if (std::ranges::count(layout->sort_key, column) > 0) {
      if (Field key = KeyField(field); file->HasColumn(key.name)) return key;
    }
    field.type.nullable = true;
    return field;
  }

  // The same, if its statistics describe the column as it is read now.
  std::optional<Field> Comparable(int column) const {
    if (!StatsApply(*layout, *written_as, column)) return std::nullopt;
    return Stored(column);
  }
};

namespace {

// How one column of a result comes from a batch of the file.
struct ColumnSource {
  int position = -1;  // In that batch; -1 for a constant.
  Type stored;
  Type wanted;
  ArrayPtr constant;  // One value, or as many copies as the longest batch so far needed.

  Result<ArrayPtr> Take(const arrow::RecordBatch& batch) {
    if (position >= 0) {
      if (stored == wanted) return batch.column(position);
      return CastStored(batch.column(position), stored, wanted);
    }
    if (constant->length() < batch.num_rows()) {
      const std::vector<RowRef> rows(batch.num_rows(), RowRef{0, 0});
      ARROW_ASSIGN_OR_RAISE(constant, Gather({&constant, 1}, rows));
    }
    return constant->Slice(0, batch.num_rows());
  }
};

// Narrows `ranges` to the zones of `column` that pass `test`, row groups first and then pages.
Result<RowRanges> KeepZones(const DataFileReader& file, const Field& column,
                            const RowRanges& ranges,
                            absl::FunctionRef<bool(size_t group, const Zone&)> test) {
  RowRanges kept;
  ARROW_ASSIGN_OR_RAISE(const std::vector<Zone> groups, file.CoarseZones(column));
  for (size_t group = 0; group < groups.size(); ++group) {
    if (!Touches(ranges, groups[group].rows) || !test(group, groups[group])) continue;
    ARROW_ASSIGN_OR_RAISE(const std::vector<Zone> pages, file.FineZones(column, groups[group]));
    for (const Zone& page : pages) {
      if (test(group, page)) Extend(kept, page.rows);
    }
  }
  return Intersect(ranges, kept);
}

int64_t RowCount(const RowRanges& ranges) {
  int64_t rows = 0;
  for (const RowRange& range : ranges) rows += range.end - range.begin;
  return rows;
}

// The position after the first `count` rows of `ranges`, which is not empty.
int64_t EndOfFirstRows(const RowRanges& ranges, int64_t count) {
  for (const RowRange& range : ranges) {
    if (range.end - range.begin >= count) return range.begin + count;
    count -= range.end - range.begin;
  }
  return ranges.back().end;
}

Status ExplainZonedFolder(const Layout& layout, const Status& opened) {
  if (!Is(opened, ErrorKind::kNotFound) || layout.options.Flag("partition.legacy-name")) {
    return opened;
  }
  for (const int column : layout.partition_key) {
    const Field& field = layout.schema.fields[column];
    if (field.type.id != TypeId::kTimestampLtz) continue;
    return NotFound(
        "{}; under partition.legacy-name=false Java names the folders of '{}' in its own time "
        "zone, "
        "and Tarn finds only those that were named in UTC",
        opened.message(), field.name);
  }
  return opened;
}

Status CheckKinds(const arrow::RecordBatch& versions) {
  const auto is_unknown = [](RowKind kind) { return static_cast<uint8_t>(kind) > 3; };
  if (std::ranges::count_if(KindsOf(versions), is_unknown) == 0) return Status::OK();
  return Corrupt("_VALUE_KIND holds a number that is no row kind");
}

}  // namespace

Result<FileReader> FileReader::Open(const TableView& view, const BucketId& bucket, FilePtr file) {
  auto state = std::make_shared<State>();
  state->layout = view.layout;
  state->partition = bucket.partition;
  ARROW_ASSIGN_OR_RAISE(state->written_as, view.store->LayoutOf(file->schema_id));
  ARROW_ASSIGN_OR_RAISE(state->path, view.layout->PathOf(bucket, *file));
  const Status opened = [&] {
    ARROW_ASSIGN_OR_RAISE(auto handle, view.store->storage().Open(state->path, file->size));
    return OpenDataFile(view, *file, state->path, std::move(handle)).Value(&state->file);
  }();
  ARROW_RETURN_NOT_OK(ExplainZonedFolder(*view.layout, opened));
  if (state->file->num_rows() != file->rows) {
    return Corrupt("{} has {} rows, but its manifest entry says {}", state->path,
                   state->file->num_rows(), file->rows);
  }
  state->meta = std::move(file);
  return FileReader(std::move(state));
}

RowRanges FileReader::LiveRows(const DeletionVector* deleted) const {
  const int64_t rows = state_->meta->rows;
  RowRanges live;
  int64_t begin = 0;
  if (deleted != nullptr) {
    for (const uint64_t position : deleted->rows) {
      if (std::cmp_greater_equal(position, rows)) break;
      Extend(live, {begin, static_cast<int64_t>(position)});
      begin = static_cast<int64_t>(position) + 1;
    }
  }
  Extend(live, {begin, rows});
  return live;
}

Result<RowRanges> FileReader::Prune(const Filter& filter, RowRanges ranges) const {
  std::map<int, std::pair<Field, std::vector<Zone>>> known;
  for (const int column : filter.Columns()) {
    if (std::optional<Field> field = state_->Comparable(column)) {
      ARROW_ASSIGN_OR_RAISE(std::vector<Zone> groups, state_->file->CoarseZones(*field));
      known[column] = {*std::move(field), std::move(groups)};
    }
  }
  // Pages of different columns do not line up, so each is judged beside its row group's others.
  for (const auto& [judged, source] : known) {
    const auto test = [&](size_t group, const Zone& zone) {
      return filter.MayMatch(zone.rows.end - zone.rows.begin, [&](int column) {
        if (column == judged) return zone.stats;
        const auto other = known.find(column);
        if (other == known.end()) return ColumnStats();
        ColumnStats stats = other->second.second[group].stats;
        if (stats.null_count > 0) stats.null_count = -1;  // Counted over more rows than these.
        return stats;
      });
    };
    ARROW_ASSIGN_OR_RAISE(ranges, KeepZones(*state_->file, source.first, ranges, test));
  }
  return ranges;
}

Result<RowRanges> FileReader::PruneToKeys(const arrow::RecordBatch& keys, RowRanges ranges) const {
  const auto less = [](const Value& left, const Value& right) { return Compare(left, right) < 0; };
  for (int position = 0; position < keys.num_columns() && !ranges.empty(); ++position) {
    const std::optional<Field> field = state_->Comparable(state_->layout->sort_key[position]);
    if (!field) continue;
    std::vector<Value> values;
    const ArrayPtr column = keys.column(position);
    for (int64_t row = 0; row < keys.num_rows(); ++row) values.push_back(ValueAt(*column, row));
    if (position > 0) std::ranges::sort(values, less);
    const auto test = [&](size_t /*group*/, const Zone& zone) {
      const auto first = std::ranges::lower_bound(values, zone.stats.min, less);
      return first != values.end() && (IsNull(zone.stats.max) || !less(zone.stats.max, *first));
    };
    ARROW_ASSIGN_OR_RAISE(ranges, KeepZones(*state_->file, *field, ranges, test));
  }
  return ranges;
}

// Rows that are kept and lie close together make one stretch: skipping has a cost of its own.
Result<RowRanges> FileReader::StretchesKept(const Filter& filter, const RowRanges& ranges,
                                            Pace pace) const {
  constexpr int64_t kLongestGap = 128;
  const Columns columns = filter.Columns();
  ARROW_ASSIGN_OR_RAISE(BatchStream rows, ReadValues(columns, ranges, pace));
  RowRanges stretches;
  auto range = ranges.begin();
  int64_t before_range = 0;  // Counted in the rows that are read, like the next.
  int64_t before_batch = 0;
  ARROW_RETURN_NOT_OK(ForEachBatch(rows, [&](const BatchPtr& batch) -> Status {
    ARROW_ASSIGN_OR_RAISE(const std::vector<uint32_t> kept, filter.Select(*batch, columns));
    for (const uint32_t row : kept) {
      for (; before_batch + row - before_range >= range->end - range->begin; ++range) {
        before_range += range->end - range->begin;
      }
      const int64_t position = range->begin + before_batch + row - before_range;
      if (stretches.empty() || position - stretches.back().end > kLongestGap) {
        stretches.push_back({position, position});
      }
      stretches.back().end = position + 1;
    }
    before_batch += batch->num_rows();
    return Status::OK();
  }));
  return Intersect(ranges, stretches);
}

Result<RowRanges> FileReader::Narrow(const Filter& filter, RowRanges ranges, Pace pace) const {
  constexpr int64_t kFewRows = 512;
  constexpr int64_t kSampleRows = 16384;
  if (RowCount(ranges) <= kFewRows) return ranges;
  const int64_t sample_end = EndOfFirstRows(ranges, kSampleRows);
  const RowRanges sample = Intersect(ranges, {{0, sample_end}});
  RowRanges rest = Intersect(ranges, {{sample_end, state_->meta->rows}});
  ARROW_ASSIGN_OR_RAISE(RowRanges kept, StretchesKept(filter, sample, Pace::kFrugal));
  if (!rest.empty() && RowCount(kept) <= RowCount(sample) / 2) {
    ARROW_ASSIGN_OR_RAISE(rest, StretchesKept(filter, rest, pace));
  }
  for (const RowRange& range : rest) Extend(kept, range);
  return kept;
}

Result<BatchStream> FileReader::Read(std::span<const int> columns, RowRanges ranges,
                                     Pace pace) const {
  return Read(columns, std::move(ranges), pace, state_->layout->keyed());
}

Result<BatchStream> FileReader::ReadValues(std::span<const int> columns, RowRanges ranges,
                                           Pace pace) const {
  return Read(columns, std::move(ranges), pace, /*versions=*/false);
}

Result<BatchStream> FileReader::Read(std::span<const int> columns, RowRanges ranges, Pace pace,
                                     bool versions) const {
  const Layout& layout = *state_->layout;
  const DataFileMeta& meta = *state_->meta;
  ARROW_ASSIGN_OR_RAISE(const Row partition,
                        DecodeRow(layout.TypesOf(layout.partition_key), state_->partition));
  std::vector<Field> fetched;
  std::vector<ColumnSource> sources;
  const auto fetch = [&](const Field& field, Type wanted) {
    wanted.nullable = field.type.nullable;
    sources.push_back({static_cast<int>(fetched.size()), field.type, std::move(wanted)});
    fetched.push_back(field);
  };
  for (const int column : columns) {
    const Type& type = layout.schema.fields[column].type;
    const size_t part =
        std::ranges::find(layout.partition_key, column) - layout.partition_key.begin();
    if (part < partition.size()) {
      ARROW_ASSIGN_OR_RAISE(sources.emplace_back().constant, ToArray(type, {&partition[part], 1}));
    } else if (const std::optional<Field> field = state_->Stored(column)) {
      fetch(*field, type);
    } else {
      ARROW_ASSIGN_OR_RAISE(sources.emplace_back().constant,
                            arrow::MakeArrayOfNull(ToArrow(type), 1));
    }
  }
  if (versions) {
    if (layout.orders_by_snapshot && !meta.source) {
      return Unsupported("{} is too old for sequence.snapshot-ordering", state_->path);
    }
    if (meta.min_sequence == meta.max_sequence || layout.IsNumberedBySnapshot(meta)) {
      ARROW_ASSIGN_OR_RAISE(sources.emplace_back().constant,
                            ConstantSequence(meta.min_sequence, 1));
    } else {
      fetch(SequenceField(), SequenceField().type);
    }
    fetch(KindField(), KindField().type);
  }

  ARROW_ASSIGN_OR_RAISE(BatchStream stored, state_->file->Read(fetched, std::move(ranges), pace));
  SchemaPtr schema = versions ? VersionSchema(layout, columns) : layout.SchemaOf(columns);
  return MapStream(std::move(stored),
                   [state = state_, versions, sources = std::move(sources),
                    schema = std::move(schema)](const BatchPtr& batch) mutable -> Result<BatchPtr> {
                     std::vector<ArrayPtr> arrays(sources.size());
                     for (size_t i = 0; i < sources.size(); ++i) {
                       ARROW_ASSIGN_OR_RAISE(arrays[i], At(state->path, sources[i].Take(*batch)));
                     }
                     auto rows = arrow::RecordBatch::Make(schema, batch->num_rows(), arrays);
                     if (versions) {
                       ARROW_RETURN_NOT_OK(At(state->path, CheckKinds(*rows)));
                     }
                     return rows;
                   });
}

}  // namespace tarn
