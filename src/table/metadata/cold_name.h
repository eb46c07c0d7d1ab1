// The name that a file takes when it moves to the cold tier. It must be new, since other engines'
// cleaners compare bare names, and it holds the old one, so that caches survive the move:
//
//   data-1b9d-0.parquet  becomes  data-1b9d-0.<the attempt's UUID>-<8 hex digits>.parquet
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "format/file_meta.h"

namespace tarn {

/// `nonce` tells apart the copies of a task that is run twice.
std::string ColdNameOf(std::string_view name, std::string_view attempt, uint32_t nonce);

/// The name before the move, or `name` if it has not moved. Equal results mean equal bytes.
std::string HotNameOf(std::string_view name);

/// The UUID in a cold name; empty for any other name.
std::string_view AttemptOf(std::string_view name);

/// Whether the file has been offloaded. Others may lie outside the table too, under its data paths.
bool IsCold(const DataFileMeta& file);

}  // namespace tarn
