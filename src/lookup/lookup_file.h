// A data file's rows, with a hash table over them, in a file that is mapped and never changed.
//
//   rows    as in row_format.h, in key order; zeros to a multiple of 64 bytes
//   lines   64 bytes each: u32 checksum, ten u16 tags, ten u32 row offsets in units of 8 bytes
//   footer  64 bytes
//
// A key's hash gives its home line and a tag of 15 bits; tag 0 marks a free slot. If the line is
// full, the key goes to the next, and the top bit of one of the first eight tags, chosen by the
// key's, says so. Thus nearly every miss reads one cache line, and a hit that line and the row.
//
// If the key has several columns, each prefix of whole columns is in the table too, and leads to
// the first row that has it.
//
// Every answer is checked as it is given: a hit by the row's checksum and key, a miss by the
// checksums of the lines that it rests on. Checksums are seeded with the file's identity, so zeros
// and other files' blocks fail too. That is why a file is neither synced nor read when opened.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "lookup/cache_content.h"
#include "lookup/kernels.h"
#include "lookup/row_format.h"
#include "lookup/sought_keys.h"

namespace tarn {

/// Immutable and thread-safe.
class LookupFile final : public CacheContent {
 public:
  static constexpr uint32_t kVersion = 1;
  static constexpr size_t kTagsAt = 4;
  static constexpr size_t kOffsetsAt = kTagsAt + size_t{2} * kTagsPerLine;
  static constexpr size_t kOffsetUnit = 8;
  static constexpr int64_t kLargestBytes = int64_t{kOffsetUnit} << 32;

  /// Fills the empty `file` from all the version batches of a data file, and returns its size. If
  /// that would pass the limit, it stops and returns a size that is over the limit.
  static Result<int64_t> Write(const ScratchFile& file, uint64_t identity, const RowFormat& format,
                               BatchStream versions, const Limits& limits);

  /// kCorrupt unless the file is complete and was written with `identity`.
  static Result<std::unique_ptr<CacheContent>> Open(const ScratchFile& file, uint64_t identity,
                                                    const MemoryBudget& memory);

  static uint16_t TagOf(uint64_t hash) {
    const auto tag = static_cast<uint16_t>(hash & kTagMask);
    return tag == 0 ? 1 : tag;
  }

  /// Which byte of a line has, as its top bit, the overflow mark for keys with this tag.
  static size_t OverflowAt(uint16_t tag) { return kTagsAt + size_t{2} * (tag % 8) + 1; }

  /// The rows that match, or nothing if the file is damaged.
  std::optional<RowSpan> FindRows(const RowFormat& format, const SoughtKey& key) const;

  /// Where FindRows() will most likely read after the key's home line, or nowhere. Not checked.
  std::string_view GuessRows(const SoughtKey& key) const;

  /// Calls `visit` with each key's hash, as far as the rows are intact.
  void VisitHashes(const RowFormat& format, absl::FunctionRef<void(uint64_t)> visit) const;

  // The steps of Find(), for callers that interleave many keys.

  const char* HomeLine(uint64_t hash) const {
    return lines_ + HomeOf(hash, home_lines_) * kLineBytes;
  }

  /// Null after the last, which only damage makes overflow.
  const char* LineAfter(const char* line) const {
    return line + kLineBytes < lines_end_ ? line + kLineBytes : nullptr;
  }

  static bool Overflowed(const char* line, uint16_t tag) {
    return (line[OverflowAt(tag)] & 0x80) != 0;
  }

  /// The row of the first of `matches`, not yet checked. Its header at least is in the file.
  const char* RowOf(const char* line, uint32_t matches) const {
    const size_t slot = std::countr_zero(matches) / 2;
    const size_t offset = LoadLittle<uint32_t>(line + kOffsetsAt + 4 * slot) * kOffsetUnit;
    return offset < rows_bytes_ ? data() + offset : lines_;
  }

  void PrefetchRow(const char* row) const {
    __builtin_prefetch(row);
    for (size_t at = kLineBytes; at < prefetch_bytes_; at += kLineBytes) {
      __builtin_prefetch(row + at);
    }
    __builtin_prefetch(row + prefetch_bytes_ - 1);
  }

  template <typename Kernel>
  [[gnu::always_inline]] bool IsIntactLine(const char* line) const {
    const uint32_t seed = LineSeed(seed_, static_cast<size_t>(line - lines_) / kLineBytes);
    return Kernel::Checksum(seed, line, kLineBytes) == LoadLittle<uint32_t>(line);
  }

  template <typename Kernel>
  [[gnu::always_inline]] bool IsIntactRow(const char* row) const {
    const uint64_t size = RowFormat::Padded(RowFormat::SizeOf(row));
    return size > RowFormat::kKeyAt && std::cmp_less_equal(size, lines_ - row) &&
           Kernel::Checksum(seed_, row, size) == LoadLittle<uint32_t>(row);
  }

  static bool HasKey(const RowFormat& format, const char* row, const ProbeKey& key) {
    return format.short_key() ? RowFormat::ShortKeyOf(row) == key.prefix
                              : format.LongKeyOf(row) == key.bytes;
  }

  struct Answer {
    const char* row = nullptr;  ///< Null if the key is absent or the file damaged.
    bool damaged = false;
  };

  template <typename Kernel>
  [[gnu::always_inline]] Answer Find(const RowFormat& format, const ProbeKey& key,
                                     uint64_t hash) const {
    const uint16_t tag = TagOf(hash);
    for (const char* line = HomeLine(hash); line < lines_end_; line += kLineBytes) {
      uint32_t matches = Kernel::MatchTags(line + kTagsAt, tag);
      for (; matches != 0; matches &= matches - 1) {
        const char* row = RowOf(line, matches);
        PrefetchRow(row);
        if (!IsIntactRow<Kernel>(row)) return {.damaged = true};
        if (HasKey(format, row, key)) return {.row = row};
      }
      if (!IsIntactLine<Kernel>(line)) break;
      if (!Overflowed(line, tag)) return {};
    }
    return {.damaged = true};
  }

 private:
  LookupFile() = default;

  template <typename Kernel>
  [[gnu::always_inline]] std::optional<RowSpan> FindWith(const RowFormat& format,
                                                         const SoughtKey& key) const;

  const char* lines_ = nullptr;
  const char* lines_end_ = nullptr;
  uint64_t home_lines_ = 0;  // A few more may follow, for what overflows the last.
  size_t rows_bytes_ = 0;
  uint32_t prefetch_bytes_ = 0;
  uint32_t prefix_bytes_ = 0;  // What the rows of a prefix usually take.
  uint32_t seed_ = 0;
};

}  // namespace tarn
