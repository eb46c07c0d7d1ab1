// Checking one data file against itself and against its manifest entry.
#pragma once

#include <string>

#include "table/metadata/store.h"

namespace tarn {

/// Reads every page of the file at `path`. kCorrupt names the first thing that is wrong: its size,
/// a checksum, the order of its keys, or a count or bound that readers would rely on. A
/// `changelog` file may repeat keys. Thread-safe.
Status CheckDataFile(const TableView& view, const std::string& path, const DataFileMeta& meta,
                     bool changelog);

}  // namespace tarn
