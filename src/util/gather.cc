#include "util/gather.h"

#include <arrow/array/array_base.h>
#include <arrow/array/builder_base.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>
#include <arrow/record_batch.h>
#include <arrow/type.h>
#include <arrow/util/bit_util.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace tarn {
namespace {

using BufferPtr = std::shared_ptr<arrow::Buffer>;
using Sources = std::span<const ArrayPtr>;
using Rows = std::span<const RowRef>;

// Rows of a sort are scattered, so each is asked for this many rows before it is copied.
constexpr size_t kPrefetchDistance = 16;

// Bit i is that of rows[i] in the sources' buffer number `buffer`; an absent buffer is all ones.
Result<BufferPtr> GatherBits(Sources sources, int buffer, Rows rows) {
  ARROW_ASSIGN_OR_RAISE(BufferPtr bits, arrow::AllocateEmptyBitmap(std::ssize(rows)));
  std::vector<std::pair<const uint8_t*, int64_t>> inputs;
  for (const ArrayPtr& source : sources) {
    inputs.emplace_back(source->data()->GetValues<uint8_t>(buffer, 0), source->offset());
  }
  uint8_t* out = bits->mutable_data();
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].is_null()) continue;
    const auto [input, offset] = inputs[rows[i].source];
    const bool bit = input == nullptr || arrow::bit_util::GetBit(input, offset + rows[i].row);
    out[i / 8] |= static_cast<uint8_t>(bit) << (i % 8);
  }
  return bits;
}

template <typename T>
std::vector<const T*> Values(Sources sources) {
  std::vector<const T*> values;
  for (const ArrayPtr& source : sources) values.push_back(source->data()->GetValues<T>(1));
  return values;
}

template <typename T>
void Prefetch(const std::vector<const T*>& values, Rows rows, size_t current) {
  if (current + kPrefetchDistance >= rows.size()) return;
  const RowRef ahead = rows[current + kPrefetchDistance];
  if (!ahead.is_null()) __builtin_prefetch(values[ahead.source] + ahead.row);
}

template <size_t kWidth>
Result<BufferPtr> GatherFixed(Sources sources, Rows rows) {
  using Item = std::array<uint8_t, kWidth>;
  const std::vector<const Item*> values = Values<Item>(sources);
  ARROW_ASSIGN_OR_RAISE(BufferPtr buffer, arrow::AllocateBuffer(std::ssize(rows) * sizeof(Item)));
  auto* out = buffer->mutable_data_as<Item>();
  for (size_t i = 0; i < rows.size(); ++i) {
    Prefetch(values, rows, i);
    out[i] = rows[i].is_null() ? Item{} : values[rows[i].source][rows[i].row];
  }
  return buffer;
}

Status GatherBytes(Sources sources, Rows rows, arrow::BufferVector& buffers) {
  const std::vector<const int32_t*> offsets = Values<int32_t>(sources);
  std::vector<const uint8_t*> bytes;
  for (const ArrayPtr& source : sources) bytes.push_back(source->data()->GetValues<uint8_t>(2, 0));

  ARROW_ASSIGN_OR_RAISE(BufferPtr ends, arrow::AllocateBuffer((std::ssize(rows) + 1) * 4));
  auto* out_offsets = ends->mutable_data_as<int32_t>();
  std::vector<const uint8_t*> starts(rows.size() + kPrefetchDistance);
  int64_t total = 0;
  out_offsets[0] = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    Prefetch(offsets, rows, i);
    if (!rows[i].is_null()) {
      const int32_t* offset = offsets[rows[i].source] + rows[i].row;
      starts[i] = bytes[rows[i].source] + offset[0];
      total += offset[1] - offset[0];
    }
    out_offsets[i + 1] = static_cast<int32_t>(total);
  }
  if (total > std::numeric_limits<int32_t>::max()) {
    return Invalid("{} rows of one column hold more than 2 GiB", rows.size());
  }

  ARROW_ASSIGN_OR_RAISE(BufferPtr data, arrow::AllocateBuffer(total));
  uint8_t* out = data->mutable_data();
  for (size_t i = 0; i < rows.size(); ++i) {
    __builtin_prefetch(starts[i + kPrefetchDistance]);
    const int32_t size = out_offsets[i + 1] - out_offsets[i];
    if (size > 0) std::memcpy(out + out_offsets[i], starts[i], size);
  }
  buffers.push_back(std::move(ends));
  buffers.push_back(std::move(data));
  return Status::OK();
}

Result<ArrayPtr> GatherWithBuilder(Sources sources, Rows rows) {
  ARROW_ASSIGN_OR_RAISE(auto builder, arrow::MakeBuilder(sources[0]->type()));
  std::vector<arrow::ArraySpan> spans;
  for (const ArrayPtr& source : sources) spans.emplace_back(*source->data());
  for (const RowRef ref : rows) {
    ARROW_RETURN_NOT_OK(ref.is_null() ? builder->AppendNull()
                                      : builder->AppendArraySlice(spans[ref.source], ref.row, 1));
  }
  return builder->Finish();
}

Result<BufferPtr> GatherFixedOfWidth(int bits, Sources sources, Rows rows) {
  switch (bits) {
    case 1:
      return GatherBits(sources, 1, rows);
    case 8:
      return GatherFixed<1>(sources, rows);
    case 16:
      return GatherFixed<2>(sources, rows);
    case 32:
      return GatherFixed<4>(sources, rows);
    case 64:
      return GatherFixed<8>(sources, rows);
    default:
      return GatherFixed<16>(sources, rows);
  }
}

}  // namespace

Result<ArrayPtr> Gather(Sources sources, Rows rows) {
  const std::shared_ptr<arrow::DataType>& type = sources[0]->type();
  const arrow::Type::type id = type->id();
  arrow::BufferVector buffers(1);
  if (id == arrow::Type::STRING || id == arrow::Type::BINARY) {
    ARROW_RETURN_NOT_OK(GatherBytes(sources, rows, buffers));
  } else if (arrow::is_primitive(id) || id == arrow::Type::DECIMAL128) {
    ARROW_ASSIGN_OR_RAISE(buffers.emplace_back(),
                          GatherFixedOfWidth(type->bit_width(), sources, rows));
  } else {
    return GatherWithBuilder(sources, rows);
  }
  if (std::ranges::any_of(sources, [](const ArrayPtr& array) { return array->null_count() > 0; }) ||
      std::ranges::any_of(rows, &RowRef::is_null)) {
    ARROW_ASSIGN_OR_RAISE(buffers[0], GatherBits(sources, 0, rows));
  }
  return arrow::MakeArray(arrow::ArrayData::Make(type, std::ssize(rows), std::move(buffers)));
}

Result<ArrayPtr> GatherColumn(std::span<const BatchPtr> sources, int column, Rows rows) {
  std::vector<ArrayPtr> arrays;
  arrays.reserve(sources.size());
  for (const BatchPtr& source : sources) arrays.push_back(source->column(column));
  return Gather(arrays, rows);
}

Result<BatchPtr> GatherRows(std::span<const BatchPtr> sources, Rows rows) {
  const auto breaks = [](RowRef left, RowRef right) {
    return left.source != right.source || left.row + 1 != right.row;
  };
  if (!rows.empty() && !rows[0].is_null() &&
      std::ranges::adjacent_find(rows, breaks) == rows.end()) {
    return sources[rows[0].source]->Slice(rows[0].row, std::ssize(rows));
  }
  std::vector<ArrayPtr> columns(sources[0]->num_columns());
  for (int i = 0; i < std::ssize(columns); ++i) {
    ARROW_ASSIGN_OR_RAISE(columns[i], GatherColumn(sources, i, rows));
  }
  return arrow::RecordBatch::Make(sources[0]->schema(), std::ssize(rows), std::move(columns));
}

Result<BatchPtr> KeepRows(const BatchPtr& batch, std::span<const uint32_t> rows) {
  if (std::ssize(rows) == batch->num_rows()) return batch;
  std::vector<RowRef> refs(rows.size());
  std::ranges::transform(rows, refs.begin(), [](uint32_t row) { return RowRef{0, row}; });
  return GatherRows({&batch, 1}, refs);
}

}  // namespace tarn
