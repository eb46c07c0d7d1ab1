// A data file's keys without their values, for a file whose lookup file does not fit the budget.
// It says without a read of the data file whether a key is there, and in which row.
//
//   blocks  of 64 keys: u32 checksum, u32 size, then for each key three varints (the bytes that it
//           shares with the one before, times 4, plus its RowKind; how many follow; its sequence
//           number less the block's first) and those bytes; zeros to a multiple of 8 bytes
//   fences  for each block, u64 the first 8 bytes of its first key and u64 its offset
//   filter  lines of 64 bytes: u32 checksum and 480 bits, in which each key sets six
//   footer  64 bytes
//
// As in a lookup file, every answer is checked as it is given. Fences need no checksum: a search
// verifies that the block to which they lead does not start after its key, and reads on from there.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lookup/cache_content.h"
#include "lookup/probe_memory.h"
#include "lookup/sought_keys.h"

namespace tarn {

/// Immutable and thread-safe.
class KeyFile final : public CacheContent {
 public:
  /// About what a key takes, on the low side.
  static constexpr int64_t kBytesPerKey = 5;

  /// As LookupFile::Write(). The `rows` versions have the sort key as their only columns.
  static Result<int64_t> Write(const ScratchFile& file, uint64_t identity, int64_t rows,
                               BatchStream versions, const Limits& limits);

  /// kCorrupt unless the file is complete and was written with `identity`.
  static Result<std::unique_ptr<CacheContent>> Open(const ScratchFile& file, uint64_t identity,
                                                    const MemoryBudget& memory);

  const char* FilterLine(uint64_t hash) const {
    return filter_ + HomeOf(hash, filter_lines_) * kLineBytes;
  }

  /// True for about 99 in 100 whole keys that are absent, and never for another.
  bool RulesOut(const SoughtKey& key) const;

  /// The block in which Find() will most likely start. Not checked.
  std::string_view GuessBlock(const SoughtKey& key) const;

  struct Versions {
    std::vector<int64_t> positions;
    std::vector<int64_t> sequences;
    std::vector<RowKind> kinds;
    std::vector<std::string> keys;
  };

  /// Appends the versions that match. False if the file is damaged.
  Result<bool> Find(const SoughtKey& key, Versions& found, ProbeMemory& memory) const;

 private:
  KeyFile() = default;

  size_t FirstBlockFor(std::string_view key) const;
  std::string_view UncheckedBlock(size_t block) const;

  const char* fences_ = nullptr;
  const char* filter_ = nullptr;
  uint64_t rows_ = 0;
  uint64_t blocks_ = 0;
  uint64_t filter_lines_ = 0;
  uint32_t seed_ = 0;
};

}  // namespace tarn
