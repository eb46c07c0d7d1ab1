// The files under index/: deletion vectors, and the key hashes of dynamic buckets.
#pragma once

#include <roaring/roaring64map.hh>

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/file_meta.h"
#include "util/status.h"

namespace tarn {

/// The positions of a data file's deleted rows.
struct DeletionVector {
  roaring::Roaring64Map rows;
};

/// Reads a 32-bit or 64-bit vector out of a whole index file, and checks its CRC.
Result<DeletionVector> DecodeDeletionVector(std::string_view index_file,
                                            const DeletionRange& range);

struct EncodedDeletionVectors {
  std::string bytes;
  std::vector<DeletionRange> ranges;
};

/// `vectors` is keyed by data file name.
Result<EncodedDeletionVectors> EncodeDeletionVectors(
    const std::map<std::string, const DeletionVector*>& vectors, bool bitmap64);

Result<std::vector<int32_t>> DecodeHashIndex(std::string_view bytes);
std::string EncodeHashIndex(std::span<const int32_t> hashes);

}  // namespace tarn
