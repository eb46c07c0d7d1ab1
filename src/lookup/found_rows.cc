#include "lookup/found_rows.h"

#include <arrow/array/array_primitive.h>
#include <arrow/array/builder_primitive.h>
#include <arrow/array/concatenate.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>

#include <algorithm>

#include "table/read/file_reader.h"
#include "util/gather.h"

namespace tarn {
namespace {

constexpr int32_t kFolding = -1;  // In place of a key's first level, once it has a second version.

template <typename Array, typename T>
ArrayPtr ArrayFrom(std::vector<T> values) {
  const auto length = std::ssize(values);
  return std::make_shared<Array>(length, arrow::Buffer::FromVector(std::move(values)));
}

// A copy of `keys`, since the caller may reuse their memory, with nulls where none was found.
Result<ArrayPtr> KeysFound(const ArrayPtr& keys, const std::shared_ptr<arrow::Buffer>& found,
                           size_t hits) {
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr copy, arrow::Concatenate({keys}));
  const auto data = copy->data()->Copy();
  TARN_CHECK(data->offset == 0);
  data->null_count = data->length - static_cast<int64_t>(hits);
  data->buffers[0] = data->null_count > 0 ? found : nullptr;
  return arrow::MakeArray(data);
}

}  // namespace

FoundRows::FoundRows(const LookupPlan& plan, const arrow::ArrayVector& keys, ProbeMemory& memory)
    : plan_(plan),
      keys_(keys),
      memory_(memory),
      rows_(keys.front()->length()),
      first_levels_(plan.folds ? rows_.size() : 0) {}

Status FoundRows::StartOutput(const LookupPlan::Projection& projection) {
  projection_ = &projection;
  unpackers_.reserve(projection.sources.size());
  for (const LookupPlan::Source& source : projection.sources) {
    if (source.slot == nullptr) continue;
    ARROW_ASSIGN_OR_RAISE(auto unpacker,
                          ColumnUnpacker::Make(plan_.format, *source.slot, rows_.size(), memory_));
    unpackers_.push_back(std::move(unpacker));
  }
  return Status::OK();
}

// A key's only version is its row as it stands, so most keys never see the merger.
void FoundRows::AddToFold(uint32_t key, const char* row, int32_t level) {
  if (rows_[key] == nullptr) {
    first_levels_[key] = level;
    return;
  }
  if (first_levels_[key] != kFolding) {
    to_fold_.push_back({key, std::exchange(first_levels_[key], kFolding), rows_[key]});
  }
  to_fold_.push_back({key, level, row});
}

Result<arrow::ArrayVector> FoundRows::ColumnsOf(const LookupPlan::Projection& projection,
                                                std::span<const FoundVersion> versions) const {
  std::vector<const char*> rows;
  std::vector<RowRef> keys;
  for (const FoundVersion& version : versions) {
    rows.push_back(version.row);
    keys.push_back({0, version.key});
  }
  arrow::ArrayVector columns;
  for (const LookupPlan::Source& source : projection.sources) {
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(),
                          source.slot != nullptr
                              ? UnpackColumn(plan_.format, *source.slot, rows, memory_)
                              : Gather({&keys_[source.key_part], 1}, keys));
  }
  return columns;
}

Result<BatchPtr> FoundRows::ToVersionBatch(std::span<const FoundVersion> versions) const {
  ARROW_ASSIGN_OR_RAISE(arrow::ArrayVector columns, ColumnsOf(plan_.merger_input, versions));
  std::vector<int64_t> sequences;
  std::vector<RowKind> kinds;
  for (const FoundVersion& version : versions) {
    sequences.push_back(RowFormat::SequenceOf(version.row));
    kinds.push_back(plan_.format.KindOf(version.row));
  }
  columns.push_back(ArrayFrom<arrow::Int64Array>(std::move(sequences)));
  columns.push_back(ArrayFrom<arrow::Int8Array>(std::move(kinds)));
  return arrow::RecordBatch::Make(VersionSchema(plan_.layout(), plan_.merger_input.columns),
                                  std::ssize(versions), std::move(columns));
}

Status FoundRows::Fold() {
  int64_t bytes = 0;  // Of the merged rows.
  for (const FoundVersion& version : to_fold_) bytes += RowFormat::SizeOf(version.row);
  ARROW_RETURN_NOT_OK(memory_.Add(bytes));
  std::ranges::reverse(to_fold_);  // They were found newest file first.
  std::ranges::stable_sort(to_fold_, {}, &FoundVersion::key);
  VersionGroups groups;
  std::vector<std::vector<FoundVersion>> sources;  // One per level.
  std::vector<uint32_t> keys;
  for (const FoundVersion& version : to_fold_) {
    const size_t source = std::ranges::find(groups.levels, version.level) - groups.levels.begin();
    if (source == sources.size()) {
      groups.levels.push_back(version.level);
      sources.emplace_back();
    }
    groups.versions.push_back(
        {static_cast<uint32_t>(source), static_cast<uint32_t>(sources[source].size())});
    sources[source].push_back(version);
    if (keys.empty() || keys.back() != version.key) {
      keys.push_back(version.key);
      groups.ends.emplace_back();
    }
    groups.ends.back() = groups.versions.size();
    rows_[version.key] = nullptr;
  }
  for (const auto& versions : sources) {
    ARROW_ASSIGN_OR_RAISE(groups.sources.emplace_back(), ToVersionBatch(versions));
  }
  ARROW_ASSIGN_OR_RAISE(const Merged merged,
                        plan_.merger->Fold(std::move(groups), Merger::Retractions::kDrop));
  RowBuffer& packed = storage_.emplace_back();
  ARROW_RETURN_NOT_OK(plan_.format.Pack(*merged.rows, {}, packed));
  RowSpan rest(packed.data(), packed.size());
  for (const uint32_t key : merged.keys) rows_[keys[key]] = TakeRow(rest);
  return Status::OK();
}

Status FoundRows::Filter() {
  std::vector<FoundVersion> candidates;
  for (uint32_t key = 0; key < rows_.size(); ++key) {
    if (const char* row = std::exchange(rows_[key], nullptr)) candidates.push_back({key, 0, row});
  }
  const LookupPlan::Projection& input = plan_.filter_input;
  ARROW_ASSIGN_OR_RAISE(arrow::ArrayVector columns, ColumnsOf(input, candidates));
  const BatchPtr batch = arrow::RecordBatch::Make(input.schema, std::ssize(candidates), columns);
  ARROW_ASSIGN_OR_RAISE(const auto kept, plan_.filter.Select(*batch, input.columns));
  for (const uint32_t index : kept) rows_[candidates[index].key] = candidates[index].row;
  return Status::OK();
}

Status FoundRows::Unpack(size_t end) {
  const auto rows = std::span(rows_).subspan(unpacked_, end - unpacked_);
  const RowFormat& format = plan_.format;
  const char* none = format.null_row();
  for (const char*& row : rows) {
    row = row == nullptr ? none : row;
    row = format.IsRetraction(row) ? none : row;
  }
  for (ColumnUnpacker& unpacker : unpackers_) ARROW_RETURN_NOT_OK(unpacker.Append(rows));
  unpacked_ = end;
  return Status::OK();
}

Status FoundRows::UnpackEarly(size_t end) {
  return to_fold_.empty() && plan_.filter.keeps_all() ? Unpack(end) : Status::OK();
}

Result<LookupResult> FoundRows::Finish(std::vector<uint32_t> pending) {
  constexpr size_t kGroup = 256;
  if (!to_fold_.empty()) ARROW_RETURN_NOT_OK(Fold());
  for (const uint32_t key : pending) {
    if (key >= unpacked_) rows_[key] = nullptr;
  }
  if (!plan_.filter.keeps_all()) ARROW_RETURN_NOT_OK(Filter());
  while (unpacked_ < rows_.size()) {
    ARROW_RETURN_NOT_OK(Unpack(std::min(unpacked_ + kGroup, rows_.size())));
  }

  const auto length = std::ssize(rows_);
  const char* none = plan_.format.null_row();
  ARROW_ASSIGN_OR_RAISE(const auto found, arrow::AllocateBitmap(length));
  const size_t hits =
      WriteBits(rows_, found->mutable_data(), [none](const char* row) { return row != none; });

  arrow::ArrayVector columns;
  auto unpacker = unpackers_.begin();
  for (const LookupPlan::Source& source : projection_->sources) {
    ARROW_ASSIGN_OR_RAISE(columns.emplace_back(),
                          source.slot != nullptr ? (unpacker++)->Finish()
                                                 : KeysFound(keys_[source.key_part], found, hits));
  }
  return LookupResult{
      .rows = arrow::RecordBatch::Make(projection_->schema, length, std::move(columns)),
      .found = std::make_shared<arrow::BooleanArray>(length, found),
      .pending = std::move(pending)};
}

Status TakeMatches(std::span<const BatchPtr> candidates, std::span<const RowRef> rows,
                   const SchemaPtr& schema, LookupResult& result) {
  arrow::BooleanBuilder found;
  for (const RowRef& row : rows) ARROW_RETURN_NOT_OK(found.Append(!row.is_null()));
  ARROW_RETURN_NOT_OK(found.Finish(&result.found));
  arrow::ArrayVector columns(schema->num_fields());
  for (int column = 0; column < std::ssize(columns); ++column) {
    ARROW_ASSIGN_OR_RAISE(columns[column], GatherColumn(candidates, column, rows));
  }
  result.rows = arrow::RecordBatch::Make(schema, std::ssize(rows), std::move(columns));
  return Status::OK();
}

}  // namespace tarn
