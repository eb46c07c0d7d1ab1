#include "format/cast_parts.h"

#include <arrow/array/array_nested.h>
#include <arrow/buffer.h>
#include <arrow/util/bitmap_ops.h>

#include <utility>

#include "text/unicode.h"

namespace tarn {
namespace {

template <typename List>
Result<NestedParts> PartsOf(const arrow::Array& array) {
  const auto& list = static_cast<const List&>(array);
  NestedParts parts = {.length = list.length()};
  ARROW_ASSIGN_OR_RAISE(parts.validity, ValidityOf(list));
  ARROW_ASSIGN_OR_RAISE(const ArrayPtr elements, list.Flatten());
  if (!std::in_range<int32_t>(elements->length())) {
    return Invalid("a batch of lists has over 2^31 elements; use smaller batches");
  }
  ARROW_ASSIGN_OR_RAISE(parts.offsets,
                        arrow::AllocateBuffer((list.length() + 1) * sizeof(int32_t)));
  auto* offsets = parts.offsets->mutable_data_as<int32_t>();
  offsets[0] = 0;
  for (int64_t row = 0; row < list.length(); ++row) {
    offsets[row + 1] =
        offsets[row] + (list.IsNull(row) ? 0 : static_cast<int32_t>(list.value_length(row)));
  }
  parts.children = array.type_id() == arrow::Type::MAP
                       ? static_cast<const arrow::StructArray&>(*elements).fields()
                       : std::vector{elements};
  return parts;
}

}  // namespace

std::string_view Prefix(const Type& type, std::string_view bytes) {
  return IsBinary(type) ? bytes.substr(0, type.precision) : FirstCodePoints(bytes, type.precision);
}

Result<BufferPtr> ValidityOf(const arrow::Array& array) {
  if (array.null_count() == 0) return nullptr;
  return arrow::internal::CopyBitmap(arrow::default_memory_pool(), array.null_bitmap_data(),
                                     array.offset(), array.length());
}

Result<NestedParts> TakeApart(const arrow::Array& array) {
  switch (array.type_id()) {
    case arrow::Type::LARGE_LIST:
      return PartsOf<arrow::LargeListArray>(array);
    case arrow::Type::FIXED_SIZE_LIST:
      return PartsOf<arrow::FixedSizeListArray>(array);
    case arrow::Type::LIST_VIEW:
      return PartsOf<arrow::ListViewArray>(array);
    case arrow::Type::LARGE_LIST_VIEW:
      return PartsOf<arrow::LargeListViewArray>(array);
    default:
      return PartsOf<arrow::ListArray>(array);
  }
}

}  // namespace tarn
