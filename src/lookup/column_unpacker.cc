#include "lookup/column_unpacker.h"

#include <arrow/array/array_binary.h>
#include <arrow/array/util.h>
#include <arrow/buffer.h>

#include <algorithm>
#include <limits>

#include "lookup/cells.h"

namespace tarn {
namespace {

template <size_t kWidth>
void CopyFixed(std::span<const char* const> rows, uint32_t at, uint8_t* out) {
  for (const char* row : rows) {
    std::memcpy(out, row + at, kWidth);
    out += kWidth;
  }
}

Result<ArrayPtr> UnpackNested(const arrow::BinaryArray& packed,
                              const std::shared_ptr<arrow::DataType>& type) {
  std::vector<Cell> cells(packed.length());
  for (int64_t row = 0; row < packed.length(); ++row) {
    if (packed.IsValid(row)) cells[row] = packed.GetView(row);
  }
  return ArrayOfCells(type, cells);
}

}  // namespace

Result<ColumnUnpacker> ColumnUnpacker::Make(const RowFormat& format, const RowFormat::Slot& slot,
                                            size_t rows, ProbeMemory& memory) {
  ColumnUnpacker unpacker(format, slot, rows, memory);
  const auto length = static_cast<int64_t>(rows);
  const int64_t width = std::max<int64_t>(RowFormat::WidthOf(slot.kind), sizeof(int32_t));
  ARROW_RETURN_NOT_OK(memory.Add(length * width));
  ARROW_ASSIGN_OR_RAISE(unpacker.validity_, arrow::AllocateBitmap(length));
  if (slot.type->id() == arrow::Type::BOOL) {
    ARROW_ASSIGN_OR_RAISE(unpacker.values_, arrow::AllocateBitmap(length));
  } else if (slot.kind != RowFormat::Kind::kVariable) {
    ARROW_ASSIGN_OR_RAISE(unpacker.values_,
                          arrow::AllocateBuffer(length * RowFormat::WidthOf(slot.kind)));
  } else {
    ARROW_ASSIGN_OR_RAISE(unpacker.values_,
                          arrow::AllocateBuffer((length + 1) * int64_t{sizeof(int32_t)}));
    ARROW_ASSIGN_OR_RAISE(unpacker.bytes_, arrow::AllocateResizableBuffer(0));
    unpacker.values_->mutable_data_as<int32_t>()[0] = 0;
  }
  return unpacker;
}

Status ColumnUnpacker::Append(std::span<const char* const> rows) {
  if (rows.empty()) return Status::OK();
  const uint32_t at = slot_->at;
  valid_ += WriteBits(rows, validity_->mutable_data() + done_ / 8,
                      [null_at = slot_->null_at, mask = slot_->null_mask](const char* row) {
                        return (row[null_at] & mask) == 0;
                      });
  uint8_t* values = values_->mutable_data();
  const uint32_t width = RowFormat::WidthOf(slot_->kind);
  if (slot_->type->id() == arrow::Type::BOOL) {
    WriteBits(rows, values + done_ / 8, [at](const char* row) { return row[at] != 0; });
  } else if (width == 0) {
    ARROW_RETURN_NOT_OK(AppendVariable(rows));
  } else {
    constexpr std::array kByWidth = {CopyFixed<1>, CopyFixed<2>, CopyFixed<4>, CopyFixed<8>,
                                     CopyFixed<16>};
    kByWidth[std::countr_zero(width)](rows, at, values + done_ * width);
  }
  done_ += rows.size();
  return Status::OK();
}

Status ColumnUnpacker::AppendVariable(std::span<const char* const> rows) {
  constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
  int32_t* offsets = values_->mutable_data_as<int32_t>() + done_;
  int64_t end = offsets[0];
  for (size_t row = 0; row < rows.size(); ++row) {
    end += std::ssize(format_->BytesOf(*slot_, rows[row]));
    offsets[row + 1] = static_cast<int32_t>(end);
  }
  if (end == offsets[0]) return Status::OK();
  if (end > kLargest) {
    return Invalid("one column of the rows found takes more than 2 GB; ask for fewer keys at once");
  }
  if (end + int64_t{kRowSlack} > bytes_->size()) {
    // A guess at the whole, bounded in case these rows are the only large ones.
    constexpr int64_t kMostAhead = 64 << 20;
    const auto seen = static_cast<int64_t>(done_ + rows.size());
    const int64_t rest = end * (static_cast<int64_t>(rows_) - seen) / seen;
    const int64_t ahead = std::min(rest + rest / 8, std::max(end, kMostAhead));
    const int64_t size = end + ahead + int64_t{kRowSlack};
    ARROW_RETURN_NOT_OK(memory_->Add(size - bytes_->size()));
    ARROW_RETURN_NOT_OK(bytes_->Resize(size));
  }
  uint8_t* out = bytes_->mutable_data();
  for (size_t row = 0; row < rows.size(); ++row) {
    const std::string_view bytes = format_->BytesOf(*slot_, rows[row]);
    if (bytes.size() <= kRowSlack) {  // A copy of fixed size has no branch to mispredict.
      std::memcpy(out + offsets[row], bytes.data(), kRowSlack);
    } else {
      std::memcpy(out + offsets[row], bytes.data(), bytes.size());
    }
  }
  return Status::OK();
}

Result<ArrayPtr> ColumnUnpacker::Finish() {
  TARN_CHECK(done_ == rows_);
  const auto nulls = static_cast<int64_t>(rows_ - valid_);
  arrow::BufferVector buffers = {nulls > 0 ? validity_ : nullptr, values_};
  if (bytes_ != nullptr) {
    ARROW_RETURN_NOT_OK(bytes_->Resize(values_->data_as<int32_t>()[rows_], false));
    buffers.push_back(bytes_);
  }
  const bool nested = arrow::is_nested(slot_->type->id());
  auto data = arrow::ArrayData::Make(nested ? arrow::binary() : slot_->type,
                                     static_cast<int64_t>(rows_), std::move(buffers), nulls);
  if (nested) return UnpackNested(arrow::BinaryArray(data), slot_->type);
  return arrow::MakeArray(data);
}

Result<ArrayPtr> UnpackColumn(const RowFormat& format, const RowFormat::Slot& slot,
                              std::span<const char* const> rows, ProbeMemory& memory) {
  ARROW_ASSIGN_OR_RAISE(ColumnUnpacker unpacker,
                        ColumnUnpacker::Make(format, slot, rows.size(), memory));
  ARROW_RETURN_NOT_OK(unpacker.Append(rows));
  return unpacker.Finish();
}

}  // namespace tarn
