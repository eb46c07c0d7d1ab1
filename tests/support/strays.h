// Finding the files that nothing refers to.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "support/memory_storage.h"
#include "support/testing.h"
#include "tarn/table.h"

namespace tarn {

/// The files in `memory` that a check of the table at `root` does not read, other than hints and
/// Tarn's own records. Damage fails the test.
inline std::vector<std::string> UnreferencedFiles(const std::shared_ptr<MemoryStorage>& memory,
                                                  const std::string& root) {
  const auto spy = SpyStorage::Make(memory);
  const auto table = Must(Table::Open(root, {.storage = spy, .executor = Executor::Inline()}));
  for (const auto& damage : Must(table->Check()).damage) {
    ADD_FAILURE() << damage.path << ": " << damage.problem;
  }
  std::set<std::string> read;
  for (const StorageCall& call : spy->Calls()) {
    if (call.op == StorageOp::kOpen || call.op == StorageOp::kRead) read.insert(call.path);
  }
  std::vector<std::string> strays;
  for (const auto& [path, bytes] : memory->Files()) {
    const bool is_record = path.starts_with(root + "/tarn/") || path.ends_with("/LATEST") ||
                           path.ends_with("/EARLIEST") ||
                           path.starts_with(root + "/schema/schema-");
    if (!is_record && !read.contains(path)) strays.push_back(path);
  }
  return strays;
}

}  // namespace tarn
