// Reading a few keys' rows from a data file's pages.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "lookup/file_loader.h"
#include "lookup/probe_memory.h"

namespace tarn {

/// What a data file holds of some keys. Deletion vectors are not applied.
struct ColdRows {
  std::vector<RowSpan> rows;  ///< For each key, in `storage`.
  RowBuffer storage;
  bool misses_were_costly = false;  ///< Whether it took pages to learn that keys are absent.
};

/// `wanted` are places in `keys`, in key order and without repeats. With a key file only the pages
/// of their values are read. The caller holds a ReadPin.
Result<ColdRows> ReadCold(const LookupPlan& plan, FileLoader& loader, const ServedFile& file,
                          const SoughtKeys& keys, std::span<const uint32_t> wanted,
                          ProbeMemory& memory);

}  // namespace tarn
