#include "tarn/storage.h"

#include "util/status.h"

namespace tarn {

Status Storage::Replace(const std::string& path, std::string_view expected,
                        std::string_view bytes) {
  ARROW_ASSIGN_OR_RAISE(const std::string stored, Read(path));
  if (stored != expected) return Conflict("{} has changed", path);
  return Put(path, bytes, Durability::kDurable);
}

Status Storage::DeleteMany(std::span<const std::string> paths) {
  for (const std::string& path : paths) ARROW_RETURN_NOT_OK(Delete(path));
  return Status::OK();
}

}  // namespace tarn
