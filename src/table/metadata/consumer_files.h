// The stored positions of named followers. They are files in the table's folder, whoever keeps its
// history.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "table/metadata/table_folder.h"

namespace tarn {

struct ConsumerPosition {
  std::string name;
  int64_t next_snapshot = 0;
  int64_t modified_ms = 0;
  std::string json;       ///< The whole file.
  bool is_tarns = false;  ///< Not another engine's.
};

/// Thread-safe. `storage` must outlive it.
class ConsumerFiles {
 public:
  ConsumerFiles(Storage& storage, std::string root) : storage_(storage), root_(std::move(root)) {}

  std::string PathOf(std::string_view name) const { return kConsumerFiles.Path(root_, name); }

  Result<std::vector<ConsumerPosition>> List() const;  ///< By name.
  Result<ConsumerPosition> Get(std::string_view name) const;
  Status Remove(std::string_view name) const;

 private:
  Result<FileInfo> Stat(std::string_view name) const;
  Result<ConsumerPosition> Read(std::string name, const FileInfo& file) const;

  Storage& storage_;
  const std::string root_;
};

}  // namespace tarn
