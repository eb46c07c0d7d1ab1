// Damage to what lookups keep on the disk.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

namespace tarn {

/// Overwrites one byte of one lookup file or key file, if there is any. `chance` picks them.
inline void DamageCachedFile(const std::string& cache_directory, uint64_t chance) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(cache_directory)) {
    if (entry.path().extension() == ".lookup") files.push_back(entry.path());
  }
  if (files.empty()) return;
  std::ranges::sort(files);
  std::fstream file(files[chance % files.size()],
                    std::ios::binary | std::ios::in | std::ios::out | std::ios::ate);
  const std::streamoff size = file.tellp();
  if (size > 0) file.seekp(static_cast<std::streamoff>(chance >> 16) % size).put('!');
}

}  // namespace tarn
