// From packed rows to Arrow.
#pragma once

#include <arrow/type_fwd.h>

#include <memory>
#include <span>

#include "lookup/probe_memory.h"
#include "lookup/row_format.h"

namespace tarn {

/// Builds one column from rows that arrive a group at a time, while they are in cache.
class ColumnUnpacker {
 public:
  /// For exactly `rows` rows. `format`, `slot` and `memory` must outlive it.
  static Result<ColumnUnpacker> Make(const RowFormat& format, const RowFormat::Slot& slot,
                                     size_t rows, ProbeMemory& memory);

  /// Every group but the last has a multiple of 8 rows.
  Status Append(std::span<const char* const> rows);

  Result<ArrayPtr> Finish();

 private:
  ColumnUnpacker(const RowFormat& format, const RowFormat::Slot& slot, size_t rows,
                 ProbeMemory& memory)
      : format_(&format), slot_(&slot), memory_(&memory), rows_(rows) {}

  Status AppendVariable(std::span<const char* const> rows);

  const RowFormat* format_;
  const RowFormat::Slot* slot_;
  ProbeMemory* memory_;
  size_t rows_;
  size_t done_ = 0;
  size_t valid_ = 0;
  std::shared_ptr<arrow::Buffer> validity_;
  std::shared_ptr<arrow::Buffer> values_;  // Offsets, if the width is variable.
  std::shared_ptr<arrow::ResizableBuffer> bytes_;
};

/// The same in one step.
Result<ArrayPtr> UnpackColumn(const RowFormat& format, const RowFormat::Slot& slot,
                              std::span<const char* const> rows, ProbeMemory& memory);

/// Writes `test(row)` for each row as Arrow's bits, and returns how many are set.
template <typename Test>
size_t WriteBits(std::span<const char* const> rows, uint8_t* bits, Test test) {
  size_t set = 0;
  size_t row = 0;
  for (; row + 8 <= rows.size(); row += 8) {
    unsigned byte = 0;
#pragma GCC unroll 8
    for (size_t bit = 0; bit < 8; ++bit) {
      const unsigned value = test(rows[row + bit]) ? 1 : 0;
      byte |= value << bit;
      set += value;
    }
    bits[row / 8] = static_cast<uint8_t>(byte);
  }
  if (row < rows.size()) bits[row / 8] = 0;
  for (; row < rows.size(); ++row) {
    if (!test(rows[row])) continue;
    bits[row / 8] |= 1 << (row % 8);
    ++set;
  }
  return set;
}

}  // namespace tarn
